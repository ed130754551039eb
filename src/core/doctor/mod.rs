//! `queue:doctor`: finds what keeps jobs from running or puts them at risk, and writes nothing.
//!
//! Each queue is read once, a page at a time, and what is found in it is counted rather than kept.

mod batches;
mod findings;
mod jobs;
mod locks;
mod queues;
mod rights;
mod rows;
mod setup;
mod tally;

pub use findings::{Finding, Level};

use super::db::Access;
use super::project::Project;
use super::store::Store;
use findings::Findings;
use std::rc::Rc;

/// Problems come first.
pub fn examine(project: Rc<Project>) -> Vec<Finding> {
    let (mut findings, mut rows) = (Findings::default(), rows::Rows::new(&project));
    setup::check_job_files(&project, &mut findings);
    let names = connection_names(&project);
    let mut open = |name: &&str| {
        findings.attempt(&format!("the connection `{name}`"), |_| Store::open(&project, Some(name), Access::Read))
    };
    let stores: Vec<_> = names.iter().filter_map(&mut open).collect();
    let read_batches = |store| findings.attempt("the batches", |_| batches::Unfinished::read(store));
    let mut unfinished = stores.first().and_then(read_batches).unwrap_or_default();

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
