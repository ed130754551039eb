//! Chooses how PostgreSQL finds a queue's next jobs, since a queue's statistics are always stale.
//!
//! Left to itself, it may sort the whole backlog for each claim. Made to walk the primary key, it reads past the jobs
//! of every other queue, which is the wrong way to find an empty one. So we go by what each has cost lately.

use super::table::Table;
use crate::core::db::{Access, Db};
use anyhow::Result;
use std::time::Duration;

const BY_KEY: &str =
    "select set_config('enable_sort', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)";
const AS_PLANNED: &str = "select set_config('enable_sort', null, true), set_config('plan_cache_mode', null, true)";

/// Not worth a try of the other way.
const QUICK: Duration = Duration::from_millis(5);
/// The slower way is tried again once the quicker has taken this many times as long.
const PATIENCE: u32 = 20;

#[derive(Clone, Copy, Default)]
pub struct Costs {
    as_planned: Duration,
    by_key: Duration,
}

impl Costs {
    /// Before either way has been tried: the key is quick for a queue with a job near the front of the table.
    pub fn guess(jobs: &Table, queue: &str) -> Result<Self> {
        let front = format!("select queue from {} order by id limit 1000", jobs.quoted);
        let found =
            jobs.rows(&format!("select 1 from ({front}) front where queue = ?1 limit 1"), &[queue.into()], |_| ())?;
        Ok(Self { as_planned: if found.is_empty() { Duration::ZERO } else { PATIENCE * QUICK }, ..Self::default() })
    }

    pub fn favour_key(&self) -> bool {
        self.as_planned > self.by_key.max(QUICK)
    }

    pub fn note(&mut self, is_by_key: bool, took: Duration) {
        let Self { as_planned, by_key } = self;
        let (taken, other) = if is_by_key { (by_key, as_planned) } else { (as_planned, by_key) };
        (*taken, *other) = (took, other.saturating_sub(took / PATIENCE));
    }
}

pub fn by_key(db: &Db, read: impl FnOnce() -> Result<()>) -> Result<()> {
    if !db.in_transaction() {
        return db.transaction(Access::Read, || db.send(BY_KEY, &[]).and_then(|()| read()));
    }
    // A job's own SQL may follow in this transaction.
    db.send(BY_KEY, &[]).and_then(|()| read()).and_then(|()| db.send(AS_PLANNED, &[]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quicker_way_is_found_and_found_again() {
        let mut costs = Costs::default();
        for (as_planned, by_key) in [(2000, 1), (1, 200), (2000, 1)] {
            let mut look = || {
                let is_by_key = costs.favour_key();
                let took = if is_by_key { by_key } else { as_planned };
                costs.note(is_by_key, Duration::from_millis(took));
                took
            };
            (0..300).for_each(|_| _ = look());
            assert_eq!((0..1000).map(|_| look()).sum::<u64>(), 1000);
        }
    }
}
