//! One fsync for many commits. In WAL mode with `synchronous = normal` a commit is whole but not yet on the disk.

use super::connection::Limits;
use super::{wal_checksums, wal_size};
use crate::core::db::Transient;
use anyhow::Result;
use rusqlite::Connection;
use std::cell::OnceCell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Leaves half of the promised 50 ms to the fsync itself.
const GATHER: Duration = Duration::from_millis(25);

pub struct Flusher {
    wal: Arc<Wal>,
    requests: OnceCell<SyncSender<()>>,
}

struct Wal {
    path: PathBuf,
    /// Stays open, since a descriptor that is opened after a failure may never hear of it.
    file: File,
    /// A failure is told to only one caller, who must note it before another takes its own success for proof.
    syncing: Mutex<()>,
    failure: Mutex<Option<std::io::Error>>,
}

impl Wal {
    fn sync(&self) {
        let _turn = self.syncing.lock();
        if let Err(error) = self.file.sync_data() {
            *self.failure.lock().expect("nothing panics with it") = Some(error);
        }
    }
}

impl Flusher {
    /// SQLite takes no locks on the WAL itself, so a descriptor of our own is safe.
    pub fn new(path: &Path) -> std::io::Result<Self> {
        let wal =
            Wal { path: path.into(), file: File::open(path)?, syncing: Mutex::new(()), failure: Mutex::new(None) };
        Ok(Self { wal: Arc::new(wal), requests: OnceCell::new() })
    }

    pub fn flush_now(&self) {
        self.wal.sync();
    }

    pub fn has_been_used(&self) -> bool {
        self.requests.get().is_some()
    }

    pub fn flush_soon(&self) {
        let requests = self.requests.get_or_init(|| {
            let ((sender, requests), wal) = (sync_channel(1), self.wal.clone());
            std::thread::spawn(move || {
                while requests.recv().is_ok() {
                    std::thread::sleep(GATHER);
                    wal.sync();
                }
            });
            sender
        });
        // A full channel means that a flush is already due.
        let _ = requests.try_send(());
    }

    /// Fails for as long as an fsync has failed and its commits are not known to be safe.
    ///
    /// Linux marks the pages that it could not write as clean, so a second fsync proves nothing about them. They must be
    /// written again, as a checkpoint does, and first be checked, since the kernel is free to forget them.
    pub fn recover(&self, connection: &Connection, limits: &Limits) -> Result<()> {
        let mut failure = self.wal.failure.lock().expect("nothing panics with it");
        let Some(error) = &*failure else { return Ok(()) };
        let problem = format!("{} could not be synced: {error}", self.wal.path.display());
        let frames = connection.query_row("pragma wal_checkpoint(noop)", [], |row| row.get::<_, i64>(1));
        let cure = match frames.map(u64::try_from) {
            Ok(Ok(frames)) if !wal_checksums::hold_for(&self.wal.file, frames).unwrap_or(false) => {
                "check the disk, and stop every program that uses the database so that SQLite can recover it"
            }
            Ok(Ok(_)) if wal_size::fold(connection, limits) => {
                tracing::warn!("{problem}; its commits have been written again and are safe, but check the disk");
                *failure = None;
                return Ok(());
            }
            _ => "nothing more is written until its commits are safe, so check the disk",
        };
        Err(Transient(format!("{problem}; {cure}")).into())
    }
}
