//! Reads the SQL of a job file, which will run on a connection and in a transaction that other jobs share.

use crate::core::db::{Dialect, Placeholder, replace_placeholders, tokens};
use crate::core::project::names;
use anyhow::{Result, bail};

const HARMLESS_PRAGMAS: [&str; 3] = ["optimize", "incremental_vacuum", "defer_foreign_keys"];

/// The statements of `text`. The body of a trigger or a procedure stays whole.
pub fn split(text: &str, dialect: Dialect) -> Vec<String> {
    let marked = replace_placeholders(text, dialect, |it| (it == Placeholder::End).then(|| "\0".into()));
    let mut statements = Vec::<String>::new();
    for part in marked.split('\0').map(str::trim).filter(|part| !without_comments(part).is_empty()) {
        statements.push(part.into());
        if without_comments(part).eq_ignore_ascii_case("end")
            && let Some(start) = statements.iter().rposition(|statement| opening_words(statement)[0] == "create")
        {
            let whole = statements.split_off(start).join("\n;");
            statements.push(whole);
        }
    }
    statements
}

pub fn refuse_lasting_effects(statement: &str) -> Result<()> {
    let [first, second, ..] = opening_words(statement);
    match (&*first, &*second) {
        ("begin" | "start" | "commit" | "end" | "rollback" | "abort" | "savepoint" | "release", _) => {
            bail!("`sql` runs inside a transaction already: remove `{first}`")
        }
        ("pragma", name) if HARMLESS_PRAGMAS.contains(&name) => Ok(()),
        ("set", name) if is_users_variable(name) && later_targets(statement).all(is_users_variable) => Ok(()),
        ("set", "constraints" | "statement") => Ok(()),
        ("attach" | "detach" | "pragma" | "set" | "reset" | "use" | "discard", _) => {
            bail!("`{first}` would change the connection for every other job: remove it, or use a `run` handler")
        }
        _ => Ok(()),
    }
}

fn is_users_variable(text: &str) -> bool {
    text.starts_with('@') && !text.starts_with("@@")
}

/// What follows each comma between the assignments of MySQL's `set`.
fn later_targets(statement: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut end) = (0, 0);
    tokens(statement, Dialect::Mysql).filter_map(move |(token, _)| {
        (depth, end) = (depth + i32::from(token == "(") - i32::from(token == ")"), end + token.len());
        (token == "," && depth == 0).then(|| without_comments(&statement[end..]))
    })
}

/// With its parameters numbered, and their names as `names::variable` spells them.
pub fn number_parameters(statement: &str, dialect: Dialect) -> Result<(String, Vec<String>)> {
    let (mut parameters, mut foreign) = (Vec::new(), None);
    let sql = replace_placeholders(statement, dialect, |placeholder| {
        match placeholder {
            Placeholder::Name(name) => parameters.push(names::variable(name)),
            Placeholder::Number(number) => foreign = Some(format!("?{number}")),
            Placeholder::Foreign(text) => foreign = Some(text.into()),
            Placeholder::End => return None,
        }
        Some(format!("?{}", parameters.len()))
    });
    match foreign {
        Some(text) => bail!("`{text}` would get no value of its own: write a colon and a name, as in `:order_id`"),
        None => Ok((sql, parameters)),
    }
}

/// If the statement creates something temporary, the statement that drops it.
pub fn tidying(statement: &str, dialect: Dialect) -> Option<String> {
    let words = opening_words(statement);
    let [create, temporary, kind, next] = words.each_ref().map(String::as_str);
    if create != "create" || !matches!(temporary, "temp" | "temporary") {
        return None;
    }
    // As written, since case can matter.
    let name = words_of(statement).nth(if next == "if" { 6 } else { 3 })?;
    let within = |schema: &str| match name.split_once('.') {
        Some((first, _)) if first.trim_matches(['"', '`', '[', ']']).eq_ignore_ascii_case(schema) => name.into(),
        _ => format!("{schema}.{name}"),
    };
    Some(match dialect {
        Dialect::Sqlite => format!("drop {kind} if exists {}", within("temp")),
        Dialect::Postgres => format!("drop {kind} if exists {} cascade", within("pg_temp")),
        Dialect::Mysql => format!("drop temporary {kind} if exists {name}"),
    })
}

fn opening_words(statement: &str) -> [String; 4] {
    let mut words = words_of(statement);
    std::array::from_fn(|_| words.next().unwrap_or_default().to_ascii_lowercase())
}

fn words_of(statement: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let is_gap = move |c: char| {
        is_quoted ^= "\"`[]".contains(c);
        !is_quoted && (c.is_whitespace() || "(=".contains(c))
    };
    without_comments(statement).split(is_gap).filter(|word| !word.is_empty())
}

fn without_comments(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start();
        let Some((_, end)) =
            [("--", "\n"), ("#", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| sql.starts_with(start))
        else {
            return sql;
        };
        sql = sql.split_once(end).map_or("", |(_, rest)| rest);
    }
}
