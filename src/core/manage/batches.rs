//! Batches: finding, cancelling, retrying and pruning them.

use super::waiting::sweep;
use super::{Filter, Reader, Retried, State, retry_failed};
use crate::core::clock::Seconds;
use crate::core::db::Access;
use crate::core::dispatch::{advance_batch, wait};
use crate::core::payload::{Contents, Envelope};
use crate::core::project::Project;
use crate::core::queue::books::{Batch, FailedJob, FailedSearch};
use crate::core::queue::{End, Search, Store};
use crate::core::rules::{BatchState, BatchStep, exception};
use anyhow::{Context, Result};
use foldhash::HashSet;
use serde::Serialize;

/// A batch as JSON, with Laravel's meaning for the counters.
#[derive(Serialize)]
pub struct BatchView<'b> {
    id: &'b str,
    name: &'b str,
    status: &'static str,
    total: i64,
    pending: i64,
    failed: i64,
    allow_failures: bool,
    #[serde(serialize_with = "crate::core::clock::as_rfc3339")]
    created_at: Seconds,
    #[serde(serialize_with = "crate::core::clock::as_rfc3339")]
    cancelled_at: Option<Seconds>,
    #[serde(serialize_with = "crate::core::clock::as_rfc3339")]
    finished_at: Option<Seconds>,
}

impl<'b> BatchView<'b> {
    pub fn of(batch: &'b Batch) -> Self {
        let BatchState { total, pending, failed, allow_failures, cancelled_at, finished_at, .. } = batch.state;
        let (status, created_at) = (batch.state.status(), batch.created_at);
        Self {
            id: &batch.id,
            name: &batch.name,
            status,
            total,
            pending,
            failed,
            allow_failures,
            created_at,
            cancelled_at,
            finished_at,
        }
    }
}

/// The batch of this id, or the newest of this name, with the store that holds its jobs.
pub fn find_batch(project: &Project, id_or_name: &str, access: Access) -> Result<(Batch, Store)> {
    let store = Store::open(project, None, access)?;
    let found = match store.books.batches.find(id_or_name)? {
        None => store.books.batches.named(id_or_name)?,
        found => found,
    };
    let batch = found.with_context(|| {
        format!("there is no batch `{id_or_name}`: `claimtag batch:list` shows those that there are")
    })?;
    match &batch.connection {
        Some(name) if *name != store.connection.name => Ok((batch.clone(), Store::open(project, Some(name), access)?)),
        _ => Ok((batch, store)),
    }
}

fn take_step(store: &Store, id: &str, step: BatchStep) -> Result<()> {
    let advance = || advance_batch(store, id, &[("", step)]).and_then(|()| store.queue.tie_to_books());
    store.queue.atomically(&mut || store.books.db().transaction(Access::Write, advance))
}

/// Returns how many waiting members it moved to the failed jobs.
pub fn cancel_batch(project: &Project, store: &Store, id: &str) -> Result<u64> {
    take_step(store, id, BatchStep::Cancelled)?;
    let count = cancel_members(project, store, [id])?;
    // Members that were deleted behind our back would keep the batch from ever coming to rest.
    if let Some(Batch { state, connection: Some(_), .. }) = store.books.batches.find(id)?
        && !state.is_at_rest()
        && wait::find_member(store, id)?.is_none()
    {
        take_step(store, id, BatchStep::Abandoned { pending: state.pending, stuck: state.stuck })?;
    }
    Ok(count)
}

/// Moves to the failed jobs the waiting members of each of these batches that is ours and is cancelled. Those of
/// Laravel's batches stay, since their classes decide whether to run.
pub fn cancel_members<'i>(project: &Project, store: &Store, ids: impl IntoIterator<Item = &'i str>) -> Result<u64> {
    let mut cancelled = HashSet::default();
    for id in ids {
        let batch = store.books.batches.find(id)?;
        cancelled.extend(batch.filter(|it| it.connection.is_some() && it.state.cancelled_at.is_some()).map(|_| id));
    }
    let now = store.queue.now();
    let sweep_for = |containing| {
        let search = Search { containing, ..Search::default() };
        let counts = sweep(project, store, search, |job, _, contents, _| {
            let is_member = contents.batch_id.as_deref().is_some_and(|id| cancelled.contains(id));
            (is_member && State::of(job, store, now) != State::Running)
                .then(|| End::Fail(exception::cancelled_with_batch()))
        });
        counts.map(|(count, _)| count)
    };
    // Opening every payload costs about as much as this many searches for an id.
    const FEW: usize = 4;
    if cancelled.len() <= FEW { cancelled.iter().map(|id| sweep_for(Some(*id))).sum() } else { sweep_for(None) }
}

/// Streams the failed members of a batch, oldest first.
pub fn each_batch_failure(
    project: &Project,
    store: &Store,
    id: &str,
    mut each: impl FnMut(FailedJob, Envelope, Contents) -> Result<bool>,
) -> Result<()> {
    let mut reader = Reader::new(project);
    store.books.failed.each(
        &FailedSearch { containing: Some(id), oldest_first: true, ..FailedSearch::default() },
        |job| {
            let envelope = Envelope::parse(&job.payload).unwrap_or_default();
            let contents = reader.open(&envelope);
            if contents.batch_id.as_deref() == Some(id) { each(job, envelope, contents) } else { Ok(true) }
        },
    )
}

/// Reopens the batch and requeues its failed members, and any of its callbacks that failed.
pub fn retry_batch(
    project: &Project,
    store: &Store,
    id: &str,
    mut report: impl FnMut(&FailedJob, Retried) -> Result<()>,
) -> Result<()> {
    // A job that merely has the batch's id as an argument ends a run of the batch's own.
    let search = FailedSearch { containing: Some(id), oldest_first: true, ..FailedSearch::default() };
    let (mut reader, mut runs, mut is_in_run) = (Reader::new(project), Vec::<(i64, i64)>::new(), false);
    store.books.failed.each(&search, |job| {
        let contents = reader.open(&Envelope::parse(&job.payload).unwrap_or_default());
        let belongs = contents.batch_id.or(contents.extras.callback_of).as_deref() == Some(id);
        match runs.last_mut() {
            Some((_, last)) if belongs && is_in_run => *last = job.id,
            _ => runs.extend(belongs.then_some((job.id, job.id))),
        }
        is_in_run = belongs;
        Ok(true)
    })?;
    // Retrying a member reopens its batch, but one that was cancelled with all its members running has none to retry.
    let is_only_cancelled =
        |batch: Batch| batch.connection.is_some() && batch.state.cancelled_at.is_some() && batch.state.stuck == 0;
    if store.books.batches.find(id)?.is_some_and(is_only_cancelled) {
        take_step(store, id, BatchStep::Reopened)?;
    }
    runs.into_iter().try_for_each(|(first, last)| {
        let run = FailedSearch { min_id: Some(first), max_id: Some(last), ..search.clone() };
        retry_failed(project, store, &Filter::default(), &run, &mut report)
    })
}

/// Deletes batches that finished, were left unfinished or were cancelled before these times. Returns how many.
pub fn prune_batches(
    store: &Store,
    finished: Seconds,
    unfinished: Option<Seconds>,
    cancelled: Option<Seconds>,
) -> Result<u64> {
    let mut old = Vec::new();
    store.books.batches.each(None, |Batch { id, state, created_at, connection, .. }| {
        let is_over =
            state.finished_at.is_some_and(|at| at <= finished) && (connection.is_none() || state.is_at_rest());
        let is_before = |limit: Option<Seconds>| limit.is_some_and(|limit| created_at <= limit);
        old.extend(
            (is_over
                || state.finished_at.is_none() && is_before(unfinished)
                || state.cancelled_at.is_some() && is_before(cancelled))
            .then_some(id),
        );
        Ok(true)
    })?;
    for ids in old.chunks(1000) {
        store.books.db().transaction(Access::Write, || {
            store.books.batches.forget(&ids.iter().map(|id| id.as_str()).collect::<Vec<_>>())
        })?;
    }
    Ok(old.len() as u64)
}
