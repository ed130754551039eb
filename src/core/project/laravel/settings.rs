//! The settings themselves, and Laravel's defaults for them.

use super::config::{self, Section};
use super::evaluate::{Scope, to_number};
use super::servers::Servers;
use super::slug::slug;
use super::version;
use crate::core::db::Location;
use crate::core::project::Env;
use anyhow::Result;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// Table names include their connection's prefix. It has no `Debug`, since it holds the app's key.
#[derive(Clone)]
pub struct Laravel {
    pub(super) root: PathBuf,
    pub major: u32,
    pub app_key: Option<String>,
    pub timezone: String,
    pub maintenance_file: PathBuf,
    /// The cache store that holds the maintenance flag, where the app keeps it there and not in the file.
    pub maintenance_store: Option<String>,

    pub database_name: String,
    pub database: Location,
    /// What precedes the tables of models in `database`.
    pub table_prefix: String,
    /// How the app begins a transaction, if `database` is SQLite and its settings say.
    pub transaction_mode: Option<String>,

    pub queue_connection: String,
    /// `database`, `redis`, `sync` and so on. The fields of another driver describe the connection of its name.
    pub queue_driver: String,
    /// `None` where the jobs are in `database`; likewise `failed_database` and `batch_database`.
    pub queue_database: Option<Location>,
    pub queue_table: String,
    pub database_queue: String,
    pub database_retry_after: u64,
    pub redis: Location,
    pub redis_prefix: String,
    pub redis_queue: String,
    pub redis_retry_after: u64,

    pub failed_database: Option<Location>,
    pub failed_table: String,
    pub batch_database: Option<Location>,
    pub batch_table: String,

    pub cache: CacheStore,
    pub cache_name: String,
    /// What precedes a key in `cache`, after `redis_prefix` if that applies.
    pub cache_prefix: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CacheStore {
    /// In the app's main database.
    Database {
        table: String,
        lock_table: String,
    },
    Redis {
        values: Location,
        locks: Location,
    },
    File {
        folder: PathBuf,
    },
    /// A store that we cannot reach, by its driver's name.
    Other(String),
}

impl Laravel {
    pub fn read(root: &Path, env: &Env) -> Result<Self> {
        Self::read_for(root, env, None)
    }

    /// `read`, for a queue connection other than the app's default one.
    pub fn read_for(root: &Path, env: &Env, queue_connection: Option<&str>) -> Result<Self> {
        let root = &std::path::absolute(root)?;
        let storage = root.join(env.get("LARAVEL_STORAGE_PATH").as_deref().unwrap_or("storage"));
        let scope = Scope { env, root, storage: &storage };
        Self::from_tree(&config::read_tree(&scope), &scope, version::major(root), queue_connection)
    }

    pub fn file_lock_prefix(&self) -> &'static str {
        version::file_lock_prefix(&self.root, self.major)
    }

    pub(super) fn from_tree(tree: &Value, scope: &Scope, major: u32, queue_connection: Option<&str>) -> Result<Self> {
        let config = Section::root(tree, scope.env);
        let (app, queue) = (config.section("app"), config.section("queue"));
        let servers = Servers { config: config.section("database"), major, root: scope.root };
        let database_name =
            servers.config.text("default", "DB_CONNECTION", if major >= 11 { "sqlite" } else { "mysql" });
        let reader = Reader { config, database: servers.database(&database_name)?, database_name, servers, scope };

        let default = || queue.text("default", "QUEUE_CONNECTION", if major >= 11 { "database" } else { "sync" });
        let queue_connection = queue_connection.map_or_else(default, str::to_owned);
        let connections = queue.section("connections");
        let queue_driver = connections.section(&queue_connection).text("driver", "", &queue_connection);
        let driven_by = |driver| connections.section(if queue_driver == driver { &queue_connection } else { driver });
        let (jobs, lists) = (driven_by("database"), driven_by("redis"));
        let since_11 = |variable| reader.since_11(variable);
        let retry_after = |section: Section, variable| {
            section.get_or("retry_after", since_11(variable), Some("90")).map_or(60, |text| to_number(&text))
        };
        let (queue_database, queue_table) = reader.table(
            jobs.get_or("connection", since_11("DB_QUEUE_CONNECTION"), None),
            jobs.text("table", since_11("DB_QUEUE_TABLE"), "jobs"),
        )?;
        let ledger = |section: Section, table| reader.table(section.get("database"), section.text("table", "", table));
        let (failed_database, failed_table) = ledger(queue.section("failed"), "failed_jobs")?;
        let (batch_database, batch_table) = ledger(queue.section("batching"), "job_batches")?;
        let redis_name = lists.text("connection", since_11("REDIS_QUEUE_CONNECTION"), "default");
        let redis = match reader.servers.redis(&redis_name) {
            // Settings that the app never uses must not stop us.
            Err(_) if queue_driver != "redis" => Location::parse("redis://127.0.0.1:6379/0", scope.root)?,
            found => found?,
        };
        let (cache, cache_prefix) = reader.cache()?;
        let database = reader.servers.config.section("connections").section(&reader.database_name);
        let maintenance = app.section("maintenance");
        let is_maintenance_cached = maintenance.text("driver", since_11("APP_MAINTENANCE_DRIVER"), "file") == "cache";

        Ok(Self {
            root: scope.root.to_owned(),
            major,
            app_key: app.get_or("key", "APP_KEY", None).filter(|key| !key.is_empty()),
            timezone: app.text("timezone", if major == 11 { "APP_TIMEZONE" } else { "" }, "UTC"),
            maintenance_file: scope.storage.join("framework/down"),
            maintenance_store: is_maintenance_cached.then(|| {
                let store = maintenance.get_or("store", "APP_MAINTENANCE_STORE", Some("database"));
                store.unwrap_or_else(|| reader.cache_name())
            }),
            table_prefix: reader.servers.table_prefix(&reader.database_name),
            transaction_mode: database.get("transaction_mode"),
            queue_database,
            queue_table,
            database_queue: jobs.text("queue", since_11("DB_QUEUE"), "default"),
            database_retry_after: retry_after(jobs, "DB_QUEUE_RETRY_AFTER"),
            redis,
            redis_prefix: reader.redis_prefix(&redis_name),
            redis_queue: lists.text("queue", "REDIS_QUEUE", "default"),
            redis_retry_after: retry_after(lists, "REDIS_QUEUE_RETRY_AFTER"),
            failed_database,
            failed_table,
            batch_database,
            batch_table,
            cache,
            cache_name: reader.cache_name(),
            cache_prefix,
            queue_connection,
            queue_driver,
            database_name: reader.database_name,
            database: reader.database,
        })
    }
}

struct Reader<'a> {
    config: Section<'a>,
    scope: &'a Scope<'a>,
    servers: Servers<'a>,
    database_name: String,
    database: Location,
}

impl Reader<'_> {
    /// A variable that Laravel's own files have read since version 11.
    fn since_11(&self, variable: &'static str) -> &'static str {
        if self.servers.major >= 11 { variable } else { "" }
    }

    /// A table's database, unless that is the main one, and its full name.
    fn table(&self, connection: Option<String>, table: String) -> Result<(Option<Location>, String)> {
        let name = connection.as_deref().filter(|name| !name.is_empty()).unwrap_or(&self.database_name);
        let database = (name != self.database_name).then(|| self.servers.database(name)).transpose()?;
        Ok((database.filter(|database| *database != self.database), self.servers.table_prefix(name) + &table))
    }

    /// The framework's own prefix. An app's config file keeps the style of the version that created it.
    fn stock_prefix(&self, purpose: &str) -> String {
        let name = self.scope.env.get("APP_NAME").unwrap_or_else(|| "laravel".into());
        match self.servers.major {
            ..=8 if purpose == "cache" => format!("{}_cache", slug(&name, "_")),
            ..=12 => format!("{}_{purpose}_", slug(&name, "_")),
            _ => format!("{}-{purpose}-", slug(&name, "-")),
        }
    }

    fn redis_prefix(&self, connection: &str) -> String {
        let redis = self.servers.config.section("redis");
        let shared = || redis.section("options").get_or("prefix", "REDIS_PREFIX", Some(&self.stock_prefix("database")));
        redis.section(connection).get("prefix").or_else(shared).unwrap_or_default()
    }

    fn cache_name(&self) -> String {
        let (variable, store) =
            if self.servers.major >= 11 { ("CACHE_STORE", "database") } else { ("CACHE_DRIVER", "file") };
        self.config.section("cache").get_or("default", variable, Some(store)).unwrap_or_else(|| "null".into())
    }

    fn cache(&self) -> Result<(CacheStore, String)> {
        let (cache, name) = (self.config.section("cache"), self.cache_name());
        let store = cache.section("stores").section(&name);
        let shared = || cache.get_or("prefix", "CACHE_PREFIX", Some(&self.stock_prefix("cache")));
        let mut prefix = store.get("prefix").or_else(shared).unwrap_or_default();
        let setting = |key, variable, default| store.get_or(key, self.since_11(variable), default);
        let store = match store.text("driver", "", &name).as_str() {
            "database" => {
                let connection = setting("connection", "DB_CACHE_CONNECTION", None);
                let lock_connection = setting("lock_connection", "DB_CACHE_LOCK_CONNECTION", None);
                let table = setting("table", "DB_CACHE_TABLE", None).unwrap_or_else(|| "cache".into());
                let locks = setting("lock_table", "DB_CACHE_LOCK_TABLE", None).unwrap_or_else(|| "cache_locks".into());
                match (self.table(connection.clone(), table)?, self.table(lock_connection.or(connection), locks)?) {
                    ((None, table), (None, lock_table)) => CacheStore::Database { table, lock_table },
                    _ => CacheStore::Other("database, on a connection of its own".into()),
                }
            }
            "redis" => {
                // Up to Laravel 10, RedisStore::setPrefix adds a colon.
                if self.servers.major <= 10 && !prefix.is_empty() {
                    prefix.push(':');
                }
                let values = setting("connection", "REDIS_CACHE_CONNECTION", Some("cache"));
                let values = values.as_deref().unwrap_or("default");
                let locks = setting("lock_connection", "REDIS_CACHE_LOCK_CONNECTION", Some("default"));
                let locks = locks.as_deref().unwrap_or(values);
                CacheStore::Redis { values: self.servers.redis(values)?, locks: self.servers.redis(locks)? }
            }
            "file" => {
                prefix.clear();
                let folder = store.get("path").map(|path| self.scope.root.join(path));
                CacheStore::File { folder: folder.unwrap_or_else(|| self.scope.storage.join("framework/cache/data")) }
            }
            driver => CacheStore::Other(driver.into()),
        };
        Ok((store, prefix))
    }
}
