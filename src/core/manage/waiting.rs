//! Jobs that are on a queue: listing, clearing and cancelling them.

use super::filter::Filter;
use crate::core::broker::Search;
use crate::core::coord::cache::{self, Flag};
use crate::core::dispatch::wait;
use crate::core::payload::Envelope;
use crate::core::project::Project;
use crate::core::rules::{Job, Outcome, State, exception};
use crate::core::store::Store;
use crate::core::upkeep::{Reader, Waiting, cancel_members, reap_now, sweep};
use anyhow::Result;
use foldhash::HashSet;
use std::time::{Duration, Instant};

/// For a worker to notice a cancellation, and for its handler to end or be killed.
const CANCEL_PATIENCE: Duration = Duration::from_secs(8);

pub fn each_waiting(
    project: &Project,
    store: &Store,
    filter: &Filter,
    mut each: impl FnMut(Job, Option<Envelope>) -> Result<bool>,
) -> Result<()> {
    let mut reader = Reader::new(project);
    store.broker.each(Search { queue: filter.queue.as_deref(), ..Search::default() }, |job| {
        let envelope = Envelope::parse(&job.payload).ok();
        if passes(filter, &job, envelope.as_ref(), &mut reader) { each(job, envelope) } else { Ok(true) }
    })
}

/// A waiting job has no error, so `--error` matches none.
fn passes(filter: &Filter, job: &Job, envelope: Option<&Envelope>, reader: &mut Reader) -> bool {
    filter.error.is_none()
        && filter.since.is_none_or(|since| job.created_at >= since)
        && filter.passes_payload(envelope, reader)
}

/// Deletes the jobs that pass `filter`. Returns how many, and how many it left because they are running.
pub fn clear(project: &Project, store: &Store, filter: &Filter) -> Result<(u64, u64)> {
    reap_now(store)?;
    let mut batches = HashSet::default();
    let search = Search { queue: filter.queue.as_deref(), ..Search::default() };
    let counts = sweep(project, store, search, |Waiting { job, envelope, contents }, reader| {
        // Clearing a batch's members earns its callbacks, which a later page must not take away again.
        let is_just_earned = contents.extras.callback_of.as_ref().is_some_and(|batch| batches.contains(batch));
        (!is_just_earned && passes(filter, job, envelope.as_ref(), reader)).then(|| {
            batches.extend(contents.batch_id.clone());
            // Otherwise `dispatch --wait` would take its absence for success.
            if contents.extras.is_awaited {
                Outcome::Fail(exception::cancelled("The job was cleared from its queue."))
            } else {
                Outcome::Cleared
            }
        })
    })?;
    cancel_members(project, store, batches.iter().map(|batch| batch.as_str()))?;
    Ok(counts)
}

#[derive(Debug, PartialEq)]
pub enum Cancelled {
    Waiting,
    Running,
    /// It ended by itself first.
    TooLate,
    /// Its worker has not acted: it is Laravel's, or is not responding.
    Unheeded,
    Unknown,
}

/// Moves a job to the failed jobs, having its worker stop it first if it is running.
pub fn cancel(project: &Project, store: &Store, uuid: &str) -> Result<Cancelled> {
    let (key, asked, mut was_running) = (cache::cancel_key(uuid), Instant::now(), false);
    let result = loop {
        reap_now(store)?;
        let Some(job) = wait::find(store, uuid)? else {
            let is_cancelled =
                store.ledger.failed.find(uuid)?.is_some_and(|failed| failed.error.starts_with(exception::CANCELLED));
            break match (was_running, is_cancelled) {
                (false, _) => Cancelled::Unknown,
                (true, true) => Cancelled::Running,
                (true, false) => Cancelled::TooLate,
            };
        };
        if store.state_of(&job, store.broker.now()) != State::Running {
            let end = |_: &Waiting, _: &mut Reader| {
                Some(Outcome::Fail(exception::cancelled("The job was cancelled before it ran.")))
            };
            if sweep(project, store, Search { id: Some(job.id), ..Search::default() }, end)?.0 > 0 {
                let batch = Envelope::parse(&job.payload).ok().and_then(|it| it.batch_id);
                cancel_members(project, store, batch.as_deref())?;
                break Cancelled::Waiting;
            }
        }
        if !std::mem::replace(&mut was_running, true) {
            store.flags.put(&key, Flag::True, 60)?;
        }
        if asked.elapsed() > CANCEL_PATIENCE {
            break Cancelled::Unheeded;
        }
        std::thread::sleep(Duration::from_millis(30));
    };
    if was_running {
        store.flags.forget(&key)?;
    }
    Ok(result)
}
