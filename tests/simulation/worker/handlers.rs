//! Stands in for `core::handler`: the processes that run jobs, and the warden that stops them when their worker cannot.

use super::{Task, Worker};
use crate::scheduler::{Bell, Millis};
use crate::workload::Stay;
use crate::world::World;
use claimtag::core::rules::{Key, Outcome, Stop};
use claimtag::core::worker::machine::{Event, Style};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

/// These three are the warden's.
const TICK: Millis = 250;
const GRACE: Millis = 2000;
const GRACE_AFTER_LEASE: Millis = 500;

#[derive(Default)]
pub struct Pool {
    runners: RefCell<Vec<Runner>>,
    pub bell: Rc<Bell>,
}

/// One process. It is at work on the first of its tasks.
struct Runner {
    slot: usize,
    tasks: VecDeque<Task>,
    ends_at: Millis,
    outcome: Outcome,
    stopped: Option<Cause>,
}

#[derive(Clone, Copy)]
enum Cause {
    Told(Key, Stop),
    Warden,
}

pub fn run(world: &Rc<World>, worker: &Rc<Worker>) {
    let (pool, mut looks_at) = (&worker.pool, 0);
    loop {
        let (now, lease, is_orphaned) = (world.now(), worker.lease.get(), worker.process.is_dead.get());
        let has_lapsed = now >= looks_at && lease > 0 && now >= lease;
        let mut runners = pool.runners.borrow_mut();
        for runner in runners.iter_mut().filter(|_| is_orphaned || has_lapsed) {
            let left = lease.saturating_sub(now);
            runner.stop(world, Cause::Warden, GRACE.min(left + GRACE_AFTER_LEASE));
        }
        runners.retain_mut(|runner| runner.ends_at > now || runner.end_first(world, worker));
        if runners.is_empty() && is_orphaned {
            return worker.is_gone.set(true);
        } else if runners.is_empty() && has_lapsed {
            worker.fenced_lease.set(Some(lease));
        }
        if now >= looks_at {
            looks_at = lease.max(now) + world.random(1..TICK);
        }
        let until = runners.iter().map(|runner| runner.ends_at).fold(looks_at, Millis::min);
        drop(runners);
        world.scheduler.wait(&pool.bell, until);
    }
}

impl Pool {
    pub fn start(&self, world: &World, slot: usize, task: Task) {
        let mut runners = self.runners.borrow_mut();
        match runners.iter_mut().find(|runner| runner.slot == slot) {
            Some(runner) => runner.tasks.push_back(task),
            None => {
                let runner = Runner { slot, tasks: [task].into(), ends_at: 0, outcome: Outcome::Done, stopped: None };
                runners.push_mut(runner).begin_first(world);
            }
        }
        self.bell.ring();
    }

    pub fn stop(&self, world: &World, key: Key, why: Stop) {
        for runner in self.runners.borrow_mut().iter_mut().filter(|it| it.tasks.iter().any(|task| task.key == key)) {
            runner.stop(world, Cause::Told(key, why), GRACE);
        }
        self.bell.ring();
    }
}

impl Runner {
    fn begin_first(&mut self, world: &World) {
        let task = &self.tasks[0];
        let stay = Stay::of(&task.attempt.job.payload);
        let mut length = if world.one_in(12) { world.random(500..6000) } else { world.random(1..200) };
        self.outcome = match task.attempt.settings.timeout.map(|timeout| timeout.as_millis() as Millis) {
            _ if task.is_failed_command => Outcome::Done,
            Some(timeout) if timeout < length => {
                length = timeout;
                Outcome::TimedOut("E: it timed out".into())
            }
            _ if let Some(mishap) = world.next_mishap(stay) => mishap,
            _ if world.workload.jobs[stay.job].is_discarded => Outcome::Discarded("its row is gone".into()),
            _ => Outcome::Done,
        };
        self.ends_at = world.now() + length;
        if task.is_failed_command { world.check_failed_command(stay) } else { world.note_start(stay) }
    }

    /// Some handlers take all the time that they are given.
    fn stop(&mut self, world: &World, cause: Cause, grace: Millis) {
        let is_first = self.stopped.is_none();
        let delay = if is_first && world.one_in(2) { 1 } else { grace };
        self.ends_at = self.ends_at.min(world.now() + delay);
        self.stopped.get_or_insert(cause);
    }

    /// Returns whether the process goes on with another task.
    fn end_first(&mut self, world: &World, worker: &Worker) -> bool {
        let has_exited = self.stopped.is_some() || matches!(self.outcome, Outcome::TimedOut(_));
        for (position, task) in self.tasks.drain(..if has_exited { self.tasks.len() } else { 1 }).enumerate() {
            let outcome = match self.stopped {
                Some(Cause::Told(key, why)) if key == task.key || why == Stop::Shutdown => why.outcome(),
                Some(Cause::Warden) if position == 0 => Outcome::Error("E: the warden stopped it".into()),
                None if position == 0 => self.outcome.clone(),
                _ => Outcome::put_back("its handler ended over another job"),
            };
            let (key, stay) = (task.key, Stay::of(&task.attempt.job.payload));
            if task.is_failed_command {
                let has_run = !matches!(outcome, Outcome::PutBack { .. });
                world.facts.borrow_mut().of(stay).has_failed_command_run |= has_run && !worker.process.is_dead.get();
                worker.inbox.send(Event::FailedCommandEnded(key, has_run));
                continue;
            }
            if position == 0 {
                world.note_stop(stay, &outcome);
            }
            if let Style::Process(2..) = task.style {
                worker.inbox.send(Event::Sent("serve".into(), 100));
            }
            worker.inbox.send(Event::Ended { key, outcome, is_counted_by_php: false });
        }
        self.tasks.front().is_some().then(|| self.begin_first(world)).is_some()
    }
}
