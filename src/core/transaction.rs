//! Transactions, as far as every kind of store has them.

use super::db::{Access, Db};
use anyhow::Result;

pub trait Transactions {
    fn begin(&self) -> Result<()>;
    /// After an outage, nobody can say whether it happened.
    fn commit(&self) -> Result<()>;
    fn rollback(&self);
    fn is_open(&self) -> bool;

    /// Returns once every commit so far would survive a power cut.
    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

/// Runs `work` in a transaction, or as part of the one that is open.
pub fn within<T>(store: &dyn Transactions, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if store.is_open() {
        return work();
    }
    store.begin()?;
    work().and_then(|value| store.commit().map(|()| value)).inspect_err(|_| store.rollback())
}

impl Transactions for Db {
    fn begin(&self) -> Result<()> {
        (**self).begin(Access::Write)
    }

    fn commit(&self) -> Result<()> {
        (**self).commit()
    }

    fn rollback(&self) {
        (**self).rollback()
    }

    fn is_open(&self) -> bool {
        self.in_transaction()
    }

    fn flush(&self) -> Result<()> {
        (**self).flush()
    }
}
