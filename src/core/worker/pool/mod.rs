//! The handler processes of one worker. At most `slots` of them are at work at once.

mod capacity;
mod pump;
mod start;

pub use capacity::Capacity;

use super::Task;
use super::runner::{Kind, Omen, Runner, Stop};
use crate::core::handler::Launcher;
use crate::core::handler::warden::{self, Warden};
use crate::core::project::{JobFile, Stamp};
use crate::core::queue::{Presence, Watched};
use crate::core::rules::Outcome;
use foldhash::HashMap;
use rustix::event::PollFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A deadline may be this stale in the presence file, which is well inside the warden's own slack.
const DEADLINE_DRIFT_MS: u64 = 250;

const QUICK: Duration = Duration::from_micros(200);

pub struct Pool {
    slots: usize,
    pub runners: Vec<Runner>,
    pub presence: Option<Presence>,
    warden: Option<Warden>,
    launcher: Option<Launcher>,
    /// Per job file, how many more jobs go one at a time, so that the one that crashed a server takes the blame alone.
    wary: HashMap<String, usize>,
    /// How many jobs a free slot took last time.
    appetite: usize,
    sizes: capacity::Sizes,
    last_answer_took: Duration,
    pub events: Vec<Event>,
}

pub enum Event {
    Ended(Box<Task>, Outcome),
    Omen(Rc<JobFile>, Omen),
    /// The PHP handler has booted, with these settings.
    Ready(serde_json::Value),
}

impl Pool {
    pub fn new(slots: usize) -> Self {
        Self {
            slots,
            runners: Vec::new(),
            presence: None,
            warden: None,
            launcher: None,
            wary: HashMap::default(),
            appetite: 1,
            sizes: Default::default(),
            last_answer_took: Duration::MAX,
            events: Vec::new(),
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.runners
            .iter()
            .filter(|runner| !matches!(runner.kind, Kind::Hook))
            .flat_map(|runner| runner.tasks.iter().map(|(task, _)| &**task))
    }

    /// The job or the `failed` command, if there is just one.
    pub fn only_task(&self) -> Option<&Task> {
        let mut tasks = self.runners.iter().flat_map(|runner| &runner.tasks);
        tasks.next().filter(|_| tasks.next().is_none()).map(|(task, _)| &**task)
    }

    pub fn free_slots(&self) -> usize {
        self.slots.saturating_sub(self.runners.iter().filter(|runner| !runner.tasks.is_empty()).count())
    }

    pub fn is_busy(&self) -> bool {
        self.free_slots() < self.slots
    }

    /// Whether the last job was a server's, which answered almost at once.
    pub fn was_quick(&self) -> bool {
        self.last_answer_took < QUICK
    }

    /// Whether one server is at work, and is likely to answer almost at once.
    pub fn is_quick(&self) -> bool {
        self.was_quick() && self.slots - self.free_slots() == 1
    }

    /// Takes servers whose script has been edited out of service.
    pub fn retire_edited(&mut self) {
        for server in self.runners.iter_mut().filter_map(Runner::server) {
            server.is_retiring |= server.scripts.iter().any(|(path, stamp)| Stamp::of(path) != *stamp);
        }
    }

    /// Tells the warden of deadlines that have moved, and then gives servers their input.
    pub fn feed(&mut self) {
        for runner in &mut self.runners {
            if runner.deadline.abs_diff(runner.watched_deadline) > DEADLINE_DRIFT_MS
                && let Some(presence) = &self.presence
            {
                presence.file.watch(runner.index, Watched { group: runner.process.id(), deadline: runner.deadline });
                runner.watched_deadline = runner.deadline;
            }
            runner.process.feed();
            if runner.tasks.is_empty() && !runner.is_open() {
                runner.dismiss();
            }
        }
    }

    pub fn stop_where(&mut self, why: impl Fn(&Task) -> Option<Stop>) {
        for runner in self.runners.iter_mut().filter(|runner| !runner.process.has_exited()) {
            if let Some(why) = runner.tasks.iter().find_map(|(task, _)| why(task)) {
                runner.stop(why);
            }
        }
    }

    pub fn retire_all(&mut self) {
        self.runners.iter_mut().filter_map(Runner::server).for_each(|server| server.is_retiring = true);
    }

    pub fn interests<'p>(&'p self, fds: &mut Vec<PollFd<'p>>) {
        self.runners.iter().for_each(|runner| runner.process.interests(fds));
    }

    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let timeouts = self
            .runners
            .iter()
            .filter(|runner| runner.deadline > 0 && runner.stopped.is_none() && !runner.process.has_exited());
        let timeout = timeouts
            .map(|runner| runner.deadline)
            .min()
            .map(|deadline| now + Duration::from_millis(deadline.saturating_sub(warden::now()).min(60_000)));
        self.runners.iter().filter_map(|runner| runner.process.wake_at(now)).chain(timeout).min()
    }
}
