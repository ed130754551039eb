//! What a worker tells its front end.

use super::Task;
use crate::core::handler::Channel;
use crate::core::payload::Name;
use crate::core::rules::Decision;
use std::collections::BTreeMap;
use std::time::Duration;

const FAILURES_KEPT: usize = 20;

pub trait Observer {
    fn began(&mut self, queues: &[Name]);
    /// `task.notes` holds what redeeming found.
    fn started(&mut self, task: &Task);
    /// Whole lines of a handler's stdout or stderr.
    fn output(&mut self, channel: Channel, lines: &[u8]);
    /// Called once the end is committed. `None` says that the job was no longer this worker's to end.
    fn ended(&mut self, task: &Task, decision: Option<&Decision>, took: Duration);
    fn paused(&mut self, queue: &str, is_paused: bool);
    /// The worker is about to wait.
    fn flush(&mut self);
    /// A write to the database would disturb no job now, or no more than the worker's turns do.
    fn record(&mut self) {}
}

#[derive(Debug, Default)]
pub struct Summary {
    pub queues: Vec<Name>,
    pub done: u64,
    pub failed: u64,
    /// The job, the uuid and the error of the first few that failed.
    pub failures: Vec<(String, String, String)>,
    /// How many ready jobs of each class had no handler here.
    pub unhandled: BTreeMap<String, u64>,
    /// Whether something that the user must mend held jobs back. It has been reported already.
    pub had_problem: bool,
    /// Paused queues that hold jobs.
    pub paused: Vec<String>,
    /// Jobs were still ready, running, throttled or awaiting a retry.
    pub is_unfinished: bool,
    pub has_later_jobs: bool,
    pub attempts: u64,
}

impl Summary {
    pub(super) fn count(&mut self, task: &Task, decision: &Decision) {
        match decision {
            Decision::Done | Decision::Discard(_) => self.done += 1,
            Decision::Fail(error) => {
                self.failed += 1;
                if self.failures.len() < FAILURES_KEPT {
                    self.failures.push((
                        task.name().into(),
                        task.uuid.to_string(),
                        error.lines().next().unwrap_or_default().into(),
                    ));
                }
            }
            _ => {}
        }
    }
}
