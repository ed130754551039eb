//! `queue:doctor`: finds what keeps jobs from running or puts them at risk, and writes nothing.
//!
//! Each queue is read once, a page at a time, and what is found in it is counted rather than kept.

mod batches;
mod jobs;
mod locks;
mod queues;
mod rights;
mod rows;
mod setup;
mod tally;

use super::db::Access;
use super::project::Project;
use super::queue::Store;
use anyhow::Result;
use serde::Serialize;
use std::rc::Rc;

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
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, level: Level, check: &'static str, message: impl Into<String>, cure: impl Into<String>) {
        let finding = Finding { level, check, message: message.into(), cure: cure.into() };
        // Connections can share a database.
        if !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    /// Runs a check whose failure is itself a finding, so that the others still run.
    fn attempt<T>(&mut self, what: &str, check: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let cure = "mend that and run `claimtag queue:doctor` again, since it could not check this part";
        check(self).map_err(|error| self.add(Level::Problem, "unreadable", format!("{what}: {error:#}"), cure)).ok()
    }
}

/// Problems come first.
pub fn examine(project: Rc<Project>) -> Vec<Finding> {
    let (mut findings, mut rows) = (Findings::default(), rows::Rows::new(&project));
    setup::check_job_files(&project, &mut findings);
    let names = connection_names(&project);
    let mut open = |name: &&str| {
        findings.attempt(&format!("the connection `{name}`"), |_| Store::open(&project, Some(name), Access::Read))
    };
    let stores: Vec<_> = names.iter().filter_map(&mut open).collect();
    let mut unfinished = stores
        .first()
        .and_then(|store| findings.attempt("the batches", |_| batches::Unfinished::read(store)))
        .unwrap_or_default();

    let mut reserved = Vec::new();
    for store in &stores {
        let what = format!("the connection `{}`", store.connection.name);
        reserved.extend(findings.attempt(&what, |findings| {
            let census = jobs::take_census(&project, store, &mut rows, &mut unfinished, findings)?;
            queues::check(&project, store, &census, findings).map(|()| census.reserved)
        }));
        findings.attempt(&what, |findings| setup::check_rights(&project, store, findings));
        findings.attempt(&what, |findings| setup::check_store(&project, store, findings));
    }
    // What a batch or a lock belongs to may be on a connection that could not be read.
    if reserved.len() == names.len() {
        findings.attempt("the batches", |findings| unfinished.check(&stores[0], findings));
        findings.attempt("the locks", |findings| locks::check(&stores, &reserved, findings));
    }
    if !stores.is_empty() {
        findings.attempt("the models", |findings| rows.check(&project, findings));
    }
    findings.0.sort_by_key(|finding| finding.level);
    findings.0
}

/// Two names for one queue would show each finding twice.
fn connection_names(project: &Project) -> Vec<&str> {
    let (mut names, mut places) = (project.connection_names(), Vec::new());
    names.retain(|name| {
        let Ok(connection) = project.connection(Some(name)) else { return true };
        let place = (connection.location, connection.prefix, connection.table);
        let is_new = !places.contains(&place);
        places.push(place);
        is_new
    });
    names
}
