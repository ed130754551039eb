//! Keeps the WAL short.
//!
//! SQLite's own checkpoint waits for nobody, so among busy writers the WAL never starts over. It never shrinks the file,
//! and on a tight disk the WAL takes the room that the checkpoint would need.

use super::connection::Limits;
use super::files::{Files, length};
use rusqlite::Connection;
use std::cell::Cell;
use std::time::Duration;

/// Twice the length at which SQLite's own checkpoint comes.
const LONGEST: u64 = 8 << 20;
/// Other writers are kept out while we wait for readers.
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct WalSize {
    /// The last length that was found to be fine.
    accepted: Cell<u64>,
    /// How many frames had been copied when a reader last kept the WAL from being emptied.
    stuck_at: Cell<Option<i64>>,
}

impl WalSize {
    /// To be called between transactions.
    pub fn trim(&self, connection: &Connection, files: &Files, limits: &Limits) {
        let length = length(&files.wal);
        if length == self.accepted.get() {
            return;
        }
        if length <= LONGEST && length <= files.free_space() / 2 {
            return self.accepted.set(length);
        }
        // Most of the work is done without keeping anybody out, and a reader that stays is waited for only once.
        let copied = connection.query_row("pragma wal_checkpoint(passive)", [], |row| row.get(2)).ok();
        if copied != self.stuck_at.get() || copied.is_none_or(|copied| copied < 0) {
            self.stuck_at.set(copied.filter(|_| !fold(connection, limits)));
        }
    }
}

/// Copies all of the WAL into the database, syncs that and empties the WAL. Returns whether it could.
pub fn fold(connection: &Connection, limits: &Limits) -> bool {
    let is_busy = || connection.query_row("pragma wal_checkpoint(truncate)", [], |row| row.get::<_, bool>(0));
    matches!(limits.waiting_at_most(PATIENCE, is_busy), Ok(false))
}

pub fn page_count(connection: &Connection) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, "page_count", |row| row.get(0))
}

/// Whether the open transaction's new pages will fit in the database as well as in the WAL. If not, its commit would
/// leave a WAL that can never be emptied, on a disk with no room to work the jobs off.
pub fn leaves_room(connection: &Connection, files: &Files, pages_before: i64) -> rusqlite::Result<bool> {
    let pages = page_count(connection)?;
    if pages - pages_before < 16 {
        return Ok(true);
    }
    connection.cache_flush()?;
    let size = pages * connection.pragma_query_value(None, "page_size", |row| row.get::<_, i64>(0))?;
    Ok((size as u64).saturating_sub(length(&files.database)) < files.free_space())
}
