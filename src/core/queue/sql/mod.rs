//! Laravel's `jobs` table, written once for SQLite, PostgreSQL and MySQL.

mod consumer;
mod frontier;
mod holdings;
mod scan;
mod search;
mod settle;
mod shortcuts;
mod stats;
mod workers;

use super::books::Books;
use super::cache::Cache;
use super::tables::{self, Finder, Table};
use super::{
    Consumer, Cursor, Job, LONGEST_LULL, NewJob, Purpose, Queue, QueueStats, Search, Settled, Settlement, WorkerRecord,
};
use crate::core::clock::{self, Seconds};
use crate::core::db::{Access, Db, Dialect, Param, Row};
use crate::core::payload::Name;
use crate::core::rules::Limit;
use anyhow::Result;
use std::{rc::Rc, time::Duration};

#[derive(Clone)]
pub struct SqlQueue {
    db: Db,
    jobs: Table,
    workers: Table,
    starts: Table,
    retry_after: Seconds,
    lull: Seconds,
    books: Rc<Books>,
    locks: Rc<dyn Cache>,
}

impl SqlQueue {
    pub fn new(
        jobs: Table,
        finder: &mut Finder,
        retry_after: Duration,
        books: Rc<Books>,
        locks: Rc<dyn Cache>,
    ) -> Result<Self> {
        let (workers, starts) = (finder.find(&tables::WORKERS)?, finder.find(&tables::STARTS)?);
        // A dead worker's jobs wait this much longer for whoever cannot see that it died.
        let lull = if jobs.db.dialect() == Dialect::Sqlite { LONGEST_LULL.min(retry_after / 3).as_secs() } else { 0 };
        Ok(Self {
            db: jobs.db.clone(),
            jobs,
            workers,
            starts,
            retry_after: clock::whole_seconds(retry_after),
            lull: lull as Seconds,
            books,
            locks,
        })
    }

    fn insert(&self, jobs: &[NewJob]) -> Result<()> {
        let rows = jobs.iter().map(|job| {
            let (queue, payload) = (Param::Text(&job.queue), Param::RawText(&job.payload));
            [queue, payload, Param::Int(job.attempts.into()), job.available_at.into(), job.created_at.into()]
        });
        self.jobs.send_rows("queue, payload, attempts, available_at, created_at", &rows.collect::<Vec<_>>())?;
        if jobs.is_empty() { Ok(()) } else { self.db.notify() }
    }

    /// Each index that `migrate` adds, by name. Only delayed jobs enter the second, so it costs the others nothing.
    fn claim_indexes(&self) -> Vec<(String, &'static str)> {
        let indexes: &[_] = match self.db.dialect() {
            // MySQL has no partial indexes.
            Dialect::Mysql => &[("delayed", "(queue, available_at)")],
            _ => &[
                ("ready", "(queue, id) where available_at <= created_at"),
                ("delayed", "(queue, available_at) where available_at > created_at"),
            ],
        };
        indexes.iter().map(|(name, definition)| (format!("claimtag_{}_{name}", self.jobs.name), *definition)).collect()
    }
}

const COLUMNS: &str = "id, attempts, reserved_at, available_at, created_at";

/// Reads `COLUMNS` and then the payload.
fn read_job(row: &dyn Row, queue: Name) -> Job {
    Job {
        id: row.int(0),
        attempts: row.int(1).clamp(0, i32::MAX.into()) as u32,
        reserved_at: row.cell(2).as_int(),
        available_at: row.int(3),
        created_at: row.int(4),
        payload: row.cell(5).into_bytes(),
        queue,
        is_spent: false,
    }
}

impl Queue for SqlQueue {
    fn now_ms(&self) -> i64 {
        self.db.now_ms()
    }

    fn atomically(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.locks.undo_on_error(&mut || self.db.transaction(Access::Write, &mut *work))
    }

    fn push(&self, jobs: &[NewJob]) -> Result<()> {
        self.insert(jobs)
    }

    fn lock_for_push(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>> {
        self.locks.lock(key, owner, lifetime)
    }

    fn each(&self, search: &Search, each: &mut dyn FnMut(Job) -> Result<bool>) -> Result<()> {
        self.each_after(search, None, each)
    }

    fn cursor<'c>(&'c self, search: Search<'c>, _purpose: Purpose) -> Result<Box<dyn Cursor + 'c>> {
        Ok(Box::new(search::Pages::new(self, search)))
    }

    fn settle(&self, settlements: &[Settlement]) -> Result<Settled> {
        let applied = self.db.transaction(Access::Write, || self.apply(settlements, settle::Guard::Waiting))?;
        Ok(self.after_commit(applied))
    }

    fn queue_names(&self) -> Result<Vec<Name>> {
        // A hop per queue along Laravel's index, where `distinct` would read all of it.
        let sql = format!("select min(queue) from {} where queue > ?1", self.jobs.quoted);
        let mut names: Vec<Name> = Vec::new();
        loop {
            match self
                .jobs
                .rows(&sql, &[names.last().map_or("", Name::as_str).into()], |row| Name::from(row.text(0)))?
                .pop()
            {
                Some(name) if !name.is_empty() && !names.contains(&name) => names.push(name),
                _ => return Ok(names),
            }
        }
    }

    fn stats(&self, queue: &str) -> Result<QueueStats> {
        self.count(queue)
    }

    fn oldest_ready_since(&self, queue: &str) -> Result<Option<Seconds>> {
        self.find_oldest_ready(queue)
    }

    fn workers(&self) -> Result<Vec<WorkerRecord>> {
        self.read_workers(None)
    }

    fn reap(&self, worker: &WorkerRecord) -> Result<()> {
        self.db.transaction(Access::Write, || self.expire_worker(worker))
    }

    fn renew(&self, worker: &str) -> Result<Vec<i64>> {
        self.db.serve_worker()?;
        if self.lull > 0 && self.db.transaction(Access::Read, || self.is_dated_ahead(worker))? {
            return Ok(Vec::new());
        }
        self.db.transaction(Access::Write, || self.renew_worker(worker))
    }

    fn lull(&self) -> Duration {
        Duration::from_secs(self.lull as u64)
    }

    fn throttle(&self, name: &str, limit: &Limit, take: bool) -> Result<Option<i64>> {
        let (db, table, now) = (&self.db, &self.starts.quoted, self.db.now_ms());
        let next = db
            .number(&format!("select max(number) from {table} where limiter = ?1"), &[name.into()])?
            .map_or(0, |last| last + 1);
        let oldest = next - i64::from(limit.starts);
        let at = db.number(
            &format!("select at_ms from {table} where limiter = ?1 and number = ?2"),
            &[name.into(), oldest.into()],
        )?;
        if let Some(until) = at.map(|at| at + limit.memory_ms()).filter(|until| *until > now) {
            return Ok(Some(until));
        }
        if take {
            // The primary key settles a race between workers: one of them gets this number.
            let insert = db.dialect().insert_if_new(&format!("{table} (limiter, number, at_ms) values (?1, ?2, ?3)"));
            if db.execute(&insert, &[name.into(), next.into(), now.into()])? == 0 {
                return Ok(Some(now + 1));
            }
            db.execute(
                &format!("delete from {table} where limiter = ?1 and number <= ?2"),
                &[name.into(), oldest.into()],
            )?;
        }
        Ok(None)
    }

    fn add_indexes(&self) -> Result<Vec<String>> {
        let mut added = Vec::new();
        for (name, definition) in self.claim_indexes() {
            if !self.db.has_index(&self.jobs.name, &name)? {
                self.db.execute(
                    &format!("create index {} on {} {definition}", self.db.dialect().quote(&name), self.jobs.quoted),
                    &[],
                )?;
                added.push(name);
            }
        }
        Ok(added)
    }

    fn missing_indexes(&self) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for (name, _) in self.claim_indexes().into_iter().filter(|_| self.jobs.exists) {
            missing.extend((!self.db.has_index(&self.jobs.name, &name)?).then_some(name));
        }
        Ok(missing)
    }

    fn consumer(&self, worker: WorkerRecord, patient: bool) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consumer::SqlConsumer::new(self.clone(), worker, patient)))
    }
}
