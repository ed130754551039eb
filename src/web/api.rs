//! Answers the page's questions from the queries that the commands use.

use super::actions::Action;
use super::query::{Invalid, Query};
use super::{job, listings};
use crate::core::clock;
use crate::core::db::Access;
use crate::core::manage::{self, SeenWaits};
use crate::core::project::Project;
use crate::core::store::Store;
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

/// Counts are reused for this many times as long as they took, however many pages are open.
const REUSE: u32 = 50;

/// Called for each request, so that no connection stays open between them. A worker that sees another connection to
/// its SQLite file leaves the write lock free most of the time, which more than halves its speed.
pub type FindProject<'p> = &'p dyn Fn() -> Result<Project>;

pub struct Api<'p> {
    find_project: FindProject<'p>,
    is_read_only: bool,
    /// By connection.
    overviews: BTreeMap<String, Overview>,
}

#[derive(Default)]
struct Overview {
    waits: SeenWaits,
    counted: Value,
    good_until: Option<Instant>,
}

fn open_store(project: &Project, query: &Query, access: Access) -> Result<Store> {
    match query.get("connection") {
        Some(name) if !project.connection_names().contains(&name) => {
            Err(Invalid(format!("there is no connection `{name}`: add it to claimtag.toml")).into())
        }
        name => Store::open(project, name, access),
    }
}

impl<'p> Api<'p> {
    pub fn new(find_project: FindProject<'p>, is_read_only: bool) -> Self {
        Self { find_project, is_read_only, overviews: BTreeMap::new() }
    }

    /// `None` if there is no such question.
    pub fn read(&mut self, name: &str, query: &Query) -> Result<Option<Value>> {
        let project = &Rc::new((self.find_project)()?);
        if name == "site" {
            let folder = project.root.file_name().unwrap_or_default().to_string_lossy();
            let connections = project.connection_names();
            return Ok(Some(json!({"name": folder, "connections": connections, "read_only": self.is_read_only})));
        }
        let store = &open_store(project, query, Access::Read)?;
        let mut answer = match name {
            "overview" => self.overview(project, store)?,
            "workers" => listings::workers(store)?,
            "jobs" => listings::jobs(project, store, query)?,
            "failed" => listings::failed(project, store, query)?,
            "causes" => listings::causes(project, store, query)?,
            "history" => listings::history(project, store, query)?,
            "batches" => listings::batches(store, query)?,
            "job" => job::describe(project, store, query)?,
            _ => return Ok(None),
        };
        // The browser's clock may be another machine's.
        answer["now"] = clock::rfc3339(store.broker.now()).into();
        Ok(Some(answer))
    }

    pub fn act(&mut self, action: Action, query: &Query) -> Result<Value> {
        self.overviews.values_mut().for_each(|overview| overview.good_until = None);
        let project = &(self.find_project)()?;
        Ok(json!({"message": action(project, &open_store(project, query, Access::Write)?, query)?}))
    }

    fn overview(&mut self, project: &Project, store: &Store) -> Result<Value> {
        let (overview, began) = (self.overviews.entry(store.connection.name.clone()).or_default(), Instant::now());
        if overview.good_until.is_none_or(|until| began >= until) {
            let queues = manage::report_queues(project, store, &[])?;
            overview.counted = json!({
                "counted_at": clock::rfc3339(store.broker.now()), "all_paused": manage::are_all_paused(store)?,
                "trend": overview.waits.trend(store, &queues)?, "queues": queues,
            });
            overview.good_until = Some(began + began.elapsed() * REUSE);
        }
        Ok(overview.counted.clone())
    }
}
