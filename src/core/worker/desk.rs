//! Reads a job and says whether this worker can run it.

use super::read_ahead::ReadAhead;
use super::{Options, Task};
use crate::core::clock::Seconds;
use crate::core::model::{Models, UsedColumns, Wanted, conform};
use crate::core::payload::{Body, Contents, Context, Envelope, KeyError, Keys, Name, command};
use crate::core::project::{Catalog, Handler, JobFile, Lookup, Project};
use crate::core::queue::books::Batch;
use crate::core::queue::{Hold, Job, Store};
use crate::core::rules::{Outcome, exception};
use crate::core::{db::Access, dispatch::locks};
use anyhow::Result;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

/// All that a worker knows about jobs in general, as opposed to those that it is running.
pub struct Desk {
    pub project: Rc<Project>,
    pub store: Store,
    pub options: Options,
    pub catalog: Catalog,
    pub models: Models,
    pub keys: Keys,
    /// Stands in for the file of a job that the Laravel app runs, or whose payload cannot be read.
    pub php: Rc<JobFile>,
    pub read_ahead: ReadAhead,
    /// As of this turn.
    batches: HashMap<Name, Option<Rc<Batch>>>,
    /// Whether each class of the app might take a unique lock.
    may_be_unique: HashMap<Name, bool>,
    pub unhandled: BTreeMap<String, u64>,
    problems: HashSet<String>,
    pub had_problem: bool,
}

impl Desk {
    pub fn new(project: Rc<Project>, store: Store, options: Options) -> Self {
        Self {
            catalog: Catalog::new(&project),
            models: Models::new(project.clone(), Access::Write),
            keys: project.keys(),
            php: Rc::new(JobFile {
                name: "php".into(),
                handler: Some(Handler::Php),
                prefetch: 1,
                ..JobFile::default()
            }),
            read_ahead: ReadAhead::default(),
            batches: HashMap::default(),
            may_be_unique: HashMap::default(),
            unhandled: BTreeMap::new(),
            problems: HashSet::default(),
            had_problem: false,
            project,
            store,
            options,
        }
    }

    /// Makes the next job see edited job files and a changed schema.
    pub fn expire(&mut self) {
        self.catalog.expire();
        self.models.expire();
    }

    /// Whether the worker has one slot, and writes to a file that its handlers may write to.
    pub fn has_lulls(&self) -> bool {
        self.options.slots == 1 && self.store.uses_sqlite()
    }

    pub fn forget_last_turn(&mut self) {
        self.batches.clear();
        self.read_ahead.forget();
    }

    /// Says, once, why jobs are being left as they are.
    pub fn complain(&mut self, problem: String) -> Hold {
        self.had_problem = true;
        self.mention(&problem);
        Hold::NoHandler
    }

    pub fn mention(&mut self, problem: &str) {
        if !self.problems.contains(problem) {
            tracing::error!("{problem}");
            self.problems.insert(problem.into());
        }
    }

    /// The attempt that reserving `job` would begin, or why it should be left.
    pub fn examine(&mut self, mut job: Job, now: Seconds) -> Result<Result<Box<Task>, Hold>> {
        let after_crash = job.reserved_at.is_some();
        job.attempts += 1;
        let (envelope, contents) = match self.read_ahead.take(job.id) {
            Some(read) => (Ok(read.envelope), read.contents),
            None => (Envelope::parse(&job.payload), None),
        };
        let envelope = match envelope {
            Ok(envelope) => envelope,
            Err(error) => {
                let mut task = self.task(job, Envelope::default(), self.php.clone());
                (task.verdict, task.needs_php) = (Some(unreadable(&error)), false);
                return Ok(Ok(task));
            }
        };
        let is_app = self.project.laravel.is_some();
        let file = match self.catalog.find(&envelope.class) {
            Lookup::Found(file) if file.handler.is_some() || is_app => file,
            Lookup::Broken(problem) => return Ok(Err(self.complain(problem.to_string()))),
            Lookup::Unknown if is_app => self.php.clone(),
            // No worker anywhere could run a command that cannot be read, or that has no class to look up.
            _ if let Some(error) = corruption(&envelope, &self.keys) => {
                let mut task = self.task(job, envelope, self.php.clone());
                (task.verdict, task.needs_php) = (Some(unreadable(&error)), false);
                return Ok(Ok(task));
            }
            _ => {
                *self.unhandled.entry(envelope.class.to_string()).or_default() += 1;
                return Ok(Err(Hold::NoHandler));
            }
        };
        let mut task = self.task(job, envelope, file);
        if Rc::ptr_eq(&task.file, &self.php) {
            // Whatever we cannot read, Laravel may.
            let unread = || Contents { batch_id: task.envelope.batch_id.clone(), ..Contents::default() };
            task.contents = task.envelope.open(&self.keys).unwrap_or_else(|_| unread());
        } else if let Err(error) = self.open_with(&mut task, contents) {
            if error.is::<KeyError>() {
                return Ok(Err(self.complain(format!("{}: {error}", task.name()))));
            }
            task.verdict = Some(unreadable(&error));
        }
        task.note_rows();
        if let Some(id) = task.contents.batch_id.as_ref().or(task.contents.extras.callback_of.as_ref()) {
            task.batch = self.batch(id)?;
        }
        if !task.is_php()
            && let Some(why) = self.why_php_is_needed(&task)
        {
            if !is_app {
                return Ok(Err(self.complain(format!(
                    "{} is left on the queue, as {why}: run the worker in the Laravel app",
                    task.name()
                ))));
            }
            task.needs_php = true;
        }
        task.verdict = task.verdict.take().or_else(|| verdict(&task, after_crash, now));
        if after_crash && task.verdict.is_none() {
            task.notes.push(format!(
                "attempt {}: the worker of the one before died or stopped responding",
                task.job.attempts
            ));
        }
        Ok(Ok(task))
    }

    fn task(&self, job: Job, envelope: Envelope, file: Rc<JobFile>) -> Box<Task> {
        let dispatched_for = envelope.created_at.map_or(0, |at| at + envelope.delay.unwrap_or(0));
        let mut settings = file.settings(&envelope.options, &self.options.defaults, dispatched_for.max(job.created_at));
        if self.options.is_sync {
            (settings.tries, settings.retry_until) = (1, None);
        }
        Box::new(Task {
            uuid: job.uuid(Some(&envelope)),
            needs_php: matches!(file.handler, Some(Handler::Php) | None),
            rows: Vec::new(),
            notes: Vec::new(),
            queries: Vec::new(),
            output: None,
            contents: Contents::default(),
            context: Vec::new(),
            hidden_context: Vec::new(),
            redeemed: Default::default(),
            is_redeemed: false,
            batch: None,
            unique: None,
            overlap: None,
            verdict: None,
            concluding: None,
            is_counted_by_php: false,
            is_blocked: false,
            reserved_at: 0,
            started: Instant::now(),
            job,
            envelope,
            settings,
            file,
        })
    }

    /// Reads the task's arguments afresh, with their tags unredeemed, and works out its locks.
    pub fn open(&self, task: &mut Task) -> Result<()> {
        self.open_with(task, None)
    }

    fn open_with(&self, task: &mut Task, read: Option<Contents>) -> Result<()> {
        let (envelope, file) = (&task.envelope, &task.file);
        task.unique = envelope.context.unique_lock();
        task.contents.batch_id = envelope.batch_id.clone();
        task.contents = read.map_or_else(|| envelope.open(&self.keys), Ok)?;
        if !envelope.context.is_empty() {
            task.context = Context::view(&envelope.context.data)?;
            task.hidden_context = Context::view(&envelope.context.without_unique_lock().hidden)?;
        }
        let is_plain = matches!(envelope.body, Body::Plain(_));
        // PHP fills in its own defaults.
        if !task.is_php() {
            conform(&mut task.contents.args, file, is_plain)?;
        }
        task.unique = locks::unique(&self.project, file, envelope, &task.contents)?;
        task.overlap = locks::overlap(file, &task.job, &task.uuid, &task.contents)?;
        Ok(())
    }

    /// Replaces the tags of these tasks with rows. Those that then cannot run get their verdict.
    pub fn redeem(&self, tasks: &mut [&mut Task], used_columns: &[UsedColumns]) {
        for group in tasks.chunks_mut(if self.options.shows_queries { 1 } else { usize::MAX }) {
            let mut redeem = || match group {
                [task] => self.models.redeem_jobs(&mut [Wanted { used_columns, ..task.wanted(false) }]),
                _ => self.models.redeem_jobs(&mut group.iter_mut().map(|task| task.wanted(false)).collect::<Vec<_>>()),
            };
            let (results, mut queries) =
                if self.options.shows_queries { self.models.logging(redeem) } else { (redeem(), Vec::new()) };
            for (task, redeemed) in group.iter_mut().zip(results) {
                (task.verdict, task.is_redeemed) = (task.accept(redeemed), true);
                task.queries = std::mem::take(&mut queries);
            }
        }
    }

    /// Has the tags redeemed anew, for a task that could not start at once.
    pub fn forget_rows(&self, task: &mut Task) {
        if std::mem::take(&mut task.is_redeemed) {
            task.notes.clear();
            task.verdict = self.open(task).err().as_ref().map(unreadable);
        }
    }

    fn batch(&mut self, id: &Name) -> Result<Option<Rc<Batch>>> {
        if !self.batches.contains_key(id) {
            self.batches.insert(id.clone(), self.store.books.batches.find(id)?.map(Rc::new));
        }
        Ok(self.batches[id].clone())
    }

    /// For a job with a handler of ours, the bookkeeping that only Laravel can do.
    fn why_php_is_needed(&mut self, task: &Task) -> Option<&'static str> {
        let is_app = self.project.laravel.is_some();
        if task.batch.as_ref().is_some_and(|batch| batch.connection.is_none() && (is_app || batch.has_php_callbacks)) {
            return Some("its batch has PHP callbacks");
        }
        if task.contents.has_catch_callbacks {
            return Some("its chain has PHP callbacks");
        }
        if task.contents.links > 0 {
            let bytes = task.envelope.command(&self.keys).ok()??;
            let current = command::read(&bytes).ok()?;
            let next = command::next_link(&current).ok()??;
            if next.get_str("connection").is_some_and(|name| name != self.store.connection.name) {
                return Some("its chain goes on in another queue connection");
            }
            if is_app && !matches!(self.catalog.find(&next.class), Lookup::Found(_)) {
                return Some("its next link takes its settings from a PHP class");
            }
        }
        let lock_store = task.unique.as_ref().filter(|_| is_app).and_then(|_| task.envelope.context.unique_store());
        if lock_store.is_some_and(|store| store != locks::store_name(&self.project)) {
            return Some("its unique lock is in a cache store that only PHP can reach");
        }
        let may_hide_lock = is_app
            && task.unique.is_none()
            && task.envelope.created_at.is_none()
            && matches!(task.envelope.body, Body::Command(_));
        (may_hide_lock && self.may_be_unique(&task.envelope.class)).then_some("its class may hold a unique lock")
    }

    fn may_be_unique(&mut self, class: &Name) -> bool {
        let is_suspect = |source: String| source.contains("ShouldBeUnique") || source.contains(" extends ");
        *self
            .may_be_unique
            .entry(class.clone())
            .or_insert_with(|| self.project.php_source(class).is_none_or(is_suspect))
    }
}

fn unreadable(error: &anyhow::Error) -> Outcome {
    Outcome::Fail(format!("{}: {error:#}", exception::PAYLOAD))
}

fn corruption(envelope: &Envelope, keys: &Keys) -> Option<anyhow::Error> {
    let is_whole = |bytes: &[u8]| command::read(bytes).map(drop);
    envelope
        .command(keys)
        .and_then(|bytes| bytes.as_deref().map_or(Ok(()), is_whole))
        .err()
        .filter(|error| !error.is::<KeyError>())
}

fn verdict(task: &Task, after_crash: bool, now: Seconds) -> Option<Outcome> {
    let is_cancelled =
        |batch: &Rc<Batch>| batch.state.cancelled_at.is_some() && (batch.connection.is_some() || !task.is_php());
    if task.job.is_spent {
        Some(Outcome::Fail(format!(
            "{}: {} has been attempted too many times. The `attempts` column can count no higher.",
            exception::MAX_ATTEMPTS,
            task.name()
        )))
    } else if task.contents.batch_id.is_some() && task.batch.as_ref().is_some_and(is_cancelled) {
        Some(Outcome::Fail(exception::cancelled_with_batch()))
    } else if task.is_php() && !after_crash {
        // Laravel makes this check itself, and counts exceptions apart from releases.
        None
    } else {
        task.settings.refusal(task.name(), task.job.attempts, after_crash, now).map(Outcome::Fail)
    }
}
