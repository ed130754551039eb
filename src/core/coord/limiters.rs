//! Each limiter's most recent starts.

use crate::core::redis::{Args, Client, scripts};
use crate::core::rules::Limit;
use crate::core::tables::Table;
use anyhow::Result;

pub trait Limiters {
    /// When the limiter next allows a start, in milliseconds, if not now. With `take`, an allowed start is counted.
    fn throttle(&self, name: &str, limit: &Limit, take: bool) -> Result<Option<i64>>;
}

pub struct SqlLimiters(pub Table);

impl Limiters for SqlLimiters {
    fn throttle(&self, name: &str, limit: &Limit, take: bool) -> Result<Option<i64>> {
        let (Table { db, quoted: table, .. }, now) = (&self.0, self.0.db.now_ms());
        let last = db.number(&format!("select max(number) from {table} where limiter = ?1"), &[name.into()])?;
        let next = last.map_or(0, |last| last + 1);
        let oldest = [name.into(), (next - i64::from(limit.starts)).into()];
        let mut at = db.number(&format!("select at_ms from {table} where limiter = ?1 and number = ?2"), &oldest)?;
        if at > Some(now + 1000) {
            // The clock has been set back. Those starts were at the latest now.
            let sql = format!("update {table} set at_ms = ?2 where limiter = ?1 and at_ms > ?2");
            at = db.execute(&sql, &[name.into(), now.into()]).map(|_| Some(now))?;
        }
        if let Some(until) = at.map(|at| at + limit.memory_ms()).filter(|until| *until > now) {
            return Ok(Some(until));
        }
        if take {
            // The primary key settles a race between workers: one of them gets this number.
            let insert = db.dialect().insert_if_new(&format!("{table} (limiter, number, at_ms) values (?1, ?2, ?3)"));
            if db.execute(&insert, &[name.into(), next.into(), now.into()])? == 0 {
                return Ok(Some(now + 1));
            }
            db.send(&format!("delete from {table} where limiter = ?1 and number <= ?2"), &oldest)?;
        }
        Ok(None)
    }
}

impl Limiters for Client {
    fn throttle(&self, name: &str, limit: &Limit, take: bool) -> Result<Option<i64>> {
        self.run(&scripts::THROTTLE, &Args::of((name, limit.starts, limit.memory_ms(), take)))
    }
}
