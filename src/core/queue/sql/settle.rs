//! Ends jobs, each guarded by the attempt that was read or reserved.

use super::SqlQueue;
use crate::core::clock::Seconds;
use crate::core::db::{Dialect, Param};
use crate::core::payload::Name;
use crate::core::queue::books::Recorded;
use crate::core::queue::cache::Flag;
use crate::core::queue::{End, RESERVATION_LEAD, Settled, Settlement};
use anyhow::Result;
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    /// This worker reserved them. Reaping a worker zeroes `reserved_at`, and any later claim changes `attempts`.
    Reserved,
    /// As `Reserved`, but deleting them is left to `Holdings`, so that no answer need be waited for.
    SurelyReserved,
    /// They were read a moment ago, and any claim since has changed `attempts`.
    Waiting,
    /// This transaction has their rows locked.
    Locked,
}

impl Guard {
    pub fn test(self) -> &'static str {
        match self {
            Self::Reserved | Self::SurelyReserved => " and attempts = ?3 and reserved_at > 0",
            Self::Waiting | Self::Locked => " and attempts = ?3",
        }
    }
}

/// What is left to do once the transaction has committed.
#[derive(Default)]
pub struct Applied {
    pub settled: Settled,
    receipts: Vec<Name>,
}

impl Applied {
    pub fn absorb(&mut self, other: Self) {
        self.settled.cancelled.extend(other.settled.cancelled);
        self.receipts.extend(other.receipts);
    }
}

impl SqlQueue {
    /// `sql` with `{ids}` replaced by a test for these ids, in order, which takes `?1` and `?2`.
    pub(super) fn with_ids<'p>(&self, sql: &str, ids: &'p [i64], rest: &[Param<'p>]) -> (String, Vec<Param<'p>>) {
        let (first, last) = (ids[0], ids[ids.len() - 1]);
        let (test, params) = match ids.len() {
            1 => ("id = ?1".into(), [first.into(), Param::Null]),
            // MySQL would also lock the row after a range, which another worker may hold.
            count if last - first + 1 == count as i64 && self.db.dialect() != Dialect::Mysql => {
                ("id between ?1 and ?2".into(), [first.into(), last.into()])
            }
            _ => (self.db.dialect().is_in("id", 1), [Param::Ints(ids), Param::Null]),
        };
        (sql.replace("{ids}", &test), [&params, rest].concat())
    }

    pub(super) fn send_for_ids(&self, sql: &str, ids: &[i64], rest: &[Param]) -> Result<()> {
        let (sql, params) = self.with_ids(sql, ids, rest);
        self.db.send(&sql, &params)
    }

    /// The ids that `sql` yields for these ids and this many attempts.
    fn ids_among(&self, sql: &str, ids: &[i64], attempts: u32) -> Result<Vec<i64>> {
        let (sql, params) = self.with_ids(sql, ids, &[Param::Int(attempts.into())]);
        self.db.rows(&sql, &params, |row| row.int(0))
    }

    /// The ids among these that `guard` still finds with this many attempts, now locked.
    pub(super) fn still_held(&self, ids: &[i64], attempts: u32, guard: Guard) -> Result<Vec<i64>> {
        let sql = format!(
            "select id from {} where {{ids}}{} order by id{}",
            self.db.dialect().by_key(&self.jobs.quoted),
            guard.test(),
            self.db.dialect().for_update()
        );
        self.ids_among(&sql, ids, attempts)
    }

    /// In the open transaction.
    pub(super) fn apply(&self, settlements: &[Settlement], guard: Guard) -> Result<Applied> {
        if settlements.is_empty() {
            return Ok(Applied::default());
        }
        let (db, table, now) = (&self.db, &self.jobs.quoted, self.db.now());
        let lost = if guard == Guard::SurelyReserved { Vec::new() } else { self.remove(settlements, guard)? };
        let ours = || settlements.iter().filter(|settlement| lost.binary_search(&settlement.job.id).is_err());

        // The rows are ours for as long as this transaction lives.
        let is_alive = || db.number("select 1", &[]).map(drop);
        let Recorded { callbacks, cancelled, receipts } = self.books.record(ours(), is_alive)?;
        let mut pushed: Vec<_> = callbacks.into_iter().map(|(_, job)| job).collect();
        for settlement in ours() {
            if let End::PutBack { delay, attempts } = settlement.end {
                let available_at = if delay > 0 { now + delay } else { settlement.job.available_at };
                let sql =
                    format!("update {table} set reserved_at = null, attempts = ?2, available_at = ?3 where id = ?1");
                db.send(&sql, &[settlement.job.id.into(), Param::Int(attempts.into()), available_at.into()])?;
                db.notify()?;
            }
            settlement.unlock.iter().try_for_each(|lock| self.locks.unlock(lock))?;
            pushed.extend(settlement.requeued(now).or_else(|| settlement.next.as_deref().cloned()));
        }
        self.insert(&pushed)?;
        if let Some(until) = ours().filter_map(|settlement| settlement.released_until(now)).max()
            && until > self.released_until()?
        {
            self.locks.put(&self.released_key(), Flag::Number(until), until - now + 1)?;
        }
        Ok(Applied { settled: Settled { lost, cancelled }, receipts })
    }

    /// Deletes the rows that do not stay in place, and returns the sorted ids of the jobs that the guard rejects.
    fn remove(&self, settlements: &[Settlement], guard: Guard) -> Result<Vec<i64>> {
        let mut lost = Vec::new();
        for stays in [false, true] {
            if stays && guard == Guard::Locked {
                continue;
            }
            let jobs = settlements.iter().filter(|it| it.keeps_row() == stays);
            // Rows that are locked need no guard, and so go in one statement.
            for (attempts, ids) in
                by_attempts(jobs.map(|it| (it.job.id, if guard == Guard::Locked { 0 } else { it.job.attempts })))
            {
                let held = if stays { Self::still_held } else { Self::delete_held }(self, &ids, attempts, guard)?;
                lost.extend(ids.into_iter().filter(|id| held.binary_search(id).is_err()));
            }
        }
        lost.sort_unstable();
        Ok(lost)
    }

    pub(super) fn deletion(&self, ids: &[i64]) -> String {
        let table = &self.jobs.quoted;
        match self.db.dialect() {
            // Only this form takes an index, and MariaDB obeys only if the statement reads a column outside it.
            dialect @ Dialect::Mysql if ids.len() > 1 => {
                format!("delete {table} from {} where {{ids}} and attempts = attempts", dialect.by_key(table))
            }
            _ => format!("delete from {table} where {{ids}}"),
        }
    }

    /// Like `still_held`, but deletes those that it finds.
    fn delete_held(&self, ids: &[i64], attempts: u32, guard: Guard) -> Result<Vec<i64>> {
        let delete = self.deletion(ids);
        let held = match (guard, ids) {
            (Guard::Locked, _) => ids.to_vec(),
            (_, [_]) => {
                let (sql, params) = self.with_ids(&(delete + guard.test()), ids, &[Param::Int(attempts.into())]);
                return Ok(ids[..self.db.execute(&sql, &params)? as usize].to_vec());
            }
            // MySQL lacks `returning`, and on SQLite it is slower than a select.
            _ if self.db.dialect() == Dialect::Postgres => {
                let mut held = self.ids_among(&(delete + guard.test() + " returning id"), ids, attempts)?;
                held.sort_unstable();
                return Ok(held);
            }
            _ => self.still_held(ids, attempts, guard)?,
        };
        if !held.is_empty() {
            self.send_for_ids(&delete, &held, &[])?;
        }
        Ok(held)
    }

    /// A statement for `with_ids` that reserves jobs, and the date that it takes as `?3`.
    pub(super) fn reservation(&self) -> (String, Param<'static>) {
        let table = self.db.dialect().by_key(&self.jobs.quoted);
        let update = format!("update {table} set reserved_at = ?3, attempts = attempts + 1 where {{ids}}");
        (update, Param::Int(self.reservation_date()))
    }

    pub(super) fn reservation_date(&self) -> Seconds {
        self.db.now() + RESERVATION_LEAD + self.lull
    }

    pub(super) fn after_commit(&self, applied: Applied) -> Settled {
        // A job that a power cut brings back needs its receipt.
        if !applied.receipts.is_empty() && self.db.flush().is_err() {
            return applied.settled;
        }
        // A receipt that stays behind costs a row, and `queue:retry` removes its job's own.
        let _ = self.books.discard_receipts(&applied.receipts);
        applied.settled
    }

    fn released_key(&self) -> String {
        format!("claimtag:released-until:{}", self.jobs.name)
    }

    /// The last time at which a released job becomes ready, which tells `--drain` what is worth waiting for.
    pub(super) fn released_until(&self) -> Result<i64> {
        Ok(if let [Some(Flag::Number(until))] = self.locks.get(&[self.released_key()])?[..] { until } else { 0 })
    }
}

/// Sorted ids under each count of attempts.
pub fn by_attempts(jobs: impl Iterator<Item = (i64, u32)>) -> BTreeMap<u32, Vec<i64>> {
    let mut groups: BTreeMap<u32, Vec<i64>> = BTreeMap::new();
    jobs.for_each(|(id, attempts)| groups.entry(attempts).or_default().push(id));
    groups.values_mut().for_each(|ids| ids.sort_unstable());
    groups
}
