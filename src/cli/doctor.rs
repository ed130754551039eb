//! `queue:doctor`.

use super::console::{clean, counted};
use super::{Console, Exit};
use crate::core::doctor::{self, Level};
use crate::core::project::Project;
use anyhow::Result;
use clap::Args;
use console::{Style, style};
use serde_json::json;
use std::io::Write;
use std::rc::Rc;

/// Find what keeps jobs from running or puts them at risk, changing nothing; exit 1 on a problem
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag queue:doctor --json")]
pub struct Doctor {}

impl Doctor {
    pub fn run(self, project: Project, out: &mut Console) -> Result<Exit> {
        let findings = doctor::examine(Rc::new(project));
        let problems = findings.iter().filter(|finding| finding.level == Level::Problem).count();
        let warnings = findings.len() - problems;
        let shown = if out.quiet { problems } else { findings.len() };
        for finding in &findings[..if out.json { 0 } else { shown }] {
            let label = match finding.level {
                Level::Problem => style(" PROBLEM ").white().on_red(),
                Level::Warning => style(" WARNING ").black().on_yellow(),
            };
            writeln!(out, "\n  {label} {}", clean(&finding.message))?;
            out.block(12, &format!("cure: {}", finding.cure), &Style::new().dim())?;
        }
        let found = counted(problems as u64, "problem", "problems");
        let sentence = format!("Found {found} and {}.", counted(warnings as u64, "warning", "warnings"));
        out.summary(sentence, &json!({"problems": problems, "warnings": warnings, "findings": findings}))?;
        Ok(Exit::failure_if(problems > 0))
    }
}
