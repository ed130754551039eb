//! How each queue and each worker is doing.

use crate::core::broker::Depth;
use crate::core::clock::Seconds;
use crate::core::coord::{Presence, cache};
use crate::core::payload::Name;
use crate::core::project::{Catalog, Project};
use crate::core::rules::{Liveness, Verdict, WorkerRecord};
use crate::core::store::{Home, Store};
use anyhow::Result;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Throughput is that of this much of the past.
const RECENT_MS: i64 = 300_000;
/// One job that has just ended does not make a rate.
const SHORTEST_SPAN_MS: i64 = 10_000;

/// Up to `oldest_pending`, the keys are those of artisan's `queue:monitor --json`.
#[derive(Debug, Serialize)]
pub struct QueueReport {
    pub connection: String,
    pub queue: Name,
    pub size: u64,
    pub pending: u64,
    pub delayed: u64,
    pub reserved: u64,
    pub oldest_pending: Option<Seconds>,
    /// Of the job that has been ready longest.
    pub wait_seconds: Option<Seconds>,
    pub failed: u64,
    pub per_minute: f64,
    /// For the ready and running jobs at the present rate, if none is added.
    pub drain_seconds: Option<Seconds>,
    pub paused: bool,
    /// Ours alone: artisan's leave no record.
    pub workers: usize,
    #[serde(skip)]
    pub is_wait_unknown: bool,
    #[serde(skip)]
    pub missing_table: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct WorkerReport {
    #[serde(flatten)]
    pub record: WorkerRecord,
    pub is_gone: bool,
    #[serde(skip)]
    pub liveness: Liveness,
}

pub fn report_workers(store: &Store) -> Result<Vec<WorkerReport>> {
    let mut records = store.roster.workers()?;
    records.sort_by_key(|record| (record.started_at, record.pid));
    let report = |record: WorkerRecord| {
        let liveness = Presence::liveness(&store.connection.location, &record.id);
        let is_gone = record.verdict(liveness, store.longest_silence(), store.broker.now()) != Verdict::Present;
        WorkerReport { is_gone, liveness, record }
    };
    Ok(records.into_iter().map(report).collect())
}

/// Reports on these queues in this order, or given none, on all that are known, the longest wait first.
pub fn report_queues(project: &Project, store: &Store, named: &[&str]) -> Result<Vec<QueueReport>> {
    let connection = &store.connection.name;
    let (failed, rates) = (store.ledger.failed.count_by_queue(connection)?, rates_per_minute(store)?);
    let workers = report_workers(store)?;
    let served: Vec<_> = workers.iter().filter(|it| !it.is_gone).flat_map(|it| it.record.queues.split(',')).collect();

    let check = |queue: &str| store.broker.capabilities().check_queue(queue);
    named.iter().copied().try_for_each(check)?;
    let mut names: Vec<Name> = named.iter().map(Name::new).collect();
    if named.is_empty() {
        let mut known = declared_queues(project, store);
        known.extend(store.broker.queues()?);
        known.extend(failed.keys().chain(rates.keys()).cloned().chain(served.iter().map(Name::new)));
        names.extend(known.into_iter().filter(|name| !name.is_empty() && check(name).is_ok()));
    }
    let (are_all_paused, keys) = (are_all_paused(store)?, names.iter().map(|name| cache::paused_key(connection, name)));
    let flags = store.flags.get(&keys.collect::<Vec<_>>())?;

    let table = if let Home::Table(table) = &store.home { Some(table) } else { None };
    let mut reports = Vec::new();
    for (queue, flag) in names.into_iter().zip(flags) {
        let stats = store.broker.count(&queue, Depth::Whole)?;
        let (paused, per_minute) = (are_all_paused || flag.is_some(), rates.get(&queue).copied().unwrap_or(0.0));
        let workers = served.iter().filter(|name| **name == queue).count();
        let drain_seconds = match stats.ready + stats.running {
            0 => Some(0),
            _ if paused || workers == 0 || per_minute == 0.0 => None,
            left => Some((left as f64 * 60.0 / per_minute).ceil() as Seconds),
        };
        let oldest_pending = stats.oldest_ready_since.filter(|_| !stats.is_wait_unknown);
        reports.push(QueueReport {
            connection: connection.clone(),
            size: stats.ready + stats.delayed + stats.running,
            pending: stats.ready,
            delayed: stats.delayed,
            reserved: stats.running,
            oldest_pending,
            wait_seconds: oldest_pending.map(|since| (store.broker.now() - since).max(0)),
            failed: failed.get(&queue).copied().unwrap_or(0),
            queue,
            per_minute,
            drain_seconds,
            paused,
            workers,
            is_wait_unknown: stats.is_wait_unknown,
            missing_table: table.filter(|table| !table.exists).map(|table| table.name.clone()),
        });
    }
    if named.is_empty() {
        reports.sort_by_key(|report| std::cmp::Reverse(report.wait_seconds));
    }
    Ok(reports)
}

pub fn are_all_paused(store: &Store) -> Result<bool> {
    Ok(store.flags.get(&[cache::ALL_PAUSED.into()])?[0].is_some())
}

/// The connection's default queue, and those that job files name on it.
fn declared_queues(project: &Project, store: &Store) -> BTreeSet<Name> {
    let catalog = Catalog::scanned(project);
    let named = catalog.found().filter_map(|file| {
        let is_here = file.connection.as_deref().unwrap_or(project.default_connection()) == store.connection.name;
        file.queue.as_ref().filter(|_| is_here).map(Name::new)
    });
    named.chain([Name::new(&store.connection.default_queue)]).collect()
}

/// Counted from each queue's first recent job, so that a drain that has just begun is not averaged with idleness.
fn rates_per_minute(store: &Store) -> Result<BTreeMap<Name, f64>> {
    let (now, mut totals) = (store.ledger.history.now_ms(), BTreeMap::new());
    for (queue, at_ms, tally) in store.ledger.history.tallies(&store.connection.name, now - RECENT_MS, 1000)? {
        totals.entry(queue).or_insert((at_ms, 0)).1 += tally.finished;
    }
    let rate =
        |first: i64, count: i64| (count as f64 * 600_000.0 / (now - first).max(SHORTEST_SPAN_MS) as f64).round() / 10.0;
    Ok(totals.into_iter().map(|(queue, (first, count))| (queue, rate(first, count))).collect())
}
