//! What the machine hears and says. Times are on a monotonic clock.

use super::room::{Room, Style};
use crate::core::broker::Outlook;
use crate::core::payload::Name;
use crate::core::rules::{Attempt, Decision, Ending, Key, Outcome, Report, Stop};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Default)]
pub struct Limits {
    pub slots: usize,
    pub until: Until,
    pub max_jobs: Option<u64>,
    pub max_time: Option<Duration>,
    pub sleep: Duration,
    pub rest: Duration,
}

impl Limits {
    /// Whether the worker stops by itself.
    pub fn is_bounded(&self) -> bool {
        self.until != Until::Stopped || self.max_jobs.is_some() || self.max_time.is_some()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Until {
    #[default]
    Stopped,
    /// No job has been ready for this long.
    Empty(Duration),
    /// No job is ready, running, throttled or awaiting a retry.
    Drained,
}

pub enum Event {
    /// Follows each run of other events, and comes no later than `Machine::wake_at`.
    Tick,
    /// How many times in all the worker has been asked to stop.
    Signalled(u32),
    /// Whether something outside the queue says to take no jobs for now.
    Held(bool),
    /// The store has a watch, which has fired. With `true`, the change may not be visible yet.
    StoreChanged(bool),
    Turned(Turned),
    /// The job's rows are read, or else it has ended without running.
    Prepared(Key, Option<Outcome>),
    /// A handler was sent a job of this kind and so many bytes.
    Sent(Name, usize),
    Ended {
        key: Key,
        outcome: Outcome,
        is_counted_by_php: bool,
    },
    /// It was given back before it began.
    Unstarted(Key),
    /// A job's own transaction has ended it.
    Committed(Key, Report),
    /// That transaction may or may not have committed.
    InDoubt(Key, Decision),
    /// With `false` it was cut short, and is left to the next worker.
    FailedCommandEnded(Key, bool),
    /// Jobs of this kind cannot run at present. With `true`, that is for the user to mend.
    Trouble(Name, bool),
    /// A renewal that began then found these leases. `None` where nobody can take a live worker's jobs.
    Renewed {
        began: Duration,
        leases: Option<Vec<Name>>,
    },
    Fatal(anyhow::Error),
}

pub enum Action {
    /// Commit and reserve. `Event::Turned` answers it before another is asked for.
    Turn(Turn),
    /// Every job that is running was reserved or renewed at or after this time.
    Cover(Duration),
    Prepare(Key),
    Start {
        key: Key,
        slot: usize,
    },
    /// Tell Laravel of an end, which `Event::Ended` answers.
    Conclude {
        key: Key,
        slot: usize,
        decision: Decision,
    },
    StartFailedCommand {
        key: Key,
        slot: usize,
    },
    Stop(Key, Stop),
    /// The job has left this worker. There is no report of one that never began.
    Report(Key, Option<Report>),
    /// The store has been out of reach for a while, with this error, or is back.
    Waiting(Option<String>),
    Exit(Option<anyhow::Error>),
}

/// One visit to the stores.
#[derive(Default)]
pub struct Turn {
    pub ends: Vec<PendingEnd>,
    /// `None` takes no job and looks for none.
    pub room: Option<Room>,
    /// Forget what was passed over.
    pub is_afresh: bool,
    /// Leave no chore undone, since the worker will exit if this finds nothing.
    pub is_thorough: bool,
    /// Whether a job is likely to be there, so that it is not worth looking before taking the lock.
    pub expects_jobs: bool,
    /// Whether writes that could wait may be made now.
    pub may_write: bool,
    /// Kinds of job to leave alone.
    pub troubled: Vec<Name>,
    /// Overlap locks that this worker has freed.
    pub freed_locks: Vec<String>,
    /// The uuids of jobs that someone may want to cancel.
    pub running: Vec<Name>,
    /// The `failed` commands that have ended.
    pub commands_run: Vec<Key>,
}

#[derive(Clone)]
pub struct PendingEnd {
    pub key: Key,
    pub ending: Ending,
    /// `None` if the job never began.
    pub took: Option<Duration>,
    /// If the job turns out to be gone, an earlier commit of ours has ended it so.
    pub if_gone: Option<Decision>,
}

#[derive(Default)]
pub struct Turned {
    /// In the order of `Turn::ends`. Any beyond these may or may not have been committed.
    pub reports: Vec<Report>,
    pub reserved: Vec<Reservation>,
    /// Jobs that may or may not have been reserved.
    pub strays: Vec<Reservation>,
    pub outlook: Outlook,
    /// The next job does not fit until a running one ends.
    pub is_full: bool,
    /// The outbox, a cancelled batch or a worker that may be dead has yet to be dealt with.
    pub has_chores_left: bool,
    pub failed_commands: Vec<Key>,
    /// The uuids of running jobs that someone has cancelled.
    pub cancelled: Vec<Name>,
    pub must_restart: bool,
    pub store_now_ms: i64,
    pub error: Option<anyhow::Error>,
}

#[derive(Clone)]
pub struct Reservation {
    pub key: Key,
    pub slot: usize,
    pub attempt: Arc<Attempt>,
    /// The name of its job file.
    pub kind: Name,
    pub style: Style,
    /// An end that is known without running it.
    pub verdict: Option<Outcome>,
    pub bookkeeper: Bookkeeper,
}

/// Who frees a job's locks, goes on with its chain and counts it in its batch.
#[derive(Clone, Copy, PartialEq)]
pub enum Bookkeeper {
    Worker,
    /// Laravel, for a job that another handler runs.
    Php,
    /// Laravel, which also runs it.
    PhpHandler,
    /// Laravel has done so already.
    DoneByPhp,
}
