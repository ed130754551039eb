//! Jobs that are on a queue: listing, clearing and cancelling them.

use super::monitor::judge;
use super::{Filter, Reader, WorkerReport, report_workers};
use crate::core::clock::{self, Seconds};
use crate::core::dispatch::{locks, wait};
use crate::core::payload::{Contents, Envelope};
use crate::core::project::Project;
use crate::core::queue::cache::{self, Flag};
use crate::core::queue::{End, Job, Liveness, Presence, Purpose, Search, Settlement, Sighting, Store};
use crate::core::rules::{BatchStep, exception};
use anyhow::Result;
use foldhash::HashSet;
use serde::Serialize;
use std::time::{Duration, Instant};

/// For a worker to notice a cancellation, and for its handler to end or be killed.
const CANCEL_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    Delayed,
    Running,
    /// Reserved by a worker that has stopped renewing it.
    Expired,
}

impl State {
    pub fn of(job: &Job, store: &Store, now: Seconds) -> Self {
        match job.reserved_at {
            Some(since) if since > now - clock::whole_seconds(store.connection.retry_after) => Self::Running,
            Some(_) => Self::Expired,
            None if job.available_at > now => Self::Delayed,
            None => Self::Ready,
        }
    }
}

pub fn each_waiting(
    project: &Project,
    store: &Store,
    filter: &Filter,
    mut each: impl FnMut(Job, Option<Envelope>) -> Result<bool>,
) -> Result<()> {
    let mut reader = Reader::new(project);
    store.queue.each(&Search { queue: filter.queue.as_deref(), ..Search::default() }, &mut |job| {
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

/// Frees the jobs of workers that are gone. Returns whether there were any.
pub fn reap_workers(store: &Store, except: Option<&str>) -> Result<bool> {
    let is_gone = |it: &Sighting| Some(it.record.id.as_str()) != except && judge(store, it).1;
    if !store.queue.roll_call()?.iter().any(is_gone) {
        return Ok(false);
    }
    let (location, mut has_freed) = (&store.connection.location, false);
    for WorkerReport { record, is_gone, liveness } in report_workers(store)? {
        if is_gone && Some(record.id.as_str()) != except {
            if let Some(file) = Presence::open(location, &record.id).filter(|_| liveness == Liveness::Dead) {
                crate::core::handler::orphans::kill(&file);
            }
            store.queue.reap(&record)?;
            has_freed |= !record.jobs.is_empty();
            // A record that changed after we read it is left for the next look, which needs the file.
            if liveness == Liveness::Dead && store.queue.workers()?.iter().all(|left| left.id != record.id) {
                Presence::remove(location, &record.id);
            }
        }
    }
    Ok(has_freed)
}

/// Ends, a page at a time, each job of `search` for which `choose` gives an end. It passes over those in the hands of
/// our workers. Returns how many it ended and how many were running.
pub(super) fn sweep(
    project: &Project,
    store: &Store,
    search: Search,
    mut choose: impl FnMut(&Job, Option<&Envelope>, &Contents, &mut Reader) -> Option<End>,
) -> Result<(u64, u64)> {
    let (mut reader, mut count, mut running) = (Reader::new(project), 0, HashSet::default());
    // Artisan's workers would run ahead to the very jobs that are to be ended.
    let purpose = Purpose::Ending { may_hide: project.laravel.is_none() };
    let (mut cursor, mut has_more) = (store.queue.cursor(search, purpose)?, true);
    while has_more {
        let held: HashSet<_> =
            store.queue.workers()?.into_iter().flat_map(|worker| worker.jobs).map(|(id, _)| id).collect();
        let (mut ends, began) = (Vec::new(), store.queue.now());
        has_more = cursor.read(&mut |job| {
            let envelope = Envelope::parse(&job.payload).ok();
            let contents = envelope.as_ref().map(|envelope| reader.open(envelope)).unwrap_or_default();
            let Some(end) = choose(&job, envelope.as_ref(), &contents, &mut reader) else { return false };
            // A reservation that is dated ahead is ours, even if it came after we asked who holds what.
            let is_running = job.reserved_at.is_some_and(|since| since > began || held.contains(&job.id));
            match is_running {
                true => running.extend([job.id]),
                false => ends.push(settlement(job, envelope.as_ref(), &contents, end, &mut reader)),
            }
            !is_running
        })?;
        if !ends.is_empty() {
            let settled = store.queue.settle(&ends)?;
            count += (ends.len() - settled.lost.len()) as u64;
            cursor.note_settled(&settled)?;
        }
    }
    Ok((count, running.len() as u64))
}

/// A job that will never run lets go of its locks and counts as a failure in its batch.
fn settlement(job: Job, envelope: Option<&Envelope>, contents: &Contents, end: End, reader: &mut Reader) -> Settlement {
    let (uuid, mut unlock) = (job.uuid(envelope), Vec::new());
    if let Some(envelope) = envelope {
        let file = reader.file(envelope).unwrap_or_default();
        unlock.extend(locks::unique(reader.project, &file, envelope, contents).ok().flatten());
        unlock.extend(job.reserved_at.and_then(|_| locks::overlap(&file, &job, &uuid, contents).ok().flatten()));
    }
    let batch = contents.batch_id.clone().map(|id| (id, BatchStep::Failed { links: contents.links as i64 }));
    Settlement { job, uuid, end, unlock, next: None, batch }
}

/// Deletes the jobs that pass `filter`. Returns how many, and how many it left because they are running.
pub fn clear(project: &Project, store: &Store, filter: &Filter) -> Result<(u64, u64)> {
    reap_workers(store, None)?;
    let mut batches = HashSet::default();
    let counts = sweep(
        project,
        store,
        Search { queue: filter.queue.as_deref(), ..Search::default() },
        |job, envelope, contents, reader| {
            // Clearing a batch's members earns its callbacks, which a later page must not take away again.
            let is_just_earned = contents.extras.callback_of.as_ref().is_some_and(|batch| batches.contains(batch));
            (!is_just_earned && passes(filter, job, envelope, reader)).then(|| {
                batches.extend(contents.batch_id.clone());
                // Otherwise `dispatch --wait` would take its absence for success.
                if contents.extras.is_awaited {
                    End::Fail(exception::cancelled("The job was cleared from its queue."))
                } else {
                    End::Remove
                }
            })
        },
    )?;
    super::cancel_members(project, store, batches.iter().map(|batch| batch.as_str()))?;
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
        reap_workers(store, None)?;
        let Some(job) = wait::find(store, uuid)? else {
            let is_cancelled =
                store.books.failed.find(uuid)?.is_some_and(|failed| failed.error.starts_with(exception::CANCELLED));
            break match (was_running, is_cancelled) {
                (false, _) => Cancelled::Unknown,
                (true, true) => Cancelled::Running,
                (true, false) => Cancelled::TooLate,
            };
        };
        if State::of(&job, store, store.queue.now()) != State::Running {
            let end = |_: &Job, _: Option<&Envelope>, _: &Contents, _: &mut Reader| {
                Some(End::Fail(exception::cancelled("The job was cancelled before it ran.")))
            };
            if sweep(project, store, Search { id: Some(job.id), ..Search::default() }, end)?.0 > 0 {
                let batch = Envelope::parse(&job.payload).ok().and_then(|it| it.batch_id);
                super::cancel_members(project, store, batch.as_deref())?;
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
