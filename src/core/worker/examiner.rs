//! Reads a job and says whether this worker can run it.

use super::gates::GateSettings;
use super::machine::{Bookkeeper, Reservation, Style};
use super::shared::Shared;
use super::turn::{self, Examined};
use crate::core::coord::cache::{Flag, exceptions_key};
use crate::core::db::Location;
use crate::core::dispatch::{self, locks};
use crate::core::handler::{Arguments, Program, Statements, Task, php};
use crate::core::ledger::Batch;
use crate::core::payload::{Body, Contents, Envelope, KeyError, Keys, Name, command};
use crate::core::project::{Handler, JobFile, Lookup, Project};
use crate::core::rules::{Attempt, Job, Key, Outcome, PhpExceptions, exception};
use crate::core::store::Store;
use crate::core::upkeep::{Reader, describe, job_name};
use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// How many of a job's rows the history lists.
const MOST_ROWS: usize = 100;
/// A crash undoes statements that commit with their job's end, so it costs them no try unless it keeps happening.
const FREE_CRASHES: u32 = 10;

pub struct Examiner<'e> {
    pub reader: Reader<'e>,
    shared: &'e Shared,
    store: &'e Store,
    /// Stands in for the file of a job that the Laravel app runs, or whose payload cannot be read.
    php: Arc<JobFile>,
    /// The main database.
    rows: Location,
    programs: Vec<(Arc<JobFile>, Arc<Program>)>,
    /// As of this turn.
    batches: HashMap<Name, Option<Arc<Batch>>>,
    /// Whether each class of the app might take a unique lock.
    may_be_unique: HashMap<Name, bool>,
    last_key: Key,
    is_php_troubled: bool,
    pub wants_php: bool,
    /// The ids of the ready jobs of each class that has no handler here.
    pub unhandled: BTreeMap<Name, HashSet<i64>>,
}

/// A job as far as it can be read.
struct Read {
    envelope: Envelope,
    file: Arc<JobFile>,
    arguments: Result<Arguments>,
    /// Laravel runs it.
    is_php: bool,
}

impl<'e> Examiner<'e> {
    pub fn new(project: &'e Project, shared: &'e Shared, store: &'e Store) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(project),
            shared,
            store,
            php: php::job_file(),
            rows: project.main_database()?.location,
            programs: Vec::new(),
            batches: HashMap::default(),
            may_be_unique: HashMap::default(),
            last_key: 0,
            is_php_troubled: false,
            wants_php: false,
            unhandled: BTreeMap::new(),
        })
    }

    pub fn begin_turn(&mut self, troubled: &[Name]) {
        self.reader.catalog.expire();
        self.batches.clear();
        self.is_php_troubled = troubled.iter().any(|kind| kind == php::KIND);
    }

    /// The task for the `failed` command of a job, with its arguments as far as they can be had.
    pub fn failed_command(&mut self, job: Job, uuid: Name, error: String) -> Result<Option<Box<Task>>> {
        let envelope = Envelope::parse(&job.payload).unwrap_or_default();
        let Some(file) = self.reader.file(&envelope) else { return Ok(None) };
        let arguments = Arguments::open(&envelope, &file, &self.reader.keys)
            .unwrap_or_else(|_| Arguments::of(self.reader.open(&envelope)));
        let (attempt, mut task) = self.task(job, envelope, file, arguments)?;
        (task.attempt, task.error) = (Arc::new(Attempt { uuid, ..attempt }), Some(error));
        Ok(Some(task))
    }

    /// `None` for a job that is to be left.
    fn read(&mut self, job: &Job) -> Option<Read> {
        let unreadable =
            |envelope, error| Some(Read { envelope, file: self.php.clone(), arguments: Err(error), is_php: false });
        let envelope = match Envelope::parse(&job.payload) {
            Ok(envelope) => envelope,
            Err(error) => return unreadable(Envelope::default(), error),
        };
        let (is_app, keys) = (self.reader.project.laravel.is_some(), &self.reader.keys);
        let file = match self.reader.catalog.find(&envelope.class) {
            Lookup::Found(file) if file.handler.is_some() || is_app => file,
            Lookup::Broken(problem) => return self.leave(&problem),
            Lookup::Unknown if is_app => {
                // Whatever we cannot read, Laravel may.
                let arguments = Ok(Arguments::of(self.reader.open(&envelope)));
                return Some(Read { envelope, file: self.php.clone(), arguments, is_php: true });
            }
            // No worker anywhere could run a command that cannot be read, or that has no class to look up.
            _ if let Some(error) = corruption(&envelope, keys) => return unreadable(envelope, error),
            _ => {
                self.unhandled.entry(envelope.class.clone()).or_default().insert(job.id);
                return None;
            }
        };
        match Arguments::open(&envelope, &file, keys) {
            Err(error) if error.is::<KeyError>() => self.leave(&format!("{}: {error}", job_name(Some(&envelope)))),
            arguments => Some(Read { is_php: file.is_php(), envelope, file, arguments }),
        }
    }

    fn leave<T>(&self, problem: &str) -> Option<T> {
        self.shared.complain(problem);
        None
    }

    /// The task, and the attempt that it has yet to be given.
    fn task(
        &mut self,
        job: Job,
        envelope: Envelope,
        file: Arc<JobFile>,
        mut arguments: Arguments,
    ) -> Result<(Attempt, Box<Task>)> {
        let (options, contents) = (&self.shared.options, &arguments.contents);
        let dispatched_for = envelope.created_at.map_or(0, |at| at + envelope.delay.unwrap_or(0));
        let settings = file.settings(&envelope.options, &options.defaults, dispatched_for.max(job.created_at));
        let (is_sync, has_failed_command) = (options.sync.is_some(), file.failed.is_some());
        let mut attempt = Attempt {
            settings,
            is_sync,
            has_failed_command,
            ..describe(self.reader.project, job, &envelope, &file, contents)
        };
        if is_sync {
            (attempt.settings.tries, attempt.settings.retry_until) = (1, None);
        }
        let batch =
            contents.batch_id.as_ref().or(attempt.callback_of.as_ref()).map(|id| self.batch(id)).transpose()?.flatten();
        attempt
            .batch
            .iter_mut()
            .for_each(|it| it.is_ours = batch.as_ref().is_some_and(|batch| batch.connection.is_some()));
        // What was encrypted must not be written down in the clear.
        let most = if envelope.is_encrypted() { 0 } else { MOST_ROWS };
        arguments.each_tag(|tag| {
            let keys = tag.ids.as_slice().iter().take(most - attempt.rows.len());
            attempt.rows.extend(keys.map(|key| (tag.model_name().into(), key.clone())));
        });
        self.last_key += 1;
        Ok((attempt, Box::new(Task::new(self.last_key, file, envelope, arguments, batch))))
    }

    fn batch(&mut self, id: &Name) -> Result<Option<Arc<Batch>>> {
        if !self.batches.contains_key(id) {
            self.batches.insert(id.clone(), self.store.ledger.batches.find(id)?.map(Arc::new));
        }
        Ok(self.batches[id].clone())
    }

    /// Works out what only a job that is going to run needs.
    fn equip(&mut self, attempt: &mut Attempt, task: &Task) -> Result<()> {
        let Task { envelope, file, arguments: Arguments { contents, .. }, .. } = task;
        attempt.unique = locks::unique(self.reader.project, file, envelope, contents)?;
        attempt.overlap = locks::overlap(file, &attempt.job, &attempt.uuid, contents)?;
        if attempt.links > 0 {
            let (Reader { catalog, keys, .. }, queue) = (&mut self.reader, &self.store.connection.default_queue);
            attempt.next_link =
                dispatch::next_link(&attempt.uuid, envelope, catalog, keys, queue).unwrap_or_else(|error| {
                    let error = format!("{error:#}");
                    Some(Box::new(move |_| anyhow::bail!("{error}")))
                });
        }
        Ok(())
    }

    /// For a job with a handler of ours, the bookkeeping that only Laravel can do.
    fn why_php_is_needed(&mut self, attempt: &Attempt, task: &Task) -> Option<&'static str> {
        let (project, Task { envelope, batch, arguments: Arguments { contents, .. }, .. }) =
            (self.reader.project, task);
        let is_app = project.laravel.is_some();
        if batch.as_ref().is_some_and(|batch| batch.connection.is_none() && (is_app || batch.has_php_callbacks)) {
            return Some("its batch has PHP callbacks");
        }
        if contents.has_catch_callbacks {
            return Some("its chain has PHP callbacks");
        }
        if contents.links > 0 {
            let bytes = envelope.command(&self.reader.keys).ok()??;
            let current = command::read(&bytes).ok()?;
            let next = command::next_link(&current).ok()??;
            if next.get_str("connection").is_some_and(|name| name != self.store.connection.name) {
                return Some("its chain goes on in another queue connection");
            }
            if is_app && !matches!(self.reader.catalog.find(&next.class), Lookup::Found(_)) {
                return Some("its next link takes its settings from a PHP class");
            }
        }
        let lock_store = attempt.unique.as_ref().filter(|_| is_app).and_then(|_| envelope.context.unique_store());
        if lock_store.is_some_and(|store| store != locks::store_name(project)) {
            return Some("its unique lock is in a cache store that only PHP can reach");
        }
        let is_suspect = |source: String| source.contains("ShouldBeUnique") || source.contains(" extends ");
        let may_hide_lock = is_app
            && attempt.unique.is_none()
            && attempt.is_undated
            && matches!(envelope.body, Body::Command(_))
            && *self
                .may_be_unique
                .entry(envelope.class.clone())
                .or_insert_with(|| project.php_source(&envelope.class).is_none_or(is_suspect));
        may_hide_lock.then_some("its class may hold a unique lock")
    }

    fn program(&mut self, file: &Arc<JobFile>, written: &[String], is_atomic: bool) -> Result<Arc<Program>> {
        self.programs.retain(|(known, _)| known.name != file.name || Arc::ptr_eq(known, file));
        let is_it = |(known, program): &&(Arc<JobFile>, Arc<Program>)| {
            Arc::ptr_eq(known, file) && program.is_atomic == is_atomic
        };
        if let Some((_, program)) = self.programs.iter().find(is_it) {
            return Ok(program.clone());
        }
        let statements = Statements::new(written, self.rows.dialect().context("the main database is not SQL")?)?;
        let program = Arc::new(Program { statements, is_atomic });
        Ok(self.programs.push_mut((file.clone(), program)).1.clone())
    }

    /// Fails if the job's statements must not be run.
    fn style(&mut self, attempt: &Attempt, task: &mut Task, bookkeeper: Bookkeeper) -> Result<Style> {
        let (committer, file) = (&self.store.committer, &task.file);
        let has_distant_effects = committer.is_ledger_apart || committer.are_locks_apart && attempt.overlap.is_some();
        Ok(match &file.handler {
            Some(Handler::Sql(written)) => {
                let is_atomic = self.rows == self.store.connection.location
                    && !has_distant_effects
                    && bookkeeper == Bookkeeper::Worker;
                let program = task.program.insert(self.program(file, written, is_atomic)?);
                // What one job leaves in the session, or a procedure's own commit, must not reach another.
                Style::Statements(is_atomic && !program.statements.may_change_session())
            }
            // A job that waits in a handler's hands would use up its start, or keep its lock for longer than that lasts.
            _ if file.rate_limit.is_some() || attempt.overlap.is_some() => Style::Process(1),
            _ => Style::Process(file.prefetch.max(1)),
        })
    }

    fn verdict(&self, attempt: &Attempt, task: &Task) -> Option<Outcome> {
        let (Attempt { job, name, settings, .. }, is_php) = (attempt, task.file.is_php());
        let is_cancelled =
            |batch: &Arc<Batch>| batch.state.cancelled_at.is_some() && (batch.connection.is_some() || !is_php);
        let number = if task.program.as_ref().is_some_and(|program| program.is_atomic) {
            job.attempts.saturating_sub(FREE_CRASHES).max(1)
        } else {
            job.attempts
        };
        let error = if job.is_spent {
            let class = exception::MAX_ATTEMPTS;
            format!("{class}: {name} has been attempted too many times. The `attempts` column can count no higher.")
        } else if attempt.batch.is_some() && task.batch.as_ref().is_some_and(is_cancelled) {
            exception::cancelled_with_batch()
        } else if is_php && job.reserved_at.is_none() {
            // Laravel makes this check itself, and counts exceptions apart from releases.
            return None;
        } else {
            settings.refusal(name, number, job.reserved_at.is_some(), self.store.broker.now())?
        };
        Some(Outcome::Fail(error))
    }
}

impl turn::Examiner for Examiner<'_> {
    type Task = Box<Task>;

    fn examine(&mut self, job: Job) -> Result<Examined<Box<Task>>> {
        let Some(Read { envelope, file, arguments, is_php }) = self.read(&job) else { return Ok(Examined::NoHandler) };
        let unread = || Arguments::of(Contents { batch_id: envelope.batch_id.clone(), ..Contents::default() });
        let (arguments, flaw) = arguments.map_or_else(|error| (unread(), Some(error)), |arguments| (arguments, None));
        let (mut attempt, mut task) = self.task(job, envelope, file.clone(), arguments)?;
        let flaw = flaw.or_else(|| self.equip(&mut attempt, &task).err());
        let bookkeeper = match if is_php { None } else { self.why_php_is_needed(&attempt, &task) } {
            _ if is_php => Bookkeeper::PhpHandler,
            Some(why) if self.reader.project.laravel.is_none() => {
                self.shared.complain(&format!(
                    "{} is left on the queue, as {why}: run the worker in the Laravel app",
                    attempt.name
                ));
                return Ok(Examined::NoHandler);
            }
            Some(_) if !file.is_php() => Bookkeeper::Php,
            _ => Bookkeeper::Worker,
        };
        if bookkeeper != Bookkeeper::Worker && (self.is_php_troubled || !self.shared.is_php_checked.load(SeqCst)) {
            self.wants_php = !self.is_php_troubled;
            return Ok(if self.is_php_troubled { Examined::NoHandler } else { Examined::NotYet });
        }
        let style = self.style(&attempt, &mut task, bookkeeper);
        let flaw = flaw.map(|error| Outcome::Fail(format!("{}: {error:#}", exception::PAYLOAD)));
        let mistake = style.as_ref().err().map(|error| Outcome::Fail(format!("{}: {error}", exception::HANDLER)));
        let (style, verdict) =
            (style.unwrap_or(Style::Unrun), flaw.or(mistake).or_else(|| self.verdict(&attempt, &task)));
        if let Some(most) = attempt.settings.max_exceptions.take_if(|_| is_php) {
            let count = match self.store.flags.get(&[exceptions_key(&attempt.uuid)])?[..] {
                [Some(Flag::Number(count))] => count,
                _ => 0,
            };
            attempt.php_exceptions = Some(PhpExceptions { count, most: most.into() });
        }
        if attempt.job.reserved_at.is_some() && verdict.is_none() {
            let number = attempt.job.attempts;
            task.remarks
                .notes
                .push(format!("attempt {number}: the worker of the one before died or stopped responding"));
        }
        attempt.has_left_unique = file.unique_until_processing && verdict.is_none();
        let has_other_owner = attempt.unique.as_ref().is_some_and(|lock| lock.owner.as_deref() != Some(&attempt.uuid));
        let extends_unique = !file.is_php() && (file.unique_for.is_some() || has_other_owner);
        let (key, kind, attempt) = (task.key, Name::new(&file.name), Arc::new(attempt));
        task.attempt = attempt.clone();
        if task.program.is_none() {
            // It is as large as the payload, and only statements are ever redeemed twice.
            task.envelope = Envelope::default();
        }
        let gates = GateSettings { rate_limit: file.rate_limit.clone(), extends_unique };
        Ok(Examined::Runnable(Reservation { key, slot: 0, attempt, kind, style, verdict, bookkeeper }, gates, task))
    }
}

fn corruption(envelope: &Envelope, keys: &Keys) -> Option<anyhow::Error> {
    let is_whole = |bytes: &[u8]| command::read(bytes).map(drop);
    let read = envelope.command(keys).and_then(|bytes| bytes.as_deref().map_or(Ok(()), is_whole));
    read.err().filter(|error| !error.is::<KeyError>())
}
