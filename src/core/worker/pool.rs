//! The handler processes of one worker. At most `slots` of them are at work at once.

use super::runner::{Kind, Omen, Runner, Server, Stop};
use super::{Observer, Task, desk::Desk};
use crate::core::handler::warden::{self, Warden};
use crate::core::handler::{Channel, Launcher, Reply, Role, php};
use crate::core::project::{CommandLine, Handler, JobFile, Stamp, render};
use crate::core::queue::{Presence, Watched};
use crate::core::rules::{Outcome, exception};
use anyhow::{Context, Result};
use foldhash::HashMap;
use rustix::event::PollFd;
use rustix::process::{WaitOptions, wait};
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
    last_answer_took: Duration,
    pub events: Vec<Event>,
}

pub enum Event {
    Ended(Box<Task>, Outcome),
    Omen(Rc<JobFile>, Omen),
    /// The PHP handler has booted, with these settings.
    Ready(serde_json::Value),
}

/// How many more jobs the pool can take. It mirrors the choices that `Pool::start` will make.
pub struct Capacity {
    free: usize,
    spare: Vec<(Rc<JobFile>, usize)>,
    wary: Vec<String>,
    appetite: usize,
}

/// A job that waits for a gate must start as soon as it has passed it.
fn prefetch(file: &JobFile, is_wary: bool) -> usize {
    if is_wary || file.rate_limit.is_some() || file.without_overlapping.is_some() { 1 } else { file.prefetch }
}

impl Capacity {
    pub fn room(&self) -> usize {
        self.free * self.appetite + self.spare.iter().map(|(_, spare)| spare).sum::<usize>()
    }

    pub fn has_free_slot(&self) -> bool {
        self.free > 0
    }

    pub fn fits(&self, task: &Task) -> bool {
        self.free > 0 || self.spare.iter().any(|(file, spare)| *spare > 0 && Rc::ptr_eq(file, &task.file))
    }

    pub fn expect(&mut self, per_slot: usize) {
        self.appetite = per_slot;
    }

    pub fn take(&mut self, task: &Task) {
        if self.free > 0 {
            self.free -= 1;
            self.appetite = prefetch(&task.file, self.wary.contains(&task.file.name));
            self.spare.extend((self.appetite > 1).then(|| (task.file.clone(), self.appetite - 1)));
        } else if let Some((_, spare)) =
            self.spare.iter_mut().find(|(file, spare)| *spare > 0 && Rc::ptr_eq(file, &task.file))
        {
            *spare -= 1;
        }
    }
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

    pub fn free_slots(&self) -> usize {
        self.slots.saturating_sub(self.runners.iter().filter(|runner| !runner.tasks.is_empty()).count())
    }

    pub fn is_busy(&self) -> bool {
        self.free_slots() < self.slots
    }

    /// Whether one server is at work, and answered its last job almost at once.
    pub fn is_quick(&self) -> bool {
        self.last_answer_took < QUICK && self.slots - self.free_slots() == 1
    }

    pub fn capacity(&self) -> Capacity {
        let working = self.runners.iter().filter(|runner| runner.is_open() && !runner.tasks.is_empty());
        let spare = |runner: &Runner| {
            prefetch(&runner.file, self.wary.contains_key(&runner.file.name)).saturating_sub(runner.tasks.len())
        };
        Capacity {
            free: self.free_slots(),
            spare: working
                .filter(|runner| spare(runner) > 0)
                .map(|runner| (runner.file.clone(), spare(runner)))
                .collect(),
            wary: self.wary.keys().cloned().collect(),
            appetite: self.appetite,
        }
    }

    pub fn remember(&mut self, capacity: &Capacity) {
        self.appetite = capacity.appetite;
    }

    /// Takes servers whose script has been edited out of service.
    pub fn retire_edited(&mut self) {
        for server in self.runners.iter_mut().filter_map(Runner::server) {
            server.is_retiring |= server.scripts.iter().any(|(path, stamp)| Stamp::of(path) != *stamp);
        }
    }

    /// Hands a task to its handler. Servers get their input at the next `feed`.
    pub fn start(&mut self, desk: &Desk, mut task: Box<Task>) {
        let file = if task.is_php() || task.concluding.is_some() { desk.php.clone() } else { task.file.clone() };
        let started = match &file.handler {
            Some(Handler::Run(command)) => self.spawn_for(desk, &task, command, None, Kind::Run),
            _ => self.server_for(desk, &file).inspect_err(|error| {
                self.events.push(Event::Omen(file.clone(), Omen::CannotStart(format!("{error:#}"))))
            }),
        };
        let runner = match started {
            Ok(index) => &mut self.runners[index],
            Err(error) => {
                let is_shortage = error.downcast_ref::<std::io::Error>().is_some_and(|error| {
                    matches!(
                        error.raw_os_error(),
                        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE | libc::ETXTBSY)
                    )
                });
                let outcome = match is_shortage || !matches!(file.handler, Some(Handler::Run(_))) {
                    true => task.blocked(&error),
                    false => Outcome::Error(format!("{}: {error:#}", exception::HANDLER)),
                };
                return self.events.push(Event::Ended(task, outcome));
            }
        };
        let (start, in_hand) = (runner.process.input_length(), runner.tasks.len());
        if let Some(server) = runner.server() {
            server.is_stderr_shared |= in_hand > 0;
            task.write_request(runner.process.input());
        }
        runner.tasks.push_back((task, start));
        if in_hand == 0 {
            runner.restart_clock();
        }
    }

    pub fn start_hook(&mut self, desk: &Desk, task: Box<Task>, error: &str) -> Result<()> {
        let file = task.file.clone();
        let index =
            self.spawn_for(desk, &task, file.failed.as_ref().context("it has none")?, Some(error), Kind::Hook)?;
        self.runners[index].tasks.push_back((task, 0));
        self.runners[index].restart_clock();
        Ok(())
    }

    fn spawn_for(
        &mut self,
        desk: &Desk,
        task: &Task,
        command: &CommandLine,
        error: Option<&str>,
        kind: Kind,
    ) -> Result<usize> {
        let document = task.document(error);
        let words = self.launcher(desk)?.words(command, |word| render(word, document.args))?;
        let index = self.spawn(&task.file, &words, document.variables()?, kind, Runner::deadline_of(task))?;
        let process = &mut self.runners[index].process;
        document.write_line(process.input());
        process.end_input();
        Ok(index)
    }

    /// An idle server if a slot is free, started if need be, else the one with the least in hand.
    pub fn server_for(&mut self, desk: &Desk, file: &Rc<JobFile>) -> Result<usize> {
        let has_slot = self.free_slots() > 0;
        let mut best: Option<(usize, usize)> = None;
        for (index, runner) in self.runners.iter_mut().enumerate().filter(|(_, runner)| runner.is_open()) {
            if !Rc::ptr_eq(&runner.file, file) {
                let is_outdated = runner.file.name == file.name && runner.file.class == file.class;
                runner.server().into_iter().for_each(|server| server.is_retiring |= is_outdated);
            } else if runner.tasks.is_empty() == has_slot && best.is_none_or(|(_, least)| runner.tasks.len() < least) {
                best = Some((index, runner.tasks.len()));
            }
        }
        let is_usable = |runner: &Runner| runner.is_open() && Rc::ptr_eq(&runner.file, file);
        if let Some(index) =
            best.map(|(index, _)| index).or_else(|| self.runners.iter().position(is_usable).filter(|_| !has_slot))
        {
            return Ok(index);
        }
        let launcher = self.launcher(desk)?;
        let (words, scripts, values) = match &file.handler {
            Some(Handler::Serve(command)) => {
                (launcher.words(command, |word| Ok(word.into()))?, launcher.scripts(command), ("JOB_NAME", &file.class))
            }
            _ => (php::bridge(&desk.project), Vec::new(), (php::CONNECTION_VARIABLE, &desk.store.connection.name)),
        };
        let scripts = scripts.into_iter().map(|path| (path.clone(), Stamp::of(&path))).collect();
        let server = Server {
            scripts,
            has_replied: false,
            is_retiring: false,
            is_stderr_shared: false,
            memory_checked: Instant::now(),
            complaint: None,
        };
        // Python would otherwise keep a job's output in its buffer until some later job filled it.
        let values = vec![(values.0.into(), values.1.into()), ("PYTHONUNBUFFERED".into(), "1".into())];
        self.spawn(file, &words, values, Kind::Server(server), 0)
    }

    fn launcher(&mut self, desk: &Desk) -> Result<&Launcher> {
        if self.launcher.is_none() {
            self.launcher = Some(Launcher::new(&desk.project)?);
        }
        Ok(self.launcher.as_ref().expect("just set"))
    }

    fn spawn(
        &mut self,
        file: &Rc<JobFile>,
        words: &[String],
        values: Vec<(String, std::borrow::Cow<str>)>,
        kind: Kind,
        deadline: u64,
    ) -> Result<usize> {
        let (presence, launcher) =
            self.presence.as_ref().zip(self.launcher.as_ref()).context("the worker is not ready")?;
        if self.warden.is_none() {
            self.warden = Some(Warden::start(&presence.file)?);
        }
        let index =
            (0..).find(|index| self.runners.iter().all(|runner| runner.index != *index)).expect("runners are few");
        let role = if matches!(kind, Kind::Server(_)) { Role::Server } else { Role::Once };
        let process = launcher.start(words, &file.env, values, role, (&presence.file, index, deadline));
        let process = process.inspect_err(|_| presence.file.watch(index, Watched { group: 0, deadline: 0 }))?;
        self.runners.push(Runner {
            process,
            index,
            file: file.clone(),
            kind,
            tasks: Default::default(),
            deadline,
            watched_deadline: deadline,
            stopped: None,
        });
        Ok(self.runners.len() - 1)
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
                runner.process.dismiss();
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

    /// Deals with what `poll` found, with exits, and with whatever time has brought.
    pub fn pump(
        &mut self,
        ready: &mut impl Iterator<Item = bool>,
        has_child_exited: bool,
        desk: &Desk,
        observer: &mut dyn Observer,
    ) {
        let mut replies = Vec::new();
        for index in 0..self.runners.len() {
            self.runners[index].process.pump(ready, &mut sink(observer, &mut replies));
            self.take_replies(index, &mut replies, desk, observer);
        }
        if has_child_exited {
            self.reap();
        }
        let (now, warden_now) = (Instant::now(), warden::now());
        for index in (0..self.runners.len()).rev() {
            let runner = &mut self.runners[index];
            if !runner.process.has_exited() && runner.stopped.is_none() {
                if runner.deadline > 0 && warden_now >= runner.deadline {
                    runner.stop(Stop::TimedOut);
                } else if runner.server().is_some() && !runner.process.can_reply() {
                    runner.server().into_iter().for_each(|server| server.is_retiring = true);
                    runner.process.dismiss();
                }
            }
            if runner.process.is_over(now) {
                runner.process.drain(&mut sink(observer, &mut replies));
                self.take_replies(index, &mut replies, desk, observer);
                self.bury(index);
            }
        }
    }

    fn reap(&mut self) {
        // Every child, and so also the orphans that come to us if we are a container's first process.
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_nonzero().get();
            self.runners
                .iter_mut()
                .filter(|runner| runner.process.id() == pid)
                .for_each(|runner| runner.process.exited(status));
            if self.warden.as_ref().is_some_and(|warden| warden.pid == pid) {
                self.warden = self.presence.as_ref().and_then(|presence| Warden::start(&presence.file).ok());
            }
        }
        for (group, has_lapsed) in self.warden.as_mut().map(Warden::stopped).unwrap_or_default() {
            for runner in self.runners.iter_mut().filter(|runner| runner.process.id() == group) {
                runner.stop(if has_lapsed { Stop::Frozen } else { Stop::TimedOut });
            }
        }
    }

    fn take_replies(&mut self, index: usize, replies: &mut Vec<u8>, desk: &Desk, observer: &mut dyn Observer) {
        if replies.is_empty() {
            return;
        }
        let runner = &mut self.runners[index];
        for channel in [Channel::Stdout, Channel::Stderr] {
            runner.process.flush(channel, &mut |channel, lines| observer.output(channel, lines));
        }
        for line in replies.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            if matches!(runner.stopped, Some(Stop::Misbehaved(_))) {
                break;
            }
            let is_php = Rc::ptr_eq(&runner.file, &desk.php);
            let answered = Reply::parse(line).map_err(|error| error.to_string()).and_then(|mut reply| {
                let Kind::Server(server) = &mut runner.kind else { return Ok(()) };
                server.is_retiring |= reply.exiting;
                match (is_php, reply.ready.take(), &reply.uuid) {
                    (true, Some(settings), _) => self.events.push(Event::Ready(settings)),
                    (true, None, None) => server.complaint = reply.message,
                    _ if reply.status.is_none() => {
                        return Err("malformed reply on descriptor 3: it has no `status`".into());
                    }
                    _ => {
                        let output = reply.output.take();
                        let (mut task, outcome) = runner.answer(reply)?;
                        task.output = output;
                        self.last_answer_took =
                            if runner.tasks.is_empty() { task.started.elapsed() } else { Duration::MAX };
                        runner.server().into_iter().for_each(|server| server.has_replied = true);
                        if let Some(left) = self.wary.get_mut(&runner.file.name) {
                            *left = left.saturating_sub(1);
                        }
                        self.events.push(Event::Ended(task, outcome));
                    }
                }
                Ok(())
            });
            if let Err(how) = answered {
                runner.stop(Stop::Misbehaved(how));
            }
        }
        replies.clear();
        self.wary.retain(|_, left| *left > 0);
        runner.retire_if_over(desk.options.memory, Instant::now());
    }

    fn bury(&mut self, index: usize) {
        let runner = self.runners.remove(index);
        self.last_answer_took = Duration::MAX;
        self.presence.iter().for_each(|presence| presence.file.watch(runner.index, Watched { group: 0, deadline: 0 }));
        let (file, is_hook) = (runner.file.clone(), matches!(runner.kind, Kind::Hook));
        if runner.tasks.len() > 1 {
            self.wary.insert(file.name.clone(), runner.tasks.len());
        }
        if let (true, Some(Stop::Misbehaved(how))) = (runner.tasks.is_empty(), &runner.stopped) {
            tracing::warn!("the handler of {} was stopped: {how}", file.name);
        }
        let (outcomes, omen) = runner.aftermath();
        self.events.extend(omen.map(|omen| Event::Omen(file, omen)));
        for (task, outcome) in outcomes {
            match outcome {
                Outcome::Error(error) | Outcome::Fail(error) | Outcome::TimedOut(error) if is_hook => {
                    tracing::warn!(
                        "the `failed` command of {} itself failed: {}",
                        task.name(),
                        exception::split(&error).1
                    );
                }
                _ if is_hook => {}
                outcome => self.events.push(Event::Ended(task, outcome)),
            }
        }
    }
}

fn sink(observer: &mut dyn Observer, replies: &mut Vec<u8>) -> impl FnMut(Channel, &[u8]) {
    move |channel, lines| match channel {
        Channel::Replies => replies.extend_from_slice(lines),
        _ => observer.output(channel, lines),
    }
}
