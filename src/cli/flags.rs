//! Flags and value formats that several commands share.

use crate::core::clock::{self, Seconds};
use crate::core::manage::Filter;
use anyhow::{Context, Result};
use clap::Args;

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only this job, by name or class
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Only this queue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Only errors that hold this text
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Only jobs with a tag for this row, such as Order:6
    #[arg(long, value_name = "MODEL:ID")]
    model: Option<String>,
    /// Only since this long ago, or since this date and time
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Seconds>,
}

impl From<Filters> for Filter {
    fn from(Filters { job, queue, error, model, since }: Filters) -> Self {
        Self { job, queue, error, model, since, ..Self::default() }
    }
}

fn since(text: &str) -> Result<Seconds> {
    let ago = || clock::parse_duration(text).ok().map(|ago| clock::now() - clock::whole_seconds(ago));
    clock::parse_local(text).or_else(ago).context("write a duration such as 2h, or a time such as '2026-07-04 15:50'")
}

/// For `--hours`: the time that many hours ago.
pub fn hours_ago(now: Seconds, hours: u32) -> Seconds {
    now - Seconds::from(hours) * 3600
}
