//! `failed_jobs`.

use super::interface::Failure;
use crate::core::clock::{self, Seconds};
use crate::core::db::{Dialect, Param, Row};
use crate::core::payload::Name;
use crate::core::rules::SET_ASIDE;
use crate::core::tables::{Table, Walk, all_given, hand_over};
use anyhow::{Result, ensure};
use foldhash::HashSet;
use std::collections::BTreeMap;

pub struct FailedJobs {
    pub table: Table,
    zone: String,
}

#[derive(Clone, Debug)]
pub struct FailedJob {
    pub id: i64,
    pub uuid: String,
    pub connection: String,
    pub queue: String,
    pub payload: Vec<u8>,
    pub error: String,
    pub failed_at: String,
}

#[derive(Clone, Debug, Default)]
pub struct FailedSearch<'a> {
    pub uuid: Option<&'a str>,
    pub queue: Option<&'a str>,
    /// Text that the payload holds.
    pub containing: Option<&'a str>,
    pub since: Option<Seconds>,
    pub before: Option<Seconds>,
    pub min_id: Option<i64>,
    pub max_id: Option<i64>,
    pub oldest_first: bool,
    /// Leaves `payload` and `error` empty, and so unread.
    pub omits_texts: bool,
}

impl FailedJobs {
    pub fn new(table: Table, zone: &str) -> Self {
        Self { table, zone: zone.into() }
    }

    pub(super) fn record(&self, connection: &str, failures: &[Failure]) -> Result<()> {
        let Table { db, quoted, name, .. } = self.table.require()?;
        // The drivers would put U+FFFD in the place of what a server cannot hold as text.
        let fits = |payload: &[u8]| match db.dialect() {
            Dialect::Sqlite => true,
            dialect => str::from_utf8(payload).is_ok_and(|text| dialect == Dialect::Mysql || !text.contains('\0')),
        };
        ensure!(failures.iter().all(|it| fits(&it.job.payload)), "`{name}` cannot hold a payload that is not text");

        // Two jobs can carry one uuid. The second must not be lost, nor block the queue.
        let given: Vec<_> = failures.iter().map(|failure| failure.uuid).collect();
        let sql = format!("select uuid from {quoted} where {}", db.dialect().is_in("uuid", 1));
        let mut taken = HashSet::from_iter(db.rows(&sql, &[Param::Texts(&given)], |row| row.text(0).to_lowercase())?);
        let free =
            |uuid: &str| if taken.insert(uuid.to_lowercase()) { uuid.into() } else { uuid::Uuid::new_v4().to_string() };
        let (uuids, failed_at) =
            (Vec::from_iter(given.into_iter().map(free)), clock::datetime_in(db.now(), &self.zone));
        let rows = failures.iter().zip(&uuids).map(|(Failure { job, error, .. }, uuid)| {
            // A retry must go where workers look.
            let queue = job.queue.strip_prefix(SET_ASIDE).unwrap_or(&job.queue).into();
            let payload = Param::RawText(&job.payload);
            [uuid.into(), connection.into(), queue, payload, (*error).into(), (&failed_at).into()]
        });
        let columns = "uuid, connection, queue, payload, exception, failed_at";
        db.in_app_zone(|| self.table.send_rows(columns, &Vec::from_iter(rows)))
    }

    /// Hands `each` failed jobs, newest first, until it returns false.
    pub fn each(&self, search: &FailedSearch, mut each: impl FnMut(FailedJob) -> Result<bool>) -> Result<()> {
        self.each_page(search, |page| hand_over(page, &mut each))
    }

    /// The same a page at a time.
    pub fn each_page(&self, search: &FailedSearch, mut each: impl FnMut(Vec<FailedJob>) -> Result<bool>) -> Result<()> {
        self.with_tests(search, |tests, params| {
            let (texts, table) = (if search.omits_texts { "'', ''" } else { "payload, exception" }, &self.table.quoted);
            let select = format!("select id, uuid, connection, queue, {texts}, failed_at from {table} where {tests}");
            let mut walk = Walk::new(select, !search.oldest_first);
            while let Some(page) = self.table.db.in_app_zone(|| walk.next(&self.table, params, read))?
                && each(page)?
            {}
            Ok(())
        })
    }

    pub fn find(&self, uuid: &str) -> Result<Option<FailedJob>> {
        let mut found = None;
        let search = FailedSearch { uuid: Some(uuid), ..FailedSearch::default() };
        self.each(&search, |job| Ok(found.replace(job).is_some()))?;
        Ok(found)
    }

    /// How many there are, and the highest id among them.
    pub fn count(&self, search: &FailedSearch) -> Result<(u64, i64)> {
        self.with_tests(search, |tests, params| {
            let sql = format!("select count(*), max(id) from {} where {tests}", self.table.quoted);
            let counts =
                self.table.db.in_app_zone(|| self.table.rows(&sql, params, |row| (row.int(0) as u64, row.int(1))));
            Ok(counts?.pop().unwrap_or_default())
        })
    }

    pub fn newest_id(&self) -> Result<i64> {
        let sql = format!("select max(id) from {}", self.table.quoted);
        Ok(self.table.rows(&sql, &[], |row| row.int(0))?.pop().unwrap_or(0))
    }

    /// Those of these ids that are still there, in order, kept from others until the open transaction ends.
    pub fn lock(&self, ids: &[i64]) -> Result<Vec<i64>> {
        let (Table { db, quoted, .. }, dialect) = (&self.table, self.table.db.dialect());
        let sql =
            format!("select id from {quoted} where {} order by id{}", dialect.is_in("id", 1), dialect.for_update());
        db.rows(&sql, &[Param::Ints(ids)], |row| row.int(0))
    }

    pub fn count_by_queue(&self, connection: &str) -> Result<BTreeMap<Name, u64>> {
        let (queue, table) = (self.table.exactly("queue"), &self.table.quoted);
        let sql = format!("select {queue}, count(*) from {table} where connection = ?1 group by 1");
        let counts = self.table.rows(&sql, &[connection.into()], |row| (row.text(0).into(), row.int(1) as u64))?;
        Ok(counts.into_iter().collect())
    }

    /// How many failed from each of these rising times until the next. Naming the queues lets the index skip the older.
    pub fn count_from(&self, connection: &str, queues: &[&str], times: &[Seconds]) -> Result<Vec<i64>> {
        let starts: Vec<_> = times.iter().map(|time| clock::datetime_in(*time, &self.zone)).collect();
        let sql = format!(
            "select failed_at, count(*) from {} where connection = ?1 and {} and failed_at >= ?3 group by queue, failed_at",
            self.table.quoted,
            self.table.db.dialect().is_in("queue", 2)
        );
        let (mut counts, params) =
            (vec![0; times.len()], [connection.into(), Param::Texts(queues), starts.first().into()]);
        let count = |row: &dyn Row| {
            counts[starts.partition_point(|start| *start <= row.text(0)).saturating_sub(1)] += row.int(1)
        };
        self.table.db.in_app_zone(|| self.table.rows(&sql, &params, count)).map(|_| counts)
    }

    pub fn forget(&self, ids: &[i64]) -> Result<u64> {
        self.table.delete_listed("id", Param::Ints(ids))
    }

    fn with_tests<T>(&self, search: &FailedSearch, work: impl FnOnce(&str, &[Param]) -> Result<T>) -> Result<T> {
        let [since, before] =
            [search.since, search.before].map(|time| time.map(|time| clock::datetime_in(time, &self.zone)));
        let contains = self.table.db.dialect().contains("payload", 3);
        let queue = self.table.equals("queue", 2);
        let tests: [(&str, Param); 7] = [
            ("uuid = ?1", search.uuid.into()),
            (&queue, search.queue.into()),
            (&contains, search.containing.into()),
            ("failed_at >= ?4", since.as_ref().into()),
            ("failed_at <= ?5", before.as_ref().into()),
            ("id >= ?6", search.min_id.into()),
            ("id <= ?7", search.max_id.into()),
        ];
        work(&all_given(&tests), &tests.map(|(_, param)| param))
    }
}

fn read(row: &dyn Row) -> (FailedJob, usize) {
    let (payload, error) = (row.cell(4).into_bytes(), row.text(5));
    let ([uuid, connection, queue, failed_at], bytes) =
        ([1, 2, 3, 6].map(|at| row.text(at)), payload.len() + error.len());
    (FailedJob { id: row.int(0), uuid, connection, queue, payload, error, failed_at }, bytes)
}
