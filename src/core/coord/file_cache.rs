//! Laravel's `FileStore` and `FileLock`: a file per key, holding a 10-digit expiry and then the serialized value.

use super::cache::{Cache, FOREVER, Flag};
use crate::core::clock::{self, Seconds};
use crate::core::payload::{Lock, php};
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

const NEVER: Seconds = 9_999_999_999;

pub struct FileCache {
    folder: PathBuf,
    lock_prefix: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum Intent {
    Read,
    Change,
    Create,
}

/// A key's file, locked against Laravel's `LockableFile` for as long as this lives.
struct Entry {
    file: File,
    path: PathBuf,
    expiry: Seconds,
    /// `None` once it has expired.
    value: Option<Vec<u8>>,
}

impl Entry {
    fn open(path: &Path, intent: Intent) -> io::Result<Option<Self>> {
        if let (Intent::Create, Some(folder)) = (intent, path.parent()) {
            fs::create_dir_all(folder)?;
        }
        loop {
            let opened =
                File::options().read(true).write(intent != Intent::Read).create(intent == Intent::Create).open(path);
            let mut file = match opened {
                Err(error) if error.kind() == ErrorKind::NotFound && intent != Intent::Create => return Ok(None),
                file => file?,
            };
            if intent == Intent::Read { file.lock_shared() } else { file.lock() }?;
            // Whoever had the lock before us may have deleted the file.
            if file.metadata()?.nlink() > 0 {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                let expiry = bytes.get(..10).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(0);
                let value = (expiry > clock::now()).then(|| bytes.split_off(10));
                return Ok(Some(Self { file, path: path.into(), expiry, value }));
            }
        }
    }

    fn write(&self, value: &[u8], expiry: Seconds) -> io::Result<()> {
        let bytes = [format!("{expiry:010}").as_bytes(), value].concat();
        self.file.write_all_at(&bytes, 0)?;
        self.file.set_len(bytes.len() as u64)
    }

    fn owner(&self) -> Option<String> {
        let value = self.value.as_ref()?;
        Some(php::read(value).ok().and_then(|value| value.as_str().map(Into::into)).unwrap_or_default())
    }

    fn belongs_to(&self, lock: &Lock) -> bool {
        lock.owner.is_none() || lock.owner == self.owner()
    }
}

fn expiry(lifetime: Seconds) -> Seconds {
    if lifetime >= FOREVER { NEVER } else { clock::now() + lifetime }
}

impl FileCache {
    pub fn new(folder: &Path, lock_prefix: &'static str) -> Self {
        Self { folder: folder.into(), lock_prefix }
    }

    /// Does `work` if the key has a file.
    fn with<T: Default>(&self, key: &str, intent: Intent, work: impl FnOnce(Entry) -> io::Result<T>) -> Result<T> {
        let hash = sha1_smol::Sha1::from(key).digest().to_string();
        let path = self.folder.join(&hash[..2]).join(&hash[2..4]).join(&hash);
        Entry::open(&path, intent)
            .and_then(|entry| entry.map_or_else(|| Ok(T::default()), work))
            .with_context(|| format!("cannot use the app's cache at {}: run as the app's user", path.display()))
    }

    fn lock_key(&self, key: &str) -> String {
        format!("{}{key}", self.lock_prefix)
    }
}

impl Cache for FileCache {
    fn get(&self, keys: &[String]) -> Result<Vec<Option<Flag>>> {
        let flag = |entry: Entry| Ok(entry.value.and_then(|value| Flag::from_php(&String::from_utf8_lossy(&value))));
        keys.iter().map(|key| self.with(key, Intent::Read, flag)).collect()
    }

    fn put(&self, key: &str, value: Flag, lifetime: Seconds) -> Result<()> {
        self.with(key, Intent::Create, |entry| entry.write(value.to_php().as_bytes(), expiry(lifetime)))
    }

    fn forget(&self, key: &str) -> Result<()> {
        self.with(key, Intent::Change, |entry| fs::remove_file(&entry.path))
    }

    fn lock(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>> {
        self.with(&self.lock_key(key), Intent::Create, |entry| match entry.owner() {
            Some(holder) if holder != owner => Ok(Some(holder)),
            _ => entry.write(&php::Value::text(owner).to_bytes(), expiry(lifetime)).map(|()| None),
        })
    }

    fn holder(&self, key: &str) -> Result<Option<String>> {
        self.with(&self.lock_key(key), Intent::Read, |entry| Ok(entry.owner()))
    }

    fn extend(&self, lock: &Lock, lifetime: Seconds) -> Result<()> {
        self.with(&self.lock_key(&lock.key), Intent::Change, |entry| match &entry.value {
            Some(value) if entry.belongs_to(lock) => entry.write(value, entry.expiry.max(expiry(lifetime))),
            _ => Ok(()),
        })
    }

    fn unlock(&self, lock: &Lock) -> Result<()> {
        self.with(&self.lock_key(&lock.key), Intent::Change, |entry| {
            if entry.belongs_to(lock) { fs::remove_file(&entry.path) } else { Ok(()) }
        })
    }

    /// A file's name is a hash, which tells nothing of its key.
    fn locks(&self, _prefix: &str) -> Result<Vec<Lock>> {
        Ok(Vec::new())
    }
}
