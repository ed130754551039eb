//! Finds or starts the process for a task.

use super::{Event, Pool};
use crate::core::handler::warden::Warden;
use crate::core::handler::{Launcher, Role, php};
use crate::core::project::{CommandLine, Handler, JobFile, Stamp, render};
use crate::core::queue::Watched;
use crate::core::rules::{Outcome, exception};
use crate::core::worker::runner::{Kind, Omen, Runner, Server};
use crate::core::worker::{Task, desk::Desk};
use anyhow::{Context, Result};
use std::rc::Rc;
use std::time::Instant;

impl Pool {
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
        let payload_bytes = task.job.payload.len();
        runner.tasks.push_back((task, start));
        if in_hand == 0 {
            runner.restart_clock();
        }
        if file.prefetch > 1 {
            let sent = (runner.process.input_length() - start) as usize;
            self.sizes.note(&file, sent.max(payload_bytes));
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
        let is_php = Rc::ptr_eq(file, &desk.php);
        let server = Server {
            scripts,
            is_php,
            is_booting: is_php,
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
}
