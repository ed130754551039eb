//! `dispatch`.

use super::console::counted;
use super::{Console, Exit, batch, work};
use crate::core::broker::MemoryBroker;
use crate::core::clock::{self, parse_duration};
use crate::core::db::Access;
use crate::core::dispatch::source::{Format, Source};
use crate::core::dispatch::{BatchRequest, Dispatched, Dispatcher, InDoubt, Plan, Route, wait};
use crate::core::model::Models;
use crate::core::project::{Handler, JobFile, Project};
use crate::core::rules::exception;
use crate::core::store::Store;
use crate::core::worker::machine::{Limits, Until};
use crate::core::worker::{Options, Queues, Sync};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, builder::PossibleValuesParser, builder::TypedValueParser};
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

/// Queue a job, a chain of jobs, or a job for each line of a file or row of a table
#[derive(Args)]
#[command(after_help = "Examples:
  claimtag dispatch ShipOrder order=1 --with order.items
  claimtag dispatch Pack order=1 + Ship order=1
  claimtag dispatch Activate --from sims.csv --batch nightly --finally Report")]
pub struct Dispatch {
    /// JOB [arg=value]... [+ JOB [arg=value]...]...
    #[arg(value_name = "JOB", required = true)]
    words: Vec<String>,
    /// The queue to put it on
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// The queue connection
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// Make it wait this long: 90, 5m, 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Load a relation when it runs, such as order.items
    #[arg(long, value_name = "ARG.RELATION", value_delimiter = ',')]
    with: Vec<String>,
    /// Run it here and now, once, without queuing it
    #[arg(long, conflicts_with_all = ["dry_run", "wait", "delay"])]
    sync: bool,
    /// Print the payload and queue nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Wait until a worker has finished it; exit 1 if it fails
    #[arg(long)]
    wait: bool,

    /// A job for each line of a CSV, TSV or JSON Lines file; - is stdin
    #[arg(long, value_name = "FILE", help_heading = "Many jobs", conflicts_with = "each")]
    from: Option<PathBuf>,
    /// The format of --from, if its name does not say
    #[arg(long, help_heading = "Many jobs", requires = "from", value_parser = PossibleValuesParser::new(["csv", "tsv", "jsonl"]).map(|name| if name == "jsonl" { Format::Jsonl } else { Format::Csv }))]
    format: Option<Format>,
    /// A job for each row of this argument's table
    #[arg(long, value_name = "ARG", help_heading = "Many jobs")]
    each: Option<String>,
    /// Only the rows that pass this SQL test
    #[arg(long = "where", value_name = "SQL", help_heading = "Many jobs", requires = "each")]
    test: Option<String>,
    /// Succeed even if --from has no lines
    #[arg(long, help_heading = "Many jobs")]
    allow_empty: bool,

    /// Put the jobs in a new batch of this name, or add them to the batch of this id
    #[arg(long, value_name = "NAME", help_heading = "Batch")]
    batch: Option<String>,
    /// Go on when a job of the batch fails
    #[arg(long, help_heading = "Batch", requires = "batch")]
    allow_failures: bool,
    /// A job for when all have succeeded: 'JOB arg=value'
    #[arg(long, value_name = "JOB", help_heading = "Batch", requires = "batch")]
    then: Option<String>,
    /// A job for the first failure
    #[arg(long, value_name = "JOB", help_heading = "Batch", requires = "batch")]
    catch: Option<String>,
    /// A job for when none is left to run
    #[arg(long, value_name = "JOB", help_heading = "Batch", requires = "batch")]
    finally: Option<String>,
}

impl Dispatch {
    pub fn run(self, project: Project, out: &mut Console) -> Result<Exit> {
        let project = Rc::new(project);
        let route = Route { queue: self.queue.clone(), connection: self.connection.clone(), delay: self.delay };
        let mut plan = Plan::parse(&project, &self.words, route, &self.with)?;
        let connection = project.connection(plan.connection())?;
        plan.check_connection(&connection.name)?;
        let is_many = self.from.is_some() || self.each.is_some();
        let batch = self.batch_request(&project, &plan, is_many)?;
        plan.is_awaited = self.wait && batch.is_none();
        if self.sync {
            if let Some(call) = plan.calls.iter().find(|call| call.job.handler.is_none() && project.laravel.is_none()) {
                bail!("{} has no handler to run: give it `run`, `serve` or `sql`", JobFile::path_of(&call.job.name));
            }
            (plan.route.connection, plan.is_immediate) = (None, true);
        }

        let models = Models::new(project.clone(), if self.dry_run || self.sync { Access::Read } else { Access::Write });
        let source = match (&self.from, &self.each) {
            (Some(path), _) => Source::file(&plan, path, self.format)?,
            (_, Some(argument)) => Source::rows(&plan, &models, argument, self.test.as_deref())?,
            _ => Source::single(),
        };
        let dispatcher = Dispatcher::new(&project, &models, &plan, source, batch.as_ref())?;
        let lacks_lines = dispatcher.is_empty() && self.from.is_some() && !self.allow_empty;
        ensure!(!lacks_lines, "the input is empty, so nothing was queued: add --allow-empty if that is fine");

        if self.dry_run {
            let open = |_| Store::open(&project, Some(&connection.name), Access::Read).ok();
            let store = plan.first().unique.as_ref().and_then(open);
            let dispatched = dispatcher
                .rehearse(&connection, store.as_ref(), |job| Ok(out.write_all(&[&job.payload[..], b"\n"].concat())?))?;
            if is_many || dispatched.duplicates > 0 {
                out.flush()?;
                tracing::info!("would queue {}", tally(&dispatched));
            }
            return Ok(Exit::Success);
        }
        if self.sync {
            return run_here(&project, &plan, dispatcher, out);
        }
        let store = Store::open(&project, Some(&connection.name), Access::Create)?;
        let pushed = dispatcher.push(&store);
        if pushed.as_ref().err().is_none_or(|error| error.is::<InDoubt>()) {
            out.note_change();
        }
        let dispatched = pushed?;
        report(&dispatched, &plan, is_many, out)?;
        if !self.wait {
            return Ok(Exit::Success);
        }
        out.flush()?;
        if let Some(id) = &dispatched.batch {
            return batch::wait_for(&store, id, None, out);
        }
        let problem = "cannot wait for the job that is in the way, as its lock does not say which it is";
        let uuid = dispatched.uuid.context(problem)?;
        let failure = wait::for_chain(&store, &uuid, plan.calls.len())?;
        failure
            .iter()
            .for_each(|failure| tracing::error!("{} failed: {}", failure.uuid, exception::split(&failure.error).1));
        Ok(Exit::failure_if(failure.is_some()))
    }

    fn batch_request(&self, project: &Project, plan: &Plan, is_many: bool) -> Result<Option<BatchRequest>> {
        let callback = |flag: &str, text: &Option<String>| {
            let parse = |text: &String| {
                // The shell's quoting rules would eat the backslashes of a class name.
                let words = shlex::split(&text.replace('\\', r"\\")).context("a quote is not closed")?;
                let route = Route { connection: self.connection.clone(), ..Route::default() };
                Plan::parse(project, &words, route, &[])
            };
            text.as_ref().map(parse).transpose().with_context(|| format!("--{flag}"))
        };
        Ok(match &self.batch {
            Some(name) => {
                let (then, catch) = (callback("then", &self.then)?, callback("catch", &self.catch)?);
                let callbacks = [then, catch, callback("finally", &self.finally)?];
                Some(BatchRequest { name: name.clone(), allow_failures: self.allow_failures, callbacks })
            }
            // Only a batch can tell when many jobs are done.
            None => (self.wait && is_many).then(|| BatchRequest {
                name: plan.first().name.clone(),
                allow_failures: true,
                callbacks: [None, None, None],
            }),
        })
    }
}

fn tally(dispatched: &Dispatched) -> String {
    let jobs = counted(dispatched.queued, "job", "jobs");
    format!("{jobs} ({})", counted(dispatched.duplicates, "duplicate", "duplicates"))
}

fn report(dispatched: &Dispatched, plan: &Plan, is_many: bool, out: &mut Console) -> Result<()> {
    let Dispatched { queued, duplicates, uuid, batch, .. } = dispatched;
    let uuid = uuid.as_ref().filter(|_| !is_many);
    if !is_many && *duplicates > 0 {
        tracing::info!("{} is unique and already queued, so this duplicate was not", plan.first().name);
    }
    if out.json {
        return out.write_json(&serde_json::json!({"uuid": uuid, "job": plan.first().class, "batch": batch, "queued": queued, "duplicates": duplicates}));
    }
    match (batch, uuid) {
        (Some(id), _) => {
            tracing::info!("queued {} in the batch", tally(dispatched));
            writeln!(out, "{id}")?;
        }
        (_, Some(uuid)) => writeln!(out, "{}", super::console::clean(uuid))?,
        _ if is_many && !out.quiet => writeln!(out, "queued {}", tally(dispatched))?,
        _ => {}
    }
    Ok(())
}

/// The worker's own path, on a queue in memory. Overlap locks and limiters are the real ones.
fn run_here(project: &Rc<Project>, plan: &Plan, dispatcher: Dispatcher, out: &mut Console) -> Result<Exit> {
    // A worker waits for a database that is absent or out of reach. Here it is created, or is an error at once.
    let has_statements = plan.calls.iter().any(|call| matches!(call.job.handler, Some(Handler::Sql(_))));
    let lacks_database = has_statements && project.main_database()?.location.is_absent_file();
    if has_statements && !lacks_database {
        project.open(&project.main_database()?.location, Access::Write)?;
    }
    let is_gated =
        plan.calls.iter().any(|call| call.job.without_overlapping.is_some() || call.job.rate_limit.is_some());
    let real =
        (is_gated || lacks_database).then(|| Store::open(project, plan.connection(), Access::Create)).transpose()?;
    let broker = MemoryBroker::new(90, clock::now_ms);
    dispatcher.push(&Store::in_memory(project, &broker, real)?)?;
    let options = Options {
        connection: plan.connection().map(Into::into),
        queues: Queues::All(Vec::new()),
        limits: Limits { slots: 1, until: Until::Drained, sleep: Duration::from_millis(50), ..Limits::default() },
        force: true,
        shows_queries: out.verbose,
        sync: Some(Sync { broker, is_gated: is_gated || lacks_database }),
        ..Options::default()
    };
    work::work(project, options, out).inspect(|_| out.note_change())
}
