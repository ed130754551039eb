//! The records that outlast a job: its failure and its batch.

mod batches;
mod failed;
mod history;

pub use batches::{Batch, Batches, StoredCallback};
pub use failed::{FailedJob, FailedJobs, FailedSearch};
pub use history::{History, Retention, Sheet, Tally};

use super::tables::Table;
use super::{End, NewJob, Settlement};
use crate::core::db::{Access, Db};
use crate::core::payload::Name;
use crate::core::rules::BatchStep;
use anyhow::Result;
use indexmap::IndexMap;

pub struct Books {
    connection: String,
    pub failed: FailedJobs,
    pub batches: Batches,
    /// Only where the queue is in another store. A receipt says that a job's end is in the books, so that a crash
    /// before the job's removal neither counts it twice nor loses the callbacks that it earned. One for a staged list
    /// of jobs says that their batch counts them.
    receipts: Option<Table>,
}

#[derive(Default)]
pub struct Recorded {
    /// Jobs to push together with the removal of the job of that uuid, and only then.
    pub callbacks: Vec<(Name, NewJob)>,
    pub cancelled: Vec<Name>,
    /// To hand to `discard_receipts` once the jobs are removed.
    pub receipts: Vec<Name>,
}

impl Books {
    pub fn new(connection: &str, failed: FailedJobs, batches: Batches, receipts: Option<Table>) -> Self {
        Self { connection: connection.into(), failed, batches, receipts }
    }

    pub fn db(&self) -> &Db {
        &self.failed.table.db
    }

    pub fn concern(settlement: &Settlement) -> bool {
        settlement.batch.is_some() || matches!(settlement.end, End::Fail(_))
    }

    /// Writes down these ends: in the open transaction if the books share its database, else in one of their own.
    ///
    /// In the second case `check_held` has the last word, and must fail if any of the jobs is no longer the caller's.
    /// A check before the receipts are taken would not do: another worker could end the job, and discard its own
    /// receipt, in between.
    pub fn record<'s>(
        &self,
        settlements: impl Iterator<Item = &'s Settlement>,
        check_held: impl FnOnce() -> Result<()>,
    ) -> Result<Recorded> {
        let settlements: Vec<_> = settlements.filter(|settlement| Self::concern(settlement)).collect();
        if settlements.is_empty() {
            return Ok(Recorded::default());
        }
        self.db().transaction(Access::Write, || {
            let (mut recorded, mut callbacks) = (Recorded::default(), Vec::new());
            let (mut steps, mut failures) = (IndexMap::<&Name, Vec<(&str, BatchStep)>>::new(), Vec::new());
            let has_receipts = self.take_new_receipts(&settlements)?;
            for settlement in settlements {
                if let Some((batch, step)) = &settlement.batch {
                    recorded.receipts.extend(self.receipts.is_some().then(|| settlement.uuid.clone()));
                    if !has_receipts && let Some(earlier) = self.take_receipt(&settlement.uuid)? {
                        callbacks.extend(earlier.into_iter().map(|it| (settlement.uuid.clone(), it)));
                        continue;
                    }
                    steps.entry(batch).or_default().push((&settlement.uuid, *step));
                }
                if let End::Fail(error) = &settlement.end {
                    failures.push((settlement, error.as_str()));
                }
            }
            self.failed.record(&self.connection, &failures, self.receipts.is_some())?;
            // In one order, so that two workers cannot each hold a batch that the other wants.
            steps.sort_keys();
            for (batch, steps) in steps {
                let (earned, was_cancelled) = self.batches.advance(batch, &steps, &self.failed)?;
                if let (Some(receipts), false) = (&self.receipts, earned.is_empty()) {
                    let sql = format!("update {} set callbacks = ?2 where uuid = ?1", receipts.quoted);
                    receipts.db.execute(&sql, &[steps[0].0.into(), (&serde_json::to_string(&earned)?).into()])?;
                }
                callbacks.extend(earned.into_iter().map(|it| (steps[0].0.into(), it)));
                recorded.cancelled.extend(was_cancelled.then(|| batch.clone()));
            }
            recorded.callbacks = callbacks.into_iter().map(|(uuid, it)| (uuid, it.to_job(self.db().now()))).collect();
            if self.receipts.is_some() {
                check_held()?;
            }
            Ok(recorded)
        })
    }

    /// Writes the receipts of all these members of batches and returns true, or else writes none.
    fn take_new_receipts(&self, settlements: &[&Settlement]) -> Result<bool> {
        let Some(table) = &self.receipts else { return Ok(false) };
        let members = settlements.iter().filter(|it| it.batch.is_some());
        let rows: Vec<_> = members.map(|it| [it.uuid.as_str().into(), "[]".into()]).collect();
        table.insert_all_or_none("uuid, callbacks", &rows)
    }

    /// Writes a receipt. If there was one already, returns the callbacks that it holds.
    pub fn take_receipt(&self, uuid: &str) -> Result<Option<Vec<StoredCallback>>> {
        let Some(Table { db, quoted, .. }) = &self.receipts else { return Ok(None) };
        let insert = db.dialect().insert_if_new(&format!("{quoted} (uuid, callbacks) values (?1, '[]')"));
        if db.execute(&insert, &[uuid.into()])? > 0 { Ok(None) } else { self.find_receipt(uuid) }
    }

    pub fn find_receipt(&self, uuid: &str) -> Result<Option<Vec<StoredCallback>>> {
        let Some(table) = &self.receipts else { return Ok(None) };
        let select = format!("select callbacks from {} where uuid = ?1", table.quoted);
        let json = table.rows(&select, &[uuid.into()], |row| row.text(0))?.pop();
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    pub fn discard_receipts(&self, uuids: &[Name]) -> Result<()> {
        let (Some(table), false) = (&self.receipts, uuids.is_empty()) else { return Ok(()) };
        let list: Vec<_> = uuids.iter().map(Name::as_str).collect();
        table.delete_listed("uuid", crate::core::db::Param::Texts(&list)).map(drop)
    }
}
