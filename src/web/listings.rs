//! The first so many of each kind of thing.

use super::query::Query;
use crate::core::clock;
use crate::core::ledger::FailedSearch;
use crate::core::manage::{self, BatchView};
use crate::core::project::Project;
use crate::core::store::Store;
use crate::core::upkeep::job_name;
use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

/// Grouping reads each payload, so it takes only the newest failures unless it is asked for all.
const GROUPED: usize = 1000;

#[derive(Serialize)]
struct Page {
    items: Vec<Value>,
    has_more: bool,
    #[serde(skip)]
    limit: usize,
}

impl Page {
    fn new(query: &Query) -> Result<Self> {
        Ok(Self { items: Vec::new(), has_more: false, limit: query.limit()? })
    }

    /// Returns whether it fitted.
    fn add(&mut self, item: impl Serialize) -> Result<bool> {
        self.has_more = self.items.len() == self.limit;
        if !self.has_more {
            self.items.push(serde_json::to_value(item)?);
        }
        Ok(!self.has_more)
    }
}

pub fn jobs(project: &Project, store: &Store, query: &Query) -> Result<Value> {
    let (mut page, now) = (Page::new(query)?, store.broker.now());
    manage::each_waiting(project, store, &query.filter(), |job, envelope| {
        page.add(json!({
            "id": job.id, "uuid": job.uuid(envelope.as_ref()), "queue": job.queue, "job": job_name(envelope.as_ref()),
            "state": store.state_of(&job, now), "attempts": job.attempts,
            "available_at": clock::rfc3339(job.available_at),
        }))
    })?;
    Ok(json!(page))
}

pub fn failed(project: &Project, store: &Store, query: &Query) -> Result<Value> {
    let mut page = Page::new(query)?;
    let search = FailedSearch { min_id: query.number("from")?, max_id: query.number("to")?, ..FailedSearch::default() };
    manage::each_failed(project, store, &query.filter(), &search, |job| {
        page.add(json!({
            "uuid": job.uuid, "queue": job.queue, "job": manage::failed_name(&job),
            "failed_at": clock::respell(&job.failed_at, project.timezone(), clock::rfc3339),
            "error": manage::summary(&job.error),
        }))
    })?;
    Ok(json!(page))
}

pub fn causes(project: &Project, store: &Store, query: &Query) -> Result<Value> {
    let (mut page, most) = (Page::new(query)?, query.get("all").map_or(GROUPED, |_| usize::MAX));
    let (groups, has_older) = manage::group_failed(project, store, &query.filter(), most)?;
    for group in groups.iter().take(page.limit + 1) {
        let mut item = json!(group);
        (item["from"], item["to"]) = (group.ids.0.into(), group.ids.1.into());
        page.add(item)?;
    }
    let mut answer = json!(page);
    answer["only_newest"] = has_older.then_some(most).into();
    Ok(answer)
}

pub fn history(project: &Project, store: &Store, query: &Query) -> Result<Value> {
    let mut page = Page::new(query)?;
    let unlisted =
        manage::each_attempt(project, store, &query.filter(), query.get("uuid"), |attempt| page.add(attempt))?;
    let mut answer = json!(page);
    answer["unlisted"] = unlisted.into();
    Ok(answer)
}

pub fn batches(store: &Store, query: &Query) -> Result<Value> {
    let mut page = Page::new(query)?;
    store.ledger.batches.each(Some(page.limit as u64 + 1), |batch| page.add(BatchView::of(&batch)))?;
    Ok(json!(page))
}

pub fn workers(store: &Store) -> Result<Value> {
    let describe = |worker: manage::WorkerReport| {
        let mut item = json!(worker);
        item["started_at"] = clock::rfc3339(worker.record.started_at).into();
        item["seen_at"] = clock::rfc3339(worker.record.seen_at).into();
        item
    };
    Ok(json!({"items": manage::report_workers(store)?.into_iter().map(describe).collect::<Vec<_>>()}))
}
