//! Laravel's lists and sets on Redis, with keys of our own beside them that `lua/common.lua` describes.

mod client;
mod consumer;
mod cursor;
mod offers;
mod push;
pub(super) mod scripts;
mod settle;
pub mod stamp;
mod stats;
mod swap;
mod walk;
mod watch;

pub(super) use client::{Args, Client};

use super::books::Books;
use super::cache::Cache;
use super::{
    Consumer, Cursor, Job, NewJob, Purpose, Queue, QueueStats, RESERVATION_LEAD, Search, Settled, Settlement, Sighting,
    WorkerRecord,
};
use crate::core::clock::{self, Seconds};
use crate::core::payload::Name;
use crate::core::rules::Limit;
use anyhow::{Context, Result};
use std::{cell::RefCell, rc::Rc, time::Duration};

#[derive(Clone)]
pub struct RedisQueue {
    client: Rc<Client>,
    retry_after: Seconds,
    books: Rc<Books>,
    locks: Rc<dyn Cache>,
    /// What precedes the keys of locks, if they are in the queue's database and so can go in a job's own script.
    lock_prefix: Option<String>,
    outbox: Rc<RefCell<Option<push::Outbox>>>,
}

impl RedisQueue {
    pub fn new(
        client: Rc<Client>,
        retry_after: Duration,
        books: Rc<Books>,
        locks: Rc<dyn Cache>,
        lock_prefix: Option<String>,
    ) -> Result<Self> {
        client.connect()?;
        let retry_after = clock::whole_seconds(retry_after);
        Ok(Self { client, retry_after, books, locks, lock_prefix, outbox: Rc::default() })
    }

    fn key(&self, queue: &str, suffix: &str) -> String {
        format!("{}queues:{queue}{suffix}", self.client.prefix)
    }

    /// How long a reservation lasts unless it is renewed.
    fn lease(&self) -> Seconds {
        RESERVATION_LEAD + self.retry_after
    }

    /// Each worker without its jobs, and what `command` says of the hash that holds them.
    fn read_workers<T: redis::FromRedisValue>(&self, command: &str) -> Result<Vec<(WorkerRecord, T)>> {
        let found: Vec<(Seconds, String, T)> = self.client.run(&scripts::WORKERS, &Args::of(command))?;
        let read = |(seen_at, record, held): (_, String, _)| {
            Ok((WorkerRecord { seen_at, ..serde_json::from_str(&record)? }, held))
        };
        found.into_iter().map(read).collect()
    }
}

impl Queue for RedisQueue {
    fn now_ms(&self) -> i64 {
        self.client.now_ms()
    }

    fn atomically(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        if self.outbox.borrow().is_some() { work() } else { self.locks.undo_on_error(&mut || self.publish_after(work)) }
    }

    fn push(&self, jobs: &[NewJob]) -> Result<()> {
        let mut outbox = self.open_outbox()?;
        jobs.iter().try_for_each(|job| outbox.add(&self.client, job))
    }

    fn lock_for_push(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>> {
        let Some(prefix) = &self.lock_prefix else { return self.locks.lock(key, owner, lifetime) };
        // It lapses if we die, and gets its full life in the script that publishes its job.
        let (holder, mut outbox) = (self.locks.lock(key, owner, self.lease())?, self.open_outbox()?);
        outbox.renew_locks_if_due(&self.client, self.lease())?;
        if holder.is_none() {
            outbox.add_lock(&format!("{prefix}{key}"), owner, lifetime);
        }
        Ok(holder)
    }

    fn tie_to_books(&self) -> Result<()> {
        self.tie_outbox()
    }

    fn rescue_pushes(&self) -> Result<()> {
        self.publish_tied()
    }

    fn each(&self, search: &Search, each: &mut dyn FnMut(Job) -> Result<bool>) -> Result<()> {
        self.search(search, each)
    }

    fn cursor<'c>(&'c self, search: Search<'c>, purpose: Purpose) -> Result<Box<dyn Cursor + 'c>> {
        Ok(Box::new(cursor::Pages::new(self, search, purpose)?))
    }

    fn settle(&self, settlements: &[Settlement]) -> Result<Settled> {
        self.settle_waiting(settlements)
    }

    fn queue_names(&self) -> Result<Vec<Name>> {
        self.occupied_queues()
    }

    fn stats(&self, queue: &str) -> Result<QueueStats> {
        self.count(queue)
    }

    fn oldest_ready_since(&self, queue: &str) -> Result<Option<Seconds>> {
        Ok(self.count(queue)?.oldest_ready_since)
    }

    fn workers(&self) -> Result<Vec<WorkerRecord>> {
        let with_jobs = |(record, copies): (_, Vec<Vec<u8>>)| {
            let mut jobs: Vec<_> = copies.iter().map(|copy| (stamp::job_id(copy), stamp::attempts(copy))).collect();
            jobs.sort_unstable();
            WorkerRecord { jobs, ..record }
        };
        Ok(self.read_workers("hvals")?.into_iter().map(with_jobs).collect())
    }

    fn roll_call(&self) -> Result<Vec<Sighting>> {
        Ok(self.read_workers("hlen")?.into_iter().map(|(record, held)| Sighting { record, held }).collect())
    }

    fn reap(&self, worker: &WorkerRecord) -> Result<()> {
        if !self.workers()?.contains(worker) {
            return Ok(());
        }
        self.client.run(&scripts::REAP, &Args::of((&worker.id, worker.seen_at, worker.jobs.len())))
    }

    fn renew(&self, worker: &str) -> Result<Vec<i64>> {
        let lost: Option<Vec<Vec<u8>>> = self.client.run(&scripts::RENEW, &Args::of((worker, self.lease())))?;
        Ok(lost.context("this worker was taken for dead")?.iter().map(|copy| stamp::job_id(copy)).collect())
    }

    fn throttle(&self, name: &str, limit: &Limit, take: bool) -> Result<Option<i64>> {
        self.client.run(&scripts::THROTTLE, &Args::of((name, limit.starts, limit.memory_ms(), take)))
    }

    /// Delayed jobs are in a sorted set already.
    fn add_indexes(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn server_settings(&self) -> Result<Vec<(String, String)>> {
        // Hosted servers often refuse CONFIG, so all that INFO can tell comes from there.
        let mut settings: Vec<_> = self.client.command("CONFIG", ("GET", "appendfsync")).unwrap_or_default();
        let info: String = self.client.command("INFO", "default")?;
        settings.extend(info.lines().filter_map(|line| line.split_once(':')).map(|(a, b)| (a.into(), b.into())));
        Ok(settings)
    }

    fn consumer(&self, worker: WorkerRecord, patient: bool) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consumer::RedisConsumer::new(self.clone(), worker, patient)?))
    }
}
