//! Leaves the write lock free for the app.
//!
//! SQLite does not queue its writers: one that finds the lock taken tries again after 1, 3 and 8 ms, and then ever
//! more rarely. If the lock is never held for 3 ms and then stays free for 2, the try at 1 or at 3 ms succeeds. The
//! rhythm follows the machine's clock, so that several workers leave the same gap.

use crate::core::{clock, db::WriteWindow};
use rustix::process::{Flock, FlockOffsetType, FlockType, fcntl_getlk};
use std::{fs::File, path::Path, time::Duration};

const PERIOD: Duration = Duration::from_micros(5000);
/// Leaves time for the commit before the gap.
const OPEN: Duration = Duration::from_micros(2000);

pub struct Sharing {
    /// `None` where other connections cannot be seen: only in WAL mode does each keep a lock while it is open.
    /// Never closed, since that would drop the locks of all this process's connections.
    file: Option<&'static File>,
}

impl Sharing {
    pub fn new(path: &Path, uses_wal: bool) -> Self {
        Self { file: uses_wal.then(|| File::open(path).ok()).flatten().map(|file| &*Box::leak(file.into())) }
    }

    pub fn window(&self, contended: bool) -> WriteWindow {
        if !contended && self.is_alone() {
            return WriteWindow::ALONE;
        }
        let phase = Duration::from_nanos((clock::monotonic().as_nanos() % PERIOD.as_nanos()) as u64);
        match OPEN.checked_sub(phase) {
            Some(length) => WriteWindow { opens_in: Duration::ZERO, length },
            None => WriteWindow { opens_in: PERIOD - phase, length: OPEN },
        }
    }

    fn is_alone(&self) -> bool {
        // The shared range of the lock-byte page, which is part of SQLite's file format.
        let (start, length) = (0x4000_0002, 510);
        let range = Flock { start, length, pid: None, typ: FlockType::WriteLock, offset_type: FlockOffsetType::Set };
        self.file.as_ref().is_some_and(|file| matches!(fcntl_getlk(file, &range), Ok(None)))
    }
}
