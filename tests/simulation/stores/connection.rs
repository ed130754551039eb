//! A thread's way to a server: every call takes time, and can meet a fault before it arrives and after.

use super::QUEUE_SERVER;
use crate::faults::Fault;
use crate::scheduler::{Millis, Process};
use crate::world::{World, trace};
use anyhow::Result;
use claimtag::core::broker::{Broker, Search};
use claimtag::core::commit::Committer;
use claimtag::core::db::Transient;
use claimtag::core::payload::Name;
use claimtag::core::rules::NewJob;
use claimtag::core::transaction::Transactions;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

const BUSY_TIMEOUT: Millis = 1000;

/// Those of one thread. Stores on one server share a connection, and so its transactions.
pub struct Connections {
    pub queue: Rc<Connection>,
    pub ledger: Rc<Connection>,
    pub locks: Rc<Connection>,
    pub committer: Committer,
}

pub struct Connection {
    pub(super) world: Rc<World>,
    pub(super) process: Rc<Process>,
    server: usize,
    transaction: Cell<Transaction>,
    pub(super) staged: RefCell<Staged>,
}

/// Pushes that wait for the commit, and their key and sender.
#[derive(Clone, Default)]
pub(super) struct Staged {
    pub jobs: Vec<NewJob>,
    pub once: Option<(Name, Name)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    Staging,
    Locking,
    /// The server has undone it, and the client has yet to.
    Broken,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Reads what is committed, and waits for nobody.
    Snapshot,
    Poll,
    Write,
}

impl Connections {
    pub fn open(world: &Rc<World>, process: &Rc<Process>) -> Self {
        let (layout, queue) = (world.stores.layout, Connection::open(world, process, QUEUE_SERVER));
        let open =
            |server| if server == QUEUE_SERVER { queue.clone() } else { Connection::open(world, process, server) };
        let (ledger, locks) = (open(layout.ledger_server()), open(layout.locks_server()));
        let committer = Committer {
            broker: queue.clone(),
            transactions: queue.clone(),
            ledger: ledger.clone(),
            locks: locks.clone(),
            flags: locks.clone(),
            is_ledger_apart: layout.is_ledger_apart,
            are_locks_apart: layout.are_locks_apart,
        };
        Self { queue, ledger, locks, committer }
    }
}

impl Connection {
    fn open(world: &Rc<World>, process: &Rc<Process>, server: usize) -> Rc<Self> {
        let (world, process, transaction) = (world.clone(), process.clone(), Transaction::None.into());
        Rc::new(Self { world, process, server, transaction, staged: RefCell::default() })
    }

    pub(super) fn has_lock(&self) -> bool {
        self.transaction.get() == Transaction::Locking
    }

    pub(super) fn is_staging(&self) -> bool {
        self.transaction.get() == Transaction::Staging
    }

    pub(super) fn call<T>(&self, name: &str, access: Access, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.call_with_copy(name, access, work, || {})
    }

    /// `send_copy` is for a request that the network can deliver late or twice.
    pub(super) fn call_with_copy<T>(
        &self,
        name: &str,
        access: Access,
        work: impl FnOnce() -> Result<T>,
        send_copy: impl Fn(),
    ) -> Result<T> {
        let World { scheduler, stores, .. } = &*self.world;
        self.travel(name, access, self.world.random(1..self.world.longest_latency), &send_copy)?;
        let deadline = scheduler.now() + BUSY_TIMEOUT;
        while access != Access::Snapshot && !self.has_lock() && stores.servers[self.server].is_locked.get() {
            let pause = self.world.random(1..40) + (scheduler.now() + BUSY_TIMEOUT - deadline);
            if !scheduler.sleep(pause) || scheduler.now() >= deadline {
                return self.fail(name, "the store is busy");
            }
        }
        let result = work();
        trace!(self.world, "{}: {name}{}", self.process.name, if result.is_ok() { "" } else { " is refused" });
        if access != Access::Snapshot && !self.has_lock() {
            self.world.publish(self.server);
        }
        self.travel(name, access, 0, &send_copy).and(result)
    }

    fn travel(&self, name: &str, access: Access, mut latency: Millis, send_copy: &dyn Fn()) -> Result<()> {
        let (world, process, server) = (&self.world, &self.process, &self.world.stores.servers[self.server]);
        if process.is_dead.get() || self.transaction.get() == Transaction::Broken {
            return self.fail(name, "the connection is closed");
        }
        let fault = world.tempt_fate(process, access == Access::Write);
        match fault {
            Some(Fault::Outage) => server.down_until.set(world.now() + world.length_of_trouble()),
            Some(Fault::Late) => {
                process.has_had_trouble.set(true);
                latency += world.length_of_trouble();
            }
            Some(Fault::Strayed) if !world.stores.layout.is_broker_sql => send_copy(),
            _ => {}
        }
        if latency > 0 || fault.is_some() {
            world.scheduler.sleep(latency);
        }
        let is_out_of_reach = world.now() < server.down_until.get().max(process.cut_off_until.get());
        if process.is_dead.get() || is_out_of_reach || matches!(fault, Some(Fault::Lost | Fault::Strayed)) {
            return self.fail(name, "the connection was lost");
        }
        Ok(())
    }

    fn fail<T>(&self, name: &str, why: &str) -> Result<T> {
        trace!(self.world, "{}: {name} fails, as {why}", self.process.name);
        self.process.has_had_trouble.set(true);
        if self.is_open() {
            self.rollback();
            self.transaction.set(Transaction::Broken);
        }
        Err(Transient(why.into()).into())
    }

    fn set_lock(&self, is_locked: bool) {
        self.world.stores.servers[self.server].is_locked.set(is_locked);
        self.transaction.set(if is_locked { Transaction::Locking } else { Transaction::None });
    }
}

impl Transactions for Connection {
    fn begin(&self) -> Result<()> {
        let stores = &self.world.stores;
        if self.server == QUEUE_SERVER && !stores.layout.is_broker_sql {
            self.transaction.set(Transaction::Staging);
            return Ok(());
        }
        let lock = || {
            self.set_lock(true);
            if self.server == QUEUE_SERVER { stores.broker.begin() } else { Ok(()) }
        };
        self.call("begin", Access::Write, lock).inspect_err(|_| self.rollback())
    }

    fn commit(&self) -> Result<()> {
        if self.is_staging() {
            self.transaction.set(Transaction::None);
            return self.push_staged(self.staged.take());
        }
        self.call("commit", Access::Write, || {
            self.set_lock(false);
            if self.server == QUEUE_SERVER { self.world.stores.broker.commit() } else { Ok(()) }
        })
    }

    fn rollback(&self) {
        let stores = &self.world.stores;
        if self.has_lock() {
            trace!(self.world, "{}: rollback", self.process.name);
            self.set_lock(false);
            (self.server == QUEUE_SERVER).then(|| stores.broker.rollback());
            (self.server == stores.layout.ledger_server()).then(|| stores.books.rollback());
            (self.server == stores.layout.locks_server()).then(|| stores.locks.rollback());
        }
        self.staged.take();
        self.transaction.set(Transaction::None);
    }

    fn is_open(&self) -> bool {
        self.transaction.get() != Transaction::None
    }
}

impl World {
    /// Makes a server's changes visible, and checks the promises against them.
    pub(super) fn publish(&self, server: usize) {
        let stores = &self.stores;
        let have_jobs_changed = server == QUEUE_SERVER && stores.have_jobs_changed.take();
        if have_jobs_changed {
            let jobs = stores.broker.pages(Search::default()).and_then(|mut pages| pages.next()).unwrap();
            let before = stores.jobs.replace(jobs.unwrap_or_default());
            self.note_queue(&before);
        }
        let have_books_changed = server == stores.layout.ledger_server() && stores.books.commit();
        let have_locks_changed = server == stores.layout.locks_server() && stores.locks.commit();
        if have_jobs_changed || have_books_changed || have_locks_changed {
            self.check_stores();
        }
    }
}
