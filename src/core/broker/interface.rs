//! What every broker does.

use crate::core::clock::Seconds;
use crate::core::db::Watch;
use crate::core::payload::Name;
use crate::core::rules::{End, Job, NewJob, SET_ASIDE, WorkerRecord};
use crate::core::tables::hand_over;
use anyhow::Result;
use std::time::Duration;

pub use crate::core::redis::Repeated;

pub trait Broker {
    fn capabilities(&self) -> Capabilities;

    /// The store's clock.
    fn now_ms(&self) -> i64;

    /// Adds jobs as part of the open transaction.
    fn push(&self, jobs: &[NewJob], once: Option<Once>) -> Result<()>;

    /// Makes these changes together, and then offers what `want` asks for. An offer that the next exchange does not
    /// answer has cost its job nothing.
    fn exchange(&self, holder: Holder, changes: &[Change], want: &Want) -> Result<Exchanged>;

    /// Renews a worker's reservations, and returns the leases that it still has.
    fn renew(&self, worker: &str) -> Result<Vec<Name>>;

    /// Jobs, oldest first. Nothing stays open between two pages.
    fn pages<'p>(&'p self, search: Search<'p>) -> Result<Box<dyn Pages + 'p>>;

    fn count(&self, queue: &str, depth: Depth) -> Result<Counts>;

    /// The queues that hold any job.
    fn queues(&self) -> Result<Vec<Name>>;

    /// Something to sleep on until jobs may have arrived.
    fn watch(&self) -> Option<Box<dyn Watch>>;
}

#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    /// An exchange is part of the open transaction, and an offer can be taken only in the one that made it.
    pub exchanges_in_transactions: bool,
    /// For how long `renew` only reads. Reservations are dated that much further ahead.
    pub lull: Duration,
    /// No queue's name can end so.
    pub reserved_endings: &'static [&'static str],
}

/// A second push under one key adds nothing. If its sender is another, it or its commit fails with [`Repeated`].
#[derive(Clone, Copy)]
pub struct Once<'o> {
    pub key: &'o str,
    pub sender: &'o str,
}

#[derive(Clone, Copy)]
pub enum Holder<'h> {
    Worker(&'h WorkerRecord),
    /// Under this id. Its reservations are not renewed.
    Command(&'h str),
}

pub enum Change<'c> {
    /// Reserves a job that the last exchange offered, and counts its attempt.
    Take(&'c Job),
    /// Leaves such a job as it is, and does not offer it again for now.
    Pass(&'c Job, Hold),
    /// Reserves a job from a page, unless it has changed since.
    Seize(&'c Job),
    /// Only finds out whether the job is still the holder's.
    Keep(&'c Job),
    End(&'c Job, &'c End),
}

/// Why a ready job is left as it is.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// This worker cannot run it, and will say so by starting afresh when that changes.
    NoHandler,
    /// Something that holds every job under the same name, until about that time in milliseconds.
    Gate { name: Name, until: i64 },
}

#[derive(Clone, Copy, Default)]
pub struct Want<'w> {
    pub count: usize,
    /// In order of priority.
    pub queues: &'w [Name],
    /// Forget all that was passed over.
    pub is_afresh: bool,
    /// Gates that have opened early.
    pub opened: &'w [Name],
    /// Tell a retry from a job dispatched for later, at the price of looking at each.
    pub is_patient: bool,
}

#[derive(Default)]
pub struct Exchanged {
    /// For each change, whether it was not made because its job is not the holder's.
    pub lost: Vec<bool>,
    /// Their `attempts` count the one that taking them would begin. One with a `reserved_at` was abandoned.
    pub offered: Vec<Job>,
    pub outlook: Outlook,
}

/// What waits in the queues that were asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    /// Not every ready job has been offered.
    pub has_more: bool,
    /// The next time, in milliseconds, at which a job may become ready.
    pub wake_at: Option<i64>,
    /// Some job is running, behind a gate or awaiting a retry.
    pub is_unfinished: bool,
    pub has_later_jobs: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Search<'s> {
    pub queue: Option<&'s str>,
    pub id: Option<i64>,
    /// Text that the payload holds.
    pub containing: Option<&'s str>,
    /// While jobs are being ended, those that were passed may be kept from Laravel's workers.
    pub may_hide: bool,
}

pub trait Pages {
    /// Where jobs move while they are read, one may come twice so that none is missed.
    fn next(&mut self) -> Result<Option<Vec<Job>>>;

    /// Says that the caller tried to end so many jobs of the last page.
    fn note_ended(&mut self, _count: usize, _has_lost_any: bool) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Whole,
    /// Only `oldest_ready_since` is wanted, which the front of the queue tells.
    Front,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub ready: u64,
    pub delayed: u64,
    /// Reserved, whether or not the reservation is still being renewed.
    pub running: u64,
    pub oldest_ready_since: Option<Seconds>,
    /// The job at the front does not say since when it has waited.
    pub is_wait_unknown: bool,
}

impl dyn Broker + '_ {
    pub fn now(&self) -> Seconds {
        self.now_ms() / 1000
    }

    /// What `--queue='*'` stands for.
    pub fn queues_to_work(&self) -> Result<Vec<Name>> {
        Ok(self.queues()?.into_iter().filter(|queue| !queue.starts_with(SET_ASIDE)).collect())
    }

    /// Hands `each` the jobs of a search until it returns false.
    pub fn each(&self, search: Search, mut each: impl FnMut(Job) -> Result<bool>) -> Result<()> {
        let mut pages = self.pages(search)?;
        while let Some(page) = pages.next()?
            && hand_over(page, &mut each)?
        {}
        Ok(())
    }

    pub fn find(&self, search: Search, is_it: impl Fn(&Job) -> bool) -> Result<Option<Job>> {
        let mut found = None;
        self.each(search, |job| {
            found = Some(job).filter(&is_it);
            Ok(found.is_none())
        })?;
        Ok(found)
    }
}

impl Holder<'_> {
    pub fn id(&self) -> &str {
        match self {
            Self::Worker(record) => &record.id,
            Self::Command(id) => id,
        }
    }
}

impl<'c> Change<'c> {
    pub fn job(&self) -> &'c Job {
        let (Self::Take(job) | Self::Pass(job, _) | Self::Seize(job) | Self::Keep(job) | Self::End(job, _)) = self;
        job
    }
}

impl Capabilities {
    pub fn check_queue(&self, queue: &str) -> Result<()> {
        let Some(other) = self.reserved_endings.iter().find_map(|end| queue.strip_suffix(end)) else { return Ok(()) };
        let problem = format!("`{queue}` cannot name a queue in this store");
        anyhow::bail!("{problem}, which keeps a part of [{other}] under that name: rename it")
    }
}
