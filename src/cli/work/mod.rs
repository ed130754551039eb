//! `queue:work`.

mod lines;
mod recording;

use super::console::{clean, counted};
use super::{Console, Exit};
use crate::core::clock::{self, parse_duration};
use crate::core::db::Access;
use crate::core::manage::Recorder;
use crate::core::project::Project;
use crate::core::queue::Store;
use crate::core::rules::{Defaults, exception};
use crate::core::worker::{Options, Queues, Summary, Until, Worker};
use anyhow::Result;
use clap::Args;
use std::rc::Rc;
use std::time::Duration;

/// Run jobs
#[derive(Args)]
#[command(
    after_help = "Examples:\n  claimtag queue:work --queue=high,default -j4\n  claimtag queue:work --drain -q --max-time 2h"
)]
pub struct Work {
    /// The queue connection
    connection: Option<String>,
    /// The queues, in order of priority; '*' is all [default: `default`, then those that job files name]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    queue: Vec<String>,
    /// Run this many jobs at once
    #[arg(short = 'j', long = "jobs", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=250))]
    slots: u16,
    /// Run one job, if one is ready, and stop
    #[arg(long)]
    once: bool,
    /// Stop when no job is ready
    #[arg(long)]
    stop_when_empty: bool,
    /// Stop when no job has been ready for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0")]
    stop_when_empty_for: Duration,
    /// Stop when no job is ready, running, throttled or awaiting a retry
    #[arg(long, conflicts_with_all = ["once", "stop_when_empty"])]
    drain: bool,
    /// Stop after this many jobs
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_jobs: u64,
    /// Stop taking jobs after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0")]
    max_time: Duration,
    /// Attempts for a job that sets none; 0 is unlimited
    #[arg(long, value_name = "N", default_value_t = 1)]
    tries: u32,
    /// Waits after failures, for a job that sets none: 10,30,90
    #[arg(long, alias = "delay", value_name = "DURATIONS", value_delimiter = ',', value_parser = parse_duration)]
    backoff: Vec<Duration>,
    /// The limit for a job that sets none; 0 is none
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "60")]
    timeout: Duration,
    /// Replace a handler that stays once it uses this many megabytes
    #[arg(long, value_name = "MB", default_value_t = 128)]
    memory: u32,
    /// The longest to go without looking for jobs; a new job wakes the worker sooner
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "3")]
    sleep: Duration,
    /// Rest this long between jobs
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0")]
    rest: Duration,
    /// The worker's name
    #[arg(long, default_value = "default")]
    name: String,
    /// Work even while the Laravel app is in maintenance mode
    #[arg(long)]
    force: bool,
    /// Artisan takes this too, and it does nothing there either
    #[arg(long, hide = true)]
    daemon: bool,
}

impl Work {
    pub fn run(self, project: Project, out: &mut Console) -> Result<Exit> {
        let names: Vec<_> = self.queue.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
        let options = Options {
            name: self.name,
            queues: match names[..] {
                [] => Queues::Usual,
                _ if names.contains(&"*") => {
                    Queues::All(names.iter().filter(|name| **name != "*").map(|name| (*name).into()).collect())
                }
                _ => Queues::Named(names.iter().map(|name| (*name).into()).collect()),
            },
            slots: self.slots.into(),
            until: match self.stop_when_empty_for {
                _ if self.drain => Until::Drained,
                _ if self.once || self.stop_when_empty => Until::Empty(Duration::ZERO),
                Duration::ZERO => Until::Stopped,
                patience => Until::Empty(patience),
            },
            max_jobs: if self.once { Some(1) } else { Some(self.max_jobs).filter(|max| *max > 0) },
            max_time: Some(self.max_time).filter(|max| !max.is_zero()),
            defaults: Defaults {
                tries: self.tries,
                backoff: self.backoff.into_iter().map(clock::whole_seconds).collect(),
                timeout: self.timeout,
            },
            memory: u64::from(self.memory) << 20,
            sleep: self.sleep,
            rest: self.rest,
            force: self.force,
            shows_queries: out.verbose,
            ..Options::default()
        };
        let store = open(&project, self.connection.as_deref(), &options)?;
        work(Rc::new(project), store, options, out)
    }
}

/// A daemon that is started before the first dispatch waits for that to create the database.
fn open(project: &Project, connection: Option<&str>, options: &Options) -> Result<Store> {
    let is_daemon = options.until == Until::Stopped && options.max_jobs.is_none() && options.max_time.is_none();
    for location in [project.connection(connection)?.location, project.main_database()?.location] {
        if is_daemon && location.is_absent_file() {
            tracing::info!("there is no database at {location} yet; waiting for one");
            // An empty file is one that its creator has yet to switch to WAL.
            while !std::fs::metadata(location.to_string()).is_ok_and(|file| file.len() > 0) {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }
    Store::open(project, connection, Access::Write)
}

pub fn work(project: Rc<Project>, store: Store, options: Options, out: &mut Console) -> Result<Exit> {
    let (until, is_once, is_sync) = (options.until, options.max_jobs == Some(1), options.is_sync);
    let is_bounded = until != Until::Stopped || options.max_jobs.is_some() || options.max_time.is_some();
    let summary = run_worker(project, &store, options, out)?;
    if is_bounded && summary.failed > 0 && !is_once && !is_sync {
        summarize_failures(&summary);
    }
    let must_finish = until == Until::Drained;
    let left = leftovers(&summary, must_finish);
    for remark in left.iter().filter(|_| is_bounded) {
        if must_finish { tracing::warn!("{remark}") } else { tracing::info!("{remark}") }
    }
    if is_bounded && summary.attempts == 0 && left.is_empty() && !summary.had_problem {
        let elsewhere: Vec<_> = store
            .queue
            .queue_names()
            .unwrap_or_default()
            .into_iter()
            .filter(|name| !summary.queues.contains(name))
            .collect();
        if !elsewhere.is_empty() {
            tracing::info!("no job is ready here, but jobs wait on [{0}]: add --queue={0}", elsewhere.join(","));
        } else if summary.has_later_jobs {
            tracing::info!("no job is ready yet; some are delayed until later");
        }
    }
    Ok(match until {
        Until::Stopped => Exit::Success,
        _ if summary.had_problem => Exit::Error,
        _ => Exit::failure_if(summary.failed > 0 || must_finish && !left.is_empty()),
    })
}

fn run_worker(project: Rc<Project>, store: &Store, options: Options, out: &mut Console) -> Result<Summary> {
    let recorder = if options.is_sync { None } else { Recorder::new(&project, store)? };
    let lines = &mut lines::Lines::new(out, &store.connection.name);
    let Some(mut recorder) = recorder else { return Worker::new(project, store.clone(), options, lines)?.run() };
    let mut recording = recording::Recording { lines, recorder: &mut recorder, queue: &*store.queue };
    let summary = Worker::new(project, store.clone(), options, &mut recording)?.run();
    recorder.finish();
    summary
}

fn summarize_failures(summary: &Summary) {
    tracing::error!(
        "{} failed and {} done; `claimtag queue:failed` has the details",
        counted(summary.failed, "job", "jobs"),
        summary.done
    );
    for (job, uuid, error) in &summary.failures {
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("    {}\n", clean(&format!("{uuid} {job}: {}", exception::split(error).1))).as_bytes(),
        );
    }
}

fn leftovers(summary: &Summary, must_finish: bool) -> Vec<String> {
    let unhandled = summary.unhandled.iter().take(20).map(|(class, count)| {
        format!("left {} of {class}, for which no job file here has a handler", counted(*count, "job", "jobs"))
    });
    let paused = summary.paused.iter().map(|queue| {
        format!("the queue [{queue}] is paused and has jobs: `claimtag queue:resume {queue}` lets them run")
    });
    let unfinished = (must_finish && summary.is_unfinished).then(|| "stopped with work unfinished".to_owned());
    unhandled.chain(paused).chain(unfinished).collect()
}
