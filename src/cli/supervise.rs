//! `queue:supervise`.

use super::{Console, Exit};
use crate::core::project::Project;
use crate::core::supervise;
use anyhow::Result;
use clap::Args;

/// Run the worker pools of [supervisors.*] in claimtag.toml; HUP reloads them
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:supervise -C /srv/shop")]
pub struct Supervise {}

impl Supervise {
    pub fn run(self, project: &Project, out: &Console) -> Result<Exit> {
        let passed_on =
            [("--json", out.json), ("--quiet", out.quiet), ("--verbose", out.verbose), ("--no-ansi", !out.has_colour)];
        let flags = passed_on.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.into()).collect();
        supervise::run(project, flags).map(|()| Exit::Success)
    }
}
