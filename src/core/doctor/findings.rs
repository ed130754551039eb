//! What the doctor reports.

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Jobs are not running, will fail, or can be lost or repeated.
    Problem,
    Warning,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub level: Level,
    /// A stable name, for scripts.
    pub check: &'static str,
    pub message: String,
    pub cure: String,
}

#[derive(Default)]
pub(super) struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(&mut self, level: Level, check: &'static str, message: impl Into<String>, cure: impl Into<String>) {
        let finding = Finding { level, check, message: message.into(), cure: cure.into() };
        // Connections can share a database.
        if !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    /// Runs a check whose failure is itself a finding, so that the others still run.
    pub fn attempt<T>(&mut self, what: &str, check: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let cure = "mend that and run `claimtag queue:doctor` again, since it could not check this part";
        check(self).map_err(|error| self.add(Level::Problem, "unreadable", format!("{what}: {error:#}"), cure)).ok()
    }
}
