//! When to look for jobs again.

use std::time::Duration;

/// The slow poll behind a watch, for changes that it misses.
const WATCHED_POLL: Duration = Duration::from_millis(250);
const UNWATCHED_POLL: Duration = Duration::from_millis(50);
const FIRST_ECHO: Duration = Duration::from_micros(40);

#[derive(Default)]
pub struct Pace {
    pub next_look: Duration,
    is_watched: bool,
    /// When the watch last signalled a change that may not be visible yet.
    signalled: Option<Duration>,
    /// Signals in a row that brought no job: the app is busy with its own tables.
    false_alarms: u32,
    pub deaf_until: Duration,
}

impl Pace {
    pub fn hear(&mut self, is_early: bool, now: Duration) {
        (self.is_watched, self.signalled, self.next_look) = (true, is_early.then_some(now), now);
        self.false_alarms += 1;
        self.deaf_until = now + Duration::from_micros(20) * self.false_alarms.saturating_sub(20).min(500);
    }

    pub fn found_jobs(&mut self) {
        self.false_alarms = 0;
    }

    /// Plans the next look after one that found no more. `due_in` is when a job that we know of becomes ready, and
    /// `sleep` the longest that we may go without looking.
    pub fn found_none(&mut self, now: Duration, due_in: Option<Duration>, sleep: Duration) {
        let poll =
            if self.is_watched { WATCHED_POLL } else { UNWATCHED_POLL }.min(sleep.max(Duration::from_millis(10)));
        let deaf = self.deaf_until.saturating_sub(now);
        // The writer is probably in its fsync: look again at growing intervals.
        let echo = self.signalled.map(|signalled| ((now - signalled) / 2).max(FIRST_ECHO).max(deaf));
        self.next_look = now
            + [echo, Some(deaf).filter(|left| !left.is_zero()), due_in].into_iter().flatten().fold(poll, Duration::min);
    }
}
