//! The session's settings, as a URL gives them.

use crate::core::db::Dialect;
use crate::core::db::server::Target;

/// Those that every connection starts with. PgBouncer restores these, and refuses others.
pub fn at_login(target: &Target) -> Vec<(String, String)> {
    let application = target.option(&["application_name"]).unwrap_or_else(|| "claimtag".into());
    let settings = [
        ("application_name", application.as_str()),
        ("client_encoding", "UTF8"),
        ("DateStyle", "ISO"),
        ("standard_conforming_strings", "on"),
    ];
    settings.map(|(name, value)| (name.into(), value.into())).into()
}

/// Those of libpq's `options=-c name=value`, and the search path under its many names.
pub fn in_url(target: &Target) -> Vec<(String, String)> {
    let words = option_words(&target.option(&["options"]).unwrap_or_default());
    let pairs = words.iter().filter_map(|word| word.trim_start_matches("-c").split_once('='));
    let mut settings: Vec<_> =
        pairs.map(|(name, value)| (name.trim_start_matches('-').replace('-', "_"), value.to_owned())).collect();
    if let Some(path) = target.option(&["search_path", "schema", "currentSchema"]) {
        settings.push(("search_path".into(), quoted_schemas(&path)));
    }
    settings
}

/// Splits at spaces as the server's `pg_split_opts` does, except that a name in double quotes stays whole.
fn option_words(options: &str) -> Vec<String> {
    let (mut words, mut word, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        is_quoted ^= character == '"';
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() && !is_quoted => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words
}

/// Quotes each name that is not quoted yet, as Laravel does, so that it keeps its capitals.
fn quoted_schemas(path: &str) -> String {
    let mut is_quoted = false;
    let names = path.split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let quoted = names.map(str::trim).map(|name| match name.starts_with('"') {
        true => name.to_owned(),
        false => Dialect::Postgres.quote(name.trim_matches('\'')),
    });
    quoted.collect::<Vec<_>>().join(",")
}
