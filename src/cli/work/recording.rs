//! Hands each attempt to the history on its way to the worker's lines.

use crate::core::handler::Channel;
use crate::core::manage::{Attempt, Ending, Recorder};
use crate::core::payload::Name;
use crate::core::queue::Queue;
use crate::core::rules::Decision;
use crate::core::worker::{Observer, Task};
use compact_str::format_compact;
use std::time::Duration;

const LONGEST_ERROR: usize = 500;

pub struct Recording<'a> {
    pub lines: &'a mut dyn Observer,
    pub recorder: &'a mut Recorder,
    pub queue: &'a dyn Queue,
}

fn ending(decision: Option<&Decision>) -> (Ending, Option<&String>) {
    match decision {
        None => (Ending::Lost, None),
        Some(Decision::Done) => (Ending::Done, None),
        Some(Decision::Discard(why)) => (Ending::Discarded, Some(why)),
        Some(Decision::Fail(error)) => (Ending::Failed, Some(error)),
        Some(Decision::Retry { error: Some(error), .. }) => (Ending::Retried, Some(error)),
        Some(Decision::Retry { error: None, .. } | Decision::Release { .. }) => (Ending::Released, None),
        Some(Decision::PutBack { why, .. }) => (Ending::PutBack, Some(why)),
    }
}

fn first_line(error: &str) -> String {
    error[..error.floor_char_boundary(LONGEST_ERROR)].lines().next().unwrap_or_default().into()
}

impl Observer for Recording<'_> {
    fn began(&mut self, queues: &[Name]) {
        self.lines.began(queues);
    }

    fn started(&mut self, task: &Task) {
        self.lines.started(task);
    }

    fn output(&mut self, channel: Channel, lines: &[u8]) {
        self.lines.output(channel, lines);
    }

    fn ended(&mut self, task: &Task, decision: Option<&Decision>, took: Duration) {
        self.lines.ended(task, decision, took);
        let (outcome, error) = ending(decision);
        let started_at = (self.queue.now_ms() - took.as_millis() as i64) / 1000;
        let wait_seconds = started_at.saturating_sub(task.job.available_at).max(0);
        self.recorder.note(&task.job.queue, outcome, wait_seconds, took, |ended_at_ms| {
            // What was encrypted must not be written down in the clear.
            let rows = if task.envelope.is_encrypted() { &[] } else { &task.rows[..] };
            Attempt {
                ended_at_ms,
                uuid: task.uuid.clone(),
                job: task.name().into(),
                attempt: task.job.attempts,
                outcome,
                wait_seconds,
                duration_ms: took.as_micros() as f64 / 1000.0,
                error: error.map(|error| first_line(error)),
                models: rows.iter().map(|(model, id)| format_compact!("{model}:{id}")).collect(),
            }
        });
    }

    fn paused(&mut self, queue: &str, is_paused: bool) {
        self.lines.paused(queue, is_paused);
    }

    fn flush(&mut self) {
        self.lines.flush();
    }

    fn record(&mut self) {
        self.recorder.write_if_due();
    }
}
