//! The jobs table: what its columns mean, whichever program wrote them.

use crate::core::clock::{self, Seconds};
use crate::core::coord::cache::{Cache, Flag};
use crate::core::db::{Db, Dialect, Param, Row};
use crate::core::payload::Name;
use crate::core::rules::{Job, NewJob, RESERVATION_LEAD, lull_length};
use crate::core::tables::Table;
use anyhow::Result;
use compact_str::format_compact;
use foldhash::HashMap;
use std::{rc::Rc, time::Duration};

/// No time in seconds is this large, and none in a smaller unit is smaller.
pub const BEYOND_SECONDS: i64 = 100_000_000_000;

#[derive(Clone)]
pub struct Jobs {
    pub db: Db,
    pub table: Table,
    pub retry_after: Seconds,
    pub lull: Seconds,
    /// Expressions that give whole seconds.
    pub reserved_at: String,
    pub available_at: String,
    /// What `read` takes, before the payload.
    pub columns: String,
    /// The SQL of `Job::state` being ready or expired, over `params`.
    pub is_free: String,
    notes: Rc<dyn Cache>,
}

/// Other programs write fractions, smaller units and dates.
fn seconds(column: &str, dialect: Dialect) -> String {
    let (date, end) = match dialect {
        Dialect::Sqlite => (format!("when {column} glob '????-??-??*' then unixepoch({column})"), "integer"),
        Dialect::Mysql => {
            (format!("when {column} between 19700101000000 and 99991231235959 then unix_timestamp({column})"), "signed")
        }
        Dialect::Postgres => (String::new(), "bigint"),
    };
    let floor = if dialect == Dialect::Sqlite { "" } else { "floor" };
    format!(
        "cast({floor}(coalesce(case when {column} < {BEYOND_SECONDS} then {column} {date} \
         when {column} + 0 >= 1e17 then {column} / 1e9 when {column} + 0 >= 1e14 then {column} / 1e6 \
         when {column} + 0 >= 1e11 then {column} / 1e3 else {column} end, 0)) as {end})"
    )
}

impl Jobs {
    pub fn new(table: Table, retry_after: Duration, notes: Rc<dyn Cache>) -> Self {
        let (db, dialect) = (table.db.clone(), table.db.dialect());
        let [reserved, available_at, created_at] =
            ["reserved_at", "available_at", "created_at"].map(|it| seconds(it, dialect));
        let or_empty = if dialect == Dialect::Sqlite { " or reserved_at = ''" } else { "" };
        let is_unreserved = format!("(reserved_at is null{or_empty} or reserved_at = 0 and attempts = 0)");
        let reserved_at = format!("case when {is_unreserved} then null else {reserved} end");
        // A dead worker's jobs wait this much longer for whoever cannot see that it died.
        let lull = if dialect == Dialect::Sqlite { lull_length(retry_after).as_secs() } else { 0 };
        Self {
            columns: format!("id, attempts, {reserved_at}, {available_at}, {created_at}"),
            is_free: format!("case when {is_unreserved} then {available_at} <= ?2 else {reserved} <= ?3 end"),
            retry_after: clock::whole_seconds(retry_after),
            lull: lull as Seconds,
            db,
            table,
            reserved_at,
            available_at,
            notes,
        }
    }

    pub fn params<'p>(&self, queue: &'p str, now: Seconds) -> [Param<'p>; 3] {
        [queue.into(), now.into(), (now - self.retry_after).into()]
    }

    pub fn reservation_date(&self) -> Seconds {
        self.db.now() + RESERVATION_LEAD + self.lull
    }

    /// These rows without their payloads. With `lock`, nobody can change them until the transaction ends.
    pub fn find(&self, ids: &[i64], lock: bool) -> Result<HashMap<i64, Job>> {
        let (dialect, mut rows) = (self.db.dialect(), HashMap::default());
        let (table, locking) = (dialect.by_key(&self.table.quoted), if lock { dialect.for_update() } else { "" });
        self.for_ids(ids, |test, id| {
            let sql = format!("select {}, null from {table} where {test} order by id{locking}", self.columns);
            rows.extend(self.db.rows(&sql, &[id], |row| (row.int(0), read(row, Name::default())))?);
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn insert(&self, jobs: &[NewJob]) -> Result<()> {
        let rows = jobs.iter().map(|job| {
            let (queue, payload) = (Param::Text(&job.queue), Param::RawText(&job.payload));
            [queue, payload, Param::Int(0), job.available_at.into(), job.created_at.into()]
        });
        self.table.send_rows("queue, payload, attempts, available_at, created_at", &Vec::from_iter(rows))?;
        if jobs.is_empty() { Ok(()) } else { self.db.notify() }
    }

    /// `changes` may use `?2`, which is `time`.
    pub fn update(&self, ids: &[i64], changes: &str, time: Seconds) -> Result<()> {
        let table = self.db.dialect().by_key(&self.table.quoted);
        self.for_ids(ids, |test, id| {
            self.db.send(&format!("update {table} set {changes} where {test}"), &[id, time.into()])
        })
    }

    pub fn delete(&self, ids: &[i64]) -> Result<()> {
        let table = &self.table.quoted;
        self.for_ids(ids, |test, id| match self.db.dialect() {
            // Only this form takes an index, and MariaDB obeys only if the statement reads a column outside it.
            dialect @ Dialect::Mysql if ids.len() > 1 => {
                let sql = format!("delete {table} from {} where {test} and attempts = attempts", dialect.by_key(table));
                self.db.send(&sql, &[id])
            }
            _ => self.db.send(&format!("delete from {table} where {test}"), &[id]),
        })
    }

    /// Calls `run` with a test for these ids and its `?1`, unless there are none.
    fn for_ids(&self, ids: &[i64], run: impl FnOnce(&str, Param) -> Result<()>) -> Result<()> {
        match ids {
            [] => Ok(()),
            [id] => run("id = ?1", (*id).into()),
            _ => run(&self.db.dialect().is_in("id", 1), Param::Ints(ids)),
        }
    }

    fn released_key(&self) -> String {
        format!("claimtag:released-until:{}", self.table.name)
    }

    /// The last time at which a released job becomes ready, which tells `--drain` what is worth waiting for.
    pub fn released_until(&self) -> Result<Seconds> {
        Ok(if let [Some(Flag::Number(until))] = self.notes.get(&[self.released_key()])?[..] { until } else { 0 })
    }

    pub fn note_release(&self, until: Seconds) -> Result<()> {
        match until > self.released_until()? {
            true => self.notes.put(&self.released_key(), Flag::Number(until), until - self.db.now() + 1),
            false => Ok(()),
        }
    }
}

/// Reads `Jobs::columns` and then the payload.
pub fn read(row: &dyn Row, queue: Name) -> Job {
    Job {
        id: row.int(0),
        attempts: row.int(1).clamp(0, i32::MAX.into()) as u32,
        reserved_at: row.cell(2).as_int(),
        available_at: row.int(3),
        created_at: row.int(4),
        payload: row.cell(5).into_bytes().into(),
        queue,
        ..Job::default()
    }
}

/// A reservation is a row's id and its count of attempts, which any later claim changes.
pub fn reservation(job: &Job) -> (i64, u32) {
    (job.id, job.attempts - u32::from(job.is_spent))
}

pub fn lease((id, attempts): (i64, u32)) -> Name {
    format_compact!("{id}.{attempts}")
}

/// The name and the statement of each index that keeps claims quick behind many delayed jobs, and is missing.
/// Only delayed jobs enter the second index, so it costs the others nothing.
pub fn missing_indexes(table: &Table) -> Result<Vec<(String, String)>> {
    let indexes: &[_] = match table.db.dialect() {
        _ if !table.exists => &[],
        // MySQL has no partial indexes.
        Dialect::Mysql => &[("delayed", "(queue, available_at)")],
        _ => &[
            ("ready", "(queue, id) where available_at <= created_at"),
            ("delayed", "(queue, available_at) where available_at > created_at"),
        ],
    };
    let mut missing = Vec::new();
    for (name, definition) in indexes {
        let name = format!("claimtag_{}_{name}", table.name);
        let statement = format!("create index {} on {} {definition}", table.db.dialect().quote(&name), table.quoted);
        missing.extend((!table.db.has_index(&table.name, &name)?).then_some((name, statement)));
    }
    Ok(missing)
}
