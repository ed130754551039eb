//! SQLite's errors, in words that name the cure.

use crate::core::db::{Interrupted, Transient};
use anyhow::anyhow;
use rusqlite::{ErrorCode, ffi};
use std::path::{Path, PathBuf};

pub const BUSY: &str = "another program holds the database's lock";

/// The file that a connection has open is no longer the one at its path. Waiting cures nothing: open it again.
#[derive(Debug)]
pub struct Replaced(pub PathBuf);

impl_error!(Replaced, |Replaced(path)| {
    format!("{} was deleted or replaced while it was in use: run the command again", path.display())
});

pub fn disk_full(path: &Path) -> anyhow::Error {
    Transient(format!("the disk that holds {} is full: free some space", path.display())).into()
}

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let says_so = |text: &str| text.ends_with("free some space") || text.ends_with("its free space");
    error.downcast_ref::<Transient>().is_some_and(|Transient(text)| says_so(text))
        || error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::StorageFull)
}

pub fn read_only(path: &Path) -> String {
    format!("{} is read-only: give this user write permission on the file and its folder", path.display())
}

pub fn explain(error: rusqlite::Error, path: &Path) -> anyhow::Error {
    let shown = path.display();
    let transient = |problem: &str| anyhow::Error::new(Transient(format!("{shown} {problem}")));
    match error.sqlite_error().map(|error| error.extended_code.get()) {
        Some(ffi::SQLITE_READONLY_DBMOVED) => return Replaced(path.into()).into(),
        // A guest came upon an index that its owner was only just setting up.
        Some(ffi::SQLITE_READONLY_RECOVERY) => return Transient(BUSY.into()).into(),
        // A full-text index says so when a statement misdescribes a row to it. The file is sound.
        Some(ffi::SQLITE_CORRUPT_VTAB) => return anyhow!("a virtual table disagrees with its content: {error}"),
        _ => {}
    }
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => Transient(BUSY.into()).into(),
        Some(ErrorCode::DiskFull) => disk_full(path),
        Some(ErrorCode::SystemIoFailure) => transient("cannot be read or written: check the disk and its free space"),
        Some(ErrorCode::CannotOpen) => transient("cannot be opened: check that its folder exists and is writable"),
        Some(ErrorCode::NotADatabase) => transient("is not a SQLite database: name another with --database"),
        Some(ErrorCode::DatabaseCorrupt) => transient("is damaged: restore it, or try `.recover` in sqlite3"),
        Some(ErrorCode::ReadOnly) => anyhow!(read_only(path)),
        Some(ErrorCode::OperationInterrupted) => Interrupted.into(),
        _ => match error {
            rusqlite::Error::SqlInputError { msg, .. } => anyhow!(msg),
            error => anyhow!(error.to_string()),
        },
    }
}
