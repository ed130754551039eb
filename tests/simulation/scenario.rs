//! One run: workers and commands come and go among faults, and then all work must end.

use crate::commands::{self, Batching};
use crate::faults::Fault;
use crate::scheduler::{Millis, Process};
use crate::stores::Connections;
use crate::worker::Worker;
use crate::world::{World, trace};
use anyhow::Result;
use claimtag::core::rules::{Outcome, exception};
use claimtag::core::worker::machine::{Limits, Until};
use std::rc::Rc;
use std::time::Duration;

/// For all work to end after the last fault. The most that should take is some leases and a lock's lifetime.
const PATIENCE: Millis = 180_000;

/// Panics at a broken promise. Returns a digest of the run.
pub fn run(seed: u64, is_traced: bool) -> u64 {
    let world = World::new(seed, is_traced);
    trace!(world, "{:?}, {:?}, retry_after {:?}", world.stores.layout, world.faults, world.retry_after);
    world.workload.jobs.iter().for_each(|spec| trace!(world, "{spec:?}"));
    let (theirs, mut digest) = (world.clone(), 0u64);
    world.scheduler.spawn(&Process::new("supervisor"), move || supervise(&theirs));
    while world.step() {
        digest = digest.wrapping_mul(31).wrapping_add(world.now());
        assert!(world.now() < world.faults.end_at + PATIENCE, "the work never ends: {}", world.describe_work_left());
    }
    world.check_end();
    digest ^ world.random(0..u64::MAX)
}

fn supervise(world: &Rc<World>) {
    let commands = plan_commands(world);
    let mut workers = Vec::from_iter((0..world.random(2..4)).map(|_| Worker::start(world, random_limits(world))));
    let mut is_calm = false;
    while world.scheduler.sleep(world.random(200..800)) {
        if !is_calm && world.now() >= world.faults.end_at {
            is_calm = true;
            world.faults.has(Fault::ClockForward).then(|| world.undo_steps_back());
        }
        workers.retain(|worker| !worker.process.is_dead.get() || is_calm);
        if world.is_work_done() && commands.iter().all(|command| command.is_dead.get()) {
            workers.iter().for_each(|worker| worker.signal());
            // A request that is still on its way may yet bring more.
            if world.scheduler.is_alone() {
                return;
            }
        } else if !is_calm && workers.len() < 2 {
            workers.push(Worker::start(world, random_limits(world)));
        } else if is_calm && !workers.iter().any(|worker| will_stay(worker)) {
            workers.push(Worker::start(world, Limits { slots: 2, sleep: Duration::from_secs(3), ..Limits::default() }));
        }
    }
}

fn will_stay(worker: &Worker) -> bool {
    worker.is_daemon() && !worker.process.is_dead.get() && worker.process.signals.get() == 0
}

fn random_limits(world: &World) -> Limits {
    let limits = Limits { slots: world.random(1..4) as usize, sleep: Duration::from_secs(3), ..Limits::default() };
    match world.random(0..10) {
        // After a glance a brief worker believes the store's clock, which is a known exception to promise 2.
        0 | 1 if !world.faults.has(Fault::ClockForward) => Limits { until: Until::Empty(Duration::ZERO), ..limits },
        2 => Limits { until: Until::Drained, ..limits },
        3 => Limits { max_jobs: Some(world.random(1..4)), ..limits },
        4 => Limits { max_time: Some(Duration::from_millis(world.random(1..3000))), ..limits },
        5 => Limits { rest: Duration::from_millis(100), ..limits },
        _ => limits,
    }
}

fn plan_commands(world: &Rc<World>) -> Vec<Rc<Process>> {
    let (mut all, jobs) = (Vec::new(), world.workload.jobs.len() as u64);
    for job in world.workload.loose.clone() {
        all.push(plan(world, "dispatch", 600, move |world, it| commands::dispatch(world, it, &[job], Batching::None)));
    }
    all.push(plan(world, "dispatch-batch", 600, |world, stores| {
        let batchings = [Batching::Create, Batching::Add];
        world.workload.batched.iter().zip(batchings).try_for_each(|(jobs, batching)| {
            commands::dispatch(world, stores, jobs, batching).map(|()| _ = world.scheduler.sleep(world.random(0..500)))
        })
    }));
    for _ in 0..world.random(0..4) {
        let (job, latest) = (world.random(0..jobs) as usize, world.faults.end_at);
        let ending = move |outcome| move |world: &World, it: &Connections| commands::end_one(world, it, job, &outcome);
        all.push(match world.random(0..6) {
            0 => plan(world, "clear", latest, ending(Outcome::Cleared)),
            1 | 2 => plan(world, "cancel", latest, ending(Outcome::Fail(exception::cancelled("by a command")))),
            3 => plan(world, "cancel-batch", latest, commands::cancel_batch),
            _ => plan(world, "retry", latest, commands::retry),
        });
    }
    all
}

/// Starts a command at some time before `latest`. Its process is dead once it has ended.
fn plan(
    world: &Rc<World>,
    name: &str,
    latest: Millis,
    command: impl FnOnce(&World, &Connections) -> Result<()> + 'static,
) -> Rc<Process> {
    let process = Process::new(name);
    let (theirs, own) = (world.clone(), process.clone());
    world.scheduler.spawn(&process, move || {
        let world = &theirs;
        world.scheduler.sleep(world.random(0..latest));
        let result = command(world, &Connections::open(world, &own));
        trace!(world, "{}: exits with {result:?}", own.name);
        own.is_dead.set(true);
    });
    process
}
