//! Gives back the locks of a failed dispatch, where no transaction does it.

use super::{Cache, Flag};
use crate::core::clock::Seconds;
use crate::core::payload::Lock;
use anyhow::{Context, Result};
use std::io::{BufReader, Seek, Write};
use std::{cell::RefCell, rc::Rc};
use tempfile::SpooledTempFile;

const JOURNAL_MEMORY: usize = 4 << 20;

pub struct UndoableLocks {
    cache: Rc<dyn Cache>,
    /// The key and the owner of each lock taken, as JSON.
    journal: RefCell<Option<SpooledTempFile>>,
}

impl UndoableLocks {
    pub fn new(cache: Rc<dyn Cache>) -> Self {
        Self { cache, journal: RefCell::default() }
    }

    fn undo(&self, mut journal: SpooledTempFile) -> Result<()> {
        journal.rewind()?;
        serde_json::Deserializer::from_reader(BufReader::new(journal)).into_iter().try_for_each(|entry| {
            let (key, owner) = entry?;
            self.cache.unlock(&Lock { key, owner })
        })
    }
}

impl Cache for UndoableLocks {
    fn undo_on_error(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        if self.journal.borrow().is_some() {
            return work();
        }
        self.journal.replace(Some(SpooledTempFile::new(JOURNAL_MEMORY)));
        let result = work();
        if let (Some(journal), Err(_)) = (self.journal.take(), &result)
            && let Err(error) = self.undo(journal)
        {
            tracing::warn!("some unique locks stay until they expire: {error:#}");
        }
        result
    }

    fn lock(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>> {
        // Noted first, since the lock may be taken even if its answer is lost. Another owner's is safe from `undo`.
        if let Some(journal) = &mut *self.journal.borrow_mut() {
            journal
                .write_all(&serde_json::to_vec(&(key, owner))?)
                .context("cannot write a temporary file: check TMPDIR")?;
        }
        self.cache.lock(key, owner, lifetime)
    }

    fn get(&self, keys: &[String]) -> Result<Vec<Option<Flag>>> {
        self.cache.get(keys)
    }

    fn put(&self, key: &str, value: Flag, lifetime: Seconds) -> Result<()> {
        self.cache.put(key, value, lifetime)
    }

    fn forget(&self, key: &str) -> Result<()> {
        self.cache.forget(key)
    }

    fn holder(&self, key: &str) -> Result<Option<String>> {
        self.cache.holder(key)
    }

    fn extend(&self, lock: &Lock, lifetime: Seconds) -> Result<()> {
        self.cache.extend(lock, lifetime)
    }

    fn unlock(&self, lock: &Lock) -> Result<()> {
        self.cache.unlock(lock)
    }

    fn each_lock(&self, prefix: &str, each: &mut dyn FnMut(Lock)) -> Result<()> {
        self.cache.each_lock(prefix, each)
    }
}
