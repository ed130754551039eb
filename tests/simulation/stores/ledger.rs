//! The ledger in memory. Beside what the real one keeps, it tallies what was ever committed, for the checks.

use super::connection::{Access, Connection};
use crate::workload::{ROUNDS, Recordable, Stay, Workload};
use anyhow::{Result, ensure};
use claimtag::core::ledger::{Advanced, Failure, Ledger, OutboxEntry, Owed, Receipt};
use claimtag::core::payload::Name;
use claimtag::core::rules::{BatchState, BatchStep, Callback, NewJob, exception};
use claimtag::core::transaction::Transactions;
use std::rc::Rc;

#[derive(Clone)]
pub struct Books {
    /// The index of a stay is the id of its failure.
    pub failed: Vec<Stay>,
    pub batch: Option<BatchState>,
    pub receipts: Vec<(Name, Receipt)>,
    /// In order of writing, since the ids are random.
    pub outbox: Vec<(OutboxEntry, Rc<Owed>)>,
    pub tallies: Vec<Tally>,
}

/// Of one job.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// By round, as are the next two.
    pub failures: [u8; ROUNDS],
    pub is_cancelled: [bool; ROUNDS],
    /// How often a `sql` job's statements took effect.
    pub statements: [u8; ROUNDS],
    pub successes_in_batch: u8,
    pub failures_in_batch: u8,
}

impl Books {
    pub(super) fn new(workload: &Workload) -> Self {
        let tallies = vec![Tally::default(); workload.jobs.len()];
        Self { failed: Vec::new(), batch: None, receipts: Vec::new(), outbox: Vec::new(), tallies }
    }
}

impl Connection {
    pub fn read_books<T>(&self, name: &str, read: impl FnOnce(&Books) -> T) -> Result<T> {
        self.call(name, Access::Snapshot, || Ok(self.world.stores.books.read(self.has_lock(), read)))
    }

    pub fn change_books<T>(&self, name: &str, change: impl FnOnce(&mut Books) -> T) -> Result<T> {
        self.call(name, Access::Write, || Ok(self.world.stores.books.change(change)))
    }
}

impl Ledger for Connection {
    fn transactions(&self) -> &dyn Transactions {
        self
    }

    fn now_ms(&self) -> i64 {
        self.world.store_now_ms()
    }

    fn record_failures(&self, failures: &[Failure]) -> Result<()> {
        self.change_books("record_failures", |books| {
            for Failure { job, error, .. } in failures {
                let stay = Stay::of(&job.payload);
                let fits = match self.world.workload.jobs[stay.job].recordable {
                    Recordable::Always => true,
                    Recordable::InPlainText => error.is_ascii(),
                    Recordable::Never => false,
                };
                ensure!(fits, "the column cannot hold it");
                books.failed.push(stay);
                books.tallies[stay.job].failures[stay.round] += 1;
                books.tallies[stay.job].is_cancelled[stay.round] = error.starts_with(exception::CANCELLED);
            }
            Ok(())
        })?
    }

    fn forget_failures(&self, ids: &[i64]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        self.change_books("forget_failures", |books| books.failed.retain(|it| !ids.contains(&(it.index() as i64))))
    }

    fn advance_batch(&self, _id: &str, steps: &[(&str, BatchStep)]) -> Result<Advanced> {
        let workload = &self.world.workload;
        self.change_books("advance_batch", |Books { batch, tallies, .. }| {
            let Some(batch) = batch else { return Advanced::default() };
            let (was_cancelled, now) = (batch.cancelled_at.is_some(), self.now_ms() / 1000);
            for (uuid, step) in steps {
                batch.apply(*step, now);
                if let Some(job) = workload.index_of(uuid) {
                    tallies[job].successes_in_batch += u8::from(matches!(step, BatchStep::Succeeded(_)));
                    tallies[job].failures_in_batch += u8::from(matches!(step, BatchStep::Failed { .. }));
                }
            }
            let job_of = |callback: Callback| workload.new_job(Stay::first(workload.callbacks[callback as usize]), now);
            let earned = batch.take_earned().into_iter().map(job_of).collect();
            Advanced { earned, is_just_cancelled: !was_cancelled && batch.cancelled_at.is_some() }
        })
    }

    fn forget_batch(&self, _id: &str) -> Result<()> {
        self.change_books("forget_batch", |books| books.batch = None)
    }

    fn take_receipts(&self, receipts: &[(Name, Receipt)]) -> Result<Vec<Option<Receipt>>> {
        self.change_books("take_receipts", |books| {
            let take = |new: &(Name, Receipt)| {
                let earlier = books.receipts.iter().find(|(key, _)| *key == new.0).map(|(_, receipt)| *receipt);
                books.receipts.extend(earlier.is_none().then(|| new.clone()));
                earlier
            };
            receipts.iter().map(take).collect()
        })
    }

    fn take_receipt_of_0_1(&self, _uuid: &str) -> Result<Option<(Receipt, Vec<NewJob>)>> {
        Ok(None)
    }

    fn discard_receipts(&self, keys: &[Name]) -> Result<()> {
        self.change_books("discard_receipts", |books| books.receipts.retain(|(key, _)| !keys.contains(key)))
    }

    fn owe(&self, entry: &OutboxEntry, owed: &Owed) -> Result<()> {
        self.change_books("owe", |books| books.outbox.push((entry.clone(), owed.clone().into())))
    }

    fn outbox(&self) -> Result<Vec<OutboxEntry>> {
        self.read_books("outbox", |books| books.outbox.iter().map(|(entry, _)| entry.clone()).collect())
    }

    fn take_over(&self, entry: &OutboxEntry, owner: &str) -> Result<Option<Owed>> {
        self.change_books("take_over", |books| {
            let (found, owed) = books.outbox.iter_mut().find(|(it, _)| it.id == entry.id && it.owner == entry.owner)?;
            found.owner = owner.into();
            Some(Owed::clone(owed))
        })
    }

    fn settle(&self, ids: &[Name]) -> Result<u64> {
        self.change_books("settle", |books| books.outbox.extract_if(.., |(it, _)| ids.contains(&it.id)).count() as u64)
    }
}
