//! One handler process and the tasks in its hands.

use super::Task;
use crate::core::handler::{Process, Reply, Status, warden};
use crate::core::project::{JobFile, Stamp};
use crate::core::rules::{Outcome, exception};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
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
    pub file: Rc<JobFile>,
    pub kind: Kind,
    /// Oldest first, each with where its request starts in the process's input.
    pub tasks: VecDeque<(Box<Task>, u64)>,
    /// When the oldest task times out, on the warden's clock; 0 when there is none.
    pub deadline: u64,
    /// What the warden was last told.
    pub watched_deadline: u64,
    pub stopped: Option<Stop>,
}

pub enum Kind {
    Run,
    /// A job's `failed` command.
    Hook,
    Server(Server),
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
    pub memory_checked: Instant,
    /// What the PHP handler said instead of becoming ready.
    pub complaint: Option<String>,
}

/// Why a process was stopped. It decides the outcome, whatever the process then exits with.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    TimedOut,
    /// The worker's lease ran out, and the warden stepped in.
    Frozen,
    Shutdown,
    /// The job of this id was cancelled.
    Cancelled(i64),
    /// A job is no longer ours.
    Lost,
    Misbehaved(String),
}

/// What a process's end means beyond its own tasks.
pub enum Omen {
    /// It never took a job, for this reason.
    CannotStart(String),
    /// It died over the job of this uuid, having answered none.
    DiedUnanswered(crate::core::payload::Name, String),
}

/// `Class: summary: last line of stderr`, and below it the end of stderr.
fn with_stderr(error: String, stderr: &str, heading: &str) -> String {
    match stderr.trim_end() {
        "" => error,
        stderr => format!("{error}\n\n{heading}:\n{stderr}"),
    }
}

fn last_line(stderr: &str) -> String {
    exception::summary(stderr).map(|line| format!(": {line}")).unwrap_or_default()
}

impl Runner {
    pub fn server(&mut self) -> Option<&mut Server> {
        if let Kind::Server(server) = &mut self.kind { Some(server) } else { None }
    }

    /// Whether it is a server that may be given more jobs.
    pub fn is_open(&self) -> bool {
        matches!(&self.kind, Kind::Server(server) if !server.is_retiring)
            && self.stopped.is_none()
            && !self.process.has_exited()
    }

    /// Ends a process that has no job in hand.
    pub fn dismiss(&mut self) {
        match self.server() {
            Some(Server { is_php: true, is_booting: false, .. }) => self.process.dismiss_within(APP_EXIT),
            _ => self.process.dismiss(),
        }
    }

    pub fn deadline_of(task: &Task) -> u64 {
        task.settings.timeout.map_or(warden::NO_DEADLINE, |timeout| warden::now() + timeout.as_millis() as u64)
    }

    /// A prefetched job's time starts when it becomes the oldest, as the handler may not have looked at it before.
    pub fn restart_clock(&mut self) {
        let is_booting = matches!(self.kind, Kind::Server(Server { is_booting: true, .. }));
        self.deadline = self.tasks.front().map_or(0, |(task, _)| match Self::deadline_of(task) {
            deadline if is_booting || task.concluding.is_some() => deadline.max(warden::now() + APP_TIME_MS),
            deadline => deadline,
        });
    }

    pub fn stop(&mut self, why: Stop) {
        self.stopped.get_or_insert(why);
        self.process.stop();
    }

    pub fn retire_if_over(&mut self, memory_limit: u64, now: Instant) {
        let Kind::Server(server) = &mut self.kind else { return };
        if memory_limit > 0 && now >= server.memory_checked + MEMORY_CHECK_EVERY {
            server.memory_checked = now;
            server.is_retiring |= self.process.resident_bytes() > memory_limit;
        }
    }

    fn take_stderr(&mut self) -> (String, &'static str) {
        let in_hand = self.tasks.len();
        let is_shared =
            self.server().is_some_and(|server| std::mem::replace(&mut server.is_stderr_shared, in_hand > 1));
        (
            self.process.take_stderr(),
            if is_shared { "stderr of the handler, which had several jobs in hand" } else { "stderr" },
        )
    }

    /// The task that a reply answers, and how it ended.
    pub fn answer(&mut self, reply: Reply) -> Result<(Box<Task>, Outcome), String> {
        let position = self.tasks.iter().position(|(task, _)| Some(&task.uuid) == reply.uuid.as_ref());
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
        let (after, is_php) = (reply.after(), task.is_php() || task.concluding.is_some());
        let (stderr, heading) = self.take_stderr();
        let unsaid =
            || exception::summary(&stderr).filter(|_| heading == "stderr").unwrap_or("the handler gave no message");
        let error = |message: Option<String>| match message.unwrap_or_else(|| unsaid().into()) {
            message if is_php => message,
            message if heading == "stderr" => {
                with_stderr(format!("{}: {message}", exception::HANDLER), &stderr, heading)
            }
            // Most of it would be other jobs'.
            message => format!("{}: {message}", exception::HANDLER),
        };
        task.notes.extend(reply.warning);
        task.is_counted_by_php |= is_php && matches!(reply.status, Some(Status::Done | Status::Fail));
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
        Ok((task, outcome))
    }

    /// How each task in hand ended, now that the process is gone.
    pub fn aftermath(mut self) -> (Vec<(Box<Task>, Outcome)>, Option<Omen>) {
        let (stderr, heading) = self.take_stderr();
        let cause = match &self.stopped {
            Some(Stop::Misbehaved(how)) => how.clone(),
            Some(Stop::Frozen) => {
                "the worker could not renew its reservation in time, so the handler was stopped, as if the worker died"
                    .into()
            }
            Some(Stop::TimedOut) => "the handler read nothing before the timeout".into(),
            _ => format!(
                "the handler {}{}{}",
                self.process.describe_end(),
                if self.server().is_some() { " without a reply" } else { "" },
                last_line(&stderr)
            ),
        };
        let (read, is_interrupted) =
            (self.process.input_read(), matches!(self.stopped, Some(Stop::Shutdown | Stop::Lost | Stop::Cancelled(_))));
        let is_untouched = self.server().is_some() && self.tasks.front().is_none_or(|(_, start)| *start >= read);
        let omen = match (&self.kind, self.tasks.front()) {
            (Kind::Server(Server { complaint: Some(complaint), .. }), _) => Some(Omen::CannotStart(complaint.clone())),
            (Kind::Server(server), _) if server.has_replied || is_interrupted || self.stopped == Some(Stop::Frozen) => {
                None
            }
            (Kind::Server(server), front) if is_untouched => {
                (front.is_some() || !server.is_retiring).then(|| Omen::CannotStart(cause.clone()))
            }
            (Kind::Server(_), Some((task, _))) if self.stopped != Some(Stop::TimedOut) => {
                Some(Omen::DiedUnanswered(task.uuid.clone(), cause.clone()))
            }
            _ => None,
        };
        let put_back = |why: &str| Outcome::PutBack { after: 0, why: why.into() };
        let error = || with_stderr(format!("{}: {cause}", exception::HANDLER), &stderr, heading);
        let code = self
            .process
            .exit_code()
            .and_then(|code| u8::try_from(code).ok())
            .filter(|_| !matches!(self.kind, Kind::Server(_)));
        let outcomes = self.tasks.into_iter().enumerate().map(|(position, (task, _))| {
            let outcome = match (&self.stopped, code) {
                (Some(Stop::Cancelled(id)), _) if *id == task.job.id => {
                    Outcome::Fail(exception::cancelled("The job was cancelled while it ran."))
                }
                (Some(Stop::Shutdown), _) => put_back("the worker was told to stop at once"),
                _ if is_interrupted || position > 0 => put_back("its handler ended over another job"),
                _ if is_untouched => put_back("its handler ended before reading it"),
                (Some(Stop::TimedOut), _) => Outcome::TimedOut(with_stderr(task.timed_out(), &stderr, heading)),
                (None, Some(0)) => Outcome::Done,
                (None, Some(code)) if task.file.release_on.contains(&code) => {
                    Outcome::Released { after: task.file.release_after }
                }
                (None, Some(code)) if task.file.fail_on.contains(&code) => Outcome::Fail(error()),
                _ => Outcome::Error(error()),
            };
            (task, outcome)
        });
        (outcomes.collect(), omen)
    }
}
