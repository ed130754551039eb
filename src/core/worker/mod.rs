//! The worker: reserve, redeem, run, settle. One thread runs the loop, whatever the kind of handler or of stop.

mod chores;
mod controls;
mod desk;
mod intake;
mod keeper;
mod outcomes;
mod pace;
mod pool;
mod read_ahead;
mod report;
mod runner;
mod settle;
mod signals;
mod statements;
mod task;
mod troubles;
mod turn;

pub use report::{Observer, Summary};
pub use task::Task;

use super::payload::Name;
use super::project::Project;
use super::queue::{Consumer, Queue, Settlement, Store, WorkerRecord};
use super::rules::Defaults;
use anyhow::Result;
use runner::Stop;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(150);

#[derive(Clone, Default)]
pub struct Options {
    pub name: String,
    pub queues: Queues,
    pub slots: usize,
    pub until: Until,
    pub max_jobs: Option<u64>,
    pub max_time: Option<Duration>,
    pub defaults: Defaults,
    /// In bytes, for a handler that stays; 0 is no limit.
    pub memory: u64,
    pub sleep: Duration,
    pub rest: Duration,
    /// Work even in maintenance mode.
    pub force: bool,
    pub shows_queries: bool,
    /// For `dispatch --sync`: one attempt, and the limiters of the real queue.
    pub is_sync: bool,
    pub limits: Option<Rc<dyn Queue>>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Queues {
    /// The connection's default, then each that a job file with a handler names.
    #[default]
    Usual,
    /// These, then the usual, and then every other that has a job.
    All(Vec<Name>),
    Named(Vec<Name>),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Until {
    #[default]
    Stopped,
    /// No job has been ready for this long.
    Empty(Duration),
    /// No job is ready, running, throttled or awaiting a retry.
    Drained,
}

pub struct Worker<'o> {
    // The order of the first fields is the order in which they close.
    keeper: Option<keeper::Keeper>,
    pool: pool::Pool,
    consumer: Box<dyn Consumer>,
    id: String,
    desk: desk::Desk,
    sql: statements::SqlJobs,
    troubles: troubles::Troubles,
    controls: controls::Controls,
    signals: signals::Signals,
    pace: pace::Pace,
    chores: chores::Chores,
    observer: &'o mut dyn Observer,
    queues: Vec<Name>,
    /// `queues` without the paused.
    open_queues: Vec<Name>,
    /// Ends that are waiting to be committed, in step with `ended`.
    settlements: Vec<Settlement>,
    ended: Vec<settle::Ended>,
    hooks: VecDeque<(Box<Task>, String)>,
    turns: turn::State,
    php: outcomes::Php,
    unanswered: outcomes::Unanswered,
    summary: Summary,
    started: Instant,
    is_stopping: bool,
    fatal: Option<anyhow::Error>,
}

impl<'o> Worker<'o> {
    pub fn new(project: Rc<Project>, store: Store, options: Options, observer: &'o mut dyn Observer) -> Result<Self> {
        // Seeded by the system already.
        let id = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
        let mut desk = desk::Desk::new(project, store, options);
        let queues = chores::queues(&mut desk)?;
        let record = WorkerRecord {
            id: id.clone(),
            name: desk.options.name.clone(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            pid: std::process::id().into(),
            queues: queues.join(","),
            slots: desk.options.slots as i64,
            started_at: desk.store.queue.now(),
            ..WorkerRecord::default()
        };
        Ok(Self {
            keeper: None,
            pool: pool::Pool::new(desk.options.slots),
            consumer: desk.store.queue.consumer(record, desk.options.until == Until::Drained)?,
            sql: statements::SqlJobs::new(&desk)?,
            troubles: Default::default(),
            controls: Default::default(),
            signals: signals::Signals::install()?,
            pace: pace::Pace::new(desk.options.sleep),
            chores: chores::Chores::new(&desk),
            open_queues: Vec::new(),
            settlements: Vec::new(),
            ended: Vec::new(),
            hooks: VecDeque::new(),
            turns: turn::State::default(),
            php: Default::default(),
            unanswered: Default::default(),
            summary: Summary::default(),
            started: Instant::now(),
            is_stopping: false,
            fatal: None,
            id,
            desk,
            observer,
            queues,
        })
    }

    pub fn run(mut self) -> Result<Summary> {
        self.observer.began(&self.queues);
        self.boot_php_as_precaution()?;
        loop {
            let now = Instant::now();
            self.obey(now);
            self.do_chores(now);
            self.start_hooks();
            if self.is_turn_due(now) {
                self.take_turn(now);
            }
            self.pool.feed();
            if self.is_stopping && self.is_idle()
                || self.signals.stops() > 1 && !self.pool.is_busy() && self.turns.is_blocked()
            {
                break;
            }
            self.wait();
        }
        self.wind_up()
    }

    fn is_idle(&self) -> bool {
        !self.pool.is_busy()
            && self.pool.events.is_empty()
            && self.hooks.is_empty()
            && self.chores.cancelled_batches.is_empty()
            && self.settlements.is_empty()
            && !self.turns.is_in_doubt()
    }

    fn obey(&mut self, now: Instant) {
        let options = &self.desk.options;
        let is_spent = options.max_jobs.is_some_and(|max| self.summary.attempts >= max)
            || options.max_time.is_some_and(|max| now >= self.started + max);
        if self.signals.stops() == 1 && !self.is_stopping && self.pool.is_busy() {
            tracing::info!("stopping after the running jobs; signal again to stop them now and put them back");
        }
        self.is_stopping |= is_spent || self.signals.stops() > 0 || self.controls.must_restart || self.fatal.is_some();
        if self.signals.stops() > 1 {
            self.hooks.clear();
            self.pool.stop_where(|_| Some(Stop::Shutdown));
        }
        for (id, found_at) in self.keeper.as_ref().map(keeper::Keeper::take_lost).unwrap_or_default() {
            let is_lost = |task: &Task| id.is_none_or(|id| task.job.id == id) && task.reserved_at < found_at;
            self.pool.stop_where(|task| is_lost(task).then_some(Stop::Lost));
        }
    }

    /// Sleeps until something may need doing, and takes in what the handlers have done meanwhile.
    fn wait(&mut self) {
        self.observer.flush();
        if !self.is_in_lull() {
            self.observer.record();
        }
        let now = Instant::now();
        let is_looking = self.wants_jobs(now) && !self.turns.is_full;
        let next_turn =
            (is_looking || !self.settlements.is_empty() || self.turns.is_in_doubt()).then(|| self.next_turn_at(now));
        let rest_ends = self.turns.resting_until.filter(|until| *until > now);
        let time_up = self.desk.options.max_time.map(|max| self.started + max).filter(|_| !self.is_stopping);
        let at_once = (!self.pool.events.is_empty() || self.owes_chore() || self.can_start_hook()).then_some(now);
        let wake_at = [next_turn, rest_ends, time_up, at_once, self.pool.wake_at(now)]
            .into_iter()
            .flatten()
            .fold(self.chores.next_at(), Instant::min);
        self.wait_until(wake_at, now, is_looking);
    }

    fn wait_until(&mut self, wake_at: Instant, now: Instant, is_looking: bool) {
        let mut fds = vec![PollFd::from_borrowed_fd(self.signals.fd(), PollFlags::IN)];
        let watch = self.pace.listening(now).filter(|_| is_looking && wake_at > now);
        let is_watching = watch.is_some();
        fds.extend(watch.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        self.pool.interests(&mut fds);
        // Waking a sleeping core takes longer than a quick job does, so after one we stay awake for the next.
        let spin_until = self.pool.is_quick().then(|| wake_at.min(now + SPIN));
        let mut is_ready = false;
        while !is_ready && spin_until.is_some_and(|until| Instant::now() < until) {
            // The handler may be waiting for this very core.
            std::thread::yield_now();
            is_ready = poll(&mut fds, Some(&Timespec::default())).is_ok_and(|count| count > 0);
        }
        if !is_ready {
            let _ = poll(&mut fds, Timespec::try_from(wake_at.saturating_duration_since(now)).ok().as_ref());
        }
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();

        let mut ready = ready.into_iter();
        if ready.next() == Some(true) {
            self.signals.drain();
        }
        if is_watching && ready.next() == Some(true) {
            self.pace.hear(Instant::now());
        }
        self.pool.pump(&mut ready, self.signals.take_child_exit(), &self.desk, self.observer);
        self.take_events();
    }

    fn wind_up(mut self) -> Result<Summary> {
        self.pool.retire_all();
        self.pool.feed();
        while !self.pool.runners.is_empty() {
            if self.signals.stops() > 1 {
                self.pool.runners.iter_mut().for_each(|runner| runner.process.stop());
            }
            self.observer.flush();
            self.observer.record();
            let now = Instant::now();
            self.wait_until(self.pool.wake_at(now).unwrap_or(now + Duration::from_secs(1)), now, false);
        }
        if self.fatal.is_none() && self.settlements.is_empty() {
            self.take_stock();
        } else if self.fatal.is_none() {
            self.fatal = Some(anyhow::anyhow!(
                "the ends of {} jobs could not be recorded; the next worker will treat them as crashed",
                self.settlements.len()
            ));
        }
        if let Err(error) = self.consumer.retire() {
            tracing::debug!("cannot remove this worker's record: {error:#}");
        }
        self.observer.flush();
        self.summary.unhandled = std::mem::take(&mut self.desk.unhandled);
        self.summary.queues = std::mem::take(&mut self.queues);
        self.summary.had_problem = self.desk.had_problem;
        self.fatal.take().map_or(Ok(std::mem::take(&mut self.summary)), Err)
    }
}
