//! One job, wherever it is now, with the inspector's view of its payload.

use super::query::Query;
use crate::core::broker::Search;
use crate::core::clock;
use crate::core::db::Access;
use crate::core::dispatch::wait;
use crate::core::manage::{Inspector, TagReport};
use crate::core::model::Models;
use crate::core::payload::{Envelope, Step, Tag};
use crate::core::project::{Catalog, Project};
use crate::core::rules::Job;
use crate::core::store::Store;
use crate::core::upkeep::job_name;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::rc::Rc;

const LARGEST_SHOWN: usize = 1 << 20;

pub fn describe(project: &Rc<Project>, store: &Store, query: &Query) -> Result<Value> {
    let uuid = query.require("uuid")?;
    let (mut answer, payload) = if let Some(job) = store.ledger.failed.find(uuid)? {
        let failed_at = clock::respell(&job.failed_at, project.timezone(), clock::rfc3339);
        (json!({"state": "failed", "queue": job.queue, "failed_at": failed_at, "error": job.error}), job.payload.into())
    } else if let Some(job) = find_waiting(store, uuid, query.number("id")?)? {
        let state = store.state_of(&job, store.broker.now());
        (json!({"state": state, "queue": job.queue, "available_at": clock::rfc3339(job.available_at)}), job.payload)
    } else {
        return Ok(json!({"state": "gone"}));
    };
    answer["job"] = job_name(Envelope::parse(&payload).ok().as_ref()).into();
    match inspect(project, &payload) {
        Ok(inspection) => answer["payload"] = inspection,
        Err(error) => answer["unreadable"] = format!("{error:#}").into(),
    }
    Ok(answer)
}

/// The id spares a search, but changes when the job is retried.
fn find_waiting(store: &Store, uuid: &str, id: Option<i64>) -> Result<Option<Job>> {
    let is_it = |job: &Job| job.uuid(Envelope::parse(&job.payload).ok().as_ref()) == uuid;
    let found = id.map_or(Ok(None), |_| store.broker.find(Search { id, ..Search::default() }, is_it))?;
    if found.is_some() { Ok(found) } else { wait::find(store, uuid) }
}

fn inspect(project: &Rc<Project>, payload: &[u8]) -> Result<Value> {
    ensure!(payload.len() <= LARGEST_SHOWN, "it is over 1 MiB: read it with `claimtag payload:inspect`");
    let (models, catalog) = (Models::new(project.clone(), Access::Read), &mut Catalog::new(project));
    let found = Inspector { catalog, keys: None, models: Some(&models), shows_rows: false }.inspect(payload)?;
    // As text, since JavaScript would round large ids.
    let (args, context) = (serde_json::to_string_pretty(&found.args)?, serde_json::to_string_pretty(&found.context)?);
    Ok(json!({
        "bytes": found.bytes, "encrypted": found.encrypted, "tries": found.tries, "backoff": found.backoff,
        "timeout": found.timeout, "batch": found.batch, "args": args, "context": context, "warnings": found.warnings,
        "chained": found.chained.iter().map(|link| &link.job).collect::<Vec<_>>(),
        "tags": found.tags.iter().map(describe_tag).collect::<Vec<_>>(),
    }))
}

/// Its queries are only counted: those of relations bind values from the rows.
fn describe_tag(tag: &TagReport) -> Value {
    let path: Vec<_> = tag.path.iter().map(Step::to_string).collect();
    json!({
        "path": path.join("."), "rows": Tag::describe(tag.class.as_deref().unwrap_or("collection"), tag.id.as_slice()),
        "relations": tag.relations, "connection": tag.connection, "state": tag.state, "queries": tag.queries.len(),
    })
}
