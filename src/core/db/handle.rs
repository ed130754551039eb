//! Opens a connection to any engine, and adds what is the same for all.

use super::{Access, Dialect, Driver, Location, Param, Row, is_transient, mysql, postgres, server, sqlite};
use crate::core::clock;
use anyhow::Result;
use std::{ops::Deref, rc::Rc};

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

    /// The first row of a query that yields at most a few.
    pub fn row<T>(&self, sql: &str, params: &[Param], read: impl FnMut(&dyn Row) -> T) -> Result<Option<T>> {
        Ok(self.rows(sql, params, read)?.into_iter().next())
    }

    /// The single number that a query yields, unless it is null or there is no row.
    pub fn number(&self, sql: &str, params: &[Param]) -> Result<Option<i64>> {
        Ok(self.row(sql, params, |row| row.cell(0).as_int())?.flatten())
    }
}
