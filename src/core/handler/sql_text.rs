//! Cuts the SQL of a job file into statements, and numbers their parameters.

use crate::core::db::{Dialect, Placeholder, is_complete_statement, replace_placeholders, tokens};
use crate::core::project::names;
use anyhow::{Result, bail};

/// The statements of `text`. The body of a trigger or a procedure stays whole.
pub fn split(text: &str, dialect: Dialect) -> Vec<String> {
    let (mut statements, mut start, mut end, mut nesting) = (Vec::new(), 0, 0, Nesting::default());
    for (token, placeholder) in tokens(text, dialect) {
        end += token.len();
        if placeholder != Some(Placeholder::End) {
            nesting.pass(token);
        } else if match dialect {
            // A body's last statement is followed by `end`, so SQLite need not be asked after each of the others.
            Dialect::Sqlite => !nesting.is_routine || nesting.last == "end" && is_complete_statement(&text[start..end]),
            _ => nesting.is_at_top(),
        } {
            statements.extend((nesting.words > 0).then(|| text[start..end - 1].trim().into()));
            (start, nesting) = (end, Nesting::default());
        } else {
            nesting.pass(token);
        }
    }
    statements.extend((nesting.words > 0).then(|| text[start..].trim().into()));
    statements
}

/// How deep inside one statement a token is.
#[derive(Default)]
struct Nesting {
    words: usize,
    last: String,
    /// From `create` until it is clear what is created.
    is_creating: bool,
    is_routine: bool,
    brackets: i32,
    blocks: i32,
}

impl Nesting {
    fn pass(&mut self, token: &str) {
        let is_run = token.starts_with("/*!") || token.starts_with("/*M!");
        if !is_run && (token.trim().is_empty() || ["--", "#", "/*"].iter().any(|start| token.starts_with(start))) {
            return;
        }
        let word = token.to_ascii_lowercase();
        match (&*self.last, &*word) {
            (_, "create") if self.words == 0 => self.is_creating = true,
            (_, "trigger" | "procedure" | "function" | "event") if self.is_creating => self.is_routine = true,
            (_, "table" | "view" | "index" | "schema" | "type") => self.is_creating = false,
            (_, "(") => self.brackets += 1,
            (_, ")") => self.brackets -= 1,
            _ if !self.is_routine || self.brackets > 0 => {}
            // A block's `end` follows a semicolon, unlike that of a `case` expression or a column of that name.
            (";" | "begin" | "atomic", "end") => self.blocks -= 1,
            // That `end` closed something else.
            ("end", "if" | "case" | "loop" | "while" | "repeat" | "for") => self.blocks += 1,
            (last, "begin") if last != "." => self.blocks += 1,
            _ => {}
        }
        // Only an `end` that was counted matters to the next token.
        let is_other_end = word == "end" && !matches!(&*self.last, ";" | "begin" | "atomic");
        self.last = if is_other_end { String::new() } else { word };
        self.words += 1;
    }

    fn is_at_top(&self) -> bool {
        self.brackets <= 0 && self.blocks <= 0
    }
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
