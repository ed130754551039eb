//! The stores that a commit spans, and writing effects to the ledger.

use crate::core::broker::Broker;
use crate::core::coord::Cache;
use crate::core::ledger::{Failure, Ledger, OutboxEntry, Owed, StoredJob};
use crate::core::payload::Name;
use crate::core::rules::{Attempt, BatchStep, Effect, NewJob};
use crate::core::transaction::Transactions;
use anyhow::Result;
use compact_str::ToCompactString;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone)]
pub struct Committer {
    pub broker: Rc<dyn Broker>,
    /// The broker's. One is always begun before one of the ledger's, so that two commits cannot wait for each other.
    pub transactions: Rc<dyn Transactions>,
    pub ledger: Rc<dyn Ledger>,
    /// Unique and overlap locks: with the queue, or in a Laravel app's cache.
    pub locks: Rc<dyn Cache>,
    /// Pause, restart and cancel: in the main database, or in a Laravel app's cache.
    pub flags: Rc<dyn Cache>,
    /// Whether these are outside the broker's transactions.
    pub is_ledger_apart: bool,
    pub are_locks_apart: bool,
}

/// What a commit leaves for `Committer::finish`.
#[derive(Default)]
#[must_use]
pub struct Recorded {
    /// Batches that were cancelled just now.
    pub cancelled: Vec<Name>,
    pub(super) owed: Vec<(Name, Owed)>,
    /// Of jobs that have left the broker.
    pub(super) receipts: Vec<Name>,
}

impl Recorded {
    /// Whether `finish` will push jobs.
    pub fn pushes_later(&self) -> bool {
        self.owed.iter().any(|(_, owed)| matches!(owed, Owed::Effects { push, .. } if !push.is_empty()))
    }
}

impl Committer {
    /// Whether the effect goes through the ledger.
    pub(super) fn is_recorded(&self, effect: &Effect) -> bool {
        match effect {
            Effect::FreeUnique(_) => self.are_locks_apart,
            Effect::FreeOverlap(_) | Effect::CountExceptions(_) => false,
            _ => true,
        }
    }

    /// In open transactions of the broker and of the ledger.
    pub(super) fn record<'e>(
        &self,
        owner: &str,
        all: impl Iterator<Item = (&'e Attempt, &'e [Effect])>,
    ) -> Result<Recorded> {
        let (mut recorded, mut failures, mut forgotten) = (Recorded::default(), Vec::new(), Vec::new());
        let (mut push, mut unlock) = (Vec::<NewJob>::new(), Vec::new());
        // In one order, so that two workers cannot each hold a batch that the other wants.
        let mut steps = BTreeMap::<&Name, Vec<(&str, BatchStep)>>::new();
        for (Attempt { job, uuid, .. }, effects) in all {
            for effect in effects.iter().filter(|effect| self.is_recorded(effect)) {
                match effect {
                    Effect::Push(job) => push.push(job.clone()),
                    Effect::FreeUnique(lock) => unlock.push((lock.key.clone(), lock.owner.clone())),
                    Effect::RecordFailure(error) => failures.push(Failure { job, uuid, error }),
                    Effect::ForgetFailure(id) => forgotten.push(*id),
                    Effect::CountInBatch(batch, step) => steps.entry(batch).or_default().push((uuid, *step)),
                    Effect::OweFailedCommand(error) => {
                        let stored = StoredJob::new(&NewJob::new(&job.queue, job.payload.clone(), job.created_at, 0));
                        let (uuid, attempts, error) = (uuid.clone(), job.attempts, error.clone());
                        self.owe(owner, &Owed::FailedCommand { job: stored, uuid, attempts, error })?;
                    }
                    Effect::FreeOverlap(_) | Effect::CountExceptions(_) => {}
                }
            }
        }
        if !failures.is_empty() {
            self.ledger.record_failures(&failures)?;
        }
        self.ledger.forget_failures(&forgotten)?;
        for (batch, steps) in steps {
            let advanced = self.ledger.advance_batch(batch, &steps)?;
            push.extend(advanced.earned);
            recorded.cancelled.extend(advanced.is_just_cancelled.then(|| batch.clone()));
        }
        if !self.is_ledger_apart {
            self.broker.push(&std::mem::take(&mut push), None)?;
        }
        if !(push.is_empty() && unlock.is_empty()) {
            let owed = Owed::Effects { push: push.iter().map(StoredJob::new).collect(), unlock };
            recorded.owed.push((self.owe(owner, &owed)?, owed));
        }
        Ok(recorded)
    }

    pub(super) fn owe(&self, owner: &str, owed: &Owed) -> Result<Name> {
        let id = uuid::Uuid::new_v4().to_compact_string();
        let entry = OutboxEntry { id, kind: owed.kind(), owner: owner.into(), created_ms: self.ledger.now_ms() };
        self.ledger.owe(&entry, owed).map(|()| entry.id)
    }
}
