//! The jobs that a worker holds, as one turn changes them and writes them to the worker's row.
//!
//! Jobs that were read unlocked are reserved before they are offered, so that the server works while the worker reads
//! them. Any that it then turns down are freed before the commit.

use super::SqlQueue;
use super::settle::{Guard, by_attempts};
use crate::core::db::{Dialect, Param, Placeholder, replace_placeholders};
use crate::core::queue::{Job, WorkerRecord};
use anyhow::Result;

/// Each job is an id and its count of attempts.
pub struct Holdings<'a> {
    queue: &'a SqlQueue,
    worker: &'a WorkerRecord,
    /// The statement that writes the worker's row, and the number of this turn.
    record: (&'a str, i64),
    /// From earlier turns.
    kept: Vec<(i64, u32)>,
    /// Ended under `Guard::SurelyReserved`, and still in the table.
    to_delete: Vec<(i64, u32)>,
    reserved_early: Vec<(i64, u32)>,
    /// What this turn last wrote to the worker's row.
    written: Option<Vec<(i64, u32)>>,
}

impl<'a> Holdings<'a> {
    pub fn new(
        queue: &'a SqlQueue,
        worker: &'a WorkerRecord,
        record: (&'a str, i64),
        kept: Vec<(i64, u32)>,
        to_delete: Vec<(i64, u32)>,
    ) -> Self {
        Self { queue, worker, record, kept, to_delete, reserved_early: Vec::new(), written: None }
    }

    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.kept.iter().chain(&self.to_delete).map(|(id, _)| *id)
    }

    /// Must precede any read that locks: two workers could each lock a row that the other has yet to delete.
    pub fn delete_ended(&mut self) -> Result<()> {
        match &std::mem::take(&mut self.to_delete)[..] {
            [] => Ok(()),
            ended => insist(self.queue, ended, &[], None),
        }
    }

    /// Fails the transaction unless these jobs are still as they were read.
    pub fn reserve_early(&mut self, page: &[Job]) -> Result<()> {
        let jobs: Vec<_> = page.iter().map(|job| (job.id, job.attempts + 1)).collect();
        self.reserved_early.extend(&jobs);
        self.reserved_early.sort_unstable();
        self.write([&self.kept[..], &self.reserved_early].concat(), &jobs)?;
        self.queue.db.start_held()
    }

    /// Makes `taken` the jobs that this turn reserves. Returns all that the worker then holds if its row was written,
    /// which `must_write` makes sure of.
    pub fn conclude(mut self, mut taken: Vec<(i64, u32)>, must_write: bool) -> Result<Option<Vec<(i64, u32)>>> {
        taken.sort_unstable();
        let queue = self.queue;
        let (locked, declined) = (ids_outside(&taken, &self.reserved_early), ids_outside(&self.reserved_early, &taken));
        if !locked.is_empty() {
            let (update, date) = queue.reservation();
            queue.send_for_ids(&update, &locked, &[date])?;
        }
        if !declined.is_empty() {
            let table = &queue.jobs.quoted;
            let free = format!("update {table} set reserved_at = null, attempts = attempts - 1 where {{ids}}");
            queue.send_for_ids(&free, &declined, &[])?;
        }
        let jobs = [&self.kept[..], &taken].concat();
        let is_due = self.written.as_ref().map_or(must_write || jobs != self.worker.jobs, |written| jobs != *written);
        if is_due || !self.to_delete.is_empty() {
            self.write(jobs, &[])?;
        }
        Ok(self.written)
    }

    fn write(&mut self, jobs: Vec<(i64, u32)>, to_reserve: &[(i64, u32)]) -> Result<()> {
        let (queue, (record, turn), to_delete) = (self.queue, self.record, std::mem::take(&mut self.to_delete));
        queue.write_worker(self.worker, self.written.insert(jobs), turn, |values| match (&to_delete[..], to_reserve) {
            ([], []) => queue.db.send(record, values),
            _ => insist(queue, &to_delete, to_reserve, Some((record, values))),
        })
    }
}

/// Both lists are sorted.
fn ids_outside(jobs: &[(i64, u32)], others: &[(i64, u32)]) -> Vec<i64> {
    jobs.iter().filter(|job| others.binary_search(job).is_err()).map(|(id, _)| *id).collect()
}

/// Sends these changes and the worker's row as one statement, which PostgreSQL runs sooner than three. It fails the
/// transaction if any job has changed, so that nobody need wait for its counts.
fn insist(
    queue: &SqlQueue,
    to_delete: &[(i64, u32)],
    to_reserve: &[(i64, u32)],
    record: Option<(&str, &[Param])>,
) -> Result<()> {
    let [to_delete, to_reserve] = [to_delete, to_reserve].map(|jobs| by_attempts(jobs.iter().copied()));
    let deletes = to_delete.iter().map(|(attempts, ids)| {
        let delete = queue.deletion(ids) + Guard::Reserved.test();
        (ids.len(), queue.with_ids(&delete, ids, &[Param::Int((*attempts).into())]))
    });
    let updates = to_reserve.iter().map(|(attempts, ids)| {
        let (update, date) = queue.reservation();
        let update = update + " and reserved_at is null and attempts = ?4 and available_at <= ?5";
        (ids.len(), queue.with_ids(&update, ids, &[date, Param::Int((attempts - 1).into()), queue.db.now().into()]))
    });
    let (mut parts, mut tests, mut params) = (Vec::new(), Vec::new(), Vec::new());
    if let Some((record, values)) = record {
        // Nothing reads this part, so it runs last, and the worker's row is locked after its jobs.
        parts.push(format!("claimtag_row as ({record})"));
        params.extend(values);
    }
    for (index, (count, (change, values))) in deletes.chain(updates).enumerate() {
        let change = replace_placeholders(&change, Dialect::Postgres, |placeholder| match placeholder {
            Placeholder::Number(number) => Some(format!("?{}", params.len() + number)),
            _ => None,
        });
        params.extend(values.into_iter().chain([Param::Int(count as i64 - 1)]));
        let all_but_last = if count > 1 { format!(" offset ?{}", params.len()) } else { String::new() };
        parts.push(format!("claimtag_{index} as ({change} returning 1)"));
        tests.push(format!("exists (select from claimtag_{index}{all_but_last})"));
    }
    let (parts, tests) = (parts.join(", "), tests.join(" and "));
    let sql = format!(
        "with {parts} select cast(case when {tests} then '0' \
         else 'a job has changed, so claimtag will repeat this transaction' end as integer)"
    );
    queue.db.send(&sql, &params)
}
