//! The workers of one connection. It is kept beside the broker's leases, so that the two change together.

use crate::core::rules::WorkerRecord;
use anyhow::Result;

pub trait Roster {
    fn workers(&self) -> Result<Vec<WorkerRecord>>;

    /// Records a worker, or that it is still here. Its jobs stay as they are.
    fn announce(&self, worker: &WorkerRecord) -> Result<()>;

    /// Forgets a worker and lets others take its jobs, unless it has been heard from since `worker` was read. Returns
    /// whether it did.
    fn reap(&self, worker: &WorkerRecord) -> Result<bool>;

    /// Forgets a worker that is leaving, unless it still holds jobs that others must recover.
    fn retire(&self, worker: &WorkerRecord) -> Result<()>;
}
