//! `failed_jobs`.

use crate::core::clock::{self, Seconds};
use crate::core::db::{Dialect, Param};
use crate::core::payload::Name;
use crate::core::queue::Settlement;
use crate::core::queue::tables::Table;
use crate::core::queue::walk::Walk;
use anyhow::{Result, ensure};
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
    pub limit: Option<usize>,
    /// Leaves `payload` and `error` empty, and so unread.
    pub omits_texts: bool,
}

impl FailedJobs {
    pub fn new(table: Table, zone: &str) -> Self {
        Self { table, zone: zone.into() }
    }

    /// `may_repeat` says that a failure may have been recorded already, by a worker that died before removing its job.
    pub(super) fn record(&self, connection: &str, failures: &[(&Settlement, &str)], may_repeat: bool) -> Result<()> {
        self.table.db.in_app_zone(|| self.insert(connection, failures, may_repeat))
    }

    fn insert(&self, connection: &str, failures: &[(&Settlement, &str)], may_repeat: bool) -> Result<()> {
        if failures.is_empty() {
            return Ok(());
        }
        let Table { db, quoted, name, .. } = self.table.require()?;
        let (columns, failed_at) =
            ("uuid, connection, queue, payload, exception, failed_at", clock::datetime_in(db.now(), &self.zone));
        let rows = failures.iter().map(|(Settlement { job, uuid, .. }, error)| {
            let (queue, payload) = (job.queue.as_str().into(), Param::RawText(&job.payload));
            [uuid.as_str().into(), connection.into(), queue, payload, (*error).into(), (&failed_at).into()]
        });
        let rows: Vec<_> = rows.collect();
        if self.table.insert_all_or_none(columns, &rows)? {
            return Ok(());
        }
        let insert = db.dialect().insert_if_new(&format!("{quoted} ({columns}) values (?1, ?2, ?3, ?4, ?5, ?6)"));
        for ((Settlement { job, uuid, .. }, _), row) in failures.iter().zip(rows) {
            let record = |uuid: &str| {
                let mut values = row;
                values[0] = uuid.into();
                let is_new = db.execute(&insert, &values)? > 0;
                // `insert ignore` cuts a value to fit, and the smallest column that an app might have is a `text`.
                if is_new && db.dialect() == Dialect::Mysql && job.payload.len() > u16::MAX.into() {
                    let kept = db.number(&format!("select length(payload) from {quoted} where uuid = ?1"), &values)?;
                    ensure!(
                        kept >= Some(job.payload.len() as i64),
                        "job {uuid} is too large for `{name}`: make its `payload` column longtext"
                    );
                }
                Ok(is_new)
            };
            // Two jobs can carry one uuid. The second must not be lost, nor block the queue.
            if !record(uuid)? && !may_repeat {
                ensure!(
                    record(&uuid::Uuid::new_v4().to_string())?,
                    "`{name}` refuses a new row: check its constraints"
                );
            }
        }
        Ok(())
    }

    /// Streams failed jobs, newest first, until `each` returns false. `each` must not use the database.
    pub fn each(&self, search: &FailedSearch, mut each: impl FnMut(FailedJob) -> Result<bool>) -> Result<()> {
        self.with_tests(search, |tests, params| {
            let texts = if search.omits_texts { "'', ''" } else { "payload, exception" };
            let columns = format!("id, uuid, connection, queue, {texts}, failed_at");
            let select = &format!("select {columns} from {} where {tests}", self.table.quoted);
            let walk = Walk { select, params, newest_first: !search.oldest_first, limit: search.limit, first_page: 16 };
            walk.run(&self.table, &mut |row| {
                each(FailedJob {
                    id: row.int(0),
                    uuid: row.text(1),
                    connection: row.text(2),
                    queue: row.text(3),
                    payload: row.cell(4).into_bytes(),
                    error: row.text(5),
                    failed_at: row.text(6),
                })
            })
        })
    }

    pub fn find(&self, uuid: &str) -> Result<Option<FailedJob>> {
        let mut found = None;
        self.each(&FailedSearch { uuid: Some(uuid), ..FailedSearch::default() }, |job| {
            Ok(found.replace(job).is_some())
        })?;
        Ok(found)
    }

    /// How many there are, and the highest id among them.
    pub fn count(&self, search: &FailedSearch) -> Result<(u64, i64)> {
        self.with_tests(search, |tests, params| {
            let sql = format!("select count(*), max(id) from {} where {tests}", self.table.quoted);
            Ok(self.table.rows(&sql, params, |row| (row.int(0) as u64, row.int(1)))?.pop().unwrap_or_default())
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
        let sql = format!("select queue, count(*) from {} where connection = ?1 group by queue", self.table.quoted);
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
        let mut counts = vec![0; times.len()];
        let params = [connection.into(), Param::Texts(queues), starts.first().into()];
        self.table.db.in_app_zone(|| {
            self.table.query(&sql, &params, &mut |row| {
                let failed_at = row.text(0);
                counts[starts.partition_point(|start| *start <= failed_at).saturating_sub(1)] += row.int(1);
                Ok(true)
            })
        })?;
        Ok(counts)
    }

    pub fn forget(&self, ids: &[i64]) -> Result<u64> {
        let Table { db, quoted, .. } = &self.table;
        match ids {
            [] => Ok(0),
            [id] => db.execute(&format!("delete from {quoted} where id = ?1"), &[(*id).into()]),
            _ => self.table.delete_listed("id", Param::Ints(ids)),
        }
    }

    fn with_tests<T>(&self, search: &FailedSearch, work: impl FnOnce(&str, &[Param]) -> Result<T>) -> Result<T> {
        let [since, before] =
            [search.since, search.before].map(|time| time.map(|time| clock::datetime_in(time, &self.zone)));
        let contains = self.table.db.dialect().contains("payload", 3);
        let tests: [(&str, Param); 7] = [
            ("uuid = ?1", search.uuid.into()),
            ("queue = ?2", search.queue.into()),
            (&contains, search.containing.into()),
            ("failed_at >= ?4", since.as_ref().into()),
            ("failed_at <= ?5", before.as_ref().into()),
            ("id >= ?6", search.min_id.into()),
            ("id <= ?7", search.max_id.into()),
        ];
        self.table
            .db
            .in_app_zone(|| work(&crate::core::queue::tables::all_given(&tests), &tests.map(|(_, param)| param)))
    }
}
