//! Laravel's lists and sets on Redis, with keys of our own beside them.

mod cursor;
mod roster;
pub mod stamp;
mod steps;
mod ticket;
mod walk;
mod watch;

use super::interface::*;
use crate::core::clock::Seconds;
use crate::core::db::Watch;
use crate::core::payload::Name;
use crate::core::redis::{Args, Client, Staging, scripts};
use crate::core::rules::{Job, NewJob, RESERVATION_LEAD};
use anyhow::{Result, ensure};
use bytes::Bytes;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use steps::Offers;

/// A queue whose name ended so would share a key with another.
const RESERVED_ENDINGS: [&str; 3] = [":delayed", ":reserved", ":notify"];
const MOST_OFFERED: usize = 1024;
/// Nothing signals that another worker has ended a job, or that one has come behind those that we pass over.
const POLL_MS: i64 = 250;
const PATIENT_POLL_MS: i64 = 50;

/// A queue, the gate that the job waits behind, the hash of its payload, that payload, and when it was abandoned.
type Offered = (String, String, String, Vec<u8>, Option<Seconds>);
/// When to wake, how many jobs are reserved, and whether any is unfinished, delayed or left in the list.
type Waiting = (Option<i64>, usize, bool, bool, bool);

pub struct RedisBroker {
    client: Rc<Client>,
    staging: Rc<Staging>,
    retry_after: Seconds,
    /// The number of the last call, which lets the server refuse one that arrives after we gave it up.
    calls: Cell<u64>,
    offers: RefCell<Offers>,
    watcher: watch::Watcher,
}

impl RedisBroker {
    pub fn new(staging: Rc<Staging>) -> Result<Self> {
        let (client, retry_after) = (staging.client.clone(), staging.lease - RESERVATION_LEAD);
        client.connect()?;
        let watcher = watch::Watcher::new(&client.location);
        Ok(Self { client, staging, retry_after, calls: 0.into(), offers: RefCell::default(), watcher })
    }

    /// If the command dies, the jobs come back like any others.
    fn seize(&self, holder: Holder, changes: &[Change]) -> Result<Vec<String>> {
        let mut args = Args::of((holder.id(), self.staging.lease));
        let jobs: Vec<_> =
            changes.iter().filter(|change| matches!(change, Change::Seize(_))).map(Change::job).collect();
        jobs.iter().for_each(|job| args.add((job.lease.as_str(), job.reserved_at.is_some(), &job.payload[..])));
        if jobs.is_empty() { Ok(Vec::new()) } else { self.client.run(&scripts::SEIZE, &args) }
    }

    fn outlook(&self, want: &Want, waiting: Vec<Waiting>) -> Outlook {
        let (mut outlook, mut watched) =
            (Outlook { has_more: waiting.len() < want.queues.len(), ..Outlook::default() }, Vec::new());
        for (name, (wake_at, running, is_waiting, has_later_jobs, has_jobs)) in want.queues.iter().zip(waiting) {
            let pause = if want.is_patient { PATIENT_POLL_MS } else { POLL_MS };
            let poll_at = (running > 0 || has_jobs).then(|| self.now_ms() + pause);
            outlook.wake_at = [outlook.wake_at, wake_at, poll_at].into_iter().flatten().min();
            outlook.is_unfinished |= is_waiting || running > 0;
            outlook.has_later_jobs |= has_later_jobs;
            watched.extend((!has_jobs).then(|| walk::key(&self.client, name, ":notify")));
        }
        if !outlook.has_more && want.count > 0 {
            self.watcher.arm(watched);
        }
        outlook
    }
}

impl Broker for RedisBroker {
    fn capabilities(&self) -> Capabilities {
        Capabilities { reserved_endings: &RESERVED_ENDINGS, ..Capabilities::default() }
    }

    fn now_ms(&self) -> i64 {
        self.client.now_ms()
    }

    fn push(&self, jobs: &[NewJob], once: Option<Once>) -> Result<()> {
        once.map(|Once { key, sender }| self.staging.only_once(key, sender)).transpose()?;
        jobs.iter().try_for_each(|job| {
            self.capabilities().check_queue(&job.queue)?;
            let (queue, at, payload) = steps::entry(job);
            self.staging.push(queue, at, &payload)
        })
    }

    fn exchange(&self, holder: Holder, changes: &[Change], want: &Want) -> Result<Exchanged> {
        let unseized = foldhash::HashSet::from_iter(self.seize(holder, changes)?);
        let mut lost: Vec<_> = changes.iter().map(|change| unseized.contains(change.job().lease.as_str())).collect();
        let record = if let Holder::Worker(record) = holder { serde_json::to_string(record)? } else { String::new() };
        self.calls.update(|calls| calls + 1);
        let mut args = Args::of((holder.id(), self.calls.get(), record, self.retry_after, RESERVATION_LEAD));
        let order = self.offers.borrow_mut().write_steps(changes, want, self.now_ms(), &mut args);
        if want.count > 0 {
            let queues = Vec::from_iter(want.queues.iter().map(Name::as_str));
            args.add(("offer", want.count.min(MOST_OFFERED), want.is_patient, queues));
        }
        let (missed, offered, waiting): (Vec<usize>, Vec<Offered>, _) = self.client.run(&scripts::EXCHANGE, &args)?;
        ensure!(missed.iter().all(|place| *place < order.len()), "Redis has answered another question");
        missed.into_iter().for_each(|place| lost[order[place]] = true);
        let read = |(queue, gate, hash, payload, reserved_at): Offered| {
            let job = ticket::for_taking(stamp::read_job(&queue, &payload.into(), self.now_ms() / 1000));
            self.offers.borrow_mut().note(&job, gate, hash);
            Job { reserved_at, ..job }
        };
        Ok(Exchanged { lost, offered: offered.into_iter().map(read).collect(), outlook: self.outlook(want, waiting) })
    }

    fn renew(&self, worker: &str) -> Result<Vec<Name>> {
        let kept: Vec<String> = self.client.run(&scripts::RENEW, &Args::of((worker, self.staging.lease)))?;
        Ok(kept.into_iter().map(Name::from).collect())
    }

    fn pages<'p>(&'p self, search: Search<'p>) -> Result<Box<dyn Pages + 'p>> {
        search.queue.map(|queue| self.capabilities().check_queue(queue)).transpose()?;
        Ok(Box::new(cursor::Cursor::new(&self.client, self.retry_after, search)?))
    }

    fn count(&self, queue: &str, _depth: Depth) -> Result<Counts> {
        let (ready, delayed, running, due_since, heads): (_, _, _, Option<Seconds>, Vec<Vec<u8>>) =
            self.client.run(&scripts::STATS, &Args::of(queue))?;
        let is_wait_unknown = !heads.iter().all(|head| stamp::is_dated(head));
        let since = |head| stamp::read_job(queue, &Bytes::from(head), self.now_ms() / 1000).available_at;
        let oldest_ready_since = heads.into_iter().map(since).chain(due_since).min();
        Ok(Counts { ready, delayed, running, oldest_ready_since, is_wait_unknown })
    }

    fn queues(&self) -> Result<Vec<Name>> {
        walk::occupied_queues(&self.client)
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        self.watcher.start()
    }
}
