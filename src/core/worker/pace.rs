//! When to look for jobs again.

use crate::core::db::Watch;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

/// The slow poll behind a watch, for changes that it misses.
const WATCHED_POLL: Duration = Duration::from_millis(250);
const UNWATCHED_POLL: Duration = Duration::from_millis(50);
const FIRST_ECHO: Duration = Duration::from_micros(40);

pub struct Pace {
    watch: Option<Box<dyn Watch>>,
    /// `--sleep`, the longest that we may go without looking.
    sleep: Duration,
    pub next_look: Instant,
    /// When the watch last signalled a change that may not be visible yet.
    signalled: Option<Instant>,
    /// Signals in a row that brought no job: the app is busy with its own tables.
    false_alarms: u32,
    deaf_until: Instant,
}

impl Pace {
    pub fn new(sleep: Duration) -> Self {
        let now = Instant::now();
        Self {
            watch: None,
            sleep: sleep.max(Duration::from_millis(10)),
            next_look: now,
            signalled: None,
            false_alarms: 0,
            deaf_until: now,
        }
    }

    /// Starts watching. A change may have come just before, so a look follows.
    pub fn watch(&mut self, watch: Option<Box<dyn Watch>>) {
        self.watch = watch;
        self.hear(Instant::now());
    }

    pub fn listening(&self, now: Instant) -> Option<BorrowedFd<'_>> {
        self.watch.as_ref().filter(|_| now >= self.deaf_until).map(|watch| watch.fd())
    }

    pub fn hear(&mut self, now: Instant) {
        self.watch.iter().for_each(|watch| watch.drain());
        self.signalled = self.watch.as_ref().is_some_and(|watch| watch.signals_early()).then_some(now);
        self.next_look = now;
        self.false_alarms += 1;
        self.deaf_until = now + Duration::from_micros(20) * self.false_alarms.saturating_sub(20).min(500);
    }

    pub fn found_jobs(&mut self) {
        self.false_alarms = 0;
    }

    /// Plans the next look after one that found no more. `due_in` is when a job that we know of becomes ready.
    pub fn found_none(&mut self, now: Instant, due_in: Option<Duration>) {
        let poll = if self.watch.is_some() { WATCHED_POLL } else { UNWATCHED_POLL }.min(self.sleep);
        // The writer is probably in its fsync: look again at growing intervals.
        let echo = self.signalled.map(|signalled| {
            ((now - signalled) / 2).max(FIRST_ECHO).max(self.deaf_until.saturating_duration_since(now))
        });
        let deaf = Some(self.deaf_until.saturating_duration_since(now)).filter(|left| !left.is_zero());
        self.next_look = now + [Some(poll), echo, deaf, due_in].into_iter().flatten().min().unwrap_or(poll);
    }
}
