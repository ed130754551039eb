//! What a worker has done, and what it leaves behind.

use crate::core::payload::Name;
use crate::core::rules::{Decision, Report};

const FAILURES_KEPT: usize = 20;

#[derive(Debug, Default)]
pub struct Summary {
    pub attempts: u64,
    pub done: u64,
    pub failed: u64,
    /// The job, the uuid and the error of the first few that failed.
    pub failures: Vec<(Name, Name, String)>,
    /// Jobs were still ready, running, throttled or awaiting a retry.
    pub is_unfinished: bool,
    pub has_later_jobs: bool,
}

impl Summary {
    pub(super) fn count(&mut self, Report { attempt, decision, .. }: &Report) {
        match decision {
            Some(Decision::Done | Decision::Discard(_)) => self.done += 1,
            Some(Decision::Fail(error)) => {
                self.failed += 1;
                let first_line = || error.lines().next().unwrap_or_default().into();
                let is_kept = self.failures.len() < FAILURES_KEPT;
                self.failures.extend(is_kept.then(|| (attempt.name.clone(), attempt.uuid.clone(), first_line())));
            }
            _ => {}
        }
    }
}
