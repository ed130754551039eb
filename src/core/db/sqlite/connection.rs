//! Sets a connection up, and says how long it waits for a lock and works on a statement.

use super::math;
use crate::core::clock;
use rusqlite::{Connection, InterruptHandle, OpenFlags};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Readers open for writing too, so that whichever process closes last folds the WAL into the file.
pub const EXISTING: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// These outlast a connection that is opened again. Times are in microseconds, and 0 is no limit.
#[derive(Default)]
pub struct Limits {
    patience: AtomicU64,
    /// On the monotonic clock.
    deadline: AtomicU64,
    handle: Mutex<Option<InterruptHandle>>,
}

impl Limits {
    pub fn wait_at_most(&self, patience: Duration) {
        self.patience.store(patience.as_micros() as u64, Relaxed);
    }

    pub fn waiting_at_most<T>(&self, patience: Duration, work: impl FnOnce() -> T) -> T {
        let usual = self.patience.swap(patience.as_micros() as u64, Relaxed);
        let result = work();
        self.patience.store(usual, Relaxed);
        result
    }

    pub fn interrupt(&self) {
        self.handle.lock().expect("nothing panics with it").iter().for_each(InterruptHandle::interrupt);
    }

    pub fn interrupt_after(&self, limit: Option<Duration>) {
        self.deadline.store(limit.map_or(0, |limit| (clock::monotonic() + limit).as_micros() as u64), Relaxed);
    }
}

pub fn set_up(mut connection: Connection, path: &Path, limits: &Arc<Limits>) -> rusqlite::Result<Connection> {
    connection.set_prepared_statement_cache_capacity(128);
    connection.busy_handler(Some(busy_handler(limits.clone(), path.to_owned())))?;
    *limits.handle.lock().expect("nothing panics with it") = Some(connection.get_interrupt_handle());
    let limits = limits.clone();
    let is_late =
        move || matches!(limits.deadline.load(Relaxed), end @ 1.. if clock::monotonic().as_micros() as u64 >= end);
    connection.progress_handler(10_000, Some(is_late))?;
    math::register(&connection)?;
    // On macOS, `fsync` leaves the data in the drive's cache.
    if cfg!(target_os = "macos") {
        connection.pragma_update(None, "fullfsync", true)?;
    }
    Ok(connection)
}

/// Retries far more often than SQLite's own handler, whose growing sleeps starve the writer that has waited longest.
fn busy_handler(limits: Arc<Limits>, path: PathBuf) -> impl FnMut(i32) -> bool + Send + 'static {
    let (mut since, mut told) = (Instant::now(), false);
    move |tries| {
        if tries == 0 {
            since = Instant::now();
        }
        let waited = since.elapsed();
        if matches!(limits.patience.load(Relaxed), patience @ 1.. if waited.as_micros() as u64 > patience) {
            return false;
        }
        if waited > Duration::from_secs(10) && !std::mem::replace(&mut told, true) {
            tracing::warn!("waiting for another program to release its lock on {}", path.display());
        }
        let longest = (waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(3));
        std::thread::sleep(longest.mul_f32(fastrand::f32()));
        true
    }
}
