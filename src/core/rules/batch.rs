//! A batch's counters, with Laravel's meaning: a failed job stays pending, and `failed` never drops.

use crate::core::clock::Seconds;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callback {
    Then,
    Catch,
    Finally,
}

const FAILED_CALLBACK: i64 = 1 << 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchState {
    pub total: i64,
    pub pending: i64,
    pub failed: i64,
    /// Pending jobs that will not run unless someone retries them: the failed, and the links behind those.
    pub stuck: i64,
    pub allow_failures: bool,
    /// A bit for each callback that has been queued, and above those, how many callbacks are among the failed jobs.
    pub fired: i64,
    pub cancelled_at: Option<Seconds>,
    pub finished_at: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchStep {
    Added(i64),
    Succeeded(i64),
    /// One job failed, with so many links behind it.
    Failed {
        links: i64,
    },
    Retried {
        links: i64,
    },
    /// Laravel has moved its own counters, and so many more jobs are stuck.
    CountedByPhp {
        stuck: i64,
    },
    /// No member was on the queue while the counters stood at these values, so the rest will never report.
    Abandoned {
        pending: i64,
        stuck: i64,
    },
    CallbackFailed,
    CallbackRetried,
    Cancelled,
    Reopened,
}

impl Callback {
    pub const ALL: [Self; 3] = [Self::Then, Self::Catch, Self::Finally];
}

impl BatchState {
    /// Nothing of the batch is waiting or running.
    pub fn is_at_rest(&self) -> bool {
        self.pending <= self.stuck
    }

    fn have_members_succeeded(&self) -> bool {
        self.pending <= 0 && self.cancelled_at.is_none()
    }

    pub fn failed_callbacks(&self) -> i64 {
        self.fired / FAILED_CALLBACK
    }

    pub fn has_succeeded(&self) -> bool {
        self.have_members_succeeded() && self.failed_callbacks() == 0
    }

    pub fn status(&self) -> &'static str {
        match self {
            _ if self.cancelled_at.is_some() => "cancelled",
            _ if self.has_succeeded() => "succeeded",
            _ if self.is_at_rest() => "failed",
            _ => "running",
        }
    }

    pub fn apply(&mut self, step: BatchStep, now: Seconds) {
        match step {
            BatchStep::Added(count) => (self.total, self.pending) = (self.total + count, self.pending + count),
            BatchStep::Succeeded(count) => self.pending -= count,
            BatchStep::Failed { links } => {
                (self.failed, self.stuck) = (self.failed + 1, self.stuck + 1 + links);
                if !self.allow_failures {
                    self.apply(BatchStep::Cancelled, now);
                }
            }
            BatchStep::Retried { links } => self.stuck = (self.stuck - 1 - links).max(0),
            BatchStep::CountedByPhp { stuck } => self.stuck += stuck,
            BatchStep::Abandoned { pending, stuck } if (pending, stuck) == (self.pending, self.stuck) => {
                self.stuck = pending
            }
            BatchStep::Abandoned { .. } => {}
            BatchStep::CallbackFailed => self.fired += FAILED_CALLBACK,
            BatchStep::CallbackRetried => self.fired -= FAILED_CALLBACK * self.failed_callbacks().min(1),
            BatchStep::Cancelled => self.cancelled_at = self.cancelled_at.or(Some(now)),
            BatchStep::Reopened => self.cancelled_at = None,
        }
        let is_finished = self.is_at_rest() || self.cancelled_at.is_some();
        self.finished_at = self.finished_at.or(Some(now)).filter(|_| is_finished);
    }

    /// The callbacks that the counters have earned and that were not queued before.
    pub fn take_earned(&mut self) -> Vec<Callback> {
        let is_earned = |callback: &Callback| match callback {
            Callback::Then => self.have_members_succeeded(),
            Callback::Catch => self.failed > 0,
            Callback::Finally => self.is_at_rest(),
        };
        let earned: Vec<_> =
            Callback::ALL.into_iter().filter(is_earned).filter(|it| self.fired & (1 << *it as i64) == 0).collect();
        self.fired |= earned.iter().map(|callback| 1 << *callback as i64).sum::<i64>();
        earned
    }
}

#[cfg(test)]
mod tests {
    use super::{BatchStep::*, Callback::*, *};

    #[test]
    fn each_callback_is_earned_once_even_after_a_retry() {
        let mut batch = BatchState::default();
        let mut step = |step| {
            batch.apply(step, 7);
            (batch.take_earned(), batch.pending, batch.failed, batch.finished_at)
        };
        assert_eq!(step(Added(3)), (vec![], 3, 0, None));
        assert_eq!(step(Failed { links: 1 }), (vec![Catch], 3, 1, Some(7)));
        assert_eq!(step(Succeeded(1)), (vec![Finally], 2, 1, Some(7)));
        step(Reopened);
        assert_eq!(step(Retried { links: 1 }), (vec![], 2, 1, None));
        assert_eq!(step(Succeeded(2)), (vec![Then], 0, 1, Some(7)));
    }
}
