//! A driver over any link: transactions, held statements, reconnection and the server's clock.

use super::link::{self, Batch, Failure, Link, ReadOnly, Status};
use super::running::Running;
use super::{Rows, Target};
use crate::core::db::{
    Access, Canceller, Dialect, Driver, Param, Row, Table, Transient, Unanswered, Watch, is_transient,
};
use anyhow::{Result, anyhow, bail};
use std::cell::{Cell, RefCell, RefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};
use url::Url;

/// Little enough for the socket to buffer the answers, so that neither side blocks the other's writes.
const MOST_HELD_BYTES: usize = 64 * 1024;
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
/// A connection that has rested this long is checked before its next use.
const REST: Duration = Duration::from_millis(50);
/// Lets a quick statement through when the time is up, as SQLite does.
const SHORTEST_LIMIT: Duration = Duration::from_millis(10);

enum Transaction {
    None,
    Open(Access),
    /// Stays until `rollback`, so that no later statement runs, and commits, by itself.
    Lost {
        cause: String,
        is_transient: bool,
    },
}

/// Who wrote a statement, and so what may stop it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Users,
    Ours,
    /// It ends or undoes a transaction, which neither a time limit nor a canceller may stop.
    Closing,
}

pub struct Server<L: Link> {
    target: Target,
    access: Access,
    link: RefCell<Option<L>>,
    transaction: RefCell<Transaction>,
    held_begin: Cell<Option<Access>>,
    held: RefCell<Vec<L::Statement>>,
    running: Arc<Running>,
    is_in_app_zone: Cell<bool>,
    deadline: Cell<Option<Instant>>,
    serves_worker: Cell<bool>,
    /// The server's time in milliseconds, and when it was that.
    clock: Cell<(i64, Instant)>,
    last_used: Cell<Instant>,
}

impl<L: Link> Server<L> {
    pub fn open(url: &Url, access: Access) -> Result<Self> {
        let server = Self {
            target: Target::parse(url)?,
            access,
            link: None.into(),
            transaction: Transaction::None.into(),
            held_begin: None.into(),
            held: Vec::new().into(),
            running: Arc::default(),
            is_in_app_zone: false.into(),
            deadline: None.into(),
            serves_worker: false.into(),
            clock: (0, Instant::now()).into(),
            last_used: Instant::now().into(),
        };
        server.link.replace(Some(server.connect()?));
        Ok(server)
    }

    fn connect(&self) -> Result<L> {
        link::connect(&self.target, || {
            let mut link = L::connect(&self.target, self.access)?;
            if self.serves_worker.get() {
                link.serve_worker()?;
            }
            self.clock.set(link.survey()?);
            Ok(link)
        })
    }

    /// The connection of the open transaction, or else one that works as far as can be told.
    fn link(&self) -> Result<RefMut<'_, L>> {
        let mut slot = self.link.borrow_mut();
        match &*self.transaction.borrow() {
            Transaction::Open(_) => {}
            Transaction::Lost { cause, is_transient: true } => bail!(Transient(cause.clone())),
            Transaction::Lost { cause, .. } => bail!("the transaction was rolled back: {cause}"),
            Transaction::None => {
                slot.take_if(|link| !self.is_usable(link));
                if slot.is_none() {
                    // The login worked before, so whatever stops it now is no job's fault.
                    *slot = Some(self.connect().map_err(|error| Transient(error.to_string()))?);
                }
            }
        }
        Ok(RefMut::map(slot, |slot| slot.as_mut().expect("a transaction is lost with its connection")))
    }

    fn is_usable(&self, link: &mut L) -> bool {
        link.transport().deadline = Some(Instant::now() + self.target.connect_timeout);
        let has_rested = self.last_used.replace(Instant::now()).elapsed() > REST;
        let hung_up = has_rested && link.transport().has_input();
        let is_surveyed = self.clock.get().1.elapsed() < SURVEY_INTERVAL;
        let is_usable = !hung_up && (is_surveyed || link.survey().map(|clock| self.clock.set(clock)).is_ok());
        link.transport().deadline = None;
        is_usable
    }

    fn run(&self, sql: &str, params: &[Param], kind: Kind, rows: &mut Rows) -> Result<u64> {
        let mut link = self.link()?;
        let last = link.statement(sql, params)?;
        let deadline = self.deadline.get().filter(|_| kind != Kind::Closing);
        let limit = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).max(SHORTEST_LIMIT));
        let (access, begin, held) = (self.open_access(), self.held_begin.take(), self.held.take());
        let (is_users, is_in_app_zone) = (kind == Kind::Users, self.is_in_app_zone.get());
        let batch = Batch { begin, held, last, is_users, is_in_app_zone, limit };
        link.transport().deadline = limit.map(|limit| Instant::now() + limit + link::GRACE);
        let result = match kind {
            Kind::Closing => link.run(batch, rows),
            _ => self.running.during(&mut *link, |link| link.run(batch, rows)),
        };
        link.transport().deadline = None;
        self.last_used.set(Instant::now());
        let is_idle = link.status() == Status::Idle;
        drop(link);

        let count = result.map_err(|failure| self.absorb(self.notice_standby(failure, kind), is_idle))?;
        // A statement can open or end a transaction by itself.
        let transaction = if is_idle { Transaction::None } else { Transaction::Open(access.unwrap_or(self.access)) };
        self.transaction.replace(transaction);
        Ok(count)
    }

    /// After a failover, a new connection may find the primary.
    fn notice_standby(&self, failure: Failure, kind: Kind) -> Failure {
        let (Failure::Statement(error) | Failure::Transaction(error)) = &failure else { return failure };
        let only_reads = self.access == Access::Read || self.open_access() == Some(Access::Read);
        // A user's statement can make its own transaction read-only, and would do so again.
        let is_self_inflicted = || {
            let other = L::connect(&self.target, self.access);
            other.is_ok_and(|mut other| matches!(other.number(L::IS_WRITABLE), Ok(1)))
        };
        if !error.is::<ReadOnly>() || only_reads || kind == Kind::Users && is_self_inflicted() {
            return failure;
        }
        Failure::Connection(format!("{error}: name the primary server in the URL"))
    }

    /// Gives up whatever the failure has ruined.
    fn absorb(&self, failure: Failure, is_idle: bool) -> anyhow::Error {
        let error = match failure {
            Failure::Statement(error) if !is_idle => return error,
            Failure::Statement(error) | Failure::Transaction(error) => error,
            Failure::Session(error) => {
                self.link.take();
                error
            }
            Failure::Connection(reason) => {
                self.link.take();
                Unanswered(format!("lost the connection to {}: {reason}", self.target)).into()
            }
        };
        if self.in_transaction() {
            self.rollback();
            self.transaction
                .replace(Transaction::Lost { cause: error.to_string(), is_transient: is_transient(&error) });
        }
        error
    }

    fn hang_up_unless(&self, succeeds: impl FnOnce(&mut L) -> bool) {
        self.link.borrow_mut().take_if(|link| {
            link.transport().deadline = Some(Instant::now() + link::GRACE);
            let has_succeeded = succeeds(link);
            link.transport().deadline = None;
            !has_succeeded
        });
    }

    fn open_access(&self) -> Option<Access> {
        match *self.transaction.borrow() {
            Transaction::Open(access) => Some(access),
            _ => None,
        }
    }
}

impl<L: Link> Driver for Server<L> {
    fn dialect(&self) -> Dialect {
        L::DIALECT
    }

    fn execute(&self, sql: &str, params: &[Param]) -> Result<u64> {
        let kind = if sql.starts_with("rollback") { Kind::Closing } else { Kind::Ours };
        self.run(sql, params, kind, &mut Rows::unwanted())
    }

    fn execute_users(&self, sql: &str, params: &[Param]) -> Result<u64> {
        if self.link()?.doubts_types(sql, params) {
            self.run("savepoint claimtag_trial", &[], Kind::Ours, &mut Rows::unwanted())?;
            let settled = self.running.during(&mut *self.link()?, |link| link.settle_types(sql, params));
            settled.map_err(|failure| self.absorb(failure, false))?;
            self.send("release savepoint claimtag_trial", &[])?;
        }
        self.run(sql, params, Kind::Users, &mut Rows::unwanted())
    }

    fn send(&self, sql: &str, params: &[Param]) -> Result<()> {
        let is_full = self.held.borrow().iter().map(L::size).sum::<usize>() > MOST_HELD_BYTES;
        if is_full || !self.in_transaction() || self.is_in_app_zone.get() {
            return self.execute(sql, params).map(drop);
        }
        let statement = self.link()?.statement(sql, params)?;
        self.held.borrow_mut().push(statement);
        Ok(())
    }

    fn query(&self, sql: &str, params: &[Param], each: &mut dyn FnMut(&dyn Row) -> Result<bool>) -> Result<()> {
        let mut rows = Rows::to(each);
        self.run(sql, params, Kind::Ours, &mut rows)?;
        rows.finish()
    }

    fn begin(&self, access: Access) -> Result<()> {
        if self.in_transaction() {
            bail!("cannot start a transaction within a transaction");
        }
        self.link()?;
        self.transaction.replace(Transaction::Open(access));
        self.held_begin.set(Some(access));
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        if matches!(*self.transaction.borrow(), Transaction::None) {
            return Ok(());
        }
        // PostgreSQL would answer with a rollback, and call it a success.
        if self.link()?.status() == Status::Aborted && self.held.borrow().is_empty() {
            let error = anyhow!("cannot commit, because an earlier statement of the transaction failed");
            return Err(self.absorb(Failure::Transaction(error), false));
        }
        // The server has not heard of it.
        if self.held_begin.get().is_some() && self.held.borrow().is_empty() {
            self.rollback();
            return Ok(());
        }
        self.run("commit", &[], Kind::Closing, &mut Rows::unwanted()).map(drop)
    }

    fn rollback(&self) {
        self.transaction.replace(Transaction::None);
        self.held_begin.take();
        self.held.take();
        self.hang_up_unless(|link| link.status() == Status::Idle || link.command("rollback").is_ok());
    }

    fn in_transaction(&self) -> bool {
        self.open_access().is_some()
    }

    fn table_names(&self) -> Result<Vec<String>> {
        (self as &dyn Driver).rows(L::CATALOG.table_names, &[], |row| row.text(0))
    }

    fn table(&self, name: &str) -> Result<Option<Table>> {
        L::CATALOG.table(self, name)
    }

    fn has_index(&self, table: &str, index: &str) -> Result<bool> {
        Ok(self.execute(L::CATALOG.index, &[table.into(), index.into()])? > 0)
    }

    fn now_ms(&self) -> i64 {
        let (then, when) = self.clock.get();
        then + when.elapsed().as_millis() as i64
    }

    fn limit_time(&self, limit: Option<Duration>) -> Result<()> {
        self.deadline.set(limit.and_then(|limit| Instant::now().checked_add(limit)));
        Ok(())
    }

    fn canceller(&self) -> Canceller {
        let running = self.running.clone();
        Canceller::new(move || running.cancel())
    }

    fn reset_session(&self) -> Result<()> {
        if self.in_transaction() {
            bail!("cannot reset the session within a transaction");
        }
        // The connection that replaces one has a clean session too.
        self.hang_up_unless(|link| link.reset().is_ok());
        Ok(())
    }

    fn use_app_zone(&self, is_used: bool) {
        self.is_in_app_zone.set(is_used && self.target.timezone.is_some());
    }

    /// Commits stay synchronous: a server that crashed would forget a reservation whose handler is still running.
    fn serve_worker(&self) -> Result<()> {
        if self.serves_worker.replace(true) {
            return Ok(());
        }
        let served = self.link()?.serve_worker();
        served.map_err(|failure| self.absorb(failure, false))
    }

    fn notify(&self) -> Result<()> {
        L::NOTIFY.map_or(Ok(()), |sql| self.send(sql, &[]))
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        self.link().ok()?.watch(&self.target)
    }
}
