//! Stores: where jobs wait, and the records that are kept beside them. Stores carry out decisions and make none.

pub mod books;
pub mod cache;
mod inserts;
mod job;
mod page;
mod plans;
mod presence;
mod redis;
mod sql;
mod stats;
mod store;
pub mod tables;
mod walk;

pub use job::{End, Job, NewJob, Settlement};
pub use page::Page;
pub use presence::{Liveness, Presence, PresenceFile, Watched};
pub use redis::stamp;
pub use stats::QueueStats;
pub use store::Store;

use super::clock::Seconds;
use super::db::{Db, Watch, WriteWindow};
use super::payload::Name;
use super::rules::Limit;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};

/// A reservation is dated this far ahead. Tables hold whole seconds and renewals come a second apart; with the lead,
/// a worker that is cut off for a full `retry_after` can still stop its handlers before anybody may take their jobs.
pub const RESERVATION_LEAD: Seconds = 3;

/// SQLite refuses a handler's write if anybody has written since it began to read. So that a lone worker never does
/// that to a job of usual length, it writes nothing for up to this long after starting one.
pub const LONGEST_LULL: Duration = Duration::from_secs(30);

/// The jobs of one connection, as commands see them.
pub trait Queue {
    /// The store's clock.
    fn now_ms(&self) -> i64;

    fn now(&self) -> Seconds {
        self.now_ms() / 1000
    }

    /// Runs `work` so that all that it pushes is stored durably, or none of it.
    fn atomically(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// Only inside `atomically`.
    fn push(&self, jobs: &[NewJob]) -> Result<()>;

    /// Only inside `atomically`: `Cache::lock`, for a job that is about to be pushed.
    fn lock_for_push(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>>;

    /// Last thing in a transaction of the books, itself inside `atomically`: what was pushed is to be queued if that
    /// transaction commits, even if this process dies next. Only a store that can hold jobs in suspense does so.
    fn tie_to_books(&self) -> Result<()> {
        Ok(())
    }

    /// Queues the jobs that `tie_to_books` promised and that are not queued yet.
    fn rescue_pushes(&self) -> Result<()> {
        Ok(())
    }

    /// Streams jobs, oldest first, until `each` returns false. `each` must not use the store.
    fn each(&self, search: &Search, each: &mut dyn FnMut(Job) -> Result<bool>) -> Result<()>;

    /// Like `each` with no limit, for a reader that uses the store between pages.
    fn cursor<'c>(&'c self, search: Search<'c>, purpose: Purpose) -> Result<Box<dyn Cursor + 'c>>;

    /// Ends jobs that nobody is running, given in the order of `each`. One that was reserved since it was read is left
    /// alone and reported as lost.
    fn settle(&self, settlements: &[Settlement]) -> Result<Settled>;

    /// The queues that hold any job.
    fn queue_names(&self) -> Result<Vec<Name>>;

    /// Counts a queue. On SQL that reads all of its index, so a loop should ask `oldest_ready_since` instead.
    fn stats(&self, queue: &str) -> Result<QueueStats>;

    /// Since when the job that has waited longest has been ready. Counts nothing.
    fn oldest_ready_since(&self, queue: &str) -> Result<Option<Seconds>>;

    fn workers(&self) -> Result<Vec<WorkerRecord>>;

    /// The same for a loop. On Redis, saying which jobs a worker holds takes reading them all.
    fn roll_call(&self) -> Result<Vec<Sighting>> {
        Ok(self.workers()?.into_iter().map(Sighting::from).collect())
    }

    /// Forgets a dead worker and lets others take its jobs, unless it has been heard from since `worker` was read.
    fn reap(&self, worker: &WorkerRecord) -> Result<()>;

    /// Renews the reservations of a worker, and returns the ids of those that it no longer has.
    fn renew(&self, worker: &str) -> Result<Vec<i64>>;

    /// For how long `renew` only reads. Reservations are dated that much further ahead.
    fn lull(&self) -> Duration {
        Duration::ZERO
    }

    /// When the limiter next allows a start, in milliseconds, if not now. With `take`, an allowed start is counted.
    fn throttle(&self, name: &str, limit: &Limit, take: bool) -> Result<Option<i64>>;

    /// Adds what keeps claims quick behind many delayed jobs, and returns the names of what it added.
    fn add_indexes(&self) -> Result<Vec<String>>;

    /// The names of what `add_indexes` would add.
    fn missing_indexes(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What a store that keeps jobs in memory says of itself, by name.
    fn server_settings(&self) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// Opens a worker's own view of the queue. `patient` makes it track the retries that `--drain` waits for.
    fn consumer(&self, worker: WorkerRecord, patient: bool) -> Result<Box<dyn Consumer>>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Reading,
    /// A job may be shown twice so that none is missed. With `may_hide`, those that have been passed may be kept from
    /// Laravel's workers until the end.
    Ending {
        may_hide: bool,
    },
}

pub trait Cursor {
    /// Shows `pick` the next page of jobs, and returns whether more may follow. It must return true for each job that
    /// it keeps in memory, and must not use the store.
    fn read(&mut self, pick: &mut dyn FnMut(Job) -> bool) -> Result<bool>;

    /// Says that the jobs just picked were settled with this result.
    fn note_settled(&mut self, _settled: &Settled) -> Result<()> {
        Ok(())
    }
}

/// The jobs of one connection, as a worker sees them.
pub trait Consumer {
    /// In one transaction: settles these jobs, then offers `intake` the next ones of `queues`, in order of priority.
    /// An error other than [`Unconfirmed`] means that nothing happened.
    fn turn(&mut self, settlements: &[Settlement], queues: &[Name], intake: &mut dyn Intake) -> Result<Settled>;

    /// After [`Unconfirmed`], the result of that turn if it did commit.
    fn confirm(&mut self) -> Result<Option<Settled>>;

    /// What the last turns left waiting in these queues.
    fn outlook(&self, queues: &[Name]) -> Outlook;

    /// Offers again the jobs that were held for this reason.
    fn reconsider(&mut self, hold: &Hold);

    /// Makes the next turn forget what it has passed over.
    fn look_again(&mut self);

    /// Whether a turn that finds nothing proves that nothing is ready, even without `look_again`.
    fn is_thorough(&self) -> bool;

    /// Records the worker, or that it is still here.
    fn announce(&mut self, queues: &[Name]) -> Result<()>;

    /// Removes the worker's record, unless it still holds jobs that others must recover.
    fn retire(&mut self) -> Result<()>;

    fn watch(&self) -> Option<Box<dyn Watch>>;

    fn write_window(&self, _contended: bool) -> WriteWindow {
        WriteWindow::ALONE
    }
}

/// The worker's side of a turn. Jobs come with `attempts` as stored, before the reservation adds to it.
pub trait Intake {
    /// About how many more jobs it could use; 0 ends the turn.
    fn room(&self) -> usize;

    /// These jobs, in order of id, may be offered next.
    fn foresee(&mut self, _jobs: &[Job]) {}

    /// Its chance to read the job that is likely to be offered next, while the store is busy and may not be used.
    fn prepare(&mut self, _job: Job) {}

    /// Whether taking a job does anything that undoing the turn would not undo.
    fn needs_lock(&self) -> bool {
        true
    }

    /// Why it would not take this job, with no effect on anything.
    fn objection(&mut self, job: &Job) -> Result<Option<Hold>>;

    /// Offers a job that nobody else can take until the turn ends.
    fn offer(&mut self, job: Job) -> Result<Answer>;

    /// The ends of the jobs that it answered with [`Answer::Finished`].
    fn finished(&self) -> &[Settlement];

    /// Its chance to make one query of `db` for the jobs that it reserves, at no cost in round trips.
    fn ride_with_commit(&mut self, _db: &Db) {}

    /// Every held job is about to be offered afresh.
    fn start_over(&mut self);
}

pub enum Answer {
    Reserve,
    /// The job ran, or cannot run, and ends in this very transaction.
    Finished,
    Held(Hold),
    /// There is no room for this job, and so those behind it must wait too.
    Full,
}

/// Why a ready job is left as it is.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// This worker cannot run it until its job files change.
    NoHandler,
    /// A limiter or a lock, which holds every job of the same name, until about that time in milliseconds.
    Gate { name: Name, until: i64 },
}

#[derive(Debug, Default)]
pub struct Settled {
    /// Ids of jobs that were no longer ours, and so were not changed.
    pub lost: Vec<i64>,
    /// Batches that were cancelled just now.
    pub cancelled: Vec<Name>,
}

#[derive(Debug, Default)]
pub struct Outlook {
    /// The last turn stopped before it had seen every ready job.
    pub has_more: bool,
    /// The next time, in milliseconds, at which a job may become ready.
    pub wake_at: Option<i64>,
    /// Some job is running elsewhere, throttled or awaiting a retry.
    pub is_unfinished: bool,
    pub has_later_jobs: bool,
}

/// The connection broke while a commit was on its way, which may or may not have arrived.
#[derive(Debug)]
pub struct Unconfirmed(pub String);

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unconfirmed {}

/// Narrows a walk over jobs.
#[derive(Clone, Debug, Default)]
pub struct Search<'a> {
    pub queue: Option<&'a str>,
    pub id: Option<i64>,
    /// Text that the payload holds.
    pub containing: Option<&'a str>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub id: String,
    pub name: String,
    pub host: String,
    pub pid: i64,
    pub queues: String,
    pub slots: i64,
    pub started_at: Seconds,
    pub seen_at: Seconds,
    /// The id and the attempt of each job that it holds.
    pub jobs: Vec<(i64, u32)>,
}

impl WorkerRecord {
    /// An idle worker writes only this often.
    pub const IDLE_HEARTBEAT: Duration = Duration::from_secs(15);
}

pub struct Sighting {
    /// It may lack its `jobs`.
    pub record: WorkerRecord,
    pub held: usize,
}

impl From<WorkerRecord> for Sighting {
    fn from(record: WorkerRecord) -> Self {
        Self { held: record.jobs.len(), record }
    }
}

impl Sighting {
    /// Whether its jobs may be taken. `liveness` is what this machine can tell.
    pub fn is_gone(&self, liveness: Liveness, retry_after: Duration, lull: Duration, now: Seconds) -> bool {
        let patience =
            if self.held == 0 { retry_after.max(4 * WorkerRecord::IDLE_HEARTBEAT) } else { retry_after + lull };
        match liveness {
            Liveness::Dead => true,
            Liveness::Alive => false,
            Liveness::Fenced => self.held > 0,
            Liveness::Unknown => now >= self.record.seen_at + RESERVATION_LEAD + super::clock::whole_seconds(patience),
        }
    }
}
