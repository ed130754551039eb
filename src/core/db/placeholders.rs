//! Finds the placeholders of a statement, passing over its strings, quoted names and comments.

use super::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder<'a> {
    /// `?1`
    Number(usize),
    /// `:order_id`
    Name(&'a str),
    /// Another of the engine's own forms, such as `?`, `@total` or `$1`.
    Foreign(&'a str),
    /// The `;` that ends a statement.
    End,
}

/// `sql` with each placeholder replaced by what `replace` returns for it, or kept where that is `None`.
pub fn replace_placeholders<'a>(
    sql: &'a str,
    dialect: Dialect,
    mut replace: impl FnMut(Placeholder<'a>) -> Option<String>,
) -> String {
    let mut output = String::with_capacity(sql.len());
    for (token, placeholder) in tokens(sql, dialect) {
        output.push_str(placeholder.and_then(&mut replace).as_deref().unwrap_or(token));
    }
    output
}

/// Each word, string, comment, placeholder and other character.
pub fn tokens(mut sql: &str, dialect: Dialect) -> impl Iterator<Item = (&str, Option<Placeholder<'_>>)> {
    std::iter::from_fn(move || {
        let (length, placeholder) = (!sql.is_empty()).then(|| next_token(sql, dialect))?;
        let token;
        (token, sql) = sql.split_at(length);
        Some((token, placeholder))
    })
}

fn next_token(sql: &str, dialect: Dialect) -> (usize, Option<Placeholder<'_>>) {
    let through = |start: usize, end: &str| sql[start..].find(end).map_or(sql.len(), |at| start + at + end.len());
    let word_end =
        |start: usize| sql[start..].find(|c: char| !c.is_alphanumeric() && c != '_').map_or(sql.len(), |at| start + at);
    let ends_name = |c: char| !c.is_alphanumeric() && !"_$".contains(c);
    let length = match (sql.as_bytes(), dialect) {
        ([b'?', b'0'..=b'9', ..], _) => {
            return (word_end(1), sql[1..word_end(1)].parse().ok().map(Placeholder::Number));
        }
        ([b':', b':', ..], _) => 2,
        ([b':', b'a'..=b'z' | b'A'..=b'Z' | b'_', ..], _) => {
            return (word_end(1), Some(Placeholder::Name(&sql[1..word_end(1)])));
        }
        ([b';', ..], _) => return (1, Some(Placeholder::End)),
        ([b'\'' | b'"', ..], Dialect::Mysql) => escaped_string_length(sql.as_bytes()),
        ([b'e' | b'E', b'\'', ..], Dialect::Postgres) => 1 + escaped_string_length(&sql.as_bytes()[1..]),
        ([b'\'' | b'"' | b'`', ..], _) => through(1, &sql[..1]),
        ([b'[', ..], Dialect::Sqlite) => through(1, "]"),
        // To MySQL, `a--1` is a subtraction.
        ([b'-', b'-', b'!'..=b'~', ..], Dialect::Mysql) => 1,
        ([b'-', b'-', ..], _) | ([b'#', ..], Dialect::Mysql) => through(1, "\n"),
        ([b'/', b'*', ..], Dialect::Postgres) => nested_comment_length(sql.as_bytes()),
        ([b'/', b'*', ..], _) => through(2, "*/"),
        ([b'$', ..], Dialect::Postgres) if sql[word_end(1)..].starts_with('$') => {
            through(word_end(1) + 1, &sql[..=word_end(1)])
        }
        ([b'?' | b'@' | b'$', ..], Dialect::Sqlite) | ([b'$', b'0'..=b'9', ..], Dialect::Postgres) => {
            return (word_end(1), Some(Placeholder::Foreign(&sql[..word_end(1)])));
        }
        // A name can hold a dollar sign.
        _ => sql.find(ends_name).unwrap_or(sql.len()).max(sql.ceil_char_boundary(1)),
    };
    (length, None)
}

fn nested_comment_length(sql: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1);
    while at < sql.len() && depth > 0 {
        (at, depth) = match sql[at..] {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    at
}

/// That of the string at the start, with its quotes, in which a backslash escapes anything.
pub fn escaped_string_length(sql: &[u8]) -> usize {
    let mut at = 1;
    while at < sql.len() && sql[at] != sql[0] {
        at += if sql[at] == b'\\' { 2 } else { 1 };
    }
    sql.len().min(at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(sql: &str, dialect: Dialect) -> String {
        replace_placeholders(sql, dialect, |placeholder| match placeholder {
            Placeholder::Number(number) => Some(format!("<{number}>")),
            Placeholder::Name(name) => Some(format!("<{name}>")),
            Placeholder::Foreign(text) => Some(format!("!{text}")),
            Placeholder::End => None,
        })
    }

    #[test]
    fn strings_comments_and_casts_hold_no_placeholders() {
        assert_eq!(marked("a=:a, ':b' -- :c\n/* ?1 */ ?12", Dialect::Sqlite), "a=<a>, ':b' -- :c\n/* ?1 */ <12>");
        assert_eq!(
            marked(r":a::int $x$ :b $x$ E'\' :c' j ? 'k'", Dialect::Postgres),
            r"<a>::int $x$ :b $x$ E'\' :c' j ? 'k'"
        );
        assert_eq!(marked("a$b = @b + $c + ?", Dialect::Sqlite), "a$b = !@b + !$c + !?");
        assert_eq!(marked("/* /* */ :a */ :b", Dialect::Postgres), "/* /* */ :a */ <b>");
        assert_eq!(marked("1--:a -- :b", Dialect::Mysql), "1--<a> -- :b");
        assert_eq!(marked("a$1 = $1", Dialect::Postgres), "a$1 = !$1");
        assert_eq!(marked(r"'it\'s :a' é :b", Dialect::Mysql), r"'it\'s :a' é <b>");
    }
}
