//! Proof, on one machine, that a worker is alive or dead: a small file that it keeps locked.
//!
//! The worker's warden shares the lock and reads from the file which process groups to stop, and when. So the lock is
//! free only once the worker is dead and its handlers are too. Times are milliseconds of the monotonic clock.

use crate::core::db::Location;
use crate::core::rules::Liveness;
use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, OFlags, flock};
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

const LEASE: u64 = 0;
const FENCED: u64 = 8;
const ORIGIN: u64 = 16;
const GROUPS: u64 = 24;

/// A process group that is at work, or idle if `deadline` is 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Watched {
    pub group: i32,
    pub deadline: u64,
}

/// The owner's handle. Dropping it removes the file, unless that must tell others of jobs to recover.
pub struct Presence {
    pub file: PresenceFile,
    path: PathBuf,
}

pub struct PresenceFile(pub File);

fn path(store: &Location, worker: &str) -> Option<PathBuf> {
    let mut path = match store {
        // Containers that share a SQLite file usually share its folder.
        Location::File(file) => file.canonicalize().ok()?.into_os_string(),
        _ => std::env::temp_dir().join("claimtag").into_os_string(),
    };
    path.push(format!("-worker-{worker}"));
    worker.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| path.into())
}

impl Presence {
    pub fn create(store: &Location, worker: &str) -> Result<Self> {
        let path = path(store, worker).with_context(|| format!("{store} is gone"))?;
        let create = || -> std::io::Result<File> {
            let file = File::options().read(true).write(true).create_new(true).open(&path)?;
            flock(&file, FlockOperation::LockExclusive)?;
            // Claims its disk space now, so that a full disk cannot stop later writes.
            file.write_all_at(&[0; 4096], 0).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
            Ok(file)
        };
        let file = create()
            .with_context(|| format!("cannot create {}: its folder must be writable and have room", path.display()))?;
        Ok(Self { file: PresenceFile(file), path })
    }

    /// Another worker's file, for reading.
    pub fn open(store: &Location, worker: &str) -> Option<PresenceFile> {
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        File::options().read(true).custom_flags(flags).open(path(store, worker)?).ok().map(PresenceFile)
    }

    /// A missing file proves nothing: a deployment may have deleted it, or a container may share the database alone.
    pub fn liveness(store: &Location, worker: &str) -> Liveness {
        let Some(file) = Self::open(store, worker) else { return Liveness::Unknown };
        match flock(&file.0, FlockOperation::NonBlockingLockShared) {
            Ok(()) => Liveness::Dead,
            Err(rustix::io::Errno::WOULDBLOCK) if file.is_fenced() => Liveness::Fenced,
            Err(rustix::io::Errno::WOULDBLOCK) => Liveness::Alive,
            Err(_) => Liveness::Unknown,
        }
    }

    /// Clears away the file of a dead worker.
    pub fn remove(store: &Location, worker: &str) {
        path(store, worker).map(std::fs::remove_file);
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if self.file.lease() == 0 {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

impl PresenceFile {
    fn read(&self, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, offset).map_or(0, |()| u64::from_ne_bytes(bytes))
    }

    fn write(&self, offset: u64, number: u64) {
        let _ = self.0.write_all_at(&number.to_ne_bytes(), offset);
    }

    /// Until when the worker's reservations are safe; 0 if it has none.
    pub fn lease(&self) -> u64 {
        self.read(LEASE)
    }

    pub fn set_lease(&self, until: u64) {
        self.write(LEASE, until);
    }

    /// Says that nothing runs any more under the lease that ended at this time.
    pub fn fence(&self, lease: u64) {
        self.write(FENCED, lease);
    }

    pub fn is_fenced(&self) -> bool {
        matches!(self.lease(), lease @ 1.. if lease == self.read(FENCED))
    }

    /// Where the numbers of its groups are valid.
    pub fn origin(&self) -> u64 {
        self.read(ORIGIN)
    }

    pub fn set_origin(&self, origin: u64) {
        self.write(ORIGIN, origin);
    }

    /// Safe between `vfork` and `exec`: one `pwrite`, and no allocation.
    pub fn watch(&self, index: usize, watched: Watched) {
        let mut record = [0; 16];
        record[..8].copy_from_slice(&(watched.group as u64).to_ne_bytes());
        record[8..].copy_from_slice(&watched.deadline.to_ne_bytes());
        let _ = self.0.write_all_at(&record, GROUPS + 16 * index as u64);
    }

    pub fn watched(&self) -> Vec<Watched> {
        let mut bytes = vec![0; self.0.metadata().map_or(0, |file| file.len().saturating_sub(GROUPS) as usize)];
        let _ = self.0.read_exact_at(&mut bytes, GROUPS);
        let numbers: Vec<_> = bytes.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes)).collect();
        let watched = numbers.as_chunks().0.iter().map(|&[group, deadline]| Watched { group: group as i32, deadline });
        watched.filter(|it| it.group > 1).collect()
    }
}
