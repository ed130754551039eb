//! `claimtag_history`. A row is a sheet: all that one worker did on one queue since it last wrote.

use crate::core::db::{Access, Db, Param, Row};
use crate::core::payload::Name;
use crate::core::tables::{Table, Walk, all_given, hand_over};
use anyhow::Result;
use std::time::Duration;

/// About what a row takes besides its attempts.
const ROW_BYTES: i64 = 128;

#[derive(Clone)]
pub struct History {
    table: Table,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Jobs that left the queue: done, discarded or failed for good.
    pub finished: i64,
    /// Attempts that failed, whether or not another follows.
    pub errors: i64,
    /// Attempts that are counted but not listed.
    pub unlisted: i64,
    /// In seconds.
    pub longest_wait: i64,
}

#[derive(Debug, Default)]
pub struct Sheet {
    pub connection: Name,
    pub queue: Name,
    pub tally: Tally,
    /// A line of JSON each, oldest first.
    pub attempts: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: i64,
}

impl History {
    pub fn new(table: Table) -> Self {
        Self { table }
    }

    pub fn on(&self, db: Db) -> Self {
        Self::new(Table { db, ..self.table.clone() })
    }

    pub fn now_ms(&self) -> i64 {
        self.table.db.now_ms()
    }

    /// Adds these, and then deletes what is beyond `retention` if that is given.
    pub fn append(&self, sheets: &[Sheet], retention: Option<Retention>) -> Result<()> {
        let Table { db, quoted, .. } = &self.table;
        let insert = format!(
            "insert into {quoted} (written_ms, bytes_so_far, finished, errors, unlisted, longest_wait, connection, queue, attempts) \
             values (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)"
        );
        db.transaction(Access::Write, || {
            // A running total spares every worker from adding up the table.
            let last = format!("select bytes_so_far from {quoted} order by id desc limit 1");
            let (now, mut bytes) = (db.now_ms(), db.number(&last, &[])?.unwrap_or(0));
            for Sheet { connection, queue, tally, attempts } in sheets {
                bytes += ROW_BYTES + attempts.len() as i64;
                let numbers = [now, bytes, tally.finished, tally.errors, tally.unlisted, tally.longest_wait];
                let texts = [Param::Text(connection), Param::Text(queue), Param::RawText(attempts)];
                db.send(&insert, &[&numbers.map(Param::Int)[..], &texts].concat())?;
            }
            retention.map_or(Ok(()), |kept| self.prune(now - kept.age.as_millis() as i64, bytes - kept.bytes))
        })
    }

    fn prune(&self, written_ms: i64, bytes_so_far: i64) -> Result<()> {
        let Table { db, quoted, .. } = &self.table;
        // `+ 0` keeps the planner on the primary key, along which it meets only the rows that are to go.
        let sql =
            format!("select id from {quoted} where written_ms + 0 >= ?1 and bytes_so_far > ?2 order by id limit 1");
        match db.number(&sql, &[written_ms.into(), bytes_so_far.into()])? {
            Some(first_kept) => db.send(&format!("delete from {quoted} where id < ?1"), &[first_kept.into()]),
            None => Ok(()),
        }
    }

    /// Streams sheets, newest first, each with when it was written, until `each` returns false. `containing` passes
    /// over those that list all their attempts and lack that text.
    pub fn each(
        &self,
        queue: Option<&str>,
        containing: Option<&str>,
        mut each: impl FnMut(i64, Sheet) -> Result<bool>,
    ) -> Result<()> {
        let may_contain = format!("(unlisted > 0 or {})", self.table.db.dialect().contains("attempts", 2));
        let is_of_queue = self.table.equals("queue", 1);
        let tests: [(&str, Param); 2] = [(&is_of_queue, queue.into()), (&may_contain, containing.into())];
        let select = format!(
            "select id, written_ms, finished, errors, unlisted, longest_wait, connection, queue, attempts from {} where {}",
            self.table.quoted,
            all_given(&tests)
        );
        let params = &tests.map(|(_, param)| param);
        let read = |row: &dyn Row| {
            let (connection, queue, attempts) = (row.text(6).into(), row.text(7).into(), row.cell(8).into_bytes());
            let bytes = attempts.len();
            ((row.int(1), Sheet { connection, queue, tally: read_tally(row), attempts }), bytes)
        };
        let mut walk = Walk::new(select, true);
        while let Some(page) = walk.next(&self.table, params, read)?
            && hand_over(page, |(written_ms, sheet)| each(written_ms, sheet))?
        {}
        Ok(())
    }

    /// The tally of each queue in each step of time, with when that step began, oldest first.
    pub fn tallies(&self, connection: &str, since_ms: i64, step_ms: i64) -> Result<Vec<(Name, i64, Tally)>> {
        let sql = format!(
            "select {}, written_ms - written_ms % {step_ms}, sum(finished), sum(errors), sum(unlisted), max(longest_wait) \
             from {} where written_ms >= ?1 and connection = ?2 group by 2, 1 order by 2",
            self.table.exactly("queue"),
            self.table.quoted
        );
        self.table
            .rows(&sql, &[since_ms.into(), connection.into()], |row| (row.text(0).into(), row.int(1), read_tally(row)))
    }
}

fn read_tally(row: &dyn Row) -> Tally {
    Tally { finished: row.int(2), errors: row.int(3), unlisted: row.int(4), longest_wait: row.int(5) }
}
