//! `queue:dashboard`.

use super::{Console, Exit};
use crate::web::{FindProject, Server};
use anyhow::Result;
use clap::Args;
use std::io::Write;

/// Watch and steer the queues in a browser
#[derive(Args)]
#[command(after_help = "Examples:\n  claimtag queue:dashboard\n  claimtag queue:dashboard --port 8420 --read-only")]
pub struct Dashboard {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Refuse to retry, forget, pause or resume
    #[arg(long)]
    read_only: bool,
}

impl Dashboard {
    pub fn run(self, project: FindProject, out: &mut Console) -> Result<Exit> {
        if Server::is_child() {
            return Server::run_child(project, self.read_only).map(|never| match never {});
        }
        let server = Server::bind(project, self.port.unwrap_or(0))?;
        let url = server.url();
        tracing::info!("the dashboard is at this address, which is also its password; Ctrl+C stops it");
        if out.json {
            out.write_json(&serde_json::json!({"url": url, "read_only": self.read_only}))?;
        } else {
            writeln!(out, "{url}")?;
        }
        out.flush()?;
        server.run().map(|never| match never {})
    }
}
