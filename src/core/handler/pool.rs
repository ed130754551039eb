//! The handler processes of one worker: finding or starting one for each task.

use super::launcher::{Launcher, NoProgram, Role};
use super::runner::{Cause, Runner, Server};
use super::task::{Task, Tasks};
use super::warden::{self, Warden};
use super::{php, spawn};
use crate::core::coord::{PresenceFile, Watched};
use crate::core::payload::Name;
use crate::core::project::{CommandLine, Handler, JobFile, Project, Stamp, render};
use crate::core::rules::{Key, Outcome, Stop, exception};
use anyhow::{Context, Result};
use foldhash::HashMap;
use rustix::event::PollFd;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A deadline may be this stale in the presence file, which is well inside the warden's own slack.
const DEADLINE_DRIFT_MS: u64 = 250;

pub struct Pool {
    pub(super) runners: Vec<Runner>,
    /// Tasks that wait for an idle server to exit and free its descriptors.
    pub(super) waiting: Tasks,
    pub(super) presence: PresenceFile,
    pub(super) warden: Option<Warden>,
    pub(super) launcher: Launcher,
    /// Stands in for the file of a job that the Laravel app runs.
    php: Arc<JobFile>,
    php_words: Vec<String>,
    connection: String,
    /// In bytes, for a server; 0 is no limit.
    pub(super) memory_limit: u64,
    /// Per job file, the jobs over which its servers have died since one last answered.
    pub(super) unanswered: HashMap<String, Vec<Name>>,
    pub is_worker_signalled: bool,
    pub news: Vec<News>,
}

pub enum News {
    /// With whether Laravel has done its bookkeeping.
    Ended(Box<Task>, Outcome, bool),
    /// The handler of this job file was sent so many bytes for one job.
    Sent(Name, usize),
    /// That handler is at fault, for this reason.
    Broken(Name, String),
    /// The machine is short of something that it needs.
    Blocked(Name, String),
    /// The PHP handler has booted, with these settings.
    Ready(serde_json::Value),
}

impl Pool {
    /// How many processes the limit on open files allows. Each takes five, and a quarter is the tripwires'.
    pub fn most_processes() -> usize {
        ((spawn::open_files() / 4 * 3).saturating_sub(64) / 5).max(1)
    }

    pub fn new(project: &Project, connection: &str, presence: PresenceFile, memory_limit: u64) -> Result<Self> {
        Ok(Self {
            runners: Vec::new(),
            waiting: Vec::new(),
            presence,
            warden: None,
            launcher: Launcher::new(project)?,
            php: php::job_file(),
            php_words: php::bridge(project),
            connection: connection.into(),
            memory_limit,
            unanswered: HashMap::default(),
            is_worker_signalled: false,
            news: Vec::new(),
        })
    }

    /// Hands a task to its handler. Servers get their input at the next `feed`.
    pub fn start(&mut self, task: Box<Task>) {
        let file = if task.goes_to_php() { self.php.clone() } else { task.file.clone() };
        let command = match (&file.handler, &task.error) {
            (_, Some(_)) => file.failed.as_ref(),
            (Some(Handler::Run(command)), _) => Some(command),
            _ => None,
        };
        let started = match (self.find_server(&file, task.slot).filter(|_| command.is_none()), command) {
            (Some(index), _) => Ok(index),
            _ if self.runners.len() >= Self::most_processes() => return self.wait_for_room(task),
            (_, Some(command)) => self.spawn_once(&task, command),
            _ => self.spawn_server(&file),
        };
        let error = match started {
            Ok(index) => {
                let bytes = self.runners[index].give(task);
                return self.news.extend((file.prefetch > 1).then(|| News::Sent(Name::new(&file.name), bytes)));
            }
            Err(error) => error,
        };
        let (kind, why) = (Name::new(&file.name), format!("{error:#}"));
        let trouble = match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error) {
            _ if task.error.is_some() => None,
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE | libc::ETXTBSY) => {
                Some(News::Blocked(kind, why.clone()))
            }
            // A program that the job's own values name is the job's fault.
            _ if command.is_none_or(|it| error.is::<NoProgram>() && !it.is_program_from_values()) => {
                Some(News::Broken(kind, format!("cannot start: {}", why.trim_start_matches("cannot start "))))
            }
            _ => None,
        };
        let outcome = if trouble.is_some() {
            Outcome::put_back(why)
        } else {
            Outcome::Error(format!("{}: {why}", exception::HANDLER))
        };
        self.news.extend(trouble.into_iter().chain([News::Ended(task, outcome, false)]));
    }

    /// `News::Ready` or `News::Broken` follows.
    pub fn boot_php(&mut self) {
        if let Err(error) = self.spawn_server(&self.php.clone()) {
            self.news.push(News::Broken(php::KIND.into(), format!("needs PHP: {error:#}")));
        }
    }

    /// The one that is at work in this slot, or else one that is idle.
    fn find_server(&mut self, file: &Arc<JobFile>, slot: usize) -> Option<usize> {
        let is_edited = |server: &Server| server.scripts.iter().any(|(path, stamp)| Stamp::of(path) != *stamp);
        [Some(slot), None].into_iter().find_map(|wanted| {
            self.runners.iter_mut().position(|runner| {
                let is_same = Arc::ptr_eq(&runner.file, file);
                if runner.file.name != file.name || runner.tasks.front().map(|(task, _)| task.slot) != wanted {
                    return false;
                }
                let is_outdated = !is_same && runner.file.class == file.class;
                runner.retire_if(|server| is_outdated || is_edited(server));
                is_same && runner.is_open()
            })
        })
    }

    fn wait_for_room(&mut self, task: Box<Task>) {
        self.waiting.push(task);
        let idle = self.runners.iter_mut().filter(|runner| runner.tasks.is_empty());
        let (open, leaving): (Vec<_>, Vec<_>) = idle.partition(|runner| runner.is_open());
        let stalest = open.into_iter().min_by_key(|runner| runner.server.as_ref().map(|it| it.memory_checked));
        stalest.into_iter().for_each(|runner| runner.retire_if(|_| leaving.len() < self.waiting.len()));
    }

    fn spawn_once(&mut self, task: &Task, command: &CommandLine) -> Result<usize> {
        let document = task.document();
        let words = self.launcher.words(command, |word| render(word, document.args))?;
        self.spawn(&task.file, &words, document.variables()?, None, Runner::deadline_of(task))
    }

    fn spawn_server(&mut self, file: &Arc<JobFile>) -> Result<usize> {
        let (words, scripts, (name, value)) = match &file.handler {
            Some(Handler::Serve(command)) => {
                let words = self.launcher.words(command, |word| Ok(word.into()))?;
                (words, self.launcher.scripts(command), ("JOB_NAME", file.class.clone()))
            }
            _ => (self.php_words.clone(), Vec::new(), (php::CONNECTION_VARIABLE, self.connection.clone())),
        };
        // Python would otherwise keep a job's output in its buffer until some later job filled it.
        let values = vec![(name.into(), value.into()), ("PYTHONUNBUFFERED".into(), "1".into())];
        self.spawn(file, &words, values, Some(Server::new(scripts, file.is_php())), 0)
    }

    fn spawn(
        &mut self,
        file: &Arc<JobFile>,
        words: &[String],
        values: Vec<(String, Cow<str>)>,
        server: Option<Server>,
        deadline: u64,
    ) -> Result<usize> {
        if self.warden.is_none() {
            self.warden = Some(Warden::start(&self.presence)?);
        }
        let index =
            (0..).find(|index| self.runners.iter().all(|runner| runner.index != *index)).context("no place is free")?;
        let role = if server.is_some() { Role::Server } else { Role::Once };
        let process = self.launcher.start(words, &file.env, values, role, (&self.presence, index, deadline));
        let process = process.inspect_err(|_| self.presence.watch(index, Watched { group: 0, deadline: 0 }))?;
        let (file, tasks, watched_deadline) = (file.clone(), Default::default(), deadline);
        self.runners.push(Runner {
            process,
            index,
            file,
            server,
            tasks,
            deadline,
            watched_deadline,
            stopped: None,
            unexplained_until: None,
        });
        Ok(self.runners.len() - 1)
    }

    /// Tells the warden of deadlines that have moved, and then gives servers their input.
    pub fn feed(&mut self) {
        std::mem::take(&mut self.waiting).into_iter().for_each(|task| self.start(task));
        for runner in &mut self.runners {
            if runner.deadline.abs_diff(runner.watched_deadline) > DEADLINE_DRIFT_MS {
                self.presence.watch(runner.index, Watched { group: runner.process.id(), deadline: runner.deadline });
                runner.watched_deadline = runner.deadline;
            }
            runner.process.feed();
            if runner.tasks.is_empty() && !runner.is_open() {
                runner.dismiss();
            }
        }
    }

    pub fn stop(&mut self, key: Key, why: Stop) {
        self.news.extend(
            self.waiting.extract_if(.., |task| task.key == key).map(|task| News::Ended(task, why.outcome(), false)),
        );
        let has_it =
            |runner: &&mut Runner| !runner.process.has_exited() && runner.tasks.iter().any(|(task, _)| task.key == key);
        self.runners.iter_mut().filter(has_it).for_each(|runner| runner.stop(Cause::Told(key, why)));
    }

    /// Has every server exit, and returns whether any process is left.
    pub fn close(&mut self, at_once: bool) -> bool {
        self.runners.iter_mut().for_each(|runner| runner.retire_if(|_| true));
        self.runners.iter_mut().filter(|_| at_once).for_each(|runner| runner.process.stop());
        self.feed();
        !self.runners.is_empty()
    }

    pub fn interests<'p>(&'p self, fds: &mut Vec<PollFd<'p>>, takes_output: bool) {
        self.runners.iter().for_each(|runner| runner.process.interests(fds, takes_output));
    }

    /// For how long nothing is due.
    pub fn patience(&self) -> Duration {
        let now = Instant::now();
        let patience = |runner: &Runner| {
            let is_timed = runner.deadline > 0 && runner.stopped.is_none() && !runner.process.has_exited();
            let timeout = is_timed.then(|| Duration::from_millis(runner.deadline.saturating_sub(warden::now())));
            timeout.into_iter().chain(runner.process.wake_at(now).map(|at| at - now)).min()
        };
        let at_once = (!self.news.is_empty()).then_some(Duration::ZERO);
        self.runners.iter().filter_map(patience).chain(at_once).fold(Duration::from_secs(60), Duration::min)
    }
}
