//! Turns the decision on a job into everything that its store must do.

use super::{Task, desk::Desk};
use crate::core::clock::Seconds;
use crate::core::dispatch;
use crate::core::queue::cache::Flag;
use crate::core::queue::{End, Job, Settlement};
use crate::core::rules::{BatchStep, Decision, Outcome, exception};
use std::time::Duration;

/// An attempt whose end is waiting to be committed.
pub struct Ended {
    pub task: Box<Task>,
    pub decision: Decision,
    pub took: Duration,
}

impl Desk {
    pub fn decide(&self, task: &mut Task, mut outcome: Outcome, now: Seconds) -> Decision {
        if task.is_php()
            && let Some(max) = task.settings.max_exceptions.take()
            && let Outcome::TimedOut(error) | Outcome::Error(error) = &outcome
        {
            // A PHP job's releases count as attempts, so its exceptions have Laravel's own counter.
            let key = format!("job-exceptions:{}", task.uuid);
            let count = match self.store.flags.get(std::slice::from_ref(&key)).as_deref() {
                Ok([Some(Flag::Number(count))]) => count + 1,
                _ => 1,
            };
            let _ = self.store.flags.put(&key, Flag::Number(count), 86_400);
            if count >= max.into() {
                let _ = self.store.flags.forget(&key);
                outcome = Outcome::Fail(error.clone());
            }
        }
        if self.options.is_sync && matches!(outcome, Outcome::Released { .. } | Outcome::RetriedByPhp { .. }) {
            outcome = Outcome::Fail(format!(
                "{}: the job asked to run again later, which needs a queue: dispatch it without --sync",
                exception::HANDLER
            ));
        }
        task.settings.decide(task.name(), outcome, task.job.attempts, now)
    }

    pub fn settle(&mut self, mut task: Box<Task>, mut decision: Decision, now: Seconds) -> (Settlement, Ended) {
        let mut next = None;
        let is_continued_by_php = task.is_counted_by_php && !self.options.is_sync;
        if decision == Decision::Done && task.contents.links > 0 && !is_continued_by_php {
            match dispatch::next_link(
                &task.uuid,
                &task.envelope,
                &mut self.catalog,
                &self.keys,
                &self.store.connection,
                now,
            ) {
                Ok(link) => next = link.map(Box::new),
                Err(error) => {
                    decision = Decision::Fail(format!(
                        "{}: the job ran, but its chain cannot go on: {error:#}",
                        exception::PAYLOAD
                    ))
                }
            }
        }
        let (attempts, links) = (task.job.attempts, task.contents.links as i64);
        // A job without a uuid is known by its row, and so keeps it. It then keeps its place at the front too, and
        // must not hold that for ever.
        let again = |delay: Seconds, attempts: u32, is_free: bool| match task.envelope.uuid {
            None => End::PutBack { delay: delay.max((is_free || attempts > 25).into()), attempts },
            Some(_) => End::Requeue { delay, attempts, keep_created_at: is_free || task.envelope.created_at.is_none() },
        };
        let (end, step) = match &decision {
            Decision::Done => (End::Remove, Some(BatchStep::Succeeded(1))),
            Decision::Discard(_) => (End::Remove, Some(BatchStep::Succeeded(1 + links))),
            Decision::Fail(error) => (End::Fail(error.clone()), Some(BatchStep::Failed { links })),
            Decision::Retry { after, .. } => (again(*after, attempts, false), None),
            Decision::Release { after } => (again(*after, attempts - 1, true), None),
            Decision::PutBack { after, .. } => (End::PutBack { delay: *after, attempts: attempts - 1 }, None),
        };
        let is_final = step.is_some();
        let step = match (step, &task.batch) {
            (step, _) if !task.is_counted_by_php => step,
            (Some(step), Some(batch)) if batch.connection.is_some() => Some(BatchStep::CountedByPhp {
                stuck: if matches!(step, BatchStep::Failed { .. }) { 1 + links } else { 0 },
            }),
            _ => None,
        };
        // A lock with no known owner may be another job's by now, if this one has let go of it already.
        let has_let_go = task.is_counted_by_php || task.file.unique_until_processing && task.verdict.is_none();
        let unique = task.unique.take().filter(|lock| is_final && (lock.owner.is_some() || !has_let_go));
        let settlement = Settlement {
            job: Job { payload: std::mem::take(&mut task.job.payload), ..task.job.clone() },
            uuid: task.uuid.clone(),
            end,
            unlock: unique.into_iter().chain(task.overlap.clone()).collect(),
            next,
            batch: task.contents.batch_id.clone().zip(step),
        };
        (settlement, Ended { took: task.started.elapsed(), task, decision })
    }
}
