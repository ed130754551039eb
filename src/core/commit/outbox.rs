//! Commits that begin in the ledger, and finishing what any commit still owes.

use super::committer::{Committer, Recorded};
use crate::core::broker::{Once, Repeated};
use crate::core::db::is_transient;
use crate::core::ledger::{OutboxEntry, Owed, OwedKind, StoredJob};
use crate::core::payload::{Lock, Name};
use crate::core::rules::{Attempt, BatchStep, Effect};
use crate::core::transaction::within;
use anyhow::Result;
use compact_str::ToCompactString;
use std::slice;

/// A younger entry is left to the command that wrote it.
const HEAD_START_MS: i64 = 2000;

pub struct Remainder {
    pub commands: Vec<OutboxEntry>,
    /// Something else is still owed, and will soon be finished.
    pub is_left: bool,
    pub has_paid: bool,
    /// Why an entry stays where it is. It holds up no other.
    pub refusal: Option<anyhow::Error>,
}

impl Committer {
    /// Applies the effects that `decide` gives, in one transaction with whatever it reads and locks.
    pub fn apply(&self, decide: impl FnOnce() -> Result<Vec<(Attempt, Vec<Effect>)>>) -> Result<()> {
        let record = || {
            let all = decide()?;
            self.record("", all.iter().map(|(attempt, effects)| (attempt, &effects[..])))
        };
        let recorded = within(&*self.transactions, || within(self.ledger.transactions(), record))?;
        self.finish(recorded);
        Ok(())
    }

    pub fn advance_batch(&self, id: &str, step: BatchStep) -> Result<()> {
        self.apply(|| Ok(vec![(Attempt::default(), vec![Effect::CountInBatch(id.into(), step)])]))
    }

    /// Last thing in the transaction that pushed them, counts jobs in a batch. `create` makes a new one.
    /// `finish` must follow, whether or not that transaction commits.
    pub fn join_batch(&self, id: &str, step: BatchStep, create: Option<&dyn Fn() -> Result<()>>) -> Result<Recorded> {
        let (batch, is_new, key) = (Name::new(id), create.is_some(), uuid::Uuid::new_v4().to_compact_string());
        let count = if let BatchStep::Added(count) = step { count } else { 0 };
        let withdrawal =
            (self.is_ledger_apart && count > 0).then(|| Owed::Withdrawal { batch: batch.clone(), count, is_new });
        if withdrawal.is_some() {
            self.broker.push(&[], Some(Once { key: &key, sender: "dispatch" }))?;
        }
        within(self.ledger.transactions(), || {
            create.map(|create| create()).transpose()?;
            let added = [Effect::CountInBatch(batch, step)];
            let mut recorded = self.record("", [(&Attempt::default(), &added[..])].into_iter())?;
            if let Some(owed) = withdrawal {
                let entry =
                    OutboxEntry { id: key, kind: owed.kind(), owner: "".into(), created_ms: self.ledger.now_ms() };
                self.ledger.owe(&entry, &owed)?;
                recorded.owed.push((entry.id, owed));
            }
            Ok(recorded)
        })
    }

    /// Does what a commit owes, or else leaves it to the next worker. Returns the batches that it cancelled.
    pub fn finish(&self, Recorded { cancelled, owed, receipts }: Recorded) -> Vec<Name> {
        if let Err(error) = owed.iter().try_for_each(|(id, owed)| self.pay(id, owed)) {
            tracing::warn!("the change is recorded, and a worker will finish it: {error:#}");
        }
        if !receipts.is_empty() {
            // A job that a power cut brings back needs its receipt. One that stays behind costs only a row.
            let _ = self.transactions.flush().and_then(|()| self.ledger.discard_receipts(&receipts));
        }
        cancelled
    }

    /// Finishes what others have left.
    pub fn finish_outbox(&self, worker: &str) -> Result<Remainder> {
        let (commands, others): (_, Vec<_>) =
            self.ledger.outbox()?.into_iter().partition(|entry| entry.kind == OwedKind::FailedCommand);
        let mut remainder = Remainder { commands, is_left: false, has_paid: false, refusal: None };
        for entry in others {
            if entry.kind == OwedKind::Withdrawal && (self.ledger.now_ms() - entry.created_ms).abs() < HEAD_START_MS {
                remainder.is_left = true;
            } else if let Some(owed) = self.ledger.take_over(&entry, worker)? {
                match self.pay(&entry.id, &owed) {
                    Ok(()) => remainder.has_paid = true,
                    Err(error) if is_transient(&error) => return Err(error),
                    Err(error) => remainder.refusal = Some(error),
                }
            }
        }
        Ok(remainder)
    }

    /// Any number of processes may do this at once.
    fn pay(&self, id: &Name, owed: &Owed) -> Result<()> {
        let push = |jobs: &[_]| {
            within(&*self.transactions, || self.broker.push(jobs, Some(Once { key: id, sender: "outbox" })))?;
            self.transactions.flush()
        };
        match owed {
            Owed::Effects { push: jobs, unlock } => {
                if !jobs.is_empty() {
                    push(&jobs.iter().map(StoredJob::to_job).collect::<Result<Vec<_>>>()?)?;
                }
                unlock.iter().cloned().try_for_each(|(key, owner)| self.locks.unlock(&Lock { key, owner }))?;
            }
            // To use the dispatch's key first is to make sure that its jobs never arrive.
            Owed::Withdrawal { batch, count, is_new } => match push(&[]) {
                Err(error) if error.is::<Repeated>() => {}
                Err(error) => return Err(error),
                Ok(()) => return self.apply(|| self.withdraw(id, batch, *count, *is_new)),
            },
            Owed::FailedCommand { .. } => return Ok(()),
        }
        self.ledger.settle(slice::from_ref(id)).map(drop)
    }

    fn withdraw(&self, entry: &Name, batch: &Name, count: i64, is_new: bool) -> Result<Vec<(Attempt, Vec<Effect>)>> {
        match (self.ledger.settle(slice::from_ref(entry))?, is_new) {
            (0, _) => Ok(Vec::new()),
            (_, true) => self.ledger.forget_batch(batch).map(|()| Vec::new()),
            _ => Ok(vec![(Attempt::default(), vec![Effect::CountInBatch(batch.clone(), BatchStep::Added(-count))])]),
        }
    }
}
