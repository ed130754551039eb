//! Compares the settings that we read with those of the running app, whose code may have changed them.

use super::{CacheStore, Laravel, evaluate::Scope};
use crate::core::db::{Dialect, Location};
use crate::core::project::Env;
use serde_json::Value;
use std::path::Path;

impl Laravel {
    /// A sentence for each setting that matters to the queue and differs in the bridge's `ready` report.
    pub fn disagreements(&self, reported: &Value) -> Vec<String> {
        let tree = reported.get("ready").unwrap_or(reported);
        let major = tree["version"].as_str().and_then(|version| version.split('.').next()?.parse().ok());
        let storage = self.root.join(tree["storage"].as_str().unwrap_or("storage"));
        let scope = Scope { env: &Env::default(), root: &self.root, storage: &storage };
        let app = match Self::from_tree(tree, &scope, major.unwrap_or(self.major), None) {
            Ok(app) => app,
            Err(error) => return vec![error.to_string()],
        };
        let ours = self.settings();
        let differing = app.settings().into_iter().filter_map(|(name, theirs)| {
            let (_, ours) = ours.iter().find(|(our_name, ours)| *our_name == name && *ours != theirs)?;
            Some(sentence(name, &theirs, ours))
        });
        differing.collect()
    }

    /// It matters only to a worker that takes its connection from the app.
    pub fn default_connection_disagreement(&self, reported: &Value) -> Option<String> {
        let theirs = reported["default_connection"].as_str().filter(|theirs| *theirs != self.queue_connection)?;
        Some(sentence("default queue connection", theirs, &self.queue_connection))
    }

    /// Only those in use, each in a form that is equal when the meaning is.
    fn settings(&self) -> Vec<(&'static str, String)> {
        let mut settings = vec![
            ("database connection", self.database_name.clone()),
            ("database", address(&self.database)),
            ("queue driver", self.queue_driver.clone()),
            ("failed jobs table", table(&self.failed_table, &self.failed_database)),
            ("batches table", table(&self.batch_table, &self.batch_database)),
            ("time zone", self.timezone.clone()),
            ("maintenance file", real_path(&self.maintenance_file)),
        ];
        match self.queue_driver.as_str() {
            "database" => settings.extend([
                ("jobs table", table(&self.queue_table, &self.queue_database)),
                ("default queue", self.database_queue.clone()),
                ("retry_after", self.database_retry_after.to_string()),
            ]),
            "redis" => settings.extend([
                ("Redis server", address(&self.redis)),
                ("default queue", self.redis_queue.clone()),
                ("retry_after", self.redis_retry_after.to_string()),
            ]),
            _ => {}
        }
        if self.queue_driver == "redis" || matches!(self.cache, CacheStore::Redis { .. }) {
            settings.push(("Redis prefix", self.redis_prefix.clone()));
        }
        if matches!(self.cache, CacheStore::Database { .. } | CacheStore::Redis { .. }) {
            settings.push(("cache prefix", self.cache_prefix.clone()));
        }
        let cache = match &self.cache {
            CacheStore::Database { table, lock_table } => format!("tables {table} and {lock_table}"),
            CacheStore::Redis { values, locks } => format!("{} with locks in {}", address(values), address(locks)),
            CacheStore::File { folder } => real_path(folder),
            CacheStore::Other(driver) => driver.clone(),
        };
        settings.push(("cache store", cache));
        settings
    }
}

fn sentence(setting: &str, theirs: &str, ours: &str) -> String {
    format!("the app's {setting} is `{theirs}`, but claimtag's is `{ours}`")
}

fn table(name: &str, database: &Option<Location>) -> String {
    database.as_ref().map_or_else(|| name.into(), |database| format!("{name} in {}", address(database)))
}

/// Without credentials, and with defaults spelt out.
fn address(location: &Location) -> String {
    let url = match location {
        Location::Server(url) => url,
        Location::File(path) => return real_path(path),
        Location::Memory => return location.to_string(),
    };
    let option = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value);
    let (scheme, port, unnamed) = match location.dialect() {
        Some(Dialect::Postgres) => ("postgres", 5432, ""),
        Some(_) => ("mysql", 3306, ""),
        None if url.scheme() == "redis+unix" => {
            return format!("redis+unix://{}?db={}", url.path(), option("db").unwrap_or("0".into()));
        }
        None => ("redis", 6379, "0"),
    };
    let host = url.host_str().filter(|host| *host != "localhost").unwrap_or("127.0.0.1");
    let host = option("host").or_else(|| option("socket")).unwrap_or(host.into());
    let name = url.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or(unnamed);
    format!("{scheme}://{host}:{}/{name}", url.port().unwrap_or(port))
}

/// Resolves the links in as much of the path as exists: releases often share `storage` through one.
fn real_path(path: &Path) -> String {
    let resolved = path.ancestors().find_map(|known| {
        let mut real = known.canonicalize().ok()?;
        real.extend(path.strip_prefix(known).ok()?);
        Some(real)
    });
    resolved.as_deref().unwrap_or(path).display().to_string()
}
