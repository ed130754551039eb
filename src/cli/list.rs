//! `queue:list` and `queue:clear`: the jobs that are on a queue.

use super::console::{clean, counted};
use super::flags::Filters;
use super::{Console, Exit};
use crate::core::clock;
use crate::core::db::Access;
use crate::core::manage::{self, Filter};
use crate::core::project::Project;
use crate::core::rules::State;
use crate::core::store::Store;
use crate::core::upkeep::job_name;
use anyhow::Result;
use clap::Args;
use console::style;
use serde_json::json;
use std::io::Write;

/// List the jobs that are waiting or running
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:list --model Order:6")]
pub struct List {
    /// The queue connection
    connection: Option<String>,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    filters: Filters,
}

/// Delete the jobs of a queue
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:clear --queue=emails --job SendDigest")]
pub struct Clear {
    /// The queue connection
    connection: Option<String>,
    /// Do not ask first
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filters: Filters,
}

impl List {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let store = Store::open(project, self.connection.as_deref(), Access::Read)?;
        let (now, mut count) = (store.broker.now(), 0);
        manage::each_waiting(project, &store, &self.filters.into(), |job, envelope| {
            let (state, uuid, name) =
                (store.state_of(&job, now), job.uuid(envelope.as_ref()), job_name(envelope.as_ref()));
            if out.json {
                out.json_item(&json!({
                    "id": job.id, "uuid": uuid, "connection": store.connection.name, "queue": job.queue, "job": name, "state": state,
                    "attempts": job.attempts,
                    "available_at": clock::rfc3339(job.available_at), "created_at": clock::rfc3339(job.created_at),
                }))?;
            } else {
                let status = match state {
                    State::Ready => format!("ready for {}", clock::span(now - job.available_at)),
                    State::Delayed => format!("delayed for {}", clock::span(job.available_at - now)),
                    State::Running => "running".into(),
                    State::Expired => "its reservation has expired".into(),
                };
                let attempts = match job.attempts {
                    0 => String::new(),
                    count => format!(", {}", counted(count.into(), "attempt", "attempts")),
                };
                let place = clean(&format!("{}@{}", store.connection.name, job.queue)).into_owned();
                let (time, status) = (style(clock::local_datetime(job.created_at)), style(status + &attempts));
                writeln!(out, "  {} {}  {place} {}  {}", time.dim(), clean(&uuid), clean(name), status.dim())?;
            }
            count += 1;
            Ok(Some(count) != self.limit)
        })?;
        out.end_listing(count, "No jobs found.")
    }
}

impl Clear {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let store = Store::open(project, self.connection.as_deref(), Access::Write)?;
        let mut filter = Filter::from(self.filters);
        let queue = filter.queue.get_or_insert_with(|| store.connection.default_queue.clone()).clone();
        filter.queue.take_if(|queue| queue == "*");
        let count = || {
            let mut count = 0;
            manage::each_waiting(project, &store, &filter, |_, _| {
                count += 1;
                Ok(true)
            })
            .map(|()| count)
        };
        if !out.confirm(self.force, &format!("jobs from the [{queue}] queue"), count)? {
            return Ok(Exit::Failure);
        }
        out.note_change();
        let (cleared, running) = manage::clear(project, &store, &filter)?;
        if running > 0 {
            let jobs = counted(running, "running job", "running jobs");
            tracing::info!("left {jobs}; `claimtag queue:cancel UUID` stops one");
        }
        let sentence = format!("Cleared {} from the [{queue}] queue.", counted(cleared, "job", "jobs"));
        out.outcome(sentence, &json!({"queue": queue, "cleared": cleared, "running": running})).map(|()| Exit::Success)
    }
}
