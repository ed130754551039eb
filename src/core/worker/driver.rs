//! The worker's main thread: it tells the machine what has happened, and carries out what that decides. It waits for
//! nothing but `poll`, so no database and no reader of our output can delay a timeout or a signal.

use super::crew::Crew;
use super::keeper::Keeper;
use super::machine::{Action, Event, Machine, Summary, Turn};
use super::shared::{Message, Shared, lock};
use super::signals;
use crate::core::clock::monotonic;
use crate::core::handler::{Channel, News, Pool, Remarks, Task, php};
use crate::core::payload::Name;
use crate::core::project::{JobFile, Project};
use crate::core::rules::{Attempt, Decision, Key, Outcome, Report, exception};
use anyhow::{Result, anyhow};
use foldhash::{HashMap, HashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// How soon to look again at output that is waiting for its reader.
const BACKLOG_POLL: Duration = Duration::from_millis(10);

/// What a worker tells its front end. No method may block.
pub trait Observer {
    fn began(&mut self, queues: &[Name]);
    fn started(&mut self, attempt: &Attempt, remarks: &Remarks);
    /// Whole lines of a handler's stdout or stderr.
    fn output(&mut self, channel: Channel, lines: &[u8]);
    /// Called once the end is committed.
    fn ended(&mut self, report: &Report, remarks: &Remarks);
    fn paused(&mut self, queue: &str, is_paused: bool);
    /// The worker is about to wait.
    fn flush(&mut self) -> Backlog;
}

/// Of output that its reader has not taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Backlog {
    Short,
    /// No more jobs should start.
    Long,
    /// No more can be kept.
    Full,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Php {
    Idle,
    Booting,
    /// It is booting only to be checked, so no job is the worse if it cannot.
    BootingAsPrecaution,
}

pub struct Driver<'d> {
    pub shared: &'d Shared,
    pub project: &'d Project,
    pub keeper: &'d Keeper,
    pub observer: &'d mut dyn Observer,
    pub ask_clerk: &'d dyn Fn(Turn, Vec<Report>),
    pub machine: Machine,
    pub pool: Pool,
    pub crew: Crew,
    pub inbox: Receiver<Message>,
    pub bell: PipeReader,
    pub php: Php,
    pub held: Held,
}

#[derive(Default)]
pub struct Held {
    /// The tasks that neither the pool nor the crew has.
    tasks: HashMap<Key, Box<Task>>,
    with_crew: HashSet<Key>,
    to_conclude: HashMap<Key, (usize, Decision)>,
    /// For the history, of the jobs that the crew has ended.
    pub reports: Vec<Report>,
    watch: Option<(OwnedFd, bool)>,
    exit: Option<Option<anyhow::Error>>,
}

impl Driver<'_> {
    pub fn run(&mut self) -> Result<Summary> {
        let mut backlog = Backlog::Short;
        while self.held.exit.is_none() {
            self.obey_signals();
            self.tell(Event::Held(signals::is_paused() || self.php != Php::Idle || backlog != Backlog::Short));
            self.tell(Event::Tick);
            self.pool.feed();
            self.keeper.is_holding.store(self.machine.is_holding(), SeqCst);
            let (crew_patience, now) = (self.crew.direct()?, monotonic());
            let was_held = std::mem::replace(&mut backlog, self.observer.flush()) != Backlog::Short;
            let patience =
                [crew_patience, (was_held || backlog != Backlog::Short).then_some(BACKLOG_POLL)].into_iter().flatten();
            if self.held.exit.is_none() {
                self.wait(patience.fold(self.machine.wake_at(now).saturating_sub(now), Duration::min), backlog);
                self.take_news();
            }
        }
        while self.pool.close(signals::stops() > 1) {
            let backlog = self.observer.flush();
            self.pool.news.clear();
            self.wait(BACKLOG_POLL * 10, backlog);
        }
        self.held.exit.take().flatten().map_or_else(|| Ok(std::mem::take(&mut self.machine.summary)), Err)
    }

    fn obey_signals(&mut self) {
        let stops = signals::stops();
        if !std::mem::replace(&mut self.pool.is_worker_signalled, stops > 0) && stops == 1 && self.machine.has_jobs() {
            tracing::info!("stopping after the running jobs; signal again to stop them now and put them back");
        }
        self.tell(Event::Signalled(stops));
    }

    /// Sleeps until something may need doing, and takes in what the handlers have done meanwhile.
    fn wait(&mut self, patience: Duration, backlog: Backlog) {
        let watch = self.held.watch.as_ref().filter(|_| self.machine.is_listening(monotonic()));
        let mut fds = Vec::from_iter([PollFd::new(&self.bell, PollFlags::IN)]);
        fds.extend(watch.map(|(fd, _)| PollFd::new(fd, PollFlags::IN)));
        self.pool.interests(&mut fds, backlog != Backlog::Full);
        let _ = poll(&mut fds, Timespec::try_from(patience.min(self.pool.patience())).ok().as_ref());
        let mut ready = Vec::from_iter(fds.iter().map(|fd| !fd.revents().is_empty())).into_iter();
        if ready.next() == Some(true) {
            let _ = rustix::io::read(&self.bell, &mut [0; 1024]);
        }
        let change = watch.filter(|_| ready.next() == Some(true)).map(|(_, is_early)| Event::StoreChanged(*is_early));
        self.pool
            .pump(&mut ready, signals::take_child_exit(), &mut |channel, lines| self.observer.output(channel, lines));
        change.into_iter().for_each(|event| self.tell(event));
    }

    fn take_news(&mut self) {
        for news in std::mem::take(&mut self.pool.news) {
            match news {
                News::Ended(task, outcome, _) if task.error.is_some() => self.end_failed_command(&task, outcome),
                News::Ended(mut task, outcome, is_counted_by_php) => {
                    if let (
                        Some(Decision::Retry { .. }),
                        Outcome::Error(error) | Outcome::Fail(error) | Outcome::TimedOut(error),
                    ) = (&task.concluding, &outcome)
                    {
                        task.remarks
                            .notes
                            .push(format!("the app's JobTimedOut listeners failed: {}", exception::split(error).1));
                    }
                    let key = task.key;
                    self.held.tasks.insert(key, task);
                    self.tell(Event::Ended { key, outcome, is_counted_by_php });
                }
                News::Sent(kind, bytes) => self.tell(Event::Sent(kind, bytes)),
                News::Broken(kind, why) => self.hold_back(kind, &why),
                News::Blocked(kind, why) => self.put_off(kind, why),
                News::Ready(settings) => self.check_app(&settings),
            }
        }
        while let Ok(message) = self.inbox.try_recv() {
            match message {
                Message::Event(event) => self.tell(event),
                Message::Turned(turned, tasks) => {
                    self.held.tasks.extend(tasks.into_iter().map(|task| (task.key, task)));
                    self.tell(Event::Turned(turned));
                }
                Message::Returned(task, event) => self.take_back(task, event),
                Message::Idle(index) => self.crew.note_idle(index),
                Message::Blocked(kind, why) => self.put_off(kind, why),
                Message::Paused(queue, is_paused) => self.observer.paused(&queue, is_paused),
                Message::WantsPhp if self.php == Php::Idle => {
                    self.php = Php::Booting;
                    self.pool.boot_php();
                }
                Message::WantsPhp => self.php = Php::Booting,
                Message::Watch(fd, is_early) => self.held.watch = Some((fd, is_early)),
            }
        }
    }

    fn tell(&mut self, event: Event) {
        self.machine.step(event, monotonic()).into_iter().for_each(|action| self.act(action));
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Turn(turn) => (self.ask_clerk)(turn, std::mem::take(&mut self.held.reports)),
            Action::Cover(since) => self.keeper.cover(self.shared, since),
            Action::Prepare(key) => self.prepare(key),
            Action::Start { key, slot } => match self.take(key, slot) {
                Some(task) if task.program.is_some() => self.lend(task),
                task => task.into_iter().for_each(|task| self.start(task)),
            },
            Action::Conclude { key, slot, decision } => match self.take(key, slot) {
                Some(task) => self.start(Box::new(Task { concluding: Some(decision), ..*task })),
                // It was stopped while its rows were being read.
                None => self.held.to_conclude.extend([(key, (slot, decision))]),
            },
            Action::StartFailedCommand { key, slot } => self.take(key, slot).into_iter().for_each(|it| self.lend(it)),
            Action::Stop(key, why) if self.held.with_crew.contains(&key) => self.crew.stop(key, why),
            Action::Stop(key, why) => self.pool.stop(key, why),
            Action::Report(key, report) => {
                self.held.with_crew.remove(&key);
                let mut remarks = self.held.tasks.remove(&key).map(|task| task.remarks).unwrap_or_default();
                if let Some(report) = report {
                    self.announce(&report.attempt, &mut remarks);
                    self.observer.ended(&report, &remarks);
                }
            }
            Action::Waiting(Some(error)) => tracing::warn!("waiting for the queue: {error}"),
            Action::Waiting(None) => tracing::info!("the queue is back"),
            Action::Exit(error) => self.held.exit = Some(error),
        }
    }

    fn take(&mut self, key: Key, slot: usize) -> Option<Box<Task>> {
        let mut task = self.held.tasks.remove(&key)?;
        task.slot = slot;
        Some(task)
    }

    fn prepare(&mut self, key: Key) {
        let (Some(task), mut has_witness) = (self.held.tasks.get_mut(&key), false) else { return };
        // Laravel redeems its own tags, but knows nothing of witnesses.
        task.arguments.each_tag(|tag| has_witness |= tag.witness.is_some());
        if task.file.is_php() && !has_witness {
            return self.tell(Event::Prepared(key, None));
        }
        self.take(key, 0).into_iter().for_each(|task| self.lend(task));
    }

    fn lend(&mut self, task: Box<Task>) {
        self.held.with_crew.insert(task.key);
        self.crew.add(task);
    }

    fn take_back(&mut self, task: Box<Task>, event: Event) {
        let key = task.key;
        // It may have been stopped, and reported, while its rows were being read.
        let is_wanted = self.held.with_crew.remove(&key);
        let stop = lock(&self.shared.stops).remove(&key);
        match (&task.error, stop) {
            (Some(_), Some(why)) => return self.end_failed_command(&task, why.outcome()),
            (Some(_), None) if task.file.failed.is_none() => return self.end_failed_command(&task, Outcome::Done),
            (Some(_), None) => return self.pool.start(task),
            (None, _) => self.held.tasks.extend(is_wanted.then_some((key, task))),
        }
        if let Event::Committed(_, report) = &event {
            self.held.reports.push(report.clone());
        }
        match self.held.to_conclude.remove(&key) {
            Some((slot, decision)) => self.act(Action::Conclude { key, slot, decision }),
            None => self.tell(event),
        }
    }

    fn start(&mut self, mut task: Box<Task>) {
        self.announce(&task.attempt, &mut task.remarks);
        self.pool.start(task);
    }

    fn announce(&mut self, attempt: &Attempt, remarks: &mut Remarks) {
        if !std::mem::replace(&mut remarks.is_announced, true) {
            self.observer.started(attempt, remarks);
            remarks.notes.clear();
        }
    }

    fn end_failed_command(&mut self, task: &Task, outcome: Outcome) {
        if let Outcome::Error(error) | Outcome::Fail(error) | Outcome::TimedOut(error) = &outcome {
            tracing::warn!(
                "the `failed` command of {} itself failed: {}",
                task.attempt.name,
                exception::split(error).1
            );
        }
        self.tell(Event::FailedCommandEnded(task.key, !matches!(outcome, Outcome::PutBack { .. })));
    }

    fn put_off(&mut self, kind: Name, why: String) {
        self.tell(if self.shared.options.sync.is_some() {
            Event::Fatal(anyhow!(why))
        } else {
            Event::Trouble(kind, false)
        });
    }

    fn hold_back(&mut self, kind: Name, why: &str) {
        let is_php = kind == php::KIND;
        if is_php && std::mem::replace(&mut self.php, Php::Idle) == Php::BootingAsPrecaution {
            return tracing::debug!("the settings are unchecked, as the Laravel app {why}");
        }
        let who = if is_php { "the Laravel app".into() } else { format!("the handler in {}", JobFile::path_of(&kind)) };
        self.shared.complain(&format!("{who} {}; its jobs stay on the queue", why.lines().next().unwrap_or_default()));
        self.tell(Event::Trouble(kind, true));
    }

    fn check_app(&mut self, settings: &serde_json::Value) {
        let (connection, is_sync) = (&self.shared.connection, self.shared.options.sync.is_some());
        let differences = if is_sync { Ok(Vec::new()) } else { self.project.disagreements(connection, settings) };
        let default =
            self.project.followed_app(&connection.name).and_then(|app| app.default_connection_disagreement(settings));
        self.php = Php::Idle;
        match differences.map(|all| Vec::from_iter(all.into_iter().chain(default.filter(|_| !is_sync))).join("; ")) {
            Ok(none) if none.is_empty() => self.shared.is_php_checked.store(true, SeqCst),
            Ok(all) => self.tell(Event::Fatal(anyhow!(
                "the app's queue settings are not the ones that claimtag read: {all}. Say the app's in .env or claimtag.toml"
            ))),
            Err(error) => self.tell(Event::Fatal(error)),
        }
    }
}
