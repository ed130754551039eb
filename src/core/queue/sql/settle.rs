//! Ends jobs, each guarded by the attempt that was read or reserved.

use super::SqlQueue;
use crate::core::db::{Dialect, Param};
use crate::core::payload::Name;
use crate::core::queue::books::Recorded;
use crate::core::queue::cache::Flag;
use crate::core::queue::{End, Settled, Settlement};
use anyhow::Result;
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    /// This worker reserved them. Reaping a worker zeroes `reserved_at`, and any later claim changes `attempts`.
    Reserved,
    /// They were read a moment ago, and any claim since has changed `attempts`.
    Waiting,
    /// This transaction has their rows locked.
    Locked,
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
    /// Runs `sql` with `{ids}` replaced by a test for these ids, in order, which takes `?1` and `?2`.
    pub(super) fn for_ids<T>(
        &self,
        sql: &str,
        ids: &[i64],
        rest: &[Param],
        run: impl FnOnce(&str, &[Param]) -> Result<T>,
    ) -> Result<T> {
        let (first, last) = (ids[0], ids[ids.len() - 1]);
        let (test, params) = match ids.len() {
            1 => ("id = ?1".into(), [first.into(), Param::Null]),
            // MySQL would also lock the row after a range, which another worker may hold.
            count if last - first + 1 == count as i64 && self.db.dialect() != Dialect::Mysql => {
                ("id between ?1 and ?2".into(), [first.into(), last.into()])
            }
            _ => (self.db.dialect().is_in("id", 1), [Param::Ints(ids), Param::Null]),
        };
        run(&sql.replace("{ids}", &test), &[&params, rest].concat())
    }

    /// The ids among these that `guard` still finds with this many attempts, now locked.
    pub(super) fn still_held(&self, ids: &[i64], attempts: u32, guard: Guard) -> Result<Vec<i64>> {
        let reserved = if guard == Guard::Reserved { " and reserved_at > 0" } else { "" };
        let sql = format!(
            "select id from {} where {{ids}} and attempts = ?3{reserved} order by id{}",
            self.jobs.quoted,
            self.db.dialect().for_update()
        );
        self.for_ids(&sql, ids, &[Param::Int(attempts.into())], |sql, params| {
            self.db.rows(sql, params, |row| row.int(0))
        })
    }

    /// In the open transaction.
    pub(super) fn apply(&self, settlements: &[Settlement], guard: Guard) -> Result<Applied> {
        if settlements.is_empty() {
            return Ok(Applied::default());
        }
        let (db, table, now) = (&self.db, &self.jobs.quoted, self.db.now());
        let lost = self.remove(settlements, guard)?;
        let ours = || settlements.iter().filter(|settlement| lost.binary_search(&settlement.job.id).is_err());

        let Recorded { callbacks: mut pushed, cancelled, receipts } = self.books.record(ours())?;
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
        let (db, table) = (&self.db, &self.jobs.quoted);
        let stays = |settlement: &Settlement| matches!(settlement.end, End::PutBack { .. });
        if let ([only], Guard::Reserved, false) = (settlements, guard, stays(&settlements[0])) {
            let sql = format!("delete from {table} where id = ?1 and attempts = ?2 and reserved_at > 0");
            return Ok((db.execute(&sql, &[only.job.id.into(), Param::Int(only.job.attempts.into())])? == 0)
                .then_some(only.job.id)
                .into_iter()
                .collect());
        }
        let mut lost = Vec::new();
        if guard != Guard::Locked {
            for (attempts, ids) in
                by_attempts(settlements.iter().map(|settlement| (settlement.job.id, settlement.job.attempts)))
            {
                let held = self.still_held(&ids, attempts, guard)?;
                lost.extend(ids.into_iter().filter(|id| held.binary_search(id).is_err()));
            }
            lost.sort_unstable();
        }
        let mut ids: Vec<_> = settlements
            .iter()
            .filter(|it| !stays(it))
            .map(|it| it.job.id)
            .filter(|id| lost.binary_search(id).is_err())
            .collect();
        ids.sort_unstable();
        if !ids.is_empty() {
            self.for_ids(&format!("delete from {table} where {{ids}}"), &ids, &[], |sql, params| db.send(sql, params))?;
        }
        Ok(lost)
    }

    pub(super) fn after_commit(&self, applied: Applied) -> Settled {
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
