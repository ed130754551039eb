//! A database's three files, and whether their names still lead to those that a connection has open.

use rusqlite::{Connection, FileControl};
use std::cell::OnceCell;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Files {
    /// Empty for a database in memory.
    pub database: PathBuf,
    pub wal: PathBuf,
    /// The index of the WAL, which all connections share as memory.
    pub shm: PathBuf,
    /// The inodes of the last two, once the connection has them open. No other file can get those meanwhile.
    held: OnceCell<(u64, u64)>,
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.ino())
}

/// 0 if there is no such file.
pub fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

pub fn is_writable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

pub fn has_moved(connection: &Connection) -> bool {
    let mut has_moved = 0;
    connection.file_control(Some(c"main"), FileControl::HasMoved(&mut has_moved)).is_ok() && has_moved != 0
}

impl Files {
    pub fn of(path: &Path) -> Self {
        // SQLite keeps its other files beside the target of a link.
        let database = path.is_symlink().then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.into());
        let beside = |suffix: &str| match database.as_os_str() {
            none if none.is_empty() => PathBuf::new(),
            name => [name, suffix.as_ref()].into_iter().collect::<OsString>().into(),
        };
        Self { wal: beside("-wal"), shm: beside("-shm"), database, held: OnceCell::new() }
    }

    /// To be called after a read. Until then, the connection's locks do not keep others from deleting the WAL.
    pub fn note_wal(&self) {
        if self.held.get().is_none()
            && let Some(wal) = inode(&self.wal)
            && let Some(shm) = inode(&self.shm)
        {
            self.held.get_or_init(|| (wal, shm));
            self.share_with_group();
        }
    }

    pub fn holds_wal(&self) -> bool {
        self.held.get().is_some()
    }

    /// SQLite gives the two the database's mode but their creator's group, which would shut the owner out.
    fn share_with_group(&self) {
        let Ok(group) = self.database.metadata().map(|file| file.gid()) else { return };
        for path in [&self.wal, &self.shm] {
            if path.metadata().is_ok_and(|file| file.gid() != group) {
                // Only their creator may, and has then done so.
                let _ = std::os::unix::fs::lchown(path, None, Some(group));
            }
        }
    }

    pub fn are_replaced(&self, connection: &Connection) -> bool {
        has_moved(connection) || self.held.get().is_some_and(|(wal, _)| inode(&self.wal) != Some(*wal))
    }

    /// After a replacement, whether a program that did not notice it would be harmed by a checkpoint of ours: it has
    /// our index for its new database, or a new WAL for our database.
    pub fn are_mixed_with_new_ones(&self, connection: &Connection) -> bool {
        self.held.get().is_some_and(|(wal, shm)| match has_moved(connection) {
            true => self.database.exists() && inode(&self.shm) == Some(*shm),
            false => inode(&self.wal).is_some_and(|found| found != *wal),
        })
    }

    /// The bytes that are left on the disk.
    pub fn free_space(&self) -> u64 {
        rustix::fs::statvfs(&self.database).map_or(u64::MAX, |disk| {
            let blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
            // A file system that has no size, or does not tell it, says 0.
            if disk.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(disk.f_frsize) }
        })
    }
}
