//! What the running app says about its models.

use crate::core::handler::php;
use crate::core::project::Project;
use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use std::process::{Command, Stdio};
use toml::{Table, Value};

#[derive(Deserialize)]
pub struct App {
    pub models: IndexMap<String, AppModel>,
    pub morph_map: IndexMap<String, String>,
    pub skipped: IndexMap<String, String>,
}

#[derive(Deserialize)]
pub struct AppModel {
    pub table: String,
    pub key: Value,
    pub connection: String,
    pub deleted_at: Option<String>,
    pub relations: IndexMap<String, Table>,
    pub unsupported: IndexMap<String, String>,
}

pub fn ask(project: &Project) -> Result<App> {
    // The app may print as it boots, so the answer comes on descriptor 3.
    let output = Command::new("sh")
        .args(["-c", r#"exec "$@" 3>&1 1>&2"#, "sh"])
        .args(php::models(project))
        .current_dir(&project.root)
        .stderr(Stdio::inherit())
        .output()?;
    let (status, cure) = (output.status, "check that `php artisan` runs");
    ensure!(status.success(), "the app did not describe its models (php ended with {status}): {cure}");
    serde_json::from_slice(&output.stdout).context("the app's description of its models cannot be read")
}
