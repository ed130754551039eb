//! Stands in for `core::worker::clerk`.

use super::examiner::Examiner;
use super::{Host, Worker};
use crate::commands::cancel_members;
use crate::scheduler::Millis;
use crate::stores::Connections;
use crate::workload::QUEUES;
use crate::world::World;
use anyhow::Result;
use claimtag::core::coord::Roster;
use claimtag::core::db::is_transient;
use claimtag::core::ledger::Owed;
use claimtag::core::rules::{Decision, Job, Report, Sightings, WorkerRecord};
use claimtag::core::worker::chores::Chores;
use claimtag::core::worker::machine::{Event, Turn, Turned, Until};
use claimtag::core::worker::turn::{Visit, Visited};
use std::rc::Rc;

const CHORES_EVERY: Millis = 450;
const HEARTBEAT: Millis = WorkerRecord::IDLE_HEARTBEAT.as_millis() as Millis;

struct Clerk<'c> {
    world: &'c World,
    worker: &'c Worker,
    stores: &'c Connections,
    examiner: Examiner<'c>,
    chores: Chores,
    chores_at: Millis,
    heartbeat_at: Millis,
    is_afresh: bool,
    has_cancelled_batch: bool,
}

pub fn run(world: &Rc<World>, worker: &Rc<Worker>) {
    let stores = &Connections::open(world, &worker.process);
    let mut clerk = Clerk {
        examiner: Examiner::new(world, stores),
        chores: Chores::new(&worker.record.id, Sightings::new(world.retry_after, worker.is_brief())),
        chores_at: 0,
        heartbeat_at: if worker.limits.until == Until::Stopped { 0 } else { world.now() + HEARTBEAT },
        is_afresh: false,
        has_cancelled_batch: false,
        world,
        worker,
        stores,
    };
    while let Some(Some(turn)) = worker.turns.receive(world) {
        clerk.turn(turn);
    }
    let _ = stores.queue.retire(&worker.record);
    worker.process.is_dead.set(true);
    worker.pool.bell.ring();
}

fn unless_transient(result: Result<()>) -> Result<()> {
    result.or_else(|error| if is_transient(&error) { Ok(()) } else { Err(error) })
}

impl Clerk<'_> {
    fn turn(&mut self, mut turn: Turn) {
        let (world, worker) = (self.world, self.worker);
        self.examiner.begin_turn();
        let prepared = self.prepare(&turn);
        turn.room.take_if(|_| prepared.is_err());
        if turn.room.is_some() {
            turn.is_afresh |= std::mem::take(&mut self.is_afresh);
        }
        let visit = Visit {
            committer: &self.stores.committer,
            limiters: &*self.stores.locks,
            worker: &worker.record,
            queues: &QUEUES,
            retry_after: world.retry_after,
            is_patient: worker.limits.until == Until::Drained,
        };
        let Visited { mut turned, cancelled_batches, .. } = visit.run(&turn, &mut self.examiner);
        self.has_cancelled_batch |= !cancelled_batches.is_empty();
        let followed_up = prepared.and_then(|()| match turned.error {
            None => unless_transient(self.follow_up(&turn, &mut turned)),
            Some(_) => Ok(()),
        });
        turned.error = turned.error.or(followed_up.err());
        let cancellations = &mut world.facts.borrow_mut().cancellations;
        turned.cancelled = cancellations.extract_if(.., |uuid| turn.running.contains(uuid)).collect();
        turned.has_chores_left = self.chores.is_anything_left || self.has_cancelled_batch;
        turned.outlook.has_more |= self.is_afresh;
        worker.tasks.borrow_mut().extend(turned.reserved.iter().chain(&turned.strays).map(Into::into));
        worker.inbox.send(Event::Turned(turned));
    }

    fn prepare(&mut self, turn: &Turn) -> Result<()> {
        let (Connections { committer, queue, .. }, world) = (self.stores, self.world);
        unless_transient(self.chores.settle(committer, &turn.commands_run))?;
        if turn.may_write && (turn.is_thorough || world.now() >= self.chores_at) {
            self.is_afresh |= self.chores.reap(committer, &**queue, &Host(world, self.worker.host))?;
        }
        if turn.may_write && world.now() >= self.heartbeat_at {
            queue.announce(&self.worker.record)?;
            self.heartbeat_at = world.now() + HEARTBEAT;
        }
        Ok(())
    }

    fn follow_up(&mut self, turn: &Turn, turned: &mut Turned) -> Result<()> {
        let owes_command =
            |it: &Report| it.attempt.has_failed_command && matches!(it.decision, Some(Decision::Fail(_)));
        let is_forced = turn.is_thorough || turned.reports.iter().any(owes_command) || !turn.commands_run.is_empty();
        if is_forced || turn.may_write && self.world.now() >= self.chores_at {
            self.chores_at = self.world.now() + CHORES_EVERY;
            let adopt = |owed| {
                let Owed::FailedCommand { job, .. } = owed else { return Ok(None) };
                let task = self.examiner.failed_command(Job { payload: job.to_job()?.payload, ..Job::default() });
                Ok(Some(*turned.failed_commands.push_mut(self.worker.tasks.borrow_mut().push_mut(task).key)))
            };
            let has_pushed = self.chores.finish_outbox(&self.stores.committer, &*self.stores.queue, adopt);
            self.is_afresh |= has_pushed.inspect_err(|_| self.chores.is_anything_left = true)?;
        }
        if std::mem::take(&mut self.has_cancelled_batch) {
            self.is_afresh |= cancel_members(self.world, self.stores)? > 0;
        }
        Ok(())
    }
}
