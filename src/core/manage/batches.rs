//! Batches: finding, cancelling, retrying and pruning them.

use super::failed::{Retried, each_failed, retry_failed};
use super::filter::Filter;
use crate::core::clock::Seconds;
use crate::core::db::Access;
use crate::core::dispatch::wait;
use crate::core::ledger::{Batch, FailedJob, FailedSearch};
use crate::core::payload::{Contents, Envelope};
use crate::core::project::Project;
use crate::core::rules::{BatchState, BatchStep};
use crate::core::store::Store;
use crate::core::upkeep::{Reader, cancel_members};
use anyhow::{Context, Result};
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
    failed_callbacks: i64,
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
            failed_callbacks: batch.state.failed_callbacks(),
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
    let found = match store.ledger.batches.find(id_or_name)? {
        None => store.ledger.batches.named(id_or_name)?,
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

/// Returns how many waiting members it moved to the failed jobs.
pub fn cancel_batch(project: &Project, store: &Store, id: &str) -> Result<u64> {
    store.committer.advance_batch(id, BatchStep::Cancelled)?;
    let count = cancel_members(project, store, [id])?;
    // Members that were deleted behind our back would keep the batch from ever coming to rest.
    if let Some(Batch { state, connection: Some(_), .. }) = store.ledger.batches.find(id)?
        && !state.is_at_rest()
        && wait::find_member(store, id)?.is_none()
    {
        store.committer.advance_batch(id, BatchStep::Abandoned { pending: state.pending, stuck: state.stuck })?;
    }
    Ok(count)
}

fn failures_of(batch: &str) -> (Filter, FailedSearch<'_>) {
    let search = FailedSearch { containing: Some(batch), oldest_first: true, ..FailedSearch::default() };
    (Filter { batch: Some(batch.into()), ..Filter::default() }, search)
}

/// Streams the failed members and callbacks of a batch, oldest first.
pub fn each_batch_failure(
    project: &Project,
    store: &Store,
    id: &str,
    mut each: impl FnMut(FailedJob, Envelope, Contents) -> Result<bool>,
) -> Result<()> {
    let ((filter, search), mut reader) = (failures_of(id), Reader::new(project));
    each_failed(project, store, &filter, &search, |job| {
        let envelope = Envelope::parse(&job.payload).unwrap_or_default();
        let contents = reader.open(&envelope);
        each(job, envelope, contents)
    })
}

/// Reopens the batch and requeues its failed members, and any of its callbacks that failed.
pub fn retry_batch(
    project: &Project,
    store: &Store,
    id: &str,
    report: impl FnMut(&FailedJob, Retried) -> Result<()>,
) -> Result<()> {
    // Retrying a member reopens its batch, but one that was cancelled with all its members running has none to retry.
    let is_only_cancelled = |Batch { connection, state, .. }| {
        connection.is_some() && state.cancelled_at.is_some() && state.stuck == 0 && state.total > 0
    };
    if store.ledger.batches.find(id)?.is_some_and(is_only_cancelled) {
        store.committer.advance_batch(id, BatchStep::Reopened)?;
    }
    let (filter, search) = failures_of(id);
    retry_failed(project, store, &filter, &search, report)
}

/// Deletes batches that finished, were left unfinished or were cancelled before these times. Returns how many.
pub fn prune_batches(
    store: &Store,
    finished: Seconds,
    unfinished: Option<Seconds>,
    cancelled: Option<Seconds>,
) -> Result<u64> {
    let mut old = Vec::new();
    store.ledger.batches.each(None, |Batch { id, state, created_at, connection, .. }| {
        let is_over =
            state.finished_at.is_some_and(|at| at <= finished) && (connection.is_none() || state.is_at_rest());
        let is_before = |limit: Option<Seconds>| limit.is_some_and(|limit| created_at <= limit);
        let is_abandoned = state.finished_at.is_none() && is_before(unfinished);
        let is_cancelled = state.cancelled_at.is_some() && is_before(cancelled);
        old.extend((is_over || is_abandoned || is_cancelled).then_some(id));
        Ok(true)
    })?;
    for ids in old.chunks(1000) {
        store.ledger.db().transaction(Access::Write, || {
            store.ledger.batches.forget(&ids.iter().map(|id| id.as_str()).collect::<Vec<_>>())
        })?;
    }
    Ok(old.len() as u64)
}
