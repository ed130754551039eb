//! `job_batches`, and beside it `claimtag_batches` for what a batch of ours needs that Laravel's columns lack.

use super::failed::{FailedJobs, FailedSearch};
use crate::core::clock::Seconds;
use crate::core::db::{Dialect, Param, Row};
use crate::core::payload::php::{self, ArrayKey, Value};
use crate::core::payload::{Name, renew_retry_until};
use crate::core::rules::{BatchState, BatchStep, NewJob};
use crate::core::tables::{Table, hand_over};
use anyhow::Result;
use base64::prelude::*;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// Rewriting `failed_job_ids` for each failure would take quadratic time. Past this many, our batches bring it up to
/// date when they come to rest.
const LISTED_AT_ONCE: i64 = 64;
/// They list only this many, about 4 MB. A list that MySQL refused as too long would keep the batch from ever ending.
const MOST_LISTED: usize = 100_000;

const NEWEST_FIRST: &str = "order by b.created_at desc, b.id desc";

pub struct Batches {
    table: Table,
    extras: Table,
    select: String,
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub id: Name,
    pub name: Name,
    pub state: BatchState,
    pub created_at: Seconds,
    /// The queue connection of a batch that we made. `None` for one of Laravel's.
    pub connection: Option<String>,
    pub has_php_callbacks: bool,
}

/// A job that waits in `claimtag_batches` until the batch earns it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredCallback {
    pub queue: Name,
    pub payload: String,
    pub delay: Seconds,
    pub retry_for: Option<Seconds>,
}

impl StoredCallback {
    pub fn to_job(&self, now: Seconds) -> NewJob {
        let renewed =
            self.retry_for.and_then(|seconds| renew_retry_until(self.payload.as_bytes(), now + self.delay + seconds));
        NewJob::new(&self.queue, renewed.unwrap_or_else(|| self.payload.clone().into_bytes()), now, self.delay)
    }
}

impl Batches {
    pub fn new(table: Table, extras: Table) -> Self {
        let ours = if extras.exists {
            extras.quoted.as_str()
        } else {
            "(select '' as id, '' as connection, 0 as allow_failures, 0 as stuck, 0 as fired)"
        };
        let select = format!(
            "select b.id, b.name, b.total_jobs, b.pending_jobs, b.failed_jobs, b.created_at, b.cancelled_at, b.finished_at, \
             x.connection, x.allow_failures, x.stuck, x.fired, \
             case when x.id is null then b.options end, case when x.id is null then b.failed_job_ids end \
             from {} b left join {ours} x on x.id = b.id",
            table.quoted
        );
        Self { table, extras, select }
    }

    /// `callbacks` are in the order of `Callback::ALL`.
    pub fn create(
        &self,
        id: &str,
        name: &str,
        connection: &str,
        allow_failures: bool,
        callbacks: &[Option<StoredCallback>; 3],
    ) -> Result<()> {
        let Table { db, quoted, .. } = self.table.require()?;
        let option = allow_failures.then(|| (ArrayKey::from_text("allowFailures"), Value::Bool(true)));
        let options = Value::Array(Vec::from_iter(option)).to_bytes();
        let options = if db.dialect() == Dialect::Postgres { BASE64_STANDARD.encode(options).into() } else { options };
        db.execute(
            &format!("insert into {quoted} (id, name, total_jobs, pending_jobs, failed_jobs, failed_job_ids, options, created_at) values (?1, ?2, 0, 0, 0, '[]', ?3, ?4)"),
            &[id.into(), name.into(), Param::RawText(&options), db.now().into()],
        )?;
        db.execute(
            &format!("insert into {} (id, connection, allow_failures, stuck, fired, callbacks) values (?1, ?2, ?3, 0, 0, ?4)", self.extras.quoted),
            &[id.into(), connection.into(), i64::from(allow_failures).into(), (&serde_json::to_string(callbacks)?).into()],
        )
        .map(drop)
    }

    pub fn find(&self, id: &str) -> Result<Option<Batch>> {
        Ok(self.table.rows(&format!("{} where b.id = ?1", self.select), &[id.into()], read)?.pop())
    }

    /// The newest batch of this name.
    pub fn named(&self, name: &str) -> Result<Option<Batch>> {
        let sql = format!("{} where {} {NEWEST_FIRST} limit 1", self.select, self.table.equals("b.name", 1));
        Ok(self.table.rows(&sql, &[name.into()], read)?.pop())
    }

    /// Streams batches, newest first, until `each` returns false.
    pub fn each(&self, limit: Option<u64>, mut each: impl FnMut(Batch) -> Result<bool>) -> Result<()> {
        // No index has this order, and with a limit the database sorts only that many.
        let limit = limit.map(|limit| format!(" limit {}", limit.min(i64::MAX as u64))).unwrap_or_default();
        let sql = format!("select b.id from {} b {NEWEST_FIRST}{limit}", self.table.quoted);
        // No read stays open while `each` waits for a slow reader.
        for ids in self.table.rows(&sql, &[], |row| row.text(0))?.chunks(200) {
            let sql = format!("{} where {} {NEWEST_FIRST}", self.select, self.table.db.dialect().is_in("b.id", 1));
            let ids = Vec::from_iter(ids.iter().map(String::as_str));
            if !hand_over(self.table.rows(&sql, &[Param::Texts(&ids)], read)?, &mut each)? {
                break;
            }
        }
        Ok(())
    }

    /// In the open transaction, moves a batch on by these steps, each with the uuid of its job. Returns the callbacks
    /// that it earned, and whether it was cancelled just now.
    pub(super) fn advance(
        &self,
        id: &str,
        steps: &[(&str, BatchStep)],
        failed: &FailedJobs,
    ) -> Result<(Vec<StoredCallback>, bool)> {
        let Table { db, quoted, exists, .. } = &self.table;
        if *exists && db.dialect() != Dialect::Sqlite {
            db.send(&format!("select id from {quoted} where id = ?1{}", db.dialect().for_update()), &[id.into()])?;
        }
        let Some(batch) = self.find(id)? else { return Ok((Vec::new(), false)) };
        let (before, mut state, now) = (&batch.state, batch.state.clone(), db.now());
        steps.iter().for_each(|(_, step)| state.apply(*step, now));
        let earned = state.take_earned();
        db.send(
            &format!("update {quoted} set total_jobs = ?2, pending_jobs = ?3, failed_jobs = ?4, cancelled_at = ?5, finished_at = ?6 where id = ?1"),
            &[id.into(), state.total.into(), state.pending.into(), state.failed.into(), state.cancelled_at.into(), state.finished_at.into()],
        )?;
        self.list_failures(&batch, &state, steps, failed)?;

        let mut callbacks = Vec::new();
        if batch.connection.is_some() && (state.stuck, state.fired) != (before.stuck, before.fired) {
            let sql = format!("update {} set stuck = ?2, fired = ?3 where id = ?1", self.extras.quoted);
            db.send(&sql, &[id.into(), state.stuck.into(), state.fired.into()])?;
            if !earned.is_empty() {
                let sql = format!("select callbacks from {} where id = ?1", self.extras.quoted);
                let json = db.row(&sql, &[id.into()], |row| row.text(0))?;
                let mut stored: [Option<StoredCallback>; 3] = serde_json::from_str(&json.unwrap_or_default())?;
                callbacks.extend(earned.iter().filter_map(|callback| stored[*callback as usize].take()));
            }
        }
        Ok((callbacks, before.cancelled_at.is_none() && state.cancelled_at.is_some()))
    }

    fn list_failures(
        &self,
        batch: &Batch,
        state: &BatchState,
        steps: &[(&str, BatchStep)],
        failed: &FailedJobs,
    ) -> Result<()> {
        let Table { db, quoted, .. } = &self.table;
        let is_long = batch.connection.is_some() && state.failed > LISTED_AT_ONCE;
        let changes_list = |step: &BatchStep| matches!(step, BatchStep::Failed { .. } | BatchStep::Retried { .. });
        let mut uuids = Vec::<String>::new();
        if is_long && state.is_at_rest() && !batch.state.is_at_rest() {
            let search = FailedSearch { containing: Some(&batch.id), oldest_first: true, ..FailedSearch::default() };
            failed.each(&search, |job| {
                let is_member = crate::core::payload::Envelope::parse(&job.payload)
                    .is_ok_and(|envelope| envelope.batch_id.as_ref() == Some(&batch.id));
                uuids.extend(is_member.then_some(job.uuid));
                Ok(uuids.len() < MOST_LISTED)
            })?;
        } else if is_long && !batch.state.is_at_rest() || !steps.iter().any(|(_, step)| changes_list(step)) {
            return Ok(());
        } else if !is_long {
            let sql = format!("select failed_job_ids from {quoted} where id = ?1");
            let json = db.row(&sql, &[batch.id.as_str().into()], |row| row.text(0))?;
            uuids = serde_json::from_str(&json.unwrap_or_default()).unwrap_or_default();
            let changes: IndexMap<_, _> = steps.iter().filter(|(_, step)| changes_list(step)).copied().collect();
            uuids.retain(|listed| !changes.contains_key(listed.as_str()));
            let failures = changes.iter().filter(|(_, step)| matches!(step, BatchStep::Failed { .. }));
            uuids.extend(failures.map(|(uuid, _)| uuid.to_string()));
        }
        let sql = format!("update {quoted} set failed_job_ids = ?2 where id = ?1");
        db.send(&sql, &[batch.id.as_str().into(), (&serde_json::to_string(&uuids)?).into()])
    }

    pub fn forget(&self, ids: &[&str]) -> Result<()> {
        for table in [&self.table, &self.extras].into_iter().filter(|table| table.exists && !ids.is_empty()) {
            table.delete_listed("id", Param::Texts(ids))?;
        }
        Ok(())
    }
}

fn read(row: &dyn Row) -> Batch {
    let connection = Some(row.text(8)).filter(|name| !name.is_empty());
    let mut state = BatchState {
        total: row.int(2),
        pending: row.int(3),
        failed: row.int(4),
        cancelled_at: row.cell(6).as_int(),
        finished_at: row.cell(7).as_int(),
        allow_failures: row.int(9) != 0,
        stuck: row.int(10),
        fired: row.int(11),
    };
    let mut has_php_callbacks = false;
    if connection.is_none() {
        let stored = row.cell(12).into_bytes();
        let options = BASE64_STANDARD.decode(&stored).unwrap_or(stored);
        if let Ok(Value::Array(options)) = php::read(&options) {
            state.allow_failures = options.contains(&(ArrayKey::from_text("allowFailures"), Value::Bool(true)));
            let mut items = options.iter().flat_map(|(_, list)| list.items());
            has_php_callbacks =
                items.any(|item| matches!(item, Value::Object(_) | Value::Custom { .. } | Value::Array(_)));
        }
        state.stuck =
            serde_json::from_str::<Vec<serde::de::IgnoredAny>>(&row.text(13)).map_or(0, |list| list.len() as i64);
    }
    let (id, name) = (row.text(0).into(), row.text(1).into());
    Batch { id, name, state, created_at: row.int(5), connection, has_php_callbacks }
}
