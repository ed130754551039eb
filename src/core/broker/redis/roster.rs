//! The hash of workers, beside a hash of tickets for each.

use super::ticket;
use crate::core::clock::Seconds;
use crate::core::coord::Roster;
use crate::core::redis::{Args, Client, scripts};
use crate::core::rules::WorkerRecord;
use anyhow::Result;

impl Roster for Client {
    fn workers(&self) -> Result<Vec<WorkerRecord>> {
        let found: Vec<(Seconds, String, Vec<String>)> = self.run(&scripts::WORKERS, &Args::default())?;
        let read = |(seen_at, record, tickets): (_, String, Vec<String>)| {
            let mut jobs: Vec<_> = tickets.iter().map(|text| ticket::read(text)).collect();
            jobs.sort_unstable();
            Ok(WorkerRecord { seen_at, jobs, ..serde_json::from_str(&record)? })
        };
        found.into_iter().map(read).collect()
    }

    fn announce(&self, worker: &WorkerRecord) -> Result<()> {
        self.run(&scripts::ANNOUNCE, &Args::of((&worker.id, serde_json::to_string(worker)?)))
    }

    fn reap(&self, worker: &WorkerRecord) -> Result<bool> {
        let args = Args::of((&worker.id, worker.seen_at, worker.jobs.len()));
        Ok(self.workers()?.contains(worker) && self.run(&scripts::REAP, &args)?)
    }

    fn retire(&self, worker: &WorkerRecord) -> Result<()> {
        while self.run(&scripts::RETIRE, &Args::of((&worker.id, Vec::from_iter(worker.queues.split(',')))))? {}
        Ok(())
    }
}
