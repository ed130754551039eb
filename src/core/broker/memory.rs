//! A broker that lasts as long as its process, for `dispatch --sync` and the simulation.

use super::interface::*;
use crate::core::clock::Seconds;
use crate::core::coord::Roster;
use crate::core::db::Watch;
use crate::core::payload::Name;
use crate::core::rules::{End, Job, NewJob, RESERVATION_LEAD, State, WorkerRecord};
use crate::core::transaction::Transactions;
use anyhow::{Result, ensure};
use compact_str::ToCompactString;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

/// Its clones share its jobs. Transactions must not overlap.
#[derive(Clone)]
pub struct MemoryBroker {
    contents: Arc<Mutex<Contents>>,
    before_transaction: Arc<Mutex<Option<Contents>>>,
    clock: Arc<dyn Fn() -> i64 + Send + Sync>,
    retry_after: Seconds,
}

#[derive(Clone, Default)]
struct Contents {
    rows: BTreeMap<i64, Row>,
    workers: BTreeMap<String, WorkerRecord>,
    /// The sender under each key.
    pushes: BTreeMap<Name, Name>,
    serial: i64,
}

#[derive(Clone)]
struct Row {
    /// Its `lease` changes whenever a reservation ends, which voids any request that is still on its way.
    job: Job,
    holder: Option<Name>,
    /// By worker.
    holds: Vec<(Name, Hold)>,
    is_retry: bool,
}

impl MemoryBroker {
    pub fn new(retry_after: Seconds, clock: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Self { contents: Arc::default(), before_transaction: Arc::default(), clock: Arc::new(clock), retry_after }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("no panic holds it")
    }

    fn snapshot(&self) -> MutexGuard<'_, Option<Contents>> {
        self.before_transaction.lock().expect("no panic holds it")
    }

    fn now(&self) -> Seconds {
        self.now_ms() / 1000
    }
}

impl Contents {
    fn insert(&mut self, job: Job, is_retry: bool) {
        self.serial += 1;
        let job = Job { lease: self.serial.to_compact_string(), reserved_at: None, ..job };
        let id = if job.id == 0 { self.serial } else { job.id };
        self.rows.insert(id, Row { job: Job { id, ..job }, holder: None, holds: Vec::new(), is_retry });
    }

    fn push(&mut self, job: &NewJob) {
        let NewJob { queue, payload, created_at, available_at } = job.clone();
        self.insert(Job { queue, payload, created_at, available_at, ..Job::default() }, false);
    }

    /// Returns whether it did.
    fn apply(&mut self, holder: &str, change: &Change, now: Seconds) -> bool {
        let given = change.job();
        let Some(row) = self.rows.get_mut(&given.id).filter(|row| row.job.lease == given.lease) else { return false };
        let is_ours = row.holder.as_deref() == Some(holder);
        match change {
            Change::Pass(_, hold) => row.holds.push((holder.into(), hold.clone())),
            Change::Take(_) | Change::Seize(_) if row.holder.is_none() => {
                (row.job.attempts, row.job.reserved_at) = (given.attempts, Some(now + RESERVATION_LEAD));
                row.holder = Some(holder.into());
            }
            Change::Take(_) | Change::Seize(_) | Change::Keep(_) => return is_ours,
            Change::End(..) if !is_ours => {
                if row.holder.is_none() {
                    self.serial += 1;
                    row.job.lease = self.serial.to_compact_string();
                }
                return false;
            }
            Change::End(_, end) => {
                let job = self.rows.remove(&given.id).expect("just found").job;
                match **end {
                    End::Remove => {}
                    End::Replace(ref next) => self.push(next),
                    End::MoveTo(ref queue) => self.insert(Job { queue: queue.clone(), ..job }, false),
                    End::PutBack { delay, attempts } => {
                        let available_at = if delay > 0 { now + delay } else { job.available_at };
                        self.insert(Job { attempts, available_at, ..job }, true)
                    }
                    End::Requeue { delay, attempts, keep_created_at } => {
                        let created_at = if keep_created_at { job.created_at } else { now };
                        self.insert(Job { id: 0, attempts, available_at: now + delay, created_at, ..job }, true)
                    }
                }
            }
        }
        true
    }

    fn abandon(&mut self, is_abandoned: impl Fn(&Row) -> bool) {
        for row in self.rows.values_mut().filter(|row| is_abandoned(row)) {
            self.serial += 1;
            (row.holder, row.job.reserved_at, row.job.lease) = (None, Some(0), self.serial.to_compact_string());
        }
    }

    fn with_jobs(&self, worker: &WorkerRecord) -> WorkerRecord {
        let held = self.rows.values().filter(|row| row.holder.as_deref() == Some(&worker.id));
        WorkerRecord { jobs: held.map(|row| (row.job.id, row.job.attempts)).collect(), ..worker.clone() }
    }
}

impl Broker for MemoryBroker {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn now_ms(&self) -> i64 {
        (self.clock)()
    }

    fn push(&self, jobs: &[NewJob], once: Option<Once>) -> Result<()> {
        let mut contents = self.contents();
        if let Some(Once { key, sender }) = once {
            if let Some(first) = contents.pushes.get(key) {
                ensure!(first == sender, Repeated);
                return Ok(());
            }
            contents.pushes.insert(key.into(), sender.into());
        }
        jobs.iter().for_each(|job| contents.push(job));
        Ok(())
    }

    fn exchange(&self, holder: Holder, changes: &[Change], want: &Want) -> Result<Exchanged> {
        let (now_ms, now, id, mut contents) = (self.now_ms(), self.now(), holder.id(), self.contents());
        let lost = changes.iter().map(|change| !contents.apply(id, change, now)).collect();
        if let (Holder::Worker(record), false) = (holder, changes.is_empty()) {
            contents.workers.insert(id.into(), WorkerRecord { seen_at: now, ..record.clone() });
        }
        let workers = std::mem::take(&mut contents.workers);
        contents.abandon(|row| {
            row.holder.as_ref().is_some_and(|holder| !workers.contains_key(holder.as_str()))
                && row.job.state(now, self.retry_after) == State::Expired
        });
        contents.workers = workers;
        let has_ended = |hold: &Hold| match hold {
            Hold::Gate { name, until } => *until <= now_ms || want.opened.contains(name),
            Hold::NoHandler => false,
        };
        for row in contents.rows.values_mut() {
            row.holds.retain(|(worker, hold)| worker != id || !(want.is_afresh || has_ended(hold)));
        }
        let mut exchanged = Exchanged { lost, ..Exchanged::default() };
        let (offered, outlook) = (&mut exchanged.offered, &mut exchanged.outlook);
        for row in want.queues.iter().flat_map(|queue| contents.rows.values().filter(move |row| row.job.queue == queue))
        {
            let (is_unfinished, wake_at) = match row.holds.iter().find(|(worker, _)| worker == id) {
                _ if row.holder.is_some() => (true, Some(now_ms + 1000)),
                _ if row.job.state(now, self.retry_after) == State::Delayed => {
                    outlook.has_later_jobs = true;
                    (row.is_retry, Some(row.job.available_at * 1000))
                }
                Some((_, Hold::Gate { until, .. })) => (true, Some(*until)),
                Some((_, Hold::NoHandler)) => (false, None),
                None => {
                    outlook.has_more |= offered.len() == want.count;
                    offered
                        .extend((!outlook.has_more).then(|| Job { attempts: row.job.attempts + 1, ..row.job.clone() }));
                    (false, None)
                }
            };
            outlook.is_unfinished |= is_unfinished;
            outlook.wake_at = outlook.wake_at.into_iter().chain(wake_at).min();
        }
        Ok(exchanged)
    }

    fn renew(&self, worker: &str) -> Result<Vec<Name>> {
        let (now, mut contents) = (self.now(), self.contents());
        contents.workers.get_mut(worker).into_iter().for_each(|record| record.seen_at = now);
        let held = contents.rows.values_mut().filter(|row| row.holder.as_deref() == Some(worker));
        let renew = |row: &mut Row| {
            row.job.reserved_at = Some(now + RESERVATION_LEAD);
            row.job.lease.clone()
        };
        Ok(held.map(renew).collect())
    }

    fn pages<'p>(&'p self, search: Search<'p>) -> Result<Box<dyn Pages + 'p>> {
        let is_wanted = |job: &&Job| {
            search.queue.is_none_or(|queue| job.queue == queue)
                && search.id.is_none_or(|id| job.id == id)
                && search.containing.is_none_or(|text| memchr::memmem::find(&job.payload, text.as_bytes()).is_some())
        };
        Ok(Box::new(Some(Vec::from_iter(self.contents().rows.values().map(|row| &row.job).filter(is_wanted).cloned()))))
    }

    fn count(&self, queue: &str, _depth: Depth) -> Result<Counts> {
        let mut counts = Counts::default();
        for job in self.contents().rows.values().map(|row| &row.job).filter(|job| job.queue == queue) {
            let state = job.state(self.now(), self.retry_after);
            *match state {
                State::Ready => &mut counts.ready,
                State::Delayed => &mut counts.delayed,
                State::Running | State::Expired => &mut counts.running,
            } += 1;
            let since = matches!(state, State::Ready | State::Expired).then_some(job.available_at);
            counts.oldest_ready_since = counts.oldest_ready_since.into_iter().chain(since).min();
        }
        Ok(counts)
    }

    fn queues(&self) -> Result<Vec<Name>> {
        let names =
            std::collections::BTreeSet::from_iter(self.contents().rows.values().map(|row| row.job.queue.clone()));
        Ok(names.into_iter().collect())
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        None
    }
}

impl Pages for Option<Vec<Job>> {
    fn next(&mut self) -> Result<Option<Vec<Job>>> {
        Ok(self.take())
    }
}

impl Roster for MemoryBroker {
    fn workers(&self) -> Result<Vec<WorkerRecord>> {
        let contents = self.contents();
        Ok(contents.workers.values().map(|worker| contents.with_jobs(worker)).collect())
    }

    fn announce(&self, worker: &WorkerRecord) -> Result<()> {
        self.contents().workers.insert(worker.id.clone(), WorkerRecord { seen_at: self.now(), ..worker.clone() });
        Ok(())
    }

    fn reap(&self, worker: &WorkerRecord) -> Result<bool> {
        let mut contents = self.contents();
        let is_unchanged = contents.workers.get(&worker.id).is_some_and(|now| contents.with_jobs(now) == *worker);
        if is_unchanged {
            contents.workers.remove(&worker.id);
            contents.abandon(|row| row.holder.as_deref() == Some(&worker.id));
        }
        Ok(is_unchanged)
    }

    fn retire(&self, worker: &WorkerRecord) -> Result<()> {
        let mut contents = self.contents();
        if contents.with_jobs(worker).jobs.is_empty() {
            contents.workers.remove(&worker.id);
        }
        Ok(())
    }
}

impl Transactions for MemoryBroker {
    fn begin(&self) -> Result<()> {
        *self.snapshot() = Some(self.contents().clone());
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        self.snapshot().take();
        Ok(())
    }

    fn rollback(&self) {
        if let Some(before) = self.snapshot().take() {
            *self.contents() = before;
        }
    }

    fn is_open(&self) -> bool {
        self.snapshot().is_some()
    }
}
