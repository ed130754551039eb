//! Clears away a `-wal` and a `-shm` that do not belong to the database which now has their name.
//!
//! SQLite pairs the three by name alone. When a database is deleted or replaced while a program has it open, the new
//! one would get the old one's WAL or index, and lose what is written to it.

use super::files::{Files, is_writable, length};
use super::lock::Lock;
use crate::core::db::Transient;
use anyhow::{Result, bail};
use rusqlite::Connection;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

/// Long enough for an idle worker to notice that its WAL has gone.
const PATIENCE: Duration = Duration::from_secs(5);

/// `connection` must not have read anything yet.
pub fn clear(connection: &Connection, files: &Files) -> Result<()> {
    let began = Instant::now();
    while files.shm.exists() {
        let turn = take_turn(&files.wal);
        if let Some(_alone) = Lock::exclusive(connection) {
            // Nobody has this database open, so whoever uses the index does so for another.
            return if is_in_use(&files.shm) || are_a_readers(files) { remove(files) } else { Ok(()) };
        }
        if files.wal.exists() || !is_in_use(&files.shm) {
            break;
        }
        if began.elapsed() > PATIENCE {
            let wal = files.wal.display();
            bail!(Transient(format!("{wal} was deleted while another program has it open: restart that program")));
        }
        drop(turn);
        std::thread::sleep(Duration::from_micros(fastrand::u64(..5000)));
    }
    Ok(())
}

/// Two who looked at once would take each other for users of the database. SQLite itself never locks the WAL.
fn take_turn(wal: &Path) -> Option<File> {
    let (file, began) = (File::open(wal).ok()?, Instant::now());
    // A process that is frozen in its turn must not stop all others.
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_micros(100));
    }
    Some(file)
}

/// Every connection keeps a lock on byte 128 of the index. Unlike `F_GETLK`, this sees our own process's too.
fn is_in_use(shm: &Path) -> bool {
    let Ok(file) = File::open(shm) else { return false };
    // SAFETY: zeros are a valid `flock`, which is all that the call writes to.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, l_start: 128, l_len: 1, ..std::mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &raw mut lock) == 0
            && lock.l_type != libc::F_UNLCK as libc::c_short
    }
}

/// What another user's program leaves behind when it has only read, and with which nobody else can write.
fn are_a_readers(files: &Files) -> bool {
    !is_writable(&files.shm) && length(&files.wal) == 0
}

/// Their users keep them open, and can still fold the WAL into the database that it belongs to.
fn remove(files: &Files) -> Result<()> {
    for path in [&files.shm, &files.wal] {
        if let Err(error) = std::fs::remove_file(path)
            && error.kind() != ErrorKind::NotFound
        {
            bail!(Transient(format!("{} is left over from another program ({error}): delete it", path.display())));
        }
    }
    Ok(())
}
