//! What a job file's statement would do to the connection and the transaction, which other jobs share.
//!
//! SQLite's authorizer answers for SQLite. A server's statement is judged by its tokens, as `sqlparser` reads them.

use crate::core::db::{Dialect, LastingEffect, lasting_effect, tokens};
use anyhow::{Result, bail};
use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::tokenizer::{Token, Tokenizer};

const ROW_STATEMENTS: &str = "select insert update delete replace merge with values";

/// What may stand before a bracket without leaving anything in the session: syntax, types and built-in functions.
const PURE: &str = "all and any array as between by case conflict distinct else except exists filter from group having \
    in intersect is join key lateral like limit materialized not offset on or over returning row select set some then \
    union using value values when where \
    char decimal numeric timestamp varchar \
    abs array_agg avg cast ceil ceiling char_length coalesce concat concat_ws convert count current_timestamp date \
    date_add date_format date_sub date_trunc extract floor from_unixtime gen_random_uuid greatest group_concat if \
    ifnull json_array json_build_object json_extract json_object json_set json_unquote json_value jsonb_build_object \
    jsonb_set least left length lower max md5 min mod now nullif power rank replace right round row_number sqrt \
    string_agg substr substring sum to_char to_jsonb to_timestamp trim unix_timestamp unnest upper utc_timestamp uuid";

pub struct Effects {
    pub may_change_session: bool,
    /// The name of the temporary table that it creates on MySQL, as written.
    pub temporary_table: Option<String>,
}

/// Fails if the statement would end the transaction or change the connection for good.
pub fn examine(statement: &str, dialect: Dialect) -> Result<Effects> {
    let mut effects = Effects { may_change_session: false, temporary_table: None };
    for text in readings(statement, dialect) {
        let (tokens, is_whole) = tokenize(&text, dialect);
        let tokens = without_own_settings(&tokens);
        let first = tokens.first().map(keyword).unwrap_or_default();
        let is_about_rows = is_among(ROW_STATEMENTS, &first);
        let effect = match dialect {
            Dialect::Sqlite if is_about_rows => None,
            Dialect::Sqlite => lasting_effect(&text)?,
            _ => effect_on_server(tokens),
        };
        match effect {
            Some(LastingEffect::Transaction) => bail!("`sql` runs inside a transaction already: remove `{first}`"),
            Some(LastingEffect::Connection) => {
                bail!("`{first}` would change the connection for every other job: remove it, or use a `run` handler")
            }
            None => {}
        }
        // No function of SQLite's touches the session.
        effects.may_change_session |= !is_about_rows || dialect != Dialect::Sqlite && !(is_whole && is_pure(tokens));
        if dialect == Dialect::Mysql {
            effects.temporary_table = effects.temporary_table.or_else(|| temporary_table(tokens));
        }
    }
    Ok(effects)
}

/// MySQL runs what is in `/*! */`, and MariaDB what is in `/*M! */` too, unless a version in it says otherwise. So a
/// statement is read with all of those, and then without the first, the first two and so on, and without any.
fn readings(statement: &str, dialect: Dialect) -> Vec<String> {
    fn code_in(token: &str) -> Option<&str> {
        let inside = token.strip_prefix("/*!").or_else(|| token.strip_prefix("/*M!"))?;
        Some(inside.trim_start_matches(|c: char| c.is_ascii_digit()).trim_end_matches("*/"))
    }
    let count = tokens(statement, dialect).filter(|(token, _)| code_in(token).is_some()).count();
    if dialect != Dialect::Mysql || count == 0 {
        return vec![statement.into()];
    }
    let reading = |skipped| {
        let mut met = 0;
        let parts = tokens(statement, dialect).flat_map(|(token, _)| match code_in(token) {
            Some(code) => {
                met += 1;
                [" ", if met > skipped { code } else { "" }, " "]
            }
            None => ["", token, ""],
        });
        parts.collect()
    };
    (0..count.min(8)).chain([count]).map(reading).collect()
}

/// Without spaces and comments, as far as they can be read, and whether that was to the end.
fn tokenize(text: &str, dialect: Dialect) -> (Vec<Token>, bool) {
    let dialect: &dyn sqlparser::dialect::Dialect = match dialect {
        Dialect::Sqlite => &SQLiteDialect {},
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::Mysql => &MySqlDialect {},
    };
    let mut read = Vec::new();
    let is_whole =
        Tokenizer::new(dialect, text).with_unescape(false).tokenize_with_location_into_buf(&mut read).is_ok();
    (read.into_iter().map(|it| it.token).filter(|token| !matches!(token, Token::Whitespace(_))).collect(), is_whole)
}

/// In lower case. Empty for anything but a word without quotes.
fn keyword(token: &Token) -> String {
    match token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase(),
        _ => String::new(),
    }
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

/// The statement that MariaDB's `set statement ... for` runs.
fn without_own_settings(mut tokens: &[Token]) -> &[Token] {
    while let [set, statement, rest @ ..] = tokens
        && (keyword(set) == "set" && keyword(statement) == "statement")
        && let Some(at) = rest.iter().position(|token| keyword(token) == "for")
    {
        tokens = &rest[at + 1..];
    }
    tokens
}

fn effect_on_server(tokens: &[Token]) -> Option<LastingEffect> {
    let [first, second] = [0, 1].map(|index| tokens.get(index).map(keyword).unwrap_or_default());
    match (&*first, &*second) {
        ("begin" | "start" | "commit" | "end" | "rollback" | "abort" | "savepoint" | "release" | "xa", _)
        | ("prepare", "transaction") => Some(LastingEffect::Transaction),
        ("set", "constraints") => None,
        ("set", _) if sets_only_users_variables(tokens) => None,
        ("set" | "reset" | "use" | "discard", _) => Some(LastingEffect::Connection),
        _ => None,
    }
}

fn is_users_variable(token: &Token) -> bool {
    let word = keyword(token);
    *token == Token::AtSign || word.starts_with('@') && !word.starts_with("@@")
}

/// Each assignment of MySQL's `set` follows that word, or a comma outside brackets.
fn sets_only_users_variables(tokens: &[Token]) -> bool {
    let mut depth = 0;
    tokens.array_windows().enumerate().all(|(index, [before, token])| {
        depth += i32::from(*before == Token::LParen) - i32::from(*before == Token::RParen);
        let is_target = index == 0 || *before == Token::Comma && depth == 0;
        !is_target || is_users_variable(token)
    })
}

/// Any function that we do not know may be `set_config`, take a lock, or be the app's own and do either.
fn is_pure(tokens: &[Token]) -> bool {
    tokens.iter().enumerate().all(|(index, token)| match (token, &tokens[..index]) {
        // The columns of an insert.
        (Token::LParen, [.., into, _] | [.., into, _, Token::Period, _]) if keyword(into) == "into" => true,
        (Token::LParen, [.., Token::Period, Token::Word(_)]) => false,
        (Token::LParen, [.., name @ (Token::Word(_) | Token::DoubleQuotedString(_))]) => is_among(PURE, &keyword(name)),
        _ => !is_users_variable(token) && !is_among("temp temporary pg_temp", &keyword(token)),
    })
}

fn temporary_table(tokens: &[Token]) -> Option<String> {
    let opening = "create or replace temporary table sequence if not exists";
    let (words, rest) = tokens.split_at(tokens.iter().position(|token| !is_among(opening, &keyword(token)))?);
    let is_temporary = words.iter().any(|word| keyword(word) == "temporary");
    let length = if rest.get(1) == Some(&Token::Period) { 3 } else { 1 };
    is_temporary.then(|| rest.iter().take(length).map(Token::to_string).collect())
}
