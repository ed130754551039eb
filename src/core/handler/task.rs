//! All that it takes to run one attempt at a job.

use super::document::Document;
use super::php;
use super::sql::Program;
use crate::core::db::is_transient;
use crate::core::ledger::Batch;
use crate::core::model::{Models, Query, Redeemed, Refusal, Wanted, conform};
use crate::core::payload::{Body, Contents, Context, Data, Envelope, Fields, Keys, Tag};
use crate::core::project::{Handler, JobFile, Missing};
use crate::core::rules::{Attempt, Decision, Key, Outcome, exception};
use anyhow::Result;
use std::sync::{Arc, LazyLock};

/// Boxed, since a task is large and changes hands several times.
pub type Tasks = Vec<Box<Task>>;

pub struct Task {
    pub key: Key,
    pub slot: usize,
    pub attempt: Arc<Attempt>,
    pub file: Arc<JobFile>,
    pub envelope: Envelope,
    pub arguments: Arguments,
    /// The batch that it is a member or a callback of.
    pub batch: Option<Arc<Batch>>,
    /// Of a `sql` job.
    pub program: Option<Arc<Program>>,
    pub remarks: Remarks,
    /// The end that Laravel is being told of.
    pub concluding: Option<Decision>,
    /// What its `failed` command is run for.
    pub error: Option<String>,
    /// How it ends without running, as redeeming found.
    pub verdict: Option<Outcome>,
}

/// Redeeming turns their tags into rows.
#[derive(Default)]
pub struct Arguments {
    pub contents: Contents,
    context: Fields,
    hidden_context: Fields,
    redeemed: Redeemed,
}

/// For the worker's lines.
#[derive(Default)]
pub struct Remarks {
    /// What Laravel would leave silent.
    pub notes: Vec<String>,
    /// Those that redeeming made, if the worker is verbose.
    pub queries: Vec<Query>,
    /// What a handler that stays said that this job printed.
    pub output: Option<String>,
    pub is_announced: bool,
}

impl Arguments {
    pub fn open(envelope: &Envelope, file: &JobFile, keys: &Keys) -> Result<Self> {
        let mut arguments = Self::of(envelope.open(keys)?);
        if !envelope.context.is_empty() {
            arguments.context = Context::view(&envelope.context.data)?;
            arguments.hidden_context = Context::view(&envelope.context.without_unique_lock().hidden)?;
        }
        // PHP fills in its own defaults.
        if !file.is_php() {
            conform(&mut arguments.contents.args, file, matches!(envelope.body, Body::Plain(_)))?;
        }
        Ok(arguments)
    }

    pub fn of(contents: Contents) -> Self {
        Self { contents, ..Self::default() }
    }

    pub fn each_tag(&mut self, mut each: impl FnMut(&Tag)) {
        for (_, value) in &mut self.contents.args {
            value.each_tag_mut(&mut |data| {
                if let Data::Tag(tag) = data {
                    each(tag)
                }
            });
        }
    }
}

impl JobFile {
    /// A file with no handler only gives settings to a class of the app's.
    pub fn is_php(&self) -> bool {
        matches!(self.handler, Some(Handler::Php) | None)
    }
}

impl Task {
    pub fn new(
        key: Key,
        file: Arc<JobFile>,
        envelope: Envelope,
        arguments: Arguments,
        batch: Option<Arc<Batch>>,
    ) -> Self {
        static UNKNOWN: LazyLock<Arc<Attempt>> = LazyLock::new(Arc::default);
        let (attempt, remarks) = (UNKNOWN.clone(), Remarks::default());
        Self {
            key,
            slot: 0,
            attempt,
            file,
            envelope,
            arguments,
            batch,
            program: None,
            remarks,
            concluding: None,
            error: None,
            verdict: None,
        }
    }

    /// Replaces the tags of these tasks with rows, and gives those that then cannot run their verdict.
    pub fn redeem(tasks: &mut [Box<Self>], models: &Models, shows_queries: bool) {
        for group in tasks.chunks_mut(if shows_queries { 1 } else { usize::MAX }) {
            let mut redeem = || models.redeem_jobs(&mut Vec::from_iter(group.iter_mut().map(|it| it.wanted())));
            let (results, mut queries) = if shows_queries { models.logging(redeem) } else { (redeem(), Vec::new()) };
            for (task, redeemed) in group.iter_mut().zip(results) {
                (task.verdict, task.remarks.queries) = (task.accept(redeemed), std::mem::take(&mut queries));
            }
        }
    }

    /// Puts the tags back, for statements that are run again.
    pub fn unredeem(&mut self, keys: &Keys) -> Result<()> {
        let found = self.arguments.redeemed.trashed.len() + self.arguments.redeemed.missing.len();
        self.remarks.notes.truncate(self.remarks.notes.len() - found);
        Arguments::open(&self.envelope, &self.file, keys).map(|arguments| self.arguments = arguments)
    }

    fn wanted(&mut self) -> Wanted<'_> {
        let Arguments { contents: Contents { args, extras, .. }, context, .. } = &mut self.arguments;
        let (delete_when_missing, is_lenient) =
            (self.attempt.settings.delete_when_missing_models, self.error.is_some());
        Wanted { job: &self.file, args, context, extras, delete_when_missing, is_lenient }
    }

    fn accept(&mut self, redeemed: Result<Redeemed, Refusal>) -> Option<Outcome> {
        match redeemed {
            Ok(redeemed) => {
                for (lists, state) in [(&redeemed.trashed, "trashed"), (&redeemed.missing, "gone")] {
                    self.remarks.notes.extend(lists.iter().map(|(_, model, keys)| {
                        format!("{} {} {state}", Tag::describe(model, keys), if keys.len() == 1 { "is" } else { "are" })
                    }));
                }
                self.arguments.redeemed = redeemed;
                None
            }
            Err(Refusal::Missing { class, rows, is_trashed, policy }) => {
                let why = format!("{rows} is {}", if is_trashed { "trashed" } else { "gone" });
                let error = format!("{}: No query results for model [{class}]. {why}.", exception::MODEL_NOT_FOUND);
                Some(match policy {
                    Missing::Discard => Outcome::Discarded(why),
                    Missing::Retry => Outcome::Error(error),
                    _ => Outcome::Fail(error),
                })
            }
            Err(Refusal::Changed(message)) => Some(Outcome::Fail(format!("{}: {message}", exception::CHANGED))),
            Err(Refusal::Error(error)) if is_transient(&error) => Some(Outcome::put_back(format!("{error:#}"))),
            Err(Refusal::Error(error)) => Some(Outcome::Error(format!("{}: {error:#}", exception::REDEEM))),
        }
    }

    pub fn document(&self) -> Document<'_> {
        let Arguments { contents, context, hidden_context, redeemed } = &self.arguments;
        Document {
            uuid: &self.attempt.uuid,
            job: &self.file.class,
            queue: &self.attempt.job.queue,
            attempt: self.attempt.job.attempts,
            batch: self.batch.as_deref(),
            context,
            hidden_context,
            args: &contents.args,
            redeemed,
            error: self.error.as_deref(),
        }
    }

    /// Whether its next step is the Laravel app's.
    pub(super) fn goes_to_php(&self) -> bool {
        self.error.is_none() && (self.file.is_php() || self.concluding.is_some())
    }

    /// The line that a handler that stays is sent.
    pub(super) fn write_request(&self, out: &mut Vec<u8>) {
        let operation = match &self.concluding {
            Some(Decision::Fail(message)) => php::Operation::Fail { message, moved: !self.file.is_php() },
            Some(Decision::Retry { .. }) => php::Operation::TimedOut,
            Some(decision) => php::Operation::Finish { discarded: *decision != Decision::Done },
            None if self.file.is_php() => php::Operation::Fire,
            None => return self.document().write_line(out),
        };
        let Attempt { job, uuid, settings, .. } = &*self.attempt;
        let request = php::Request {
            operation,
            uuid,
            id: job.id,
            queue: &job.queue,
            attempt: job.attempts,
            payload: &String::from_utf8_lossy(&job.payload),
            tries: settings.tries,
            timeout: settings.timeout.map_or(0, |timeout| timeout.as_secs()),
            backoff: if settings.backoff.is_empty() { &[0] } else { &settings.backoff },
        };
        serde_json::to_writer(&mut *out, &request).expect("a request is JSON");
        out.push(b'\n');
    }

    pub fn timed_out(&self) -> String {
        let limit = humantime::format_duration(self.attempt.settings.timeout.unwrap_or_default());
        format!("{}: {} has timed out. Its limit is {limit}.", exception::TIMEOUT, self.attempt.name)
    }
}
