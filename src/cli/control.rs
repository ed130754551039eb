//! `queue:pause`, `queue:resume`, `queue:restart` and `queue:cancel`.

use super::{Console, Exit};
use crate::core::db::Access;
use crate::core::manage::{self, Cancelled};
use crate::core::project::Project;
use crate::core::store::Store;
use anyhow::Result;
use clap::Args;
use serde_json::json;

/// Stop workers from taking the jobs of a queue
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:pause emails")]
pub struct Pause {
    #[command(flatten)]
    pub target: Target,
}

/// Let workers take the jobs of a paused queue again
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:resume database:emails")]
pub struct Resume {
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Target {
    /// QUEUE, or CONNECTION:QUEUE
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    queue: Option<String>,
    /// All queues of all connections
    #[arg(long)]
    all: bool,
}

/// Make every worker stop after its running jobs, for its supervisor to start again
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:restart")]
pub struct Restart {}

/// Move a job to the failed jobs, stopping it first if it is running
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:cancel 3b11f4f3-487a-47b7-ad28-e2e418ecdf38")]
pub struct Cancel {
    /// The job's uuid
    uuid: String,
}

impl Target {
    pub fn set_paused(self, is_paused: bool, project: &Project, out: &mut Console) -> Result<Exit> {
        let (connection, queue) = self.queue.as_deref().map(|text| project.split_queue(text)).unzip();
        let store = Store::open(project, connection.flatten(), Access::Write)?;
        out.note_change();
        manage::set_paused(&store, queue, is_paused)?;
        let what = queue.map_or("all queues across all connections".into(), |queue| {
            format!("queue [{}:{queue}]", store.connection.name)
        });
        let status = if is_paused { "paused" } else { "resumed" };
        let json = json!({"connection": queue.map(|_| &store.connection.name), "queue": queue, "status": status});
        out.outcome(format!("Job processing on {what} has been {status}."), &json).map(|()| Exit::Success)
    }
}

impl Restart {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let store = Store::open(project, None, Access::Write)?;
        out.note_change();
        manage::restart(&store)?;
        out.outcome("Broadcasting queue restart signal.", &json!({"status": "restarting"})).map(|()| Exit::Success)
    }
}

impl Cancel {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let uuid = &self.uuid;
        for name in project.connection_names() {
            let store = Store::open(project, Some(name), Access::Write)?;
            let was = match manage::cancel(project, &store, uuid).inspect_err(|_| out.note_change())? {
                Cancelled::Unknown => continue,
                Cancelled::Waiting => "waiting",
                Cancelled::Running => "running",
                Cancelled::TooLate => return refuse(format!("{uuid} ended before it could be cancelled")),
                Cancelled::Unheeded => {
                    return refuse(format!("{uuid} is still reserved: its worker is artisan's, or is not responding"));
                }
            };
            let sentence = format!("Cancelled the {was} job [{uuid}]. It is among the failed jobs.");
            return out.outcome(sentence, &json!({"uuid": uuid, "was": was})).map(|()| Exit::Success);
        }
        refuse(format!("no job on a queue has the uuid {uuid}: `claimtag queue:list` shows those that there are"))
    }
}

fn refuse(why: String) -> Result<Exit> {
    tracing::error!("{why}");
    Ok(Exit::Failure)
}
