//! `claimtag_workers`: who holds which jobs. Laravel's table has no column for that.
//!
//! Whoever changes a worker's jobs locks its row first, and so sees the end of any commit that is still on its way.

use super::jobs::{Jobs, lease};
use crate::core::coord::Roster;
use crate::core::db::{Access, Param};
use crate::core::payload::Name;
use crate::core::rules::{RESERVATION_LEAD, WorkerRecord};
use crate::core::tables::Table;
use anyhow::Result;

/// The id and the attempt of each job.
pub type Holdings = Vec<(i64, u32)>;

#[derive(Clone)]
pub struct SqlRoster {
    pub workers: Table,
    pub jobs: Jobs,
}

/// `[[id, attempt], ...]`, where a third number counts a run of ids with the same attempt.
fn write_runs(jobs: &[(i64, u32)]) -> String {
    let runs = jobs.chunk_by(|(id, attempt), next| (id + 1, *attempt) == *next).map(|run| match run {
        [(id, attempt)] => format!("[{id},{attempt}]"),
        _ => format!("[{},{},{}]", run[0].0, run[0].1, run.len()),
    });
    format!("[{}]", runs.collect::<Vec<_>>().join(","))
}

fn read_runs(json: &str) -> Holdings {
    #[derive(serde::Deserialize)]
    struct Run(i64, u32, #[serde(default)] u32);
    let runs: Vec<Run> = serde_json::from_str(json).unwrap_or_default();
    let jobs = |Run(first, attempt, count)| (first..).take(count.max(1) as usize).map(move |id| (id, attempt));
    runs.into_iter().flat_map(jobs).collect()
}

impl SqlRoster {
    /// `rest` may test the id, which is `?2`.
    fn read(&self, rest: &str, id: Option<&str>) -> Result<Vec<WorkerRecord>> {
        let sql = format!(
            "select id, name, host, pid, queues, slots, started_at, seen_at, jobs from {} where jobs_table = ?1{rest}",
            self.workers.quoted
        );
        self.workers.rows(&sql, &[(&self.jobs.table.name).into(), id.into()], |row| WorkerRecord {
            id: row.text(0),
            name: row.text(1),
            host: row.text(2),
            pid: row.int(3),
            queues: row.text(4),
            slots: row.int(5),
            started_at: row.int(6),
            seen_at: row.int(7),
            jobs: read_runs(&row.text(8)),
        })
    }

    fn lock(&self, id: &str) -> Result<Option<WorkerRecord>> {
        Ok(self.read(&format!(" and id = ?2{}", self.jobs.db.dialect().for_update()), Some(id))?.pop())
    }

    /// The worker's jobs. It gets a row if it has none, or if that was reaped.
    pub fn lock_holdings(&self, worker: &WorkerRecord) -> Result<Holdings> {
        if let Some(found) = self.lock(&worker.id)? {
            return Ok(found.jobs);
        }
        let WorkerRecord { id, name, host, pid, slots, started_at, .. } = worker;
        let insert = self.jobs.db.dialect().insert_if_new(&format!(
            "{} (id, jobs_table, name, host, pid, slots, started_at, queues, seen_at, turn, jobs) \
             values (?1, ?2, ?3, ?4, ?5, ?6, ?7, '', 0, 0, '[]')",
            self.workers.quoted
        ));
        let (texts, numbers) = ([id, &self.jobs.table.name, name, host], [*pid, *slots, *started_at]);
        self.jobs.db.send(&insert, &[&texts.map(Param::from)[..], &numbers.map(Param::Int)].concat())?;
        Ok(self.lock(id)?.unwrap_or_default().jobs)
    }

    pub fn write_holdings(&self, worker: &WorkerRecord, jobs: &[(i64, u32)]) -> Result<()> {
        let sql = format!("update {} set queues = ?2, jobs = ?3, seen_at = ?4 where id = ?1", self.workers.quoted);
        let (db, jobs) = (&self.jobs.db, write_runs(jobs));
        db.send(&sql, &[(&worker.id).into(), (&worker.queues).into(), (&jobs).into(), db.now().into()])
    }

    /// Those of a worker's jobs that are still reserved for that attempt, and the earliest of their dates.
    fn still_held(&self, worker: &WorkerRecord, lock: bool) -> Result<(Holdings, Option<i64>)> {
        let rows = self.jobs.find(&ids(&worker.jobs), lock)?;
        let date = |(id, attempts): &(i64, u32)| rows.get(id).filter(|row| row.attempts == *attempts)?.reserved_at;
        let held: Vec<_> = worker.jobs.iter().copied().filter(|job| date(job) > Some(0)).collect();
        let earliest = held.iter().filter_map(date).min();
        Ok((held, earliest))
    }

    pub fn renew(&self, id: &str) -> Result<Vec<Name>> {
        let db = &self.jobs.db;
        if self.jobs.lull > 0 {
            let read = || self.still_held(&self.read(" and id = ?2", Some(id))?.pop().unwrap_or_default(), false);
            let (held, earliest) = db.transaction(Access::Read, read)?;
            if earliest.is_none_or(|date| date >= db.now() + RESERVATION_LEAD) {
                return Ok(held.into_iter().map(lease).collect());
            }
        }
        db.transaction(Access::Write, || {
            let worker = self.lock(id)?.unwrap_or_default();
            let (held, _) = self.still_held(&worker, true)?;
            self.jobs.update(&ids(&held), "reserved_at = ?2", self.jobs.reservation_date())?;
            self.write_holdings(&worker, &worker.jobs)?;
            Ok(held.into_iter().map(lease).collect())
        })
    }
}

fn ids(jobs: &[(i64, u32)]) -> Vec<i64> {
    jobs.iter().map(|(id, _)| *id).collect()
}

impl Roster for SqlRoster {
    fn workers(&self) -> Result<Vec<WorkerRecord>> {
        self.read("", None)
    }

    fn announce(&self, worker: &WorkerRecord) -> Result<()> {
        self.jobs.db.transaction(Access::Write, || self.write_holdings(worker, &self.lock_holdings(worker)?))
    }

    fn reap(&self, worker: &WorkerRecord) -> Result<bool> {
        self.jobs.db.transaction(Access::Write, || {
            let is_unchanged = self.lock(&worker.id)?.as_ref() == Some(worker);
            if is_unchanged {
                self.jobs.update(&ids(&self.still_held(worker, true)?.0), "reserved_at = ?2", 0)?;
                self.workers.delete_listed("id", Param::Texts(&[&worker.id]))?;
                self.jobs.db.notify()?;
            }
            Ok(is_unchanged)
        })
    }

    fn retire(&self, worker: &WorkerRecord) -> Result<()> {
        // Looking first spares a worker that never wrote the write lock.
        match self.read(" and id = ?2", Some(&worker.id))?.pop() {
            Some(found) if found.jobs.is_empty() => self.reap(&found).map(drop),
            _ => Ok(()),
        }
    }
}
