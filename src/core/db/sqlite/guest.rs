//! Reads a database that is somebody else's without making a file beside it.
//!
//! To read in WAL mode, SQLite creates a `-wal` and a `-shm` in the reader's name, which the owner then cannot write.
//! So while the owner's are not there, a guest reads the database alone, which then holds everything.

use super::connection::EXISTING;
use super::files::{Files, is_writable, length};
use super::lock::Lock;
use crate::core::db::Transient;
use anyhow::{Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags};
use std::cell::Cell;
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

pub struct Guest {
    /// It only holds a reader's lock, so that no other connection folds the WAL in and deletes it on closing.
    pin: Connection,
    is_pinned: Cell<bool>,
    /// While the database is read alone: when it was last changed.
    alone_as_of: Cell<Option<SystemTime>>,
}

/// SQLite hands the files that root creates to the database's owner.
pub fn is_needed(path: &Path) -> bool {
    let user = rustix::process::geteuid();
    let is_ours =
        |file: std::fs::Metadata| (user.is_root() || file.uid() == user.as_raw()) && !file.permissions().readonly();
    !(path.metadata().is_ok_and(is_ours) && path.parent().is_none_or(is_writable))
}

impl Guest {
    pub fn new(path: &Path) -> rusqlite::Result<Self> {
        let pin = Connection::open_with_flags(path, EXISTING)?;
        Ok(Self { pin, is_pinned: false.into(), alone_as_of: None.into() })
    }

    /// A new connection, if the last one no longer sees the database as it is.
    pub fn reconnect(&self, files: &Files) -> Result<Option<Connection>> {
        if files.holds_wal() {
            return Ok(None);
        }
        let is_alone = self.pin() && !(files.wal.exists() && files.shm.exists());
        if is_alone && length(&files.wal) > 0 && !files.shm.exists() {
            let shown = files.database.display();
            bail!(Transient(format!("{shown} has a WAL that only its owner can recover: run this once as that user")));
        }
        let as_of = is_alone.then(|| modified(files)).flatten();
        if as_of == self.alone_as_of.get() {
            return Ok(None);
        }
        let name = percent_encode(files.database.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let uri = format!("file:{name}?immutable={is_alone}");
        let connection = Connection::open_with_flags(uri, EXISTING | OpenFlags::SQLITE_OPEN_URI)?;
        self.alone_as_of.set(as_of);
        Ok(Some(connection))
    }

    /// Returns false if the database is not in WAL mode, where the lock would stop every writer.
    fn pin(&self) -> bool {
        while !self.is_pinned.get() {
            match Lock::shared(&self.pin) {
                Some(lock) if lock.is_in_wal_mode() => {
                    lock.keep_until_closed();
                    self.is_pinned.set(true);
                }
                Some(_) => return false,
                None => std::thread::sleep(Duration::from_millis(2)),
            }
        }
        true
    }

    pub fn reads_alone(&self) -> bool {
        self.alone_as_of.get().is_some()
    }

    /// A writer that came meanwhile changes the database itself only once it has filled its WAL.
    pub fn confirm_read(&self, files: &Files) -> Result<()> {
        if self.reads_alone() && modified(files) != self.alone_as_of.get() {
            bail!(Transient(format!("{} changed while it was being read: try again", files.database.display())));
        }
        Ok(())
    }
}

fn modified(files: &Files) -> Option<SystemTime> {
    files.database.metadata().and_then(|file| file.modified()).ok()
}
