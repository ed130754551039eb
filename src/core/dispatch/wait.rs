//! Waits for a job, a chain or a batch to end.

use super::chain::next_uuid;
use crate::core::broker::Search;
use crate::core::db::is_transient;
use crate::core::ledger::{Batch, FailedJob};
use crate::core::payload::Envelope;
use crate::core::rules::{Job, SET_ASIDE};
use crate::core::store::Store;
use anyhow::{Context, Result, bail};
use std::time::{Duration, Instant};

/// A queue is read a page at a time, so one look can miss a job that a worker moves meanwhile.
const LOOKS: usize = 3;

/// Calls `check` until it has an answer, at a small share of the time and through any outage.
fn until<T>(timeout: Option<Duration>, mut check: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        match check() {
            Ok(None) => {}
            Err(error) if is_transient(&error) => {}
            answer => return answer,
        }
        let Some(left) = timeout.unwrap_or(Duration::MAX).checked_sub(started.elapsed()) else { return Ok(None) };
        let pause = (started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200));
        std::thread::sleep(pause.max(asked.elapsed() * 10).min(left));
    }
}

/// The first job whose payload holds this text and that passes `is_it`.
fn search(store: &Store, containing: Option<&str>, is_it: impl Fn(&Job) -> bool) -> Result<Option<Job>> {
    let looks = (0..LOOKS).map(|_| store.broker.find(Search { containing, ..Search::default() }, &is_it));
    looks.filter_map(Result::transpose).next().transpose()
}

fn has_uuid(job: &Job, uuid: &str) -> bool {
    job.uuid(Envelope::parse(&job.payload).ok().as_ref()) == uuid
}

/// The job on the queue that has this uuid.
pub fn find(store: &Store, uuid: &str) -> Result<Option<Job>> {
    match search(store, Some(uuid), |job| has_uuid(job, uuid))? {
        // A job without a uuid in its payload has one made from its row.
        None => search(store, None, |job| !job.payload.starts_with(br#"{"uuid":""#) && has_uuid(job, uuid)),
        found => Ok(found),
    }
}

/// Any waiting or running member of a batch of ours.
pub fn find_member(store: &Store, batch: &str) -> Result<Option<Job>> {
    let is_member = |job: &Job| Envelope::parse(&job.payload).is_ok_and(|it| it.batch_id.as_deref() == Some(batch));
    search(store, Some(batch), is_member)
}

/// Waits for so many links of a chain, starting at this one. Returns the failure that ended it, if one did.
pub fn for_chain(store: &Store, first: &str, links: usize) -> Result<Option<FailedJob>> {
    let mut uuid = first.to_owned();
    for _ in 0..links {
        let ended = || match search(store, Some(&uuid), |job| has_uuid(job, &uuid))? {
            Some(job) if job.queue.starts_with(SET_ASIDE) => bail!("{uuid} has failed, and waits on [{}]", job.queue),
            Some(_) => Ok(None),
            None => store.ledger.failed.find(&uuid).map(Some),
        };
        if let Some(Some(failure)) = until(None, ended)? {
            return Ok(Some(failure));
        }
        uuid = next_uuid(&uuid);
    }
    Ok(None)
}

/// The batch once nothing of it is waiting or running, or `None` after `timeout`. `progress` sees it meanwhile.
pub fn for_batch(
    store: &Store,
    id: &str,
    timeout: Option<Duration>,
    mut progress: impl FnMut(&Batch),
) -> Result<Option<Batch>> {
    until(timeout, || {
        let batch = store.ledger.batches.find(id)?.with_context(|| format!("batch {id} has been deleted"))?;
        progress(&batch);
        // In a batch of Laravel's, a cancelled member that skips itself is not always counted.
        let is_over = batch.state.is_at_rest() || batch.connection.is_none() && batch.state.finished_at.is_some();
        Ok(is_over.then_some(batch))
    })
}
