//! Ends jobs that are waiting, a page at a time.

use super::reader::{Reader, describe};
use crate::core::broker::Search;
use crate::core::db::is_transient;
use crate::core::dispatch::locks;
use crate::core::payload::{Contents, Envelope, Lock};
use crate::core::project::Project;
use crate::core::rules::{Attempt, Ending, Job, Outcome, SET_ASIDE, State, attempt_of_owner, exception};
use crate::core::store::Store;
use anyhow::Result;
use foldhash::HashSet;
use std::sync::Arc;

pub struct Waiting {
    pub job: Job,
    pub envelope: Option<Envelope>,
    pub contents: Contents,
}

/// Ends each job of `search` for which `choose` gives an outcome, passing over those in the hands of our workers.
/// Returns how many it ended and how many were running.
pub fn sweep(
    project: &Project,
    store: &Store,
    search: Search,
    mut choose: impl FnMut(&Waiting, &mut Reader) -> Option<Outcome>,
) -> Result<(u64, u64)> {
    let (mut reader, mut count, mut running) = (Reader::new(project), 0, HashSet::default());
    // Artisan's workers would run ahead to the very jobs that are to be ended.
    let mut pages = store.broker.pages(Search { may_hide: project.laravel.is_none(), ..search })?;
    loop {
        let held: HashSet<_> = store.roster.workers()?.into_iter().flat_map(|it| it.jobs).map(|(id, _)| id).collect();
        let (mut endings, began) = (Vec::new(), store.broker.now());
        let Some(page) = pages.next()? else { return Ok((count, running.len() as u64)) };
        for job in page {
            let envelope = Envelope::parse(&job.payload).ok();
            let contents = envelope.as_ref().map(|envelope| reader.open(envelope)).unwrap_or_default();
            let waiting = Waiting { job, envelope, contents };
            let Some(outcome) = choose(&waiting, &mut reader) else { continue };
            // A reservation that is dated ahead is ours, even if it came after we asked who holds what.
            match waiting.job.reserved_at.is_some_and(|since| since > began || held.contains(&waiting.job.id)) {
                true => running.extend([waiting.job.id]),
                false => endings.push(end(store, waiting, outcome, &mut reader)?),
            }
        }
        if !endings.is_empty() {
            let ended = commit(store, &endings)?;
            count += ended as u64;
            pages.note_ended(endings.len(), ended < endings.len())?;
        }
    }
}

/// Returns how many it ended. One whose end a store refuses is set aside, and keeps no other from its own.
fn commit(store: &Store, endings: &[Ending]) -> Result<usize> {
    let end =
        |endings: &[Ending]| Ok(store.committer.end_waiting(endings)?.0.iter().filter(|is_lost| !**is_lost).count());
    match (end(endings), endings) {
        (Err(refusal), [ending]) if !is_transient(&refusal) => {
            let aside = [ending.set_aside(&format!("{refusal:#}"))];
            tracing::warn!(
                "the end of job {} cannot be recorded, so it is set aside: {refusal:#}",
                ending.attempt.uuid
            );
            end(&aside)
        }
        (Err(refusal), _) if !is_transient(&refusal) => endings.chunks(1).map(|alone| commit(store, alone)).sum(),
        (result, _) => result,
    }
}

fn end(
    store: &Store,
    Waiting { job, envelope, contents }: Waiting,
    outcome: Outcome,
    reader: &mut Reader,
) -> Result<Ending> {
    let envelope = envelope.unwrap_or_default();
    let file = reader.file(&envelope).unwrap_or_default();
    let attempt = describe(reader.project, job, &envelope, &file, &contents);
    let (Attempt { job, uuid, .. }, mut overlap) = (&attempt, None);
    // An attempt that crashed may have left its lock, even if the job has been put back since.
    if let (1.., Ok(Some(Lock { key, .. }))) = (job.attempts, locks::overlap(&file, job, uuid, &contents)) {
        let owner = store.locks.holder(&key)?.filter(|owner| attempt_of_owner(owner, uuid, job).is_some());
        overlap = owner.is_some().then_some(Lock { key, owner });
    }
    Ok(Arc::new(Attempt { overlap, ..attempt }).end(outcome, false, store.broker.now()))
}

/// Moves to the failed jobs the waiting members of each of these batches that is ours and is cancelled. Those of
/// Laravel's batches stay, since their classes decide whether to run.
pub fn cancel_members<'i>(project: &Project, store: &Store, ids: impl IntoIterator<Item = &'i str>) -> Result<u64> {
    let mut cancelled = HashSet::default();
    for id in ids {
        let batch = store.ledger.batches.find(id)?;
        cancelled.extend(batch.filter(|it| it.connection.is_some() && it.state.cancelled_at.is_some()).map(|_| id));
    }
    let now = store.broker.now();
    let sweep_for = |containing| {
        let counts = sweep(project, store, Search { containing, ..Search::default() }, |waiting, _| {
            let is_member = waiting.contents.batch_id.as_deref().is_some_and(|id| cancelled.contains(id));
            let is_waiting = store.state_of(&waiting.job, now) != State::Running;
            (is_member && is_waiting && !waiting.job.queue.starts_with(SET_ASIDE))
                .then(|| Outcome::Fail(exception::cancelled_with_batch()))
        });
        counts.map(|(count, _)| count)
    };
    // Opening every payload costs about as much as this many searches for an id.
    const FEW: usize = 4;
    if cancelled.len() <= FEW { cancelled.iter().map(|id| sweep_for(Some(*id))).sum() } else { sweep_for(None) }
}
