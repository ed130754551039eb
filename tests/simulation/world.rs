//! All that the processes of one run share.

use crate::checks::Facts;
use crate::faults::Faults;
use crate::scheduler::{Millis, Scheduler};
use crate::stores::Stores;
use crate::worker::Worker;
use crate::workload::Workload;
use fastrand::Rng;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

const EPOCH_MS: i64 = 1_800_000_000_000;

macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.is_traced {
            println!("{:>6} {}", $world.now(), format_args!($($text)*));
        }
    };
}
pub(crate) use trace;

pub struct World {
    pub scheduler: Scheduler,
    pub workload: Workload,
    pub faults: Faults,
    pub stores: Stores,
    pub facts: RefCell<Facts>,
    /// With those that have ended.
    pub workers: RefCell<Vec<Rc<Worker>>>,
    pub retry_after: Duration,
    pub longest_latency: Millis,
    /// As with SQLite, where every worker can see whether another is alive.
    pub is_one_host: bool,
    pub is_traced: bool,
    store_clock: Arc<AtomicI64>,
    clock_offset: Cell<i64>,
    furthest_offset: Cell<i64>,
    rng: RefCell<Rng>,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Rc<Self> {
        let (mut rng, store_clock) = (Rng::with_seed(seed), Arc::new(AtomicI64::new(0)));
        let (workload, retry_after) = (Workload::random(&mut rng), Duration::from_secs(rng.u64(2..4)));
        let (offset, clock) = (EPOCH_MS + rng.i64(0..1000), store_clock.clone());
        Rc::new(Self {
            scheduler: Scheduler::default(),
            faults: Faults::random(&mut rng),
            stores: Stores::random(&workload, retry_after, move || clock.load(Relaxed), &mut rng),
            facts: Facts::new(&workload).into(),
            workers: RefCell::default(),
            longest_latency: 4 << rng.u32(..4),
            is_one_host: rng.u8(..4) == 0,
            clock_offset: offset.into(),
            furthest_offset: offset.into(),
            rng: rng.into(),
            workload,
            retry_after,
            is_traced,
            store_clock,
        })
    }

    /// Runs one thread until it waits. Returns whether any was left.
    pub fn step(&self) -> bool {
        self.scheduler.step(|now| self.store_clock.store(now as i64 + self.clock_offset.get(), Relaxed))
    }

    pub fn now(&self) -> Millis {
        self.scheduler.now()
    }

    pub fn store_now_ms(&self) -> i64 {
        self.store_clock.load(Relaxed)
    }

    /// What the store's clock would say had it never been set back.
    pub fn furthest_store_ms(&self) -> i64 {
        self.now() as i64 + self.furthest_offset.get()
    }

    pub fn step_clock(&self, by_ms: i64) {
        trace!(self, "the store's clock steps by {by_ms} ms");
        self.clock_offset.update(|offset| offset + by_ms);
        self.furthest_offset.update(|furthest| furthest.max(self.clock_offset.get()));
        self.facts.borrow_mut().clock_gain_ms += by_ms.max(0);
    }

    pub fn undo_steps_back(&self) {
        self.step_clock(self.furthest_offset.get() - self.clock_offset.get());
    }

    pub fn random(&self, range: Range<u64>) -> u64 {
        self.rng.borrow_mut().u64(range)
    }

    pub fn one_in(&self, count: u32) -> bool {
        self.rng.borrow_mut().u32(..count) == 0
    }

    pub fn pick<'i, T>(&self, items: &'i [T]) -> &'i T {
        &items[self.rng.borrow_mut().usize(..items.len())]
    }

    pub fn worker(&self, id: &str) -> Option<Rc<Worker>> {
        self.workers.borrow().iter().find(|worker| worker.process.name == id).cloned()
    }
}
