//! Connections and dialects.
//!
//! SQL above this layer is written once, with numbered placeholders (`?1`), and asks [`Dialect`] where engines differ.

mod canceller;
mod dialect;
mod location;
mod mysql;
mod options;
mod placeholders;
mod postgres;
mod schema;
mod server;
mod sqlite;
mod tls;
mod value;

pub use canceller::Canceller;
pub use dialect::Dialect;
pub use location::Location;
pub use options::{is_security_option, libpq_variables};
pub use placeholders::{Placeholder, replace_placeholders, tokens};
pub use schema::{Column, ColumnKind, ForeignKey, Table};
pub use server::{Target, Transport};
pub use tls::{Tls, TlsMode};
pub use value::{Cell, Param, Row};

use super::clock;
use anyhow::Result;
use std::{fmt, ops::Deref, os::fd::BorrowedFd, rc::Rc, time::Duration};

/// What a command means to do with a database.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Access {
    Read,
    Write,
    /// Write, and create the file if the database is one and is absent.
    Create,
}

/// One connection to one engine. After a [`Transient`] error it reconnects on its next use outside a transaction.
pub trait Driver {
    fn dialect(&self) -> Dialect;

    /// Runs one statement and returns how many rows it matched. Any rows that it yields are dropped.
    fn execute(&self, sql: &str, params: &[Param]) -> Result<u64>;

    /// Like `execute`, for a statement in a transaction whose count nobody needs. A driver may hold it back and send
    /// it with the next round trip, where any error then surfaces and loses the whole transaction.
    fn send(&self, sql: &str, params: &[Param]) -> Result<()> {
        self.execute(sql, params).map(drop)
    }

    /// Lets the server begin on what `send` holds back, without waiting for it.
    fn start_held(&self) -> Result<()> {
        Ok(())
    }

    /// Like `execute`, for a user's statement in a transaction, which may give its values no column to take a type from.
    fn execute_users(&self, sql: &str, params: &[Param]) -> Result<u64> {
        self.execute(sql, params)
    }

    /// Streams rows to `each` until it returns false. `each` must not use this connection.
    fn query(&self, sql: &str, params: &[Param], each: &mut dyn FnMut(&dyn Row) -> Result<bool>) -> Result<()>;

    /// `Access::Read` gives one snapshot for all queries. Otherwise each statement sees what others have committed.
    fn begin(&self, access: Access) -> Result<()>;
    fn commit(&self) -> Result<()>;
    /// Lets a driver send the commit with the next statement. `commit` must still follow, and says how it went.
    fn commit_with_next(&self) {}
    /// Never fails: a connection that cannot roll back is dropped.
    fn rollback(&self);
    /// False also once the engine has rolled the transaction back by itself.
    fn in_transaction(&self) -> bool;

    fn table_names(&self) -> Result<Vec<String>>;
    fn table(&self, name: &str) -> Result<Option<Table>>;
    fn has_index(&self, table: &str, index: &str) -> Result<bool>;

    /// A number that changes when the schema may have. An engine with no cheap way to know changes it every second.
    fn schema_version(&self) -> Result<i64> {
        Ok(clock::monotonic().as_secs() as i64)
    }

    /// The database's clock, which every worker of a queue shares. Costs no round trip.
    fn now_ms(&self) -> i64 {
        clock::now_ms()
    }

    /// Makes statements fail with [`Interrupted`] once they have run for this long; `None` lifts the limit.
    fn limit_time(&self, limit: Option<Duration>) -> Result<()>;

    /// Stops this connection's statements from another thread. It stays good when the connection is opened again.
    fn canceller(&self) -> Canceller;

    /// Removes all that a user's statements left in the session, such as variables, locks and temporary tables. Our own
    /// settings stay. Call it outside a transaction.
    fn reset_session(&self) -> Result<()> {
        Ok(())
    }

    /// See [`Db::in_app_zone`].
    fn use_app_zone(&self, _is_used: bool) {}

    /// Prepares for a worker's life. Commits may share an fsync, which follows each within 50 ms, and a wait for a
    /// lock may end early with a [`Transient`] error, so that the worker can look after its handlers.
    fn serve_worker(&self) -> Result<()>;

    /// Does not leave that fsync for later. An error means that earlier commits may not survive a power cut.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Tells idle workers, once the current transaction commits, that jobs arrived.
    fn notify(&self) -> Result<()> {
        Ok(())
    }

    /// Something to sleep on until jobs may have arrived, if the engine has it.
    fn watch(&self) -> Option<Box<dyn Watch>> {
        None
    }

    /// When and for how long a run of write transactions may shut out other writers. `contended` says that another
    /// connection of this process needs to write too.
    fn write_window(&self, _contended: bool) -> WriteWindow {
        WriteWindow::ALONE
    }
}

pub struct WriteWindow {
    pub opens_in: Duration,
    pub length: Duration,
}

impl WriteWindow {
    /// Where nobody waits for it to close.
    pub const ALONE: Self = Self { opens_in: Duration::ZERO, length: Duration::from_millis(4) };
}

/// Becomes readable when a store may have changed.
pub trait Watch {
    fn fd(&self) -> BorrowedFd<'_>;
    fn drain(&self);
    /// Whether the signal can come before the change is visible, so that the store needs a few more looks.
    fn signals_early(&self) -> bool {
        false
    }
}

/// The database is busy, full or out of reach. Waiting may cure it, and no job is to blame.
#[derive(Debug)]
pub struct Transient(pub String);

/// A statement ran past its time limit, or was cancelled.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Transient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the statement ran past its time limit")
    }
}

impl std::error::Error for Transient {}
impl std::error::Error for Interrupted {}

pub fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<Transient>()
}

/// A shared handle on a connection.
#[derive(Clone)]
pub struct Db(Rc<dyn Driver>);

impl Deref for Db {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Db {
    pub fn open(location: &Location, access: Access) -> Result<Self> {
        Ok(Self(match location {
            Location::File(path) => Rc::new(sqlite::Sqlite::open(path, access)?),
            Location::Memory => Rc::new(sqlite::Sqlite::in_memory()?),
            Location::Server(url) => match location.dialect() {
                Some(Dialect::Postgres) => Rc::new(server::Server::<postgres::Postgres>::open(url, access)?),
                Some(Dialect::Mysql) => Rc::new(server::Server::<mysql::Mysql>::open(url, access)?),
                _ => anyhow::bail!("{location} is not a SQL database: name a SQLite file, PostgreSQL or MySQL"),
            },
        }))
    }

    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub fn now(&self) -> clock::Seconds {
        self.now_ms() / 1000
    }

    /// Runs `work` in a transaction, or as part of the one that is open.
    pub fn transaction<T>(&self, access: Access, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.in_transaction() {
            return work();
        }
        self.begin(access)?;
        work().and_then(|value| self.commit().map(|()| value)).inspect_err(|_| self.rollback())
    }

    /// Runs `work` inside the open transaction so that its failure undoes nothing else. The outer error means that
    /// the whole transaction is lost.
    pub fn savepoint<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Result<T>> {
        self.send("savepoint claimtag", &[])?;
        let result = match work() {
            Err(error) if is_transient(&error) || !self.in_transaction() => return Err(error),
            result => result,
        };
        if result.is_err() {
            self.execute("rollback to savepoint claimtag", &[])?;
        }
        // On MySQL, a change of schema commits the transaction, and its savepoints go with it.
        if self.in_transaction() {
            self.send("release savepoint claimtag", &[])?;
        }
        Ok(result)
    }

    /// Runs `work` with MySQL's `timestamp` columns written and read in the connection's `timezone`, as artisan does.
    /// Otherwise they are in the server's.
    pub fn in_app_zone<T>(&self, work: impl FnOnce() -> T) -> T {
        self.use_app_zone(true);
        let result = work();
        self.use_app_zone(false);
        result
    }

    pub fn rows<T>(&self, sql: &str, params: &[Param], mut read: impl FnMut(&dyn Row) -> T) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.query(sql, params, &mut |row| {
            rows.push(read(row));
            Ok(true)
        })?;
        Ok(rows)
    }

    /// The first row of a query that yields at most a few.
    pub fn row<T>(&self, sql: &str, params: &[Param], read: impl FnMut(&dyn Row) -> T) -> Result<Option<T>> {
        Ok(self.rows(sql, params, read)?.into_iter().next())
    }

    /// The single number that a query yields, unless it is null or there is no row.
    pub fn number(&self, sql: &str, params: &[Param]) -> Result<Option<i64>> {
        Ok(self.row(sql, params, |row| row.cell(0).as_int())?.flatten())
    }
}
