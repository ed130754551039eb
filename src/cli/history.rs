//! `queue:history`.

use super::console::{clean, counted, push_run_time};
use super::flags::Filters;
use super::{Console, Exit};
use crate::core::clock;
use crate::core::db::Access;
use crate::core::manage::{self, PastAttempt};
use crate::core::project::Project;
use crate::core::store::Store;
use crate::core::upkeep::EntryOutcome;
use anyhow::Result;
use clap::Args;
use console::{Style, style};
use std::io::Write;
use std::time::Duration;

const MODELS_SHOWN: usize = 5;

/// List what became of each attempt, newest first
#[derive(Args)]
#[command(
    after_help = "Examples:\n  claimtag queue:history --model Order:6\n  claimtag queue:history --job ShipOrder --since 2h"
)]
pub struct History {
    /// Only the attempts of this job
    uuid: Option<String>,
    /// Stop after this many; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u64,
    #[command(flatten)]
    filters: Filters,
}

impl History {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let store = Store::open(project, None, Access::Read)?;
        let (mut count, mut has_more) = (0, false);
        let unlisted = manage::each_attempt(project, &store, &self.filters.into(), self.uuid.as_deref(), |attempt| {
            has_more = count == self.limit && self.limit > 0;
            if !has_more {
                count += 1;
                if out.json { out.json_item(&attempt) } else { write_attempt(&attempt, out) }?;
            }
            Ok(!has_more)
        })?;
        let exit = out.end_listing(count, "No attempts found. Only claimtag's own workers record them.")?;
        out.flush()?;
        if has_more {
            tracing::info!("these are the newest {count}; --limit=0 lists all");
        }
        if unlisted > 0 {
            let attempts = counted(unlisted, "very fast attempt was", "very fast attempts were");
            tracing::info!("in this time, {attempts} counted but not listed");
        }
        Ok(exit)
    }
}

fn write_attempt(PastAttempt { connection, queue, ended_at, attempt }: &PastAttempt, out: &mut Console) -> Result<()> {
    let word = match attempt.outcome {
        EntryOutcome::Done => style("DONE").green(),
        EntryOutcome::Discarded => style("DISCARDED").yellow(),
        EntryOutcome::Failed => style("FAIL").red(),
        EntryOutcome::Retried => style("RETRIED").yellow(),
        EntryOutcome::Released => style("RELEASED").yellow(),
        EntryOutcome::PutBack => style("PUT BACK").yellow(),
        EntryOutcome::Lost => style("LOST").red(),
        EntryOutcome::Crashed => style("CRASHED").red(),
    };
    let mut took = String::new();
    push_run_time(&mut took, Duration::try_from_secs_f64(attempt.duration_ms / 1000.0).unwrap_or_default());
    let heading = format!("{} {}", clock::local_datetime(*ended_at), attempt.job);
    out.detail(&heading, format!("{} {}", style(took).dim(), word.bold()))?;

    let wait = clock::span(attempt.wait_seconds);
    let mut facts = format!("waited {wait} on {connection}@{queue}, attempt {} of {}", attempt.attempt, attempt.uuid);
    facts.extend(attempt.models.iter().take(MODELS_SHOWN).map(|model| format!(", {model}")));
    if attempt.models.len() > MODELS_SHOWN {
        facts += &format!(" and {} more", attempt.models.len() - MODELS_SHOWN);
    }
    out.block(4, &clean(&facts), &Style::new().dim())?;
    out.block(4, attempt.error.as_deref().unwrap_or_default(), &Style::new())
}
