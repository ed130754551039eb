//! Asks SQLite itself where a user's statement ends, and what it would do to the connection.

use anyhow::Result;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, ffi};
use std::ffi::CString;
use std::sync::{Arc, OnceLock};

const HARMLESS_PRAGMAS: [&str; 3] = ["optimize", "incremental_vacuum", "defer_foreign_keys"];

/// What a statement would change for all who share the connection.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum LastingEffect {
    Transaction,
    Connection,
}

/// Whether `sql` ends in a semicolon that is not inside a trigger's body.
pub fn is_complete_statement(sql: &str) -> bool {
    // SAFETY: it only reads the string.
    CString::new(sql).is_ok_and(|sql| unsafe { ffi::sqlite3_complete(sql.as_ptr()) } == 1)
}

/// No statement that has one names a table, so an empty database can tell, and nothing is run.
pub fn lasting_effect(statement: &str) -> Result<Option<LastingEffect>> {
    let (mut connection, found) = (Connection::open_in_memory()?, Arc::new(OnceLock::new()));
    let finder = found.clone();
    connection.authorizer(Some(move |context: AuthContext| match effect_of(context.action) {
        Some(effect) => {
            finder.get_or_init(|| effect);
            Authorization::Deny
        }
        None => Authorization::Allow,
    }))?;
    // Any other mistake shows when it runs.
    let _ = connection.prepare(statement);
    Ok(found.get().copied())
}

fn effect_of(action: AuthAction) -> Option<LastingEffect> {
    match action {
        AuthAction::Transaction { .. } | AuthAction::Savepoint { .. } => Some(LastingEffect::Transaction),
        AuthAction::Pragma { pragma_name, .. } => {
            (!HARMLESS_PRAGMAS.contains(&&*pragma_name.to_ascii_lowercase())).then_some(LastingEffect::Connection)
        }
        // They are unknown to rusqlite where an expression gives the name.
        AuthAction::Attach { .. }
        | AuthAction::Detach { .. }
        | AuthAction::Unknown { code: ffi::SQLITE_ATTACH | ffi::SQLITE_DETACH, .. } => Some(LastingEffect::Connection),
        _ => None,
    }
}
