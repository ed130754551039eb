//! The broker, the ledger and the locks, in one to three servers.

mod broker;
mod connection;
mod ledger;
mod locks;

pub use connection::Connections;
pub use ledger::Books;
pub use locks::{LIMIT, Locks};

use crate::scheduler::Millis;
use crate::workload::Workload;
use claimtag::core::broker::MemoryBroker;
use claimtag::core::rules::Job;
use fastrand::Rng;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

const QUEUE_SERVER: usize = 0;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Otherwise the broker is like Redis: an exchange stands at once, and a transaction only gathers pushes.
    pub is_broker_sql: bool,
    pub is_ledger_apart: bool,
    pub are_locks_apart: bool,
}

pub struct Stores {
    pub layout: Layout,
    broker: MemoryBroker,
    /// The broker's jobs as of its last commit.
    pub jobs: RefCell<Vec<Job>>,
    have_jobs_changed: Cell<bool>,
    pub books: Versions<Books>,
    pub locks: Versions<Locks>,
    servers: [Server; 3],
}

/// Like SQLite, it has one writer at a time.
#[derive(Default)]
struct Server {
    is_locked: Cell<bool>,
    down_until: Cell<Millis>,
}

/// Data as it was last committed, and with the changes of the open transaction.
pub struct Versions<T> {
    committed: RefCell<Rc<T>>,
    changed: RefCell<Option<T>>,
}

impl Stores {
    pub fn random(
        workload: &Workload,
        retry_after: Duration,
        clock: impl Fn() -> i64 + Send + Sync + 'static,
        rng: &mut Rng,
    ) -> Self {
        let is_broker_sql = rng.u8(..3) > 0;
        let (is_ledger_apart, are_locks_apart) = (!is_broker_sql || rng.bool(), !is_broker_sql || rng.u8(..4) == 0);
        Self {
            layout: Layout { is_broker_sql, is_ledger_apart, are_locks_apart },
            broker: MemoryBroker::new(retry_after.as_secs() as i64, clock),
            jobs: RefCell::default(),
            have_jobs_changed: false.into(),
            books: Versions::new(Books::new(workload)),
            locks: Versions::new(Locks::default()),
            servers: Default::default(),
        }
    }
}

impl Layout {
    fn ledger_server(self) -> usize {
        if self.is_ledger_apart { 1 } else { QUEUE_SERVER }
    }

    fn locks_server(self) -> usize {
        if self.are_locks_apart { 2 } else { QUEUE_SERVER }
    }
}

impl<T: Clone> Versions<T> {
    fn new(data: T) -> Self {
        Self { committed: Rc::new(data).into(), changed: None.into() }
    }

    pub fn committed(&self) -> Rc<T> {
        self.committed.borrow().clone()
    }

    fn read<R>(&self, is_writer: bool, read: impl FnOnce(&T) -> R) -> R {
        read(self.changed.borrow().as_ref().filter(|_| is_writer).unwrap_or(&self.committed.borrow()))
    }

    fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        change(self.changed.borrow_mut().get_or_insert_with(|| T::clone(&self.committed.borrow())))
    }

    /// Returns whether anything had changed.
    fn commit(&self) -> bool {
        self.changed.take().map(|data| self.committed.replace(data.into())).is_some()
    }

    fn rollback(&self) {
        self.changed.take();
    }
}
