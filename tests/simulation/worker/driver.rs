//! Stands in for `core::worker::driver`.

use super::{Task, Worker};
use crate::scheduler::Millis;
use crate::world::{World, trace};
use claimtag::core::rules::{Key, lease_length};
use claimtag::core::worker::machine::{Action, Event, Machine, Style};
use std::rc::Rc;
use std::time::Duration;

/// A timer may fire this late, as on a busy machine. That also keeps idle polls from taking most of a run's time.
const OVERSLEEP: Millis = 600;

struct Driver<'d> {
    world: &'d World,
    worker: &'d Worker,
    machine: Machine,
    /// The jobs whose rows are being read, and until when.
    preparing: Vec<(Millis, Key)>,
    has_exited: bool,
}

pub fn run(world: &Rc<World>, worker: &Rc<Worker>) {
    let (scheduler, limits) = (&world.scheduler, worker.limits.clone());
    let lull = if world.is_one_host { world.retry_after / 3 } else { Duration::ZERO };
    let machine = Machine::new(limits, lease_length(world.retry_after), lull, scheduler.monotonic());
    let mut driver = Driver { world, worker, machine, preparing: Vec::new(), has_exited: false };
    while !(driver.has_exited || worker.process.is_dead.get()) {
        driver.tell(Event::Signalled(worker.process.signals.get()));
        driver.tell(Event::Tick);
        worker.is_holding.set(driver.machine.is_holding());
        if !driver.has_exited && driver.wait() {
            driver.take_news();
        }
    }
    worker.pool.bell.ring();
}

impl Driver<'_> {
    fn wait(&self) -> bool {
        let world = self.world;
        let timer = self.machine.wake_at(world.scheduler.monotonic()).as_micros().div_ceil(1000) as Millis;
        let timer = if timer > world.now() { timer + world.random(0..OVERSLEEP) } else { world.now() + 1 };
        let until = self.preparing.iter().map(|(until, _)| *until).fold(timer, Millis::min);
        world.scheduler.wait(&self.worker.inbox.bell, until)
    }

    fn take_news(&mut self) {
        while let Some(index) = self.preparing.iter().position(|(until, _)| *until <= self.world.now()) {
            let (_, key) = self.preparing.remove(index);
            self.tell(Event::Prepared(key, None));
        }
        while let Some(event) = self.worker.inbox.try_receive() {
            self.tell(event);
        }
    }

    fn tell(&mut self, event: Event) {
        for action in self.machine.step(event, self.world.scheduler.monotonic()) {
            self.world.tempt_fate(&self.worker.process, !matches!(action, Action::Turn(_) | Action::Cover(_)));
            if !self.worker.process.is_dead.get() {
                self.act(action);
            }
        }
    }

    fn task(&self, key: Key) -> Task {
        self.worker.tasks.borrow().iter().find(|task| task.key == key).expect("the job was reserved").clone()
    }

    fn act(&mut self, action: Action) {
        let (world, worker) = (self.world, self.worker);
        match action {
            Action::Turn(turn) => worker.turns.send(Some(turn)),
            Action::Cover(since) => worker.cover(world, since),
            Action::Prepare(key) if world.one_in(2) => self.tell(Event::Prepared(key, None)),
            Action::Prepare(key) => self.preparing.push((world.now() + world.random(1..200), key)),
            Action::Start { key, slot } | Action::StartFailedCommand { key, slot } => match self.task(key) {
                task @ Task { style: Style::Statements(_), .. } => worker.statements.send(task),
                task => worker.pool.start(world, slot, task),
            },
            Action::Conclude { .. } => unimplemented!("no simulated job is Laravel's"),
            Action::Stop(key, why) => worker.pool.stop(world, key, why),
            Action::Report(key, report) => {
                let task = self.task(key);
                trace!(world, "{}: {} {:?}", worker.process.name, task.attempt.uuid, report.map(|it| it.decision));
                worker.tasks.borrow_mut().retain(|task| task.key != key);
            }
            Action::Waiting(_) => {}
            Action::Exit(error) => {
                trace!(world, "{}: exits with {error:?}", worker.process.name);
                world.check_exit(&worker.process, error.as_ref());
                worker.has_presence_file.set(error.is_some());
                worker.turns.send(None);
                self.has_exited = true;
            }
        }
    }
}
