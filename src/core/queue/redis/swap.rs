//! The turn of a worker whose jobs are quick and go one at a time, for which `lua/swap.lua` is enough.

use super::settle::{Reply, Ticket};
use super::{Args, RedisQueue, scripts, stamp};
use crate::core::queue::{Intake, Queue};
use anyhow::Result;
use std::time::{Duration, Instant};

/// Only a full turn moves due jobs to their list and dates the worker's record.
const FULL_TURN_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Swaps {
    allowed_until: Option<Instant>,
    /// The job behind the last one that was reserved.
    behind: Option<Vec<u8>>,
    /// Whether the last such job did come next, as it seldom does beside other workers.
    was_foreseen: bool,
}

impl Swaps {
    /// To be told when each full turn began, unless it left jobs that a swap would trip over.
    pub fn allow_from(&mut self, began: Option<Instant>) {
        (self.allowed_until, self.behind) = (began.map(|began| began + FULL_TURN_EVERY), None);
    }

    pub fn are_allowed(&self) -> bool {
        self.allowed_until.is_some_and(|until| Instant::now() < until)
    }

    /// Ends the job of `ended` and reserves the next of its queue, as call `number`. `None` if it takes a full turn.
    pub fn run(
        &mut self,
        queue: &RedisQueue,
        (worker, number): (&str, u64),
        ended: &Ticket,
        intake: &mut dyn Intake,
    ) -> Result<Option<Reply>> {
        let (name, expected) = (ended.queue(), self.behind.take());
        let ticket = format!("{number}.0 - {name}");
        let args = Args::of((worker, number, queue.lease(), name, &ended.text, &ticket));
        let mut likely = expected.as_ref().filter(|_| self.was_foreseen);
        let jobs: Vec<Vec<u8>> = queue.client.run_while(&scripts::SWAP, &args, &mut || {
            likely.take().into_iter().for_each(|job| intake.prepare(stamp::read_job(name, job, queue.now()).0))
        })?;
        let mut jobs = jobs.into_iter();
        let Some(payload) = jobs.next() else { return Ok(None) };
        self.was_foreseen = expected.map_or(self.was_foreseen, |expected| expected == payload);
        self.behind = jobs.next();
        Ok(Some((Vec::new(), vec![(ticket, String::new(), payload, None)], Vec::new())))
    }
}
