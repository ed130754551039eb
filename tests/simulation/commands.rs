//! Stands in for `dispatch`, `upkeep::sweep` and `manage`, each making the same calls of the real committer.

use crate::faults::Fault;
use crate::stores::Connections;
use crate::worker::Host;
use crate::workload::{BATCH, Handler, ROUNDS, Stay};
use crate::world::World;
use anyhow::Result;
use claimtag::core::broker::Search;
use claimtag::core::commit::Recorded;
use claimtag::core::coord::cache::FOREVER;
use claimtag::core::coord::{Cache, Roster};
use claimtag::core::payload::Lock;
use claimtag::core::rules::*;
use claimtag::core::transaction::within;
use claimtag::core::upkeep::Reaper;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Batching {
    None,
    Create,
    Add,
}

pub fn dispatch(world: &World, stores: &Connections, jobs: &[usize], batching: Batching) -> Result<()> {
    let (committer, workload) = (&stores.committer, &world.workload);
    let (mut queued, mut recorded) = (Vec::new(), None);
    let result = within(&*committer.transactions, || {
        for job in jobs {
            if take_unique_lock(world, stores, *job)? {
                queued.push(*job);
                committer.broker.push(&[workload.new_job(Stay::first(*job), committer.broker.now())], None)?;
            }
        }
        recorded = Some(join_batch(world, stores, &queued, batching)?);
        Ok(())
    });
    recorded.filter(|_| result.is_ok() || committer.is_ledger_apart).map(|recorded| committer.finish(recorded));
    let facts = &mut *world.facts.borrow_mut();
    match result {
        Ok(()) => queued.iter().for_each(|job| facts.of(Stay::first(*job)).is_accepted = true),
        Err(_) if committer.are_locks_apart => facts.may_have_stale_lock.extend(jobs),
        Err(_) => {}
    }
    result
}

fn take_unique_lock(world: &World, stores: &Connections, job: usize) -> Result<bool> {
    let spec = &world.workload.jobs[job];
    spec.unique_lock().map_or(Ok(true), |lock| Ok(stores.locks.lock(&lock.key, &spec.uuid, FOREVER)?.is_none()))
}

fn join_batch(world: &World, stores: &Connections, queued: &[usize], batching: Batching) -> Result<Recorded> {
    let state = BatchState { allow_failures: world.workload.allows_failures, ..BatchState::default() };
    let create = || stores.ledger.change_books("create_batch", |books| books.batch = Some(state.clone()));
    let step = match queued.iter().map(|job| 1 + world.workload.jobs[*job].links as i64).sum() {
        _ if batching == Batching::None => return Ok(Recorded::default()),
        0 if batching == Batching::Create => BatchStep::Cancelled,
        count => BatchStep::Added(count),
    };
    stores.committer.join_batch(BATCH, step, (batching == Batching::Create).then_some(&create))
}

/// `queue:retry`.
pub fn retry(world: &World, stores: &Connections) -> Result<()> {
    let (committer, workload, mut revived) = (&stores.committer, &world.workload, Vec::new());
    let result = committer.apply(|| {
        let mut all = Vec::new();
        for failed in stores.ledger.read_books("failed jobs", |books| books.failed.clone())? {
            let again = Stay { round: failed.round + 1, ..failed };
            if again.round < ROUNDS && take_unique_lock(world, stores, revived.push_mut(again).job)? {
                let job = workload.new_job(again, committer.broker.now());
                let attempt = workload.describe(Job { payload: job.payload.clone(), ..Job::default() });
                let effects = revive(&attempt, failed.index() as i64, job);
                all.push((attempt, effects));
            }
        }
        Ok(all)
    });
    if result.is_err() && committer.are_locks_apart {
        world.facts.borrow_mut().may_have_stale_lock.extend(revived.iter().map(|stay| stay.job));
    }
    result
}

/// `queue:cancel` or `queue:clear`, of one job.
pub fn end_one(world: &World, stores: &Connections, job: usize, outcome: &Outcome) -> Result<()> {
    if world.workload.jobs[job].handler == Handler::Missing {
        return Ok(());
    }
    // After a glance a command believes the store's clock, which is a known exception to promise 2.
    if !world.faults.has(Fault::ClockForward) {
        let (mut reaper, host) = (Reaper(Sightings::new(world.retry_after, true)), Host(world, 0));
        while reaper.reap(&*stores.queue, &host, "", stores.committer.broker.now())?.has_suspects {
            world.scheduler.sleep(400);
        }
    }
    if sweep(world, stores, |stay, _| stay.job == job, outcome)? == 0 && *outcome != Outcome::Cleared {
        world.facts.borrow_mut().cancellations.push(world.workload.jobs[job].uuid.clone());
    }
    cancel_members(world, stores).map(drop)
}

pub fn cancel_batch(world: &World, stores: &Connections) -> Result<()> {
    stores.committer.advance_batch(BATCH, BatchStep::Cancelled)?;
    cancel_members(world, stores).map(drop)
}

pub fn is_batch_cancelled(stores: &Connections) -> Result<bool> {
    stores.ledger.read_books("find_batch", |books| books.batch.as_ref().is_some_and(|it| it.cancelled_at.is_some()))
}

pub fn cancel_members(world: &World, stores: &Connections) -> Result<usize> {
    if !is_batch_cancelled(stores)? {
        return Ok(0);
    }
    let (now, retry_after) = (stores.committer.broker.now(), world.retry_after.as_secs() as i64);
    let is_waiting_member = |stay: Stay, job: &Job| {
        world.workload.jobs[stay.job].is_member && job.state(now, retry_after) != State::Running
    };
    sweep(world, stores, is_waiting_member, &Outcome::Fail(exception::cancelled_with_batch()))
}

fn sweep(
    world: &World,
    stores: &Connections,
    is_chosen: impl Fn(Stay, &Job) -> bool,
    outcome: &Outcome,
) -> Result<usize> {
    let (committer, mut endings) = (&stores.committer, Vec::new());
    let held = Vec::from_iter(stores.queue.workers()?.into_iter().flat_map(|it| it.jobs).map(|(id, _)| id));
    let began = committer.broker.now();
    for job in committer.broker.pages(Search::default())?.next()?.unwrap_or_default() {
        let stay = Stay::of(&job.payload);
        if !is_chosen(stay, &job) || job.reserved_at.is_some_and(|since| since > began || held.contains(&job.id)) {
            continue;
        }
        let (spec, mut overlap) = (&world.workload.jobs[stay.job], None);
        if job.attempts > 0 && spec.has_overlap_lock {
            let owner = stores.locks.holder("overlap")?.filter(|it| attempt_of_owner(it, &spec.uuid, &job).is_some());
            overlap = owner.is_some().then(|| Lock { key: "overlap".into(), owner });
        }
        let mut facts = world.facts.borrow_mut();
        facts.of(stay).may_be_cleared |= *outcome == Outcome::Cleared;
        facts.of(stay).has_met_command = true;
        let attempt = Arc::new(Attempt { overlap, ..world.workload.describe(job) });
        endings.push(attempt.end(outcome.clone(), false, committer.broker.now()));
    }
    if endings.is_empty() {
        return Ok(0);
    }
    Ok(committer.end_waiting(&endings)?.0.iter().filter(|is_lost| !**is_lost).count())
}
