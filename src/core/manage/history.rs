//! What became of each attempt, and searching for it.

use super::filter::Filter;
use crate::core::clock::Seconds;
use crate::core::payload::Name;
use crate::core::project::{Catalog, Project};
use crate::core::store::Store;
use crate::core::upkeep::Entry;
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;

/// How many attempts are held back to be put in order.
const MOST_SORTED: usize = 10_000;

#[derive(Debug, Serialize)]
pub struct PastAttempt {
    pub connection: Name,
    pub queue: Name,
    #[serde(serialize_with = "crate::core::clock::as_rfc3339")]
    pub ended_at: Seconds,
    #[serde(flatten)]
    pub attempt: Entry,
}

struct Sieve<'f> {
    filter: &'f Filter,
    uuid: Option<&'f str>,
    /// That of the job file which the filter names.
    class: Option<String>,
}

impl Sieve<'_> {
    /// Text that the line of every match holds.
    fn needle(&self) -> Option<String> {
        let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let id = self.filter.model.as_ref().and_then(|model| Some(model.split_once(':')?.1));
        self.uuid.filter(is_plain).map(String::from).or(id.filter(is_plain).map(|id| format!(":{id}\"")))
    }

    fn passes(&self, attempt: &Entry) -> bool {
        let filter = self.filter;
        let is_wanted = |row: &Name| row.split_once(':').is_some_and(|(model, id)| filter.passes_model(model, &[id]));
        self.uuid.is_none_or(|uuid| attempt.uuid == uuid)
            && filter.since.is_none_or(|since| attempt.ended_at_ms / 1000 >= since)
            && (filter.passes_name(&attempt.job) || self.class.as_deref() == Some(&attempt.job))
            && (filter.error.is_none() || attempt.error.as_ref().is_some_and(|error| filter.passes_error(error)))
            && (filter.model.is_none() || attempt.models.iter().any(is_wanted))
    }
}

/// Streams attempts, newest first, until `each` returns false. Returns how many others in that time were only counted.
pub fn each_attempt(
    project: &Project,
    store: &Store,
    filter: &Filter,
    uuid: Option<&str>,
    mut each: impl FnMut(PastAttempt) -> Result<bool>,
) -> Result<u64> {
    let class =
        filter.job.as_ref().and_then(|job| Catalog::named(project, job).ok()).map(|file| file.class.to_string());
    let sieve = Sieve { filter, uuid, class };
    let needle = sieve.needle();
    let (mut held, mut met, mut unlisted, mut wants_more) = (BTreeMap::new(), 0_i64, 0, true);
    store.ledger.history.each(filter.queue.as_deref(), needle.as_deref(), |written_ms, sheet| {
        // Sheets overlap in time, but none that follows has an attempt that ended after this one was written.
        while wants_more
            && (held.len() > MOST_SORTED || held.last_key_value().is_some_and(|((ended, _), _)| *ended >= written_ms))
            && let Some((_, attempt)) = held.pop_last()
        {
            wants_more = each(attempt)?;
        }
        if !wants_more || filter.since.is_some_and(|since| written_ms / 1000 < since) {
            return Ok(false);
        }
        unlisted += sheet.tally.unlisted as u64;
        let lines = String::from_utf8_lossy(&sheet.attempts);
        let candidates = lines.lines().rev().filter(|line| needle.as_ref().is_none_or(|text| line.contains(text)));
        for attempt in candidates.filter_map(|line| serde_json::from_str(line).ok()).filter(|it| sieve.passes(it)) {
            met += 1;
            let (connection, queue) = (sheet.connection.clone(), sheet.queue.clone());
            let ended_ms = attempt.ended_at_ms;
            held.insert((ended_ms, -met), PastAttempt { connection, queue, ended_at: ended_ms / 1000, attempt });
        }
        Ok(true)
    })?;
    while wants_more && let Some((_, attempt)) = held.pop_last() {
        wants_more = each(attempt)?;
    }
    Ok(unlisted)
}
