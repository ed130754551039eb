//! `claimtag_workers`: who holds which jobs. Laravel's table has no column for that.

use super::SqlQueue;
use super::settle::{Guard, by_attempts};
use crate::core::db::Param;
use crate::core::queue::{RESERVATION_LEAD, WorkerRecord};
use anyhow::{Context, Result};

/// `[[id, attempt], ...]`, where a third number counts a run of ids with the same attempt.
fn write_runs(jobs: &[(i64, u32)]) -> String {
    let runs = jobs.chunk_by(|(id, attempt), next| (id + 1, *attempt) == *next).map(|run| match run {
        [(id, attempt)] => format!("[{id},{attempt}]"),
        _ => format!("[{},{},{}]", run[0].0, run[0].1, run.len()),
    });
    format!("[{}]", runs.collect::<Vec<_>>().join(","))
}

fn read_runs(json: &str) -> Vec<(i64, u32)> {
    #[derive(serde::Deserialize)]
    struct Run(i64, u32, #[serde(default)] u32);
    let runs: Vec<Run> = serde_json::from_str(json).unwrap_or_default();
    let jobs = |Run(first, attempt, count)| (first..).take(count.max(1) as usize).map(move |id| (id, attempt));
    runs.into_iter().flat_map(jobs).collect()
}

impl SqlQueue {
    /// All workers of this table, or the one of this id, whose row is then locked.
    pub(super) fn read_workers(&self, id: Option<&str>) -> Result<Vec<WorkerRecord>> {
        let one = id.map(|_| format!(" and id = ?2{}", self.db.dialect().for_update())).unwrap_or_default();
        let sql = format!(
            "select id, name, host, pid, queues, slots, started_at, seen_at, jobs from {} where jobs_table = ?1{one}",
            self.workers.quoted
        );
        self.workers.rows(&sql, &[(&self.jobs.name).into(), id.into()], |row| WorkerRecord {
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

    /// The statement for `write_worker`. It restores a row that was reaped.
    pub(super) fn worker_upsert(&self) -> String {
        self.workers.upsert(
            &["id", "jobs_table", "name", "host", "pid", "slots", "started_at", "queues", "seen_at", "turn", "jobs"],
            7,
        )
    }

    /// A quicker one, for a row that is there.
    pub(super) fn worker_update(&self) -> String {
        format!("update {} set queues = ?8, seen_at = ?9, turn = ?10, jobs = ?11 where id = ?1", self.workers.quoted)
    }

    /// Hands `send` the values for either statement.
    pub(super) fn write_worker(
        &self,
        worker: &WorkerRecord,
        jobs: &[(i64, u32)],
        turn: i64,
        send: impl FnOnce(&[Param]) -> Result<()>,
    ) -> Result<()> {
        let WorkerRecord { id, name, host, pid, slots, started_at, queues, .. } = worker;
        let jobs = write_runs(jobs);
        let texts = [id, &self.jobs.name, name, host].map(Param::from);
        let rest = [
            (*pid).into(),
            (*slots).into(),
            (*started_at).into(),
            queues.into(),
            self.db.now().into(),
            turn.into(),
            (&jobs).into(),
        ];
        send(&[&texts[..], &rest].concat())
    }

    pub(super) fn last_turn(&self, worker: &str) -> Result<Option<i64>> {
        self.db.number(
            &format!("select turn from {} where id = ?1{}", self.workers.quoted, self.db.dialect().for_update()),
            &[worker.into()],
        )
    }

    pub(super) fn delete_worker(&self, id: &str) -> Result<()> {
        self.db.execute(&format!("delete from {} where id = ?1", self.workers.quoted), &[id.into()]).map(drop)
    }

    pub(super) fn expire_worker(&self, worker: &WorkerRecord) -> Result<()> {
        if self.read_workers(Some(&worker.id))?.first() == Some(worker) {
            self.date_reservations(&worker.jobs, 0)?;
            self.delete_worker(&worker.id)?;
            self.db.notify()?;
        }
        Ok(())
    }

    /// Without locking its row: jobs come first, as in a turn, so that the two cannot deadlock.
    fn jobs_of(&self, id: &str) -> Result<Vec<(i64, u32)>> {
        let worker = self.read_workers(None)?.into_iter().find(|worker| worker.id == id);
        Ok(worker.context("this worker was taken for dead")?.jobs)
    }

    /// Whether the worker still has all of its jobs, each with the full `RESERVATION_LEAD`.
    pub(super) fn is_dated_ahead(&self, id: &str) -> Result<bool> {
        let count =
            format!("select count(*) from {} where {{ids}} and attempts = ?3 and reserved_at >= ?4", self.jobs.quoted);
        for (attempts, ids) in by_attempts(self.jobs_of(id)?.into_iter()) {
            let rest = [Param::Int(attempts.into()), Param::Int(self.db.now() + RESERVATION_LEAD)];
            let (sql, params) = self.with_ids(&count, &ids, &rest);
            if self.db.number(&sql, &params)? != Some(ids.len() as i64) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn renew_worker(&self, id: &str) -> Result<Vec<i64>> {
        let lost = self.date_reservations(&self.jobs_of(id)?, self.reservation_date())?;
        self.db.send(
            &format!("update {} set seen_at = ?2 where id = ?1", self.workers.quoted),
            &[id.into(), self.db.now().into()],
        )?;
        Ok(lost)
    }

    /// Sets `reserved_at` of those of `jobs` that are still reserved for that attempt, and returns the others.
    fn date_reservations(&self, jobs: &[(i64, u32)], time: i64) -> Result<Vec<i64>> {
        let mut lost = Vec::new();
        for (attempts, ids) in by_attempts(jobs.iter().copied()) {
            let held = self.still_held(&ids, attempts, Guard::Reserved)?;
            if !held.is_empty() {
                let table = self.db.dialect().by_key(&self.jobs.quoted);
                let sql = format!("update {table} set reserved_at = ?3 where {{ids}}");
                self.send_for_ids(&sql, &held, &[time.into()])?;
            }
            lost.extend(ids.into_iter().filter(|id| held.binary_search(id).is_err()));
        }
        Ok(lost)
    }
}
