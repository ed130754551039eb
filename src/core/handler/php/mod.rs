//! The PHP handler: a `serve` handler that boots a Laravel app and fires jobs through Laravel's own machinery.

use crate::core::clock::Seconds;
use crate::core::project::{Handler, JobFile, Project};
use serde::Serialize;
use std::sync::Arc;

const BRIDGE: &str = include_str!("bridge.php");
const MODELS: &str = include_str!("models.php");

/// Takes the place of a job file's name. No file can have it.
pub const KIND: &str = ".php";
pub const CONNECTION_VARIABLE: &str = "CLAIMTAG_CONNECTION";

#[derive(Serialize)]
pub struct Request<'a> {
    #[serde(flatten)]
    pub operation: Operation<'a>,
    pub uuid: &'a str,
    pub id: i64,
    pub queue: &'a str,
    pub attempt: u32,
    pub payload: &'a str,
    pub tries: u32,
    pub backoff: &'a [Seconds],
    pub timeout: u64,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Operation<'a> {
    Fire,
    /// Laravel's bookkeeping for a failure that we decided on. `moved` says that the handler was not PHP.
    Fail {
        message: &'a str,
        moved: bool,
    },
    /// Its event for a timeout that is not the job's last.
    TimedOut,
    /// Its bookkeeping for a job that another handler has done.
    Finish {
        discarded: bool,
    },
}

/// Stands in for the file of a job that the Laravel app runs.
pub fn job_file() -> Arc<JobFile> {
    Arc::new(JobFile { name: KIND.into(), handler: Some(Handler::Php), prefetch: 1, ..JobFile::default() })
}

fn words(project: &Project, source: &str) -> Vec<String> {
    let php = project.env.get("CLAIMTAG_PHP").unwrap_or_else(|| "php".into());
    vec![php, "-r".into(), source.trim_start_matches("<?php").into()]
}

pub fn bridge(project: &Project) -> Vec<String> {
    words(project, BRIDGE)
}

/// The command that describes the app's models.
pub fn models(project: &Project) -> Vec<String> {
    words(project, MODELS)
}
