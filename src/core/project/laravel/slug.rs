//! Laravel's `Str::slug`, from which the default cache and Redis prefixes are made.

/// How Laravel spells Latin and Cyrillic letters in ASCII.
const SPELLINGS: &str = "\
    a:àáâãäåāăąа ae:æ b:б c:çćĉċčцчћ d:ðďđд dj:ђ dz:ѕџ e:èéêëēĕėęěеэё f:ф g:ĝğġģг gj:ѓ h:ĥħ \
    i:ìíîïĩīĭįıийі ia:я ie:ъ ij:ĳ iu:ю j:ĵј je:є k:ķĸк kj:ќ l:ĺļľŀłл lj:љ m:м n:ñńņňŉŋн nj:њ o:òóôõöøōŏőо \
    oe:œ p:п r:ŕŗřр s:śŝşšſșсш shh:щ ss:ß t:ţťŧțт th:þ u:ùúûüũūŭůűųу v:в w:ŵ x:х y:ýÿŷы yi:ї z:źżžжз";

/// Letters of other scripts are dropped. Where Laravel spells them out, the check against the running app says so.
pub fn slug(title: &str, separator: &str) -> String {
    let mut plain = String::new();
    for character in title.to_lowercase().chars() {
        match character {
            'a'..='z' | '0'..='9' => plain.push(character),
            '@' => plain.push_str(" at "),
            _ if character.is_whitespace() || matches!(character, '-' | '_' | '–' | '—') => plain.push(' '),
            _ if character.is_ascii() => {}
            _ => {
                let entry = SPELLINGS.split(' ').find(|entry| entry.contains(character));
                plain.extend(entry.and_then(|entry| entry.split(':').next()));
            }
        }
    }
    plain.split_whitespace().collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slugs_match_laravels() {
        assert_eq!(slug(" My_Shop.io - v2 ", "-"), "my-shopio-v2");
        assert_eq!(slug("Café@Große Straße", "_"), "cafe_at_grosse_strasse");
        assert_eq!(slug("Магазин", "-"), "magazin");
    }
}
