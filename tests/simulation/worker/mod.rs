//! A worker: the real machine, turns and chores, with a stand-in for each thread of `core::worker`.

mod clerk;
mod driver;
mod examiner;
mod handlers;
mod keeper;
mod statements;

use crate::scheduler::{Bell, Millis, Process};
use crate::world::{World, trace};
use claimtag::core::rules::{Attempt, Key, Liveness, WorkerRecord, lease_length};
use claimtag::core::upkeep::Witness;
use claimtag::core::worker::machine::{Event, Limits, Style, Turn, Until};
use compact_str::format_compact;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// What a worker's threads share.
pub struct Worker {
    pub process: Rc<Process>,
    pub limits: Limits,
    host: u64,
    record: WorkerRecord,
    is_holding: Cell<bool>,
    /// Until when its handlers may run.
    lease: Cell<Millis>,
    fenced_lease: Cell<Option<Millis>>,
    /// Its warden has exited too.
    is_gone: Cell<bool>,
    has_presence_file: Cell<bool>,
    inbox: Channel<Event>,
    /// `None` says to finish.
    turns: Channel<Option<Turn>>,
    statements: Channel<Task>,
    tasks: RefCell<Vec<Task>>,
    pool: handlers::Pool,
}

#[derive(Clone)]
pub struct Task {
    key: Key,
    attempt: Arc<Attempt>,
    style: Style,
    is_failed_command: bool,
}

struct Channel<T> {
    messages: RefCell<VecDeque<T>>,
    bell: Rc<Bell>,
}

/// What a process on this host can tell of workers.
pub struct Host<'h>(pub &'h World, pub u64);

impl Worker {
    pub fn start(world: &Rc<World>, limits: Limits) -> Rc<Self> {
        let process = Process::new(format_compact!("worker-{}", world.workers.borrow().len()));
        let worker = Rc::new(Self {
            record: WorkerRecord { id: process.name.to_string(), ..WorkerRecord::default() },
            host: if world.is_one_host { 0 } else { world.random(0..2) },
            is_holding: false.into(),
            lease: 0.into(),
            fenced_lease: None.into(),
            is_gone: false.into(),
            has_presence_file: true.into(),
            inbox: Channel::new(),
            turns: Channel::new(),
            statements: Channel::new(),
            tasks: RefCell::default(),
            pool: handlers::Pool::default(),
            process,
            limits,
        });
        trace!(world, "{} starts on host {} with {} slots", worker.process.name, worker.host, worker.limits.slots);
        world.workers.borrow_mut().push(worker.clone());
        let spawn = |process, thread: fn(&Rc<World>, &Rc<Self>)| {
            let (theirs, worker) = (world.clone(), worker.clone());
            world.scheduler.spawn(process, move || thread(&theirs, &worker));
        };
        for thread in [driver::run, clerk::run, keeper::run, statements::run] {
            spawn(&worker.process, thread);
        }
        // Neither dies nor freezes with the worker.
        let warden = Process::new("warden");
        spawn(&warden, handlers::run);
        worker
    }

    pub fn is_daemon(&self) -> bool {
        !self.limits.is_bounded()
    }

    pub fn signal(&self) {
        self.process.signals.update(|count| count.max(1));
        self.inbox.bell.ring();
    }

    fn is_brief(&self) -> bool {
        matches!(self.limits.until, Until::Empty(_))
    }

    fn is_fenced(&self) -> bool {
        self.fenced_lease.get() == Some(self.lease.get())
    }

    fn cover(&self, world: &World, since: Duration) {
        self.lease.update(|lease| lease.max((since + lease_length(world.retry_after)).as_millis() as Millis));
    }
}

impl<T> Channel<T> {
    fn new() -> Self {
        Self { messages: RefCell::default(), bell: Rc::default() }
    }

    fn send(&self, message: T) {
        self.messages.borrow_mut().push_back(message);
        self.bell.ring();
    }

    fn try_receive(&self) -> Option<T> {
        self.messages.borrow_mut().pop_front()
    }

    /// `None` once the process is dead.
    fn receive(&self, world: &World) -> Option<T> {
        while self.messages.borrow().is_empty() {
            world.scheduler.wait(&self.bell, Millis::MAX).then_some(())?;
        }
        self.try_receive()
    }
}

impl Witness for Host<'_> {
    fn monotonic(&self) -> Duration {
        self.0.scheduler.monotonic()
    }

    fn liveness(&self, worker: &str) -> Liveness {
        match self.0.worker(worker).filter(|worker| worker.host == self.1 && worker.has_presence_file.get()) {
            None => Liveness::Unknown,
            Some(worker) if worker.is_gone.get() => Liveness::Dead,
            Some(worker) if worker.is_fenced() => Liveness::Fenced,
            Some(_) => Liveness::Alive,
        }
    }

    fn forget(&self, dead_worker: &str) {
        self.0.worker(dead_worker).inspect(|worker| worker.has_presence_file.set(false));
    }
}
