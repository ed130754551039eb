//! The last quarter of an hour in steps, for charts.

use super::QueueReport;
use crate::core::clock::Seconds;
use crate::core::store::Store;
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;

const STEP: Seconds = 15;
const STEPS: usize = 60;

/// Each list has a figure per step, oldest first.
#[derive(Debug, Serialize)]
pub struct Trend {
    #[serde(serialize_with = "crate::core::clock::as_rfc3339")]
    pub start: Seconds,
    pub step: Seconds,
    pub wait: Vec<Seconds>,
    pub finished: Vec<i64>,
    pub errors: Vec<i64>,
}

/// The longest wait that was seen in each step. History tells of a wait only once it is over, and never of artisan's.
#[derive(Default)]
pub struct SeenWaits(BTreeMap<Seconds, Seconds>);

impl SeenWaits {
    /// Notes the waits in `queues`, and joins all that were seen with the history and the failed jobs.
    pub fn trend(&mut self, store: &Store, queues: &[QueueReport]) -> Result<Trend> {
        let (connection, current) = (&store.connection.name, store.ledger.history.now_ms() / 1000 / STEP * STEP);
        let start = current - STEP * (STEPS as Seconds - 1);
        let starts: Vec<_> = (start..=current).step_by(STEP as usize).collect();
        let seen = self.0.entry(current).or_default();
        *seen = queues.iter().filter_map(|queue| queue.wait_seconds).fold(*seen, Seconds::max);
        self.0 = self.0.split_off(&start);

        let wait = starts.iter().map(|at| self.0.get(at).copied().unwrap_or(0)).collect();
        let mut trend = Trend { start, step: STEP, wait, finished: vec![0; STEPS], errors: vec![0; STEPS] };
        for (_, at_ms, tally) in store.ledger.history.tallies(connection, start * 1000, STEP * 1000)? {
            let index = (((at_ms / 1000 - start) / STEP) as usize).min(STEPS - 1);
            trend.wait[index] = trend.wait[index].max(tally.longest_wait);
            trend.finished[index] += tally.finished;
            trend.errors[index] += tally.errors;
        }
        // Artisan's failures are only among the failed jobs, and those that were retried only in the history.
        let failing: Vec<_> = queues.iter().filter(|it| it.failed > 0).map(|it| it.queue.as_str()).collect();
        let failures = store.ledger.failed.count_from(connection, &failing, &starts)?;
        for (errors, failed) in trend.errors.iter_mut().zip(failures) {
            *errors = failed.max(*errors);
        }
        Ok(trend)
    }
}
