//! The real in-memory broker, behind a connection.

use super::QUEUE_SERVER;
use super::connection::{Access, Connection, Staged};
use crate::scheduler::Process;
use crate::world::{World, trace};
use anyhow::Result;
use claimtag::core::broker::*;
use claimtag::core::coord::Roster;
use claimtag::core::db::Watch;
use claimtag::core::payload::Name;
use claimtag::core::rules::{End, Job, NewJob, WorkerRecord};

/// A `Change` that can outlive its sender.
enum Sent {
    Take(Job),
    Seize(Job),
    End(Job, End),
}

impl Sent {
    fn of(change: &Change) -> Option<Self> {
        match *change {
            Change::Take(job) => Some(Self::Take(job.clone())),
            Change::Seize(job) => Some(Self::Seize(job.clone())),
            Change::End(job, end) => Some(Self::End(job.clone(), end.clone())),
            Change::Pass(..) | Change::Keep(_) => None,
        }
    }

    fn change(&self) -> Change<'_> {
        match self {
            Self::Take(job) => Change::Take(job),
            Self::Seize(job) => Change::Seize(job),
            Self::End(job, end) => Change::End(job, end),
        }
    }
}

fn describe(change: &Change) -> String {
    let verb = match change {
        Change::Take(_) => "take".into(),
        Change::Pass(_, hold) => format!("pass for {hold:?}"),
        Change::Seize(_) => "seize".into(),
        Change::Keep(_) => "keep".into(),
        Change::End(_, end) => format!("{end:?}"),
    };
    format!("{verb} {:?}", &change.job().payload[..])
}

impl World {
    fn broker_to_change(&self) -> &MemoryBroker {
        self.stores.have_jobs_changed.set(true);
        &self.stores.broker
    }

    fn push(&self, Staged { jobs, once }: &Staged) -> Result<()> {
        self.broker_to_change().push(jobs, once.as_ref().map(|(key, sender)| Once { key, sender }))
    }
}

impl Connection {
    pub(super) fn push_staged(&self, staged: Staged) -> Result<()> {
        let send_copy = || {
            let copy = staged.clone();
            // A push without a key stands for one that Redis's client gives a key of its own.
            copy.once.is_some().then(|| self.deliver_later(move |world| drop(world.push(&copy))));
        };
        match staged.jobs.is_empty() && staged.once.is_none() {
            true => Ok(()),
            false => self.call_with_copy("push", Access::Write, || self.world.push(&staged), send_copy),
        }
    }

    fn deliver_later(&self, request: impl FnOnce(&World) + 'static) {
        let (world, sender) = (self.world.clone(), self.process.name.clone());
        self.world.scheduler.spawn(&Process::new("network"), move || {
            world.scheduler.sleep(world.length_of_trouble() >> world.random(0..6));
            trace!(world, "a stray request of {sender} arrives");
            request(&world);
            world.publish(QUEUE_SERVER);
        });
    }
}

impl Broker for Connection {
    fn capabilities(&self) -> Capabilities {
        Capabilities { exchanges_in_transactions: self.world.stores.layout.is_broker_sql, ..Capabilities::default() }
    }

    fn now_ms(&self) -> i64 {
        self.world.store_now_ms()
    }

    fn push(&self, jobs: &[NewJob], once: Option<Once>) -> Result<()> {
        let mut staged = self.staged.take();
        staged.jobs.extend_from_slice(jobs);
        staged.once = once.map(|once| (once.key.into(), once.sender.into())).or(staged.once);
        if self.is_staging() {
            self.staged.replace(staged);
            return Ok(());
        }
        self.push_staged(staged)
    }

    fn exchange(&self, holder: Holder, changes: &[Change], want: &Want) -> Result<Exchanged> {
        let world = &self.world;
        let is_write = changes.iter().any(|change| !matches!(change, Change::Pass(..)));
        let exchange = || {
            let broker = if is_write { world.broker_to_change() } else { &world.stores.broker };
            if matches!(holder, Holder::Command(_)) && self.has_lock() {
                // In SQL, a command's transaction locks the rows that it ends.
                let seizures = Vec::from_iter(changes.iter().map(|change| Change::Seize(change.job())));
                broker.exchange(holder, &seizures, &Want::default())?;
            }
            let exchanged = broker.exchange(holder, changes, want)?;
            for (change, is_lost) in changes.iter().zip(&exchanged.lost) {
                trace!(world, "{}: {}{}", self.process.name, describe(change), if *is_lost { ", lost" } else { "" });
            }
            // Reservations expire as a side effect.
            if exchanged.offered.iter().any(|job| job.reserved_at.is_some()) {
                world.broker_to_change();
            }
            Ok(exchanged)
        };
        let send_copy = || {
            let (id, sent) = (holder.id().to_owned(), Vec::from_iter(changes.iter().filter_map(Sent::of)));
            let record = if let Holder::Worker(record) = holder { Some(record.clone()) } else { None };
            self.deliver_later(move |world| {
                let (holder, changes) = (record.as_ref().map_or(Holder::Command(&id), Holder::Worker), &sent);
                let changes = Vec::from_iter(changes.iter().map(Sent::change));
                world.broker_to_change().exchange(holder, &changes, &Want::default()).unwrap();
            });
        };
        self.call_with_copy("exchange", if is_write { Access::Write } else { Access::Poll }, exchange, send_copy)
    }

    fn renew(&self, worker: &str) -> Result<Vec<Name>> {
        let send_copy = || {
            let worker = worker.to_owned();
            self.deliver_later(move |world| drop(world.stores.broker.renew(&worker)));
        };
        self.call_with_copy("renew", Access::Write, || self.world.stores.broker.renew(worker), send_copy)
    }

    fn pages<'p>(&'p self, search: Search<'p>) -> Result<Box<dyn Pages + 'p>> {
        self.call("pages", Access::Poll, || self.world.stores.broker.pages(search))
    }

    fn count(&self, queue: &str, depth: Depth) -> Result<Counts> {
        self.call("count", Access::Poll, || self.world.stores.broker.count(queue, depth))
    }

    fn queues(&self) -> Result<Vec<Name>> {
        self.call("queues", Access::Poll, || self.world.stores.broker.queues())
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        None
    }
}

impl Roster for Connection {
    fn workers(&self) -> Result<Vec<WorkerRecord>> {
        self.call("workers", Access::Poll, || self.world.stores.broker.workers())
    }

    fn announce(&self, worker: &WorkerRecord) -> Result<()> {
        self.call("announce", Access::Poll, || self.world.stores.broker.announce(worker))
    }

    fn reap(&self, worker: &WorkerRecord) -> Result<bool> {
        self.call("reap", Access::Write, || {
            let is_reaped = self.world.broker_to_change().reap(worker)?;
            is_reaped.then(|| self.world.note_reaping(worker));
            Ok(is_reaped)
        })
    }

    fn retire(&self, worker: &WorkerRecord) -> Result<()> {
        self.call("retire", Access::Poll, || self.world.stores.broker.retire(worker))
    }
}
