//! `queue:work`.

mod lines;

use super::console::{clean, counted};
use super::relay::{self, Stream};
use super::{Console, Exit};
use crate::core::clock::{self, parse_duration};
use crate::core::project::Project;
use crate::core::rules::{Defaults, exception};
use crate::core::worker::machine::{Limits, Summary, Until};
use crate::core::worker::{self, Options, Queues, Stock};
use anyhow::Result;
use clap::Args;
use std::io::Write;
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
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let names: Vec<_> = self.queue.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
        let options = Options {
            name: self.name,
            connection: self.connection,
            queues: match names[..] {
                [] => Queues::Usual,
                _ if names.contains(&"*") => {
                    Queues::All(names.iter().filter(|name| **name != "*").map(|name| (*name).into()).collect())
                }
                _ => Queues::Named(names.iter().map(|name| (*name).into()).collect()),
            },
            limits: Limits {
                slots: self.slots.into(),
                until: match self.stop_when_empty_for {
                    _ if self.drain => Until::Drained,
                    _ if self.once || self.stop_when_empty => Until::Empty(Duration::ZERO),
                    Duration::ZERO => Until::Stopped,
                    patience => Until::Empty(patience),
                },
                max_jobs: if self.once { Some(1) } else { Some(self.max_jobs).filter(|max| *max > 0) },
                max_time: Some(self.max_time).filter(|max| !max.is_zero()),
                sleep: self.sleep,
                rest: self.rest,
            },
            defaults: Defaults {
                tries: self.tries,
                backoff: self.backoff.into_iter().map(clock::whole_seconds).collect(),
                timeout: self.timeout,
            },
            memory: u64::from(self.memory) << 20,
            force: self.force,
            shows_queries: out.verbose,
            sync: None,
        };
        await_databases(project, &options)?;
        work(project, options, out)
    }
}

/// A daemon that is started before the first dispatch waits for that to create the database.
fn await_databases(project: &Project, options: &Options) -> Result<()> {
    for location in [project.connection(options.connection.as_deref())?.location, project.main_database()?.location] {
        if !options.limits.is_bounded() && location.is_absent_file() {
            tracing::info!("there is no database at {location} yet; waiting for one");
            // An empty file is one that its creator has yet to switch to WAL.
            while !std::fs::metadata(location.to_string()).is_ok_and(|file| file.len() > 0) {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }
    Ok(())
}

pub fn work(project: &Project, options: Options, out: &mut Console) -> Result<Exit> {
    let (limits, is_sync) = (options.limits.clone(), options.sync.is_some());
    let connection = options.resolve_connection(project)?.name;
    relay::during(|| {
        let worked = worker::work(project, options, &mut lines::Lines::new(out, &connection));
        out.flush()?;
        worked.map(|(summary, stock)| conclude(&limits, is_sync, &summary, &stock))
    })?
}

fn conclude(limits: &Limits, is_sync: bool, summary: &Summary, stock: &Stock) -> Exit {
    let (is_bounded, must_finish) = (limits.is_bounded(), limits.until == Until::Drained);
    if is_bounded && summary.failed > 0 && limits.max_jobs != Some(1) && !is_sync {
        summarize_failures(summary);
    }
    let left = leftovers(summary, stock, must_finish);
    for remark in left.iter().filter(|_| is_bounded) {
        if must_finish { tracing::warn!("{remark}") } else { tracing::info!("{remark}") }
    }
    if is_bounded && summary.attempts == 0 && left.is_empty() && !stock.has_problem {
        if !stock.elsewhere.is_empty() {
            tracing::info!("no job is ready here, but jobs wait on [{0}]: add --queue={0}", stock.elsewhere.join(","));
        } else if summary.has_later_jobs {
            tracing::info!("no job is ready yet; some are delayed until later");
        }
    }
    match limits.until {
        Until::Stopped => Exit::Success,
        _ if stock.has_problem && summary.done + summary.failed == 0 => Exit::Error,
        _ => Exit::failure_if(stock.has_problem || summary.failed > 0 || must_finish && !left.is_empty()),
    }
}

fn summarize_failures(summary: &Summary) {
    tracing::error!(
        "{} failed and {} done; `claimtag queue:failed` has the details",
        counted(summary.failed, "job", "jobs"),
        summary.done
    );
    for (job, uuid, error) in &summary.failures {
        let _ = Stream::Err
            .write_all(format!("    {}\n", clean(&format!("{uuid} {job}: {}", exception::split(error).1))).as_bytes());
    }
}

fn leftovers(summary: &Summary, stock: &Stock, must_finish: bool) -> Vec<String> {
    let unhandled = stock.unhandled.iter().take(20).map(|(class, count)| {
        format!("left {} of {class}, for which no job file here has a handler", counted(*count, "job", "jobs"))
    });
    let paused = stock.paused.iter().map(|queue| {
        format!("the queue [{queue}] is paused and has jobs: `claimtag queue:resume {queue}` lets them run")
    });
    let unfinished = (must_finish && summary.is_unfinished).then(|| "stopped with work unfinished".to_owned());
    unhandled.chain(paused).chain(unfinished).collect()
}
