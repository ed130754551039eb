//! All that the dashboard can change. Each action returns a sentence on what it did.

use super::query::{Invalid, Query};
use crate::core::ledger::FailedSearch;
use crate::core::manage::{self, Retried};
use crate::core::project::Project;
use crate::core::store::Store;
use anyhow::{Result, bail};

pub type Action = fn(&Project, &Store, &Query) -> Result<String>;

pub fn named(name: &str) -> Option<Action> {
    Some(match name {
        "retry" => retry,
        "forget" => forget,
        "pause" => |_, store, query| set_paused(store, query, true),
        "resume" => |_, store, query| set_paused(store, query, false),
        _ => return None,
    })
}

/// One job, or a group between the ids that the page showed, so that a failure which nobody has seen is left alone.
fn chosen(query: &Query) -> Result<FailedSearch<'_>> {
    let (uuid, min_id, max_id) = (query.get("uuid"), query.number("from")?, query.number("to")?);
    if uuid.is_none() && (min_id.is_none() || max_id.is_none() || query.get("class").is_none()) {
        bail!(Invalid("no job is named: give `uuid`, or a group's `class`, `cause`, `from` and `to`".into()));
    }
    Ok(FailedSearch { uuid, min_id, max_id, ..FailedSearch::default() })
}

fn jobs(count: u64) -> String {
    format!("{count} {}", if count == 1 { "job" } else { "jobs" })
}

fn retry(project: &Project, store: &Store, query: &Query) -> Result<String> {
    let (mut queued, mut duplicates) = (0, 0);
    manage::retry_failed(project, store, &query.filter(), &chosen(query)?, |_, result| {
        *(if result == Retried::Queued { &mut queued } else { &mut duplicates }) += 1;
        Ok(())
    })?;
    let mut sentence = format!("Put {} back on the queue.", jobs(queued));
    if duplicates > 0 {
        sentence += &format!(" {} stayed among the failed, being unique and already queued.", jobs(duplicates));
    }
    Ok(sentence)
}

fn forget(project: &Project, store: &Store, query: &Query) -> Result<String> {
    Ok(format!("Forgot {}.", jobs(manage::forget_failed(project, store, &query.filter(), &chosen(query)?)?)))
}

fn set_paused(store: &Store, query: &Query, is_paused: bool) -> Result<String> {
    let queue = if query.get("all").is_some() { None } else { Some(query.require("queue")?) };
    manage::set_paused(store, queue, is_paused)?;
    Ok(format!("{} {}.", if is_paused { "Paused" } else { "Resumed" }, queue.unwrap_or("all queues")))
}
