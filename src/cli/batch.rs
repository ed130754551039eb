//! `batch:list`, `batch:show`, `batch:wait`, `batch:cancel`, `queue:retry-batch` and `queue:prune-batches`.

use super::console::{clean, counted};
use super::failed::RetryReport;
use super::flags::hours_ago;
use super::{Console, Exit};
use crate::core::clock::{self, parse_duration};
use crate::core::db::Access;
use crate::core::dispatch::wait;
use crate::core::ledger::Batch;
use crate::core::manage;
use crate::core::project::Project;
use crate::core::rules::exception;
use crate::core::store::Store;
use anyhow::Result;
use clap::Args;
use console::{Style, style};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use std::io::Write;
use std::time::Duration;

const STDERR_LINES: usize = 5;

/// List batches, newest first
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag batch:list --limit 10")]
pub struct List {
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

/// Show a batch and each of its failures
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag batch:show nightly")]
pub struct Show {
    /// Its id, or the name of the newest
    batch: String,
}

/// Wait for a batch to finish; exit 1 unless all of it succeeded
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag batch:wait nightly --timeout 30m")]
pub struct Wait {
    /// Its id, or the name of the newest
    batch: String,
    /// Give up after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

/// Cancel a batch, moving the jobs that have not run to the failed jobs
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag batch:cancel nightly")]
pub struct Cancel {
    /// Its id, or the name of the newest
    batch: String,
}

/// Reopen batches and put their failed jobs back on the queue
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:retry-batch nightly")]
pub struct Retry {
    /// Their ids or names
    #[arg(value_name = "BATCH", required = true)]
    batches: Vec<String>,
    /// Artisan takes this. Here two at once never retry a job twice anyway
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    isolated: Option<Option<String>>,
}

/// Delete old batches
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:prune-batches --hours=48 --unfinished=72")]
pub struct Prune {
    /// Keep those that finished in the last so many hours
    #[arg(long, default_value_t = 24)]
    hours: u32,
    /// Also delete unfinished ones that are older than so many hours
    #[arg(long, value_name = "HOURS")]
    unfinished: Option<u32>,
    /// Also delete cancelled ones that are older than so many hours
    #[arg(long, value_name = "HOURS")]
    cancelled: Option<u32>,
}

fn tally(batch: &Batch) -> String {
    let state = &batch.state;
    let callbacks = match state.failed_callbacks() {
        0 => String::new(),
        count => format!(", and {} failed", counted(count as u64, "callback", "callbacks")),
    };
    let (done, total, failed) = (state.total - state.pending, state.total, state.stuck);
    format!("{}: {done} of {total} done, {failed} failed{callbacks}", state.status())
}

fn write_line(batch: &Batch, out: &mut Console) -> Result<()> {
    let time = style(clock::local_datetime(batch.created_at)).dim();
    Ok(writeln!(out, "  {time} {}  {}  {}", clean(&batch.id), clean(&batch.name), tally(batch))?)
}

impl List {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let mut count = 0;
        Store::open(project, None, Access::Read)?.ledger.batches.each(self.limit, |batch| {
            if out.json { out.json_item(&manage::BatchView::of(&batch)) } else { write_line(&batch, out) }?;
            count += 1;
            Ok(true)
        })?;
        out.end_listing(count, "No batches found.")
    }
}

impl Show {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let (batch, store) = manage::find_batch(project, &self.batch, Access::Read)?;
        if out.json {
            let head = serde_json::to_string(&manage::BatchView::of(&batch))?;
            write!(out, "{},\"failures\":", head.trim_end_matches('}'))?;
        } else {
            write_line(&batch, out)?;
        }
        manage::each_batch_failure(project, &store, &batch.id, |job, envelope, contents| {
            let (line, stderr) = (contents.extras.line, exception::stderr_tail(&job.error, STDERR_LINES));
            if out.json {
                let error = job.error.lines().next();
                out.json_item(&json!({"id": job.uuid, "class": envelope.name(), "line": line, "error": error, "exit_status": exception::exit_status(&job.error), "stderr": stderr}))?;
            } else {
                let status = line.map_or("FAIL".into(), |line| format!("line {line}"));
                out.detail(&format!("{} {}", job.uuid, envelope.name()), status)?;
                out.block(4, exception::split(&job.error).1, &Style::new())?;
                out.block(6, stderr, &Style::new().dim())?;
            }
            Ok(true)
        })?;
        if out.json {
            out.close_list()?;
            writeln!(out, "}}")?;
        }
        Ok(Exit::Success)
    }
}

pub fn wait_for(store: &Store, id: &str, timeout: Option<Duration>, out: &mut Console) -> Result<Exit> {
    // It draws nothing unless stderr is a terminal.
    let bar = if out.quiet || out.json { ProgressBar::hidden() } else { ProgressBar::no_length() };
    let rate = |state: &indicatif::ProgressState, text: &mut dyn std::fmt::Write| {
        write!(text, "{:.0}/s", state.per_sec()).unwrap_or_default()
    };
    let template = "  {wide_bar} {human_pos}/{human_len}  {per_sec:0}  {eta} left{msg}";
    bar.set_style(ProgressStyle::with_template(template)?.with_key("per_sec", rate));
    let mut last = None;
    let finished = wait::for_batch(store, id, timeout, |batch| {
        let state = &batch.state;
        bar.set_length(state.total.max(0) as u64);
        bar.set_position((state.total - state.pending + state.stuck).max(0) as u64);
        bar.set_message(if state.stuck > 0 { format!(", {} failed", state.stuck) } else { String::new() });
        // What was done before we came says nothing of the rate.
        if last.replace(batch.clone()).is_none() {
            bar.reset_eta();
        }
    });
    bar.finish_and_clear();
    let finished = finished?;
    let has_succeeded = finished.as_ref().is_some_and(|batch| batch.state.has_succeeded());
    match last {
        Some(batch) if out.json => out.write_json(&manage::BatchView::of(&batch))?,
        Some(batch) if has_succeeded => tracing::info!("batch {id} {}", tally(&batch)),
        Some(batch) if finished.is_some() => {
            tracing::error!("batch {id} {}; `claimtag batch:show {id}` says why", tally(&batch))
        }
        Some(batch) => tracing::error!("timed out waiting for batch {id}, {}", tally(&batch)),
        None => tracing::error!("timed out waiting for batch {id}, which cannot be reached"),
    }
    Ok(Exit::failure_if(!has_succeeded))
}

impl Wait {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let (batch, store) = manage::find_batch(project, &self.batch, Access::Read)?;
        wait_for(&store, &batch.id, self.timeout, out)
    }
}

impl Cancel {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let (batch, store) = manage::find_batch(project, &self.batch, Access::Write)?;
        if batch.state.is_at_rest() {
            let sentence = format!("Batch [{}] has finished already, so there is nothing to cancel.", batch.id);
            return out.outcome(sentence, &json!({"id": batch.id, "cancelled": 0})).map(|()| Exit::Success);
        }
        out.note_change();
        let count = manage::cancel_batch(project, &store, &batch.id)?;
        let jobs = counted(count, "waiting job", "waiting jobs");
        let sentence = format!("Batch [{}] is cancelled. Moved {jobs} to the failed jobs.", batch.id);
        out.outcome(sentence, &json!({"id": batch.id, "cancelled": count})).map(|()| Exit::Success)
    }
}

impl Retry {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let mut report = RetryReport::default();
        let find = |name: &String| manage::find_batch(project, name, Access::Write);
        for (batch, store) in self.batches.iter().map(find).collect::<Result<Vec<_>>>()? {
            out.note_change();
            manage::retry_batch(project, &store, &batch.id, |job, result| report.add(job, result, out))?;
        }
        report.finish(out).map(|()| Exit::Success)
    }
}

impl Prune {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let store = Store::open(project, None, Access::Write)?;
        let before = |hours| hours_ago(store.ledger.failed.table.db.now(), hours);
        out.note_change();
        let deleted =
            manage::prune_batches(&store, before(self.hours), self.unfinished.map(before), self.cancelled.map(before))?;
        out.outcome(format!("{deleted} entries deleted."), &json!({"deleted": deleted})).map(|()| Exit::Success)
    }
}
