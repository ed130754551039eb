//! What becomes of a job after an attempt. Follows Laravel's `Worker`, except that waiting costs no try.

use super::exception::{MAX_ATTEMPTS, cancelled};
use crate::core::clock::Seconds;
use std::time::Duration;

const LONGEST_RELEASING: Seconds = 24 * 3600;

/// The worker's flags, which apply where neither the job file nor the envelope speaks.
#[derive(Clone, Debug)]
pub struct Defaults {
    pub tries: u32,
    pub backoff: Vec<Seconds>,
    pub timeout: Duration,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { tries: 1, backoff: Vec::new(), timeout: Duration::from_secs(60) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// 0 is unlimited.
    pub tries: u32,
    pub backoff: Vec<Seconds>,
    pub timeout: Option<Duration>,
    pub retry_until: Option<Seconds>,
    pub max_exceptions: Option<u32>,
    pub fail_on_timeout: bool,
    pub delete_when_missing_models: bool,
    /// When the job could first have run.
    pub ready_at: Seconds,
}

/// How an attempt ended. Errors read `Class: message`, with any detail on further lines.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Discarded(String),
    Error(String),
    TimedOut(String),
    /// An error that no retry can cure.
    Fail(String),
    /// The handler asked to be run again later.
    Released {
        after: Seconds,
    },
    /// Laravel has already decided on another attempt, and counts this one.
    RetriedByPhp {
        after: Seconds,
        error: Option<String>,
    },
    /// A command deleted it.
    Cleared,
    /// The job did not get its turn, through no fault of its own.
    PutBack {
        after: Seconds,
        why: String,
    },
}

/// Why a worker stops a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Shutdown,
    Cancelled,
    /// It is no longer ours.
    Lost,
}

impl Stop {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Shutdown => Outcome::put_back("the worker was told to stop at once"),
            Self::Cancelled => Outcome::Fail(cancelled("The job was cancelled while it ran.")),
            Self::Lost => Outcome::put_back("its reservation was lost"),
        }
    }
}

impl Decision {
    /// Whether the job leaves its queue.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Done | Self::Discard(_) | Self::Fail(_) | Self::Cleared)
    }
}

impl Outcome {
    pub fn put_back(why: impl Into<String>) -> Self {
        Self::PutBack { after: 0, why: why.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Done,
    Discard(String),
    /// Costs a try.
    Retry {
        after: Seconds,
        error: Option<String>,
    },
    Release {
        after: Seconds,
    },
    PutBack {
        after: Seconds,
        why: String,
    },
    Fail(String),
    Cleared,
}

impl Settings {
    /// Why attempt number `attempt` may not start, if so. `after_crash` says that the one before it never ended.
    pub fn refusal(&self, job: &str, attempt: u32, after_crash: bool, now: Seconds) -> Option<String> {
        let is_expired = self.retry_until.is_some_and(|until| now > until);
        let is_spent = self.retry_until.is_none() && self.tries > 0 && attempt > self.tries;
        let why = match (after_crash, is_expired) {
            (true, _) if is_expired || is_spent || self.has_thrown_too_often(attempt - 1) => {
                " Its worker died, or stopped responding, while it ran."
            }
            (_, true) => " Its time for retries has run out.",
            _ if is_spent => "",
            _ => return None,
        };
        Some(format!("{MAX_ATTEMPTS}: {job} has been attempted too many times.{why}"))
    }

    pub fn decide(&self, job: &str, outcome: Outcome, attempt: u32, now: Seconds) -> Decision {
        match outcome {
            Outcome::Done => Decision::Done,
            Outcome::Cleared => Decision::Cleared,
            Outcome::Discarded(why) => Decision::Discard(why),
            Outcome::Fail(error) => Decision::Fail(error),
            Outcome::TimedOut(error) if self.fail_on_timeout => Decision::Fail(error),
            Outcome::Error(error) | Outcome::TimedOut(error) if self.is_last(attempt, now) => Decision::Fail(error),
            Outcome::Error(error) | Outcome::TimedOut(error) => {
                Decision::Retry { after: self.backoff_after(attempt), error: Some(error) }
            }
            Outcome::Released { .. } if now >= self.retry_until.unwrap_or(self.ready_at + LONGEST_RELEASING) => {
                let limit = if self.retry_until.is_some() {
                    "its time for retries ran out"
                } else {
                    "24 hours had passed; set `retry_for` to allow longer"
                };
                Decision::Fail(format!(
                    "{MAX_ATTEMPTS}: {job} has been attempted too many times. It was released until {limit}."
                ))
            }
            Outcome::Released { after } => Decision::Release { after },
            Outcome::RetriedByPhp { after, error } => Decision::Retry { after, error },
            Outcome::PutBack { after, why } => Decision::PutBack { after, why },
        }
    }

    fn is_last(&self, attempt: u32, now: Seconds) -> bool {
        self.has_thrown_too_often(attempt)
            || self.retry_until.map_or(self.tries > 0 && attempt >= self.tries, |until| now >= until)
    }

    /// Releases give their try back, so every attempt that counts ended in an error and no counter is needed.
    fn has_thrown_too_often(&self, attempts: u32) -> bool {
        self.max_exceptions.is_some_and(|max| attempts >= max)
    }

    fn backoff_after(&self, attempt: u32) -> Seconds {
        self.backoff.get(attempt.saturating_sub(1) as usize).or(self.backoff.last()).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(tries: u32) -> Settings {
        let backoff = vec![10, 30];
        Settings { tries, backoff, ..Settings::default() }
    }

    fn wait_after_error(settings: &Settings, attempt: u32, now: Seconds) -> Option<Seconds> {
        match settings.decide("Job", Outcome::Error("E: no".into()), attempt, now) {
            Decision::Retry { after, .. } => Some(after),
            _ => None,
        }
    }

    #[test]
    fn the_last_backoff_repeats_until_tries_run_out() {
        let waits: Vec<_> = (1..=4).map(|attempt| wait_after_error(&settings(4), attempt, 0)).collect();
        assert_eq!(waits, [Some(10), Some(30), Some(30), None]);
        assert_eq!(wait_after_error(&settings(0), 1000, 0), Some(30));
    }

    #[test]
    fn retry_until_replaces_tries_but_not_max_exceptions() {
        let timed = Settings { retry_until: Some(100), max_exceptions: Some(9), ..settings(1) };
        assert_eq!(wait_after_error(&timed, 5, 99), Some(30));
        assert_eq!(wait_after_error(&timed, 5, 100), None);
        assert_eq!(wait_after_error(&timed, 9, 0), None);
        assert_eq!(timed.refusal("Job", 5, false, 100), None);
        assert!(timed.refusal("Job", 1, false, 101).is_some());
    }

    #[test]
    fn releases_end_after_a_day() {
        let decide = |now| settings(1).decide("Job", Outcome::Released { after: 5 }, 1, now);
        assert_eq!(decide(LONGEST_RELEASING - 1), Decision::Release { after: 5 });
        assert!(matches!(decide(LONGEST_RELEASING), Decision::Fail(_)));
    }

    #[test]
    fn a_crash_counts_as_a_try() {
        assert!(settings(1).refusal("Job", 2, true, 0).unwrap().contains("worker died"));
        assert_eq!(settings(2).refusal("Job", 2, true, 0), None);
    }
}
