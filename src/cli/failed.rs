//! `queue:failed`, `queue:retry`, `queue:forget`, `queue:flush` and `queue:prune-failed`.

use super::console::{clean, counted};
use super::flags::{Filters, hours_ago};
use super::{Console, Exit};
use crate::core::clock;
use crate::core::db::Access;
use crate::core::ledger::{FailedJob, FailedSearch};
use crate::core::manage::{self, Filter, Retried, failed_name};
use crate::core::project::Project;
use crate::core::store::Store;
use anyhow::{Context, Result, ensure};
use clap::Args;
use console::{Style, style};
use serde_json::json;
use std::io::Write;

/// List the failed jobs, newest first, or show one
#[derive(Args)]
#[command(
    after_help = "Examples:\n  claimtag queue:failed --group\n  claimtag queue:failed --job ShipOrder --since 2h"
)]
pub struct Failed {
    /// Show the whole error of this job
    #[arg(conflicts_with = "group")]
    uuid: Option<String>,
    /// Count them by job and cause
    #[arg(long)]
    group: bool,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    filters: Filters,
}

/// Put failed jobs back on their queues
#[derive(Args)]
#[command(after_help = "Examples:\n  claimtag queue:retry all\n  claimtag queue:retry --error 'connection refused'")]
pub struct Retry {
    /// Their uuids, or `all`
    #[arg(value_name = "UUID")]
    uuids: Vec<String>,
    /// A range of the table's own ids, such as 1-5
    #[arg(long, value_name = "FROM-TO", value_parser = range)]
    range: Vec<(i64, i64)>,
    #[command(flatten)]
    filters: Filters,
}

/// Delete some failed jobs
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:forget --model Order:6")]
pub struct Forget {
    /// Their uuids
    #[arg(value_name = "UUID")]
    uuids: Vec<String>,
    /// Do not ask first
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filters: Filters,
}

/// Delete all failed jobs
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:flush --hours=48")]
pub struct Flush {
    /// Keep those of the last so many hours
    #[arg(long)]
    hours: Option<u32>,
    /// Do not ask first
    #[arg(long)]
    force: bool,
}

/// Delete old failed jobs
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:prune-failed --hours=168")]
pub struct Prune {
    /// Keep those of the last so many hours
    #[arg(long, default_value_t = 24)]
    hours: u32,
    /// Do not ask first
    #[arg(long)]
    force: bool,
}

fn range(text: &str) -> Result<(i64, i64)> {
    let ids = text.split_once('-').and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()));
    ids.context("write two ids, such as 1-5")
}

fn to_json(job: &FailedJob, error: &str, project: &Project) -> serde_json::Value {
    let failed_at = clock::respell(&job.failed_at, project.timezone(), clock::rfc3339);
    json!({"id": job.uuid, "connection": job.connection, "queue": job.queue, "class": failed_name(job), "failed_at": failed_at, "error": error})
}

fn local(failed_at: &str, project: &Project) -> String {
    clock::respell(failed_at, project.timezone(), clock::local_datetime)
}

fn write_line(job: &FailedJob, project: &Project, out: &mut Console) -> Result<()> {
    let place = format!("{}  {}@{} {}", job.uuid, job.connection, job.queue, failed_name(job));
    Ok(writeln!(out, "  {} {}", style(clean(&local(&job.failed_at, project))).dim(), clean(&place))?)
}

fn unknown(uuid: &str) -> Exit {
    tracing::error!("no failed job matches the ID {uuid}: `claimtag queue:failed` lists them");
    Exit::Failure
}

/// Whether each of `uuids` names a failed job that passes the filter. If not, nothing may be changed.
fn are_all_known(project: &Project, store: &Store, filter: &Filter, uuids: &[String]) -> Result<bool> {
    let mut are_known = true;
    for uuid in uuids {
        let search = FailedSearch { uuid: Some(uuid), ..FailedSearch::default() };
        if manage::count_failed(project, store, filter, &search)? == 0 {
            let cure = "a failed job keeps its arguments, so dispatch a new one to change them";
            ensure!(!uuid.contains('='), "`{uuid}` is not a uuid: {cure}");
            unknown(uuid);
            are_known = false;
        }
    }
    if !are_known && uuids.len() > 1 {
        tracing::info!("nothing was changed");
    }
    Ok(are_known)
}

impl Failed {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let (store, filter) = (Store::open(project, None, Access::Read)?, Filter::from(self.filters));
        if let Some(uuid) = &self.uuid {
            let Some(job) = store.ledger.failed.find(uuid)? else { return Ok(unknown(uuid)) };
            if out.json {
                out.write_json(&to_json(&job, &job.error, project))?;
            } else {
                write_line(&job, project, out)?;
                out.block(4, &job.error, &Style::new())?;
            }
            return Ok(Exit::Success);
        }
        let mut count = 0;
        if self.group {
            let most = self.limit.map_or(usize::MAX, |limit| limit as usize);
            for group in manage::group_failed(project, &store, &filter, usize::MAX)?.0.iter().take(most) {
                count += 1;
                if out.json {
                    out.json_item(group)?;
                } else {
                    out.detail(&group.job, style(counted(group.count, "job", "jobs")).bold())?;
                    let latest = format!("latest: {} at {}", group.id, local(&group.failed_at, project));
                    out.block(4, &format!("{}\n{latest}", group.cause), &Style::new().dim())?;
                }
            }
        } else {
            manage::each_failed(project, &store, &filter, &FailedSearch::default(), |job| {
                if out.json {
                    out.json_item(&to_json(&job, job.error.lines().next().unwrap_or_default(), project))?;
                } else {
                    write_line(&job, project, out)?;
                    out.block(4, manage::summary(&job.error), &Style::new().dim())?;
                }
                count += 1;
                Ok(Some(count) != self.limit)
            })?;
        }
        out.end_listing(count, "No failed jobs found.")
    }
}

/// Prints each job that is retried, and then how it went.
#[derive(Default)]
pub struct RetryReport {
    retried: u64,
    duplicates: u64,
}

impl RetryReport {
    pub fn add(&mut self, job: &FailedJob, result: Retried, out: &mut Console) -> Result<()> {
        if self.retried + self.duplicates == 0 {
            out.info("Pushing failed queue jobs back onto the queue.")?;
        }
        let word =
            if result == Retried::Queued { style("DONE").green().bold() } else { style("DUPLICATE").yellow().bold() };
        *(if result == Retried::Queued { &mut self.retried } else { &mut self.duplicates }) += 1;
        if !out.json && !out.quiet {
            out.detail(&job.uuid, word)?;
        }
        Ok(())
    }

    pub fn finish(self, out: &mut Console) -> Result<()> {
        if self.duplicates > 0 {
            let jobs = counted(self.duplicates, "job", "jobs");
            tracing::warn!("{jobs} stayed among the failed, being unique and already queued");
        }
        match self.retried + self.duplicates {
            _ if out.json => out.write_json(&json!({"retried": self.retried, "duplicates": self.duplicates})),
            0 => out.info("No retryable jobs found."),
            _ => Ok(()),
        }
    }
}

impl Retry {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let filter = Filter::from(self.filters);
        let is_all = self.uuids == ["all"] || self.uuids.is_empty() && self.range.is_empty();
        let is_said = !is_all || !self.uuids.is_empty() || filter != Filter::default();
        ensure!(is_said, "say which jobs to retry: give uuids, a filter such as --job, or `all`");
        let store = Store::open(project, None, Access::Write)?;
        let uuids = if is_all { &[] } else { &self.uuids[..] };
        if !are_all_known(project, &store, &Filter::default(), uuids)? {
            return out.json.then(|| RetryReport::default().finish(out)).transpose().map(|_| Exit::Failure);
        }
        let mut report = RetryReport::default();
        let between = |&(min, max)| FailedSearch { min_id: Some(min), max_id: Some(max), ..FailedSearch::default() };
        let mut searches: Vec<_> = self.range.iter().map(between).collect();
        searches.extend(is_all.then(FailedSearch::default));
        searches.extend(uuids.iter().map(|uuid| FailedSearch { uuid: Some(uuid), ..FailedSearch::default() }));
        out.note_change();
        for search in &searches {
            manage::retry_failed(project, &store, &filter, search, |job, result| report.add(job, result, out))?;
        }
        report.finish(out).map(|()| Exit::Success)
    }
}

/// Asks, if need be, and deletes. `None` if the answer was no.
fn delete(
    project: &Project,
    store: &Store,
    filter: &Filter,
    search: &FailedSearch,
    force: bool,
    out: &mut Console,
) -> Result<Option<u64>> {
    let count = || manage::count_failed(project, store, filter, search);
    if !out.confirm(force, "failed jobs", count)? {
        return Ok(None);
    }
    out.note_change();
    manage::forget_failed(project, store, filter, search).map(Some)
}

impl Forget {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let filter = Filter::from(self.filters);
        let is_said = !self.uuids.is_empty() || filter != Filter::default();
        ensure!(is_said, "say which jobs to forget: give uuids or a filter such as --job; `queue:flush` deletes all");
        let store = Store::open(project, None, Access::Write)?;
        if !are_all_known(project, &store, &filter, &self.uuids)? {
            return out.json.then(|| out.write_json(&json!({"deleted": 0}))).transpose().map(|_| Exit::Failure);
        }
        let mut deleted = 0;
        for uuid in self.uuids.iter().map(|uuid| Some(uuid.as_str())).chain(self.uuids.is_empty().then_some(None)) {
            let search = FailedSearch { uuid, ..FailedSearch::default() };
            let Some(count) = delete(project, &store, &filter, &search, self.force, out)? else {
                return Ok(Exit::Failure);
            };
            deleted += count;
        }
        let sentence = match deleted {
            1 => "Failed job deleted successfully.".into(),
            _ => format!("{deleted} failed jobs deleted."),
        };
        out.outcome(sentence, &json!({"deleted": deleted})).map(|()| Exit::Success)
    }
}

fn delete_older(
    project: &Project,
    hours: Option<u32>,
    force: bool,
    out: &mut Console,
    sentence: impl FnOnce(u64) -> String,
) -> Result<Exit> {
    let store = Store::open(project, None, Access::Write)?;
    let before = hours.map(|hours| hours_ago(store.ledger.failed.table.db.now(), hours));
    let search = FailedSearch { before, ..FailedSearch::default() };
    let Some(deleted) = delete(project, &store, &Filter::default(), &search, force, out)? else {
        return Ok(Exit::Failure);
    };
    out.outcome(sentence(deleted), &json!({"deleted": deleted})).map(|()| Exit::Success)
}

impl Flush {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        delete_older(project, self.hours, self.force, out, |_| match self.hours {
            Some(hours) => format!("All jobs that failed more than {hours} hours ago have been deleted successfully."),
            None => "All failed jobs deleted successfully.".into(),
        })
    }
}

impl Prune {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        delete_older(project, Some(self.hours), self.force, out, |deleted| format!("{deleted} entries deleted."))
    }
}
