//! Waits for a job, a chain or a batch to end.

use super::chain::next_uuid;
use crate::core::db::is_transient;
use crate::core::payload::Envelope;
use crate::core::queue::books::{Batch, FailedJob};
use crate::core::queue::{Job, Search, Store};
use anyhow::{Context, Result};
use std::time::{Duration, Instant};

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

/// The job on the queue that has this uuid.
pub fn find(store: &Store, uuid: &str) -> Result<Option<Job>> {
    let mut found = None;
    // A job without a uuid in its payload has one made from its row, so a miss looks at those too.
    for containing in [Some(uuid), None] {
        store.queue.each(&Search { containing, ..Search::default() }, &mut |job| {
            let may_be_it = containing.is_some() || !job.payload.starts_with(br#"{"uuid":""#);
            found = Some(job).filter(|job| may_be_it && job.uuid(Envelope::parse(&job.payload).ok().as_ref()) == uuid);
            Ok(found.is_none())
        })?;
        if found.is_some() {
            break;
        }
    }
    Ok(found)
}

/// Waits for so many links of a chain, starting at this one. Returns the failure that ended it, if one did.
pub fn for_chain(store: &Store, first: &str, links: usize) -> Result<Option<FailedJob>> {
    let mut uuid = first.to_owned();
    for _ in 0..links {
        let ended = || match find(store, &uuid)? {
            Some(_) => Ok(None),
            None => store.books.failed.find(&uuid).map(Some),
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
        let batch = store.books.batches.find(id)?.with_context(|| format!("batch {id} has been deleted"))?;
        progress(&batch);
        // In a batch of Laravel's, a cancelled member that skips itself is not always counted.
        Ok(Some(batch).filter(|batch| {
            batch.state.is_at_rest() || batch.connection.is_none() && batch.state.finished_at.is_some()
        }))
    })
}
