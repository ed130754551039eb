//! Comparing names: the nearest to a misspelling, and the form that variables and SQL parameters take.

pub const CONFIG_FILE: &str = "claimtag.toml";
/// Set for handlers, so that a `claimtag` inside one finds this project wherever it has gone.
pub const ROOT_VARIABLE: &str = "CLAIMTAG_ROOT";
pub const DATABASE_VARIABLE: &str = "CLAIMTAG_DATABASE";

pub fn is_queue_name(name: &str) -> bool {
    (1..=255).contains(&name.chars().count()) && name != "*" && !name.contains([',', '\0']) && name.trim() == name
}

/// ``; did you mean `x`?`` for the candidate nearest to `name`, or nothing if none is near.
pub fn suggest<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let name = name.to_lowercase();
    let score = |candidate: &S| strsim::jaro_winkler(&name, &candidate.as_ref().to_lowercase());
    let scored = candidates.into_iter().map(|candidate| (score(&candidate), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((0.75.., nearest)) => format!("; did you mean `{}`?", nearest.as_ref()),
        _ => String::new(),
    }
}

/// Like `suggest`, but lists the candidates when none is near.
pub fn suggest_or_list<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let candidates: Vec<_> = candidates.into_iter().collect();
    let all: Vec<_> = candidates.iter().map(AsRef::as_ref).collect();
    match suggest(name, &all) {
        none if none.is_empty() && !all.is_empty() => format!("; choose from {}", all.join(", ")),
        suggestion => suggestion,
    }
}

/// `orderId` and `order id` both give `ORDER_ID`.
pub fn variable_bytes(name: &str) -> impl Iterator<Item = u8> {
    let mut after_lower = false;
    name.bytes().flat_map(move |byte| {
        let starts_word = after_lower && byte.is_ascii_uppercase();
        after_lower = byte.is_ascii_lowercase() || byte.is_ascii_digit();
        let letter = if byte.is_ascii_alphanumeric() || !byte.is_ascii() { byte.to_ascii_uppercase() } else { b'_' };
        starts_word.then_some(b'_').into_iter().chain([letter])
    })
}

pub fn variable(name: &str) -> String {
    String::from_utf8_lossy(&variable_bytes(name).collect::<Vec<_>>()).into_owned()
}

/// Whether PHP would take `name` for a class or a property.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}
