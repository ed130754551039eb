//! One handler process, the tasks in its hands, and what its replies and its end mean for them.

use super::process::Process;
use super::reply::{Reply, Status};
use super::task::Task;
use super::warden;
use crate::core::project::{JobFile, Stamp};
use crate::core::rules::{Key, Outcome, Stop, exception};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Reading a process's memory costs about as much as a quick job does.
const MEMORY_CHECK_EVERY: Duration = Duration::from_millis(10);
/// For the app to boot or to do its bookkeeping, which a job's own timeout need not allow for.
const APP_TIME_MS: u64 = 60_000;
/// For the app's `terminating` callbacks, which often send what it has gathered.
const APP_EXIT: Duration = Duration::from_secs(10);

pub struct Runner {
    pub process: Process,
    /// Its place in the presence file.
    pub index: usize,
    pub file: Arc<JobFile>,
    /// `None` for a process that runs one job, or its `failed` command.
    pub server: Option<Server>,
    /// Oldest first, each with where its request starts in the process's input.
    pub tasks: VecDeque<(Box<Task>, u64)>,
    /// When the oldest task times out, on the warden's clock; 0 when there is none.
    pub deadline: u64,
    /// What the warden was last told.
    pub watched_deadline: u64,
    pub stopped: Option<Cause>,
    /// Until then, a signal to the worker may yet explain its end.
    pub unexplained_until: Option<Instant>,
}

pub struct Server {
    pub scripts: Vec<(PathBuf, Option<Stamp>)>,
    pub is_php: bool,
    /// The PHP handler has yet to say that it is ready.
    pub is_booting: bool,
    pub has_replied: bool,
    pub is_retiring: bool,
    /// Whether more than one task was in hand since stderr was last cleared.
    pub is_stderr_shared: bool,
    /// About when it last replied.
    pub memory_checked: Instant,
    /// What the PHP handler said instead of becoming ready.
    pub complaint: Option<String>,
}

/// Why a process was stopped. It decides the outcome, whatever the process then exits with.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    TimedOut,
    /// The worker's lease ran out, and the warden stepped in.
    Frozen,
    Told(Key, Stop),
    /// Whoever stopped the worker signalled its handlers too.
    WithWorker,
    Misbehaved(String),
}

/// What is wrong with a handler itself, rather than with its job.
pub enum Defect {
    CannotStart(String),
    /// It died over its oldest job, having answered none.
    DiedUnanswered(String),
}

fn with_stderr(error: String, stderr: &str, heading: &str) -> String {
    match stderr.trim_end() {
        "" => error,
        stderr => format!("{error}\n\n{heading}:\n{stderr}"),
    }
}

impl Server {
    pub fn new(scripts: Vec<PathBuf>, is_php: bool) -> Self {
        Self {
            scripts: scripts.into_iter().map(|path| (path.clone(), Stamp::of(&path))).collect(),
            is_php,
            is_booting: is_php,
            has_replied: false,
            is_retiring: false,
            is_stderr_shared: false,
            memory_checked: Instant::now(),
            complaint: None,
        }
    }
}

impl Runner {
    /// Whether it is a server that may be given more jobs.
    pub fn is_open(&self) -> bool {
        self.server.as_ref().is_some_and(|it| !it.is_retiring) && self.stopped.is_none() && !self.process.has_exited()
    }

    pub fn retire_if(&mut self, is_due: impl FnOnce(&Server) -> bool) {
        if let Some(server) = &mut self.server {
            server.is_retiring = server.is_retiring || is_due(server);
        }
    }

    /// Ends a process that has no job in hand.
    pub fn dismiss(&mut self) {
        match self.server {
            Some(Server { is_php: true, is_booting: false, .. }) => self.process.dismiss_within(APP_EXIT),
            _ => self.process.dismiss(),
        }
    }

    pub fn deadline_of(task: &Task) -> u64 {
        task.attempt.settings.timeout.map_or(warden::NO_DEADLINE, |timeout| warden::now() + timeout.as_millis() as u64)
    }

    /// A prefetched job's time starts when it becomes the oldest, as the handler may not have looked at it before.
    pub fn restart_clock(&mut self) {
        let is_booting = self.server.as_ref().is_some_and(|server| server.is_booting);
        self.deadline = self.tasks.front().map_or(0, |(task, _)| match Self::deadline_of(task) {
            deadline if is_booting || task.concluding.is_some() => deadline.max(warden::now() + APP_TIME_MS),
            deadline => deadline,
        });
    }

    /// Returns how many bytes it was sent.
    pub fn give(&mut self, task: Box<Task>) -> usize {
        let start = self.process.input_length();
        match &mut self.server {
            Some(server) => {
                server.is_stderr_shared |= !self.tasks.is_empty();
                task.write_request(self.process.input());
            }
            None => {
                task.document().write_line(self.process.input());
                self.process.end_input();
            }
        }
        self.tasks.push_back((task, start));
        if self.tasks.len() == 1 {
            self.restart_clock();
        }
        (self.process.input_length() - start) as usize
    }

    pub fn stop(&mut self, why: Cause) {
        self.stopped.get_or_insert(why);
        self.process.stop();
    }

    pub fn retire_if_over(&mut self, memory_limit: u64, now: Instant) {
        if let Some(server) = self.server.as_mut().filter(|it| now >= it.memory_checked + MEMORY_CHECK_EVERY) {
            server.memory_checked = now;
            server.is_retiring |= memory_limit > 0 && self.process.resident_bytes() > memory_limit;
        }
    }

    fn take_stderr(&mut self) -> (String, &'static str) {
        let has_several = self.tasks.len() > 1;
        let is_shared = self.server.as_mut().is_some_and(|it| std::mem::replace(&mut it.is_stderr_shared, has_several));
        let heading = if is_shared { "stderr of the handler, which had several jobs in hand" } else { "stderr" };
        (self.process.take_stderr(), heading)
    }

    /// The task that a reply answers, how it ended, and whether Laravel has done its bookkeeping.
    pub fn answer(&mut self, reply: Reply) -> Result<(Box<Task>, Outcome, bool), String> {
        let position = self.tasks.iter().position(|(task, _)| Some(&task.attempt.uuid) == reply.uuid.as_ref());
        let Some((mut task, _)) = position.and_then(|position| self.tasks.remove(position)) else {
            return Err(match reply.uuid {
                Some(uuid) => format!(
                    "the reply names an unknown uuid, `{}`: answer each job once, with its own",
                    &uuid[..uuid.floor_char_boundary(100)]
                ),
                None => "malformed reply on descriptor 3: it has no `uuid`".into(),
            });
        };
        if position == Some(0) {
            self.restart_clock();
        }
        let (after, is_php, (stderr, heading)) = (reply.after(), task.goes_to_php(), self.take_stderr());
        // Most of a shared stderr would be other jobs'.
        let stderr = if heading == "stderr" { &stderr } else { "" };
        let unsaid = || exception::summary(stderr).unwrap_or("the handler gave no message").into();
        let error = |message: Option<String>| match message.unwrap_or_else(unsaid) {
            message if is_php => message,
            message => with_stderr(format!("{}: {message}", exception::HANDLER), stderr, heading),
        };
        task.remarks.notes.extend(reply.warning);
        task.remarks.output = reply.output.or(task.remarks.output.take());
        let outcome = match reply.status {
            Some(Status::Done) | None => reply.discarded.map_or(Outcome::Done, Outcome::Discarded),
            Some(Status::Error) => Outcome::Error(error(reply.message)),
            Some(Status::Fail) => Outcome::Fail(error(reply.message)),
            Some(Status::Release) if reply.untried => {
                Outcome::PutBack { after: after.unwrap_or(1), why: "the app holds its jobs back".into() }
            }
            Some(Status::Release) if is_php => {
                Outcome::RetriedByPhp { after: after.unwrap_or(0), error: reply.message }
            }
            Some(Status::Release) => Outcome::Released { after: after.unwrap_or(task.file.release_after) },
        };
        Ok((task, outcome, is_php && matches!(reply.status, Some(Status::Done | Status::Fail))))
    }

    /// How each task in hand ended, now that the process is gone. `lacks_program` is asked of a shell's stderr.
    pub fn aftermath(
        mut self,
        lacks_program: impl FnOnce(&str) -> bool,
    ) -> (Vec<(Box<Task>, Outcome)>, Option<Defect>) {
        let (stderr, heading) = self.take_stderr();
        let cause = match &self.stopped {
            Some(Cause::Misbehaved(how)) => how.clone(),
            Some(Cause::Frozen) => {
                "the worker could not renew its reservation in time, so the handler was stopped, as if the worker died"
                    .into()
            }
            Some(Cause::TimedOut) => "the handler read nothing before the timeout".into(),
            _ => format!(
                "the handler {}{}{}",
                self.process.describe_end(),
                if self.server.is_some() { " without a reply" } else { "" },
                exception::summary(&stderr).map(|line| format!(": {line}")).unwrap_or_default()
            ),
        };
        let (read, is_interrupted) =
            (self.process.input_read(), matches!(self.stopped, Some(Cause::Told(..) | Cause::WithWorker)));
        let code = self.process.exit_code().and_then(|code| u8::try_from(code).ok()).filter(|_| self.server.is_none());
        let is_untouched = match self.server {
            Some(_) => self.tasks.front().is_none_or(|(_, start)| *start >= read),
            None => matches!((&self.stopped, code), (None, Some(126 | 127))) && lacks_program(&stderr),
        };
        let defect = match (&self.server, self.tasks.is_empty()) {
            (Some(Server { complaint: Some(complaint), .. }), _) => Some(Defect::CannotStart(complaint.clone())),
            _ if is_interrupted || self.stopped == Some(Cause::Frozen) => None,
            (Some(Server { has_replied: true, .. }), _)
            | (Some(Server { is_retiring: true, is_booting: false, .. }), true) => None,
            _ if is_untouched => Some(Defect::CannotStart(cause.clone())),
            (Some(_), _) if self.stopped != Some(Cause::TimedOut) => Some(Defect::DiedUnanswered(cause.clone())),
            _ => None,
        };
        let error = || with_stderr(format!("{}: {cause}", exception::HANDLER), &stderr, heading);
        let outcomes = self.tasks.into_iter().enumerate().map(|(position, (task, _))| {
            let outcome = match (&self.stopped, code) {
                (Some(Cause::Told(key, why)), _) if *key == task.key || *why == Stop::Shutdown => why.outcome(),
                (Some(Cause::WithWorker), _) => Outcome::put_back("its handler was told to stop along with the worker"),
                _ if is_interrupted || position > 0 => Outcome::put_back("its handler ended over another job"),
                _ if is_untouched => Outcome::put_back("its handler ended before reading it"),
                (Some(Cause::TimedOut), _) => Outcome::TimedOut(with_stderr(task.timed_out(), &stderr, heading)),
                (None, Some(0)) => Outcome::Done,
                (None, Some(code)) if task.file.release_on.contains(&code) => {
                    Outcome::Released { after: task.file.release_after }
                }
                (None, Some(code)) if task.file.fail_on.contains(&code) => Outcome::Fail(error()),
                _ => Outcome::Error(error()),
            };
            (task, outcome)
        });
        (outcomes.collect(), defect)
    }
}
