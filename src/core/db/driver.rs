//! What every engine provides.

use super::{Canceller, Dialect, Param, Row, Table};
use crate::core::clock;
use anyhow::Result;
use std::{os::fd::BorrowedFd, time::Duration};

/// What a command means to do with a database.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Access {
    Read,
    Write,
    /// Write, and create the file if the database is one and is absent.
    Create,
}

/// One connection to one engine. After a [`Transient`](super::Transient) error it reconnects on its next use outside a transaction.
pub trait Driver {
    fn dialect(&self) -> Dialect;

    /// Runs one statement and returns how many rows it matched. Any rows that it yields are dropped.
    fn execute(&self, sql: &str, params: &[Param]) -> Result<u64>;

    /// Like `execute`, for a statement in a transaction whose count nobody needs. A driver may hold it back and send
    /// it with the next round trip, where any error then surfaces and loses the whole transaction.
    fn send(&self, sql: &str, params: &[Param]) -> Result<()> {
        self.execute(sql, params).map(drop)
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

    /// Makes statements fail with [`Interrupted`](super::Interrupted) once they have run for this long; `None` lifts the limit.
    fn limit_time(&self, limit: Option<Duration>) -> Result<()>;

    /// Stops this connection's statements from another thread. It stays good when the connection is opened again.
    fn canceller(&self) -> Canceller;

    /// Removes all that a user's statements left in the session, such as variables, locks and temporary tables. Our own
    /// settings stay. Call it outside a transaction.
    fn reset_session(&self) -> Result<()> {
        Ok(())
    }

    /// See [`super::Db::in_app_zone`].
    fn use_app_zone(&self, _is_used: bool) {}

    /// Prepares for a worker's life. Commits may share an fsync, which follows each within 50 ms, and a wait for a
    /// lock may end early with a [`Transient`](super::Transient) error, so that the worker can look after its handlers.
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

impl dyn Driver + '_ {
    pub fn rows<T>(&self, sql: &str, params: &[Param], mut read: impl FnMut(&dyn Row) -> T) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.query(sql, params, &mut |row| {
            rows.push(read(row));
            Ok(true)
        })?;
        Ok(rows)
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
