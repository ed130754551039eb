//! Resolves the names of databases and queue connections to places.

use super::laravel::Laravel;
use super::names::suggest_or_list;
use super::{CONFIG_FILE, Project};
use crate::core::db::Location;
use anyhow::{Context, Result, bail};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::{borrow::Cow, time::Duration};

const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(90);

/// A home of rows.
#[derive(Clone, Debug)]
pub struct Database {
    /// The name that tags carry.
    pub name: String,
    pub location: Location,
    pub prefix: String,
}

/// A home of waiting jobs.
#[derive(Clone, Debug)]
pub struct Connection {
    pub name: String,
    pub location: Location,
    pub table: String,
    /// Goes before table names, or on Redis before keys.
    pub prefix: String,
    pub default_queue: String,
    pub retry_after: Duration,
}

impl Connection {
    /// The queue in memory of `dispatch --sync`.
    pub fn sync() -> Self {
        Self::new("sync", Location::Memory, String::new())
    }

    pub fn new(name: &str, location: Location, prefix: String) -> Self {
        let (table, default_queue) = ("jobs".into(), "default".into());
        Self { name: name.into(), location, table, prefix, default_queue, retry_after: DEFAULT_RETRY_AFTER }
    }
}

fn prefix_in(location: &Location) -> Option<String> {
    let Location::Server(url) = location else { return None };
    url.query_pairs().find(|(key, _)| key == "prefix").map(|(_, prefix)| prefix.into_owned())
}

impl Project {
    pub fn main_database(&self) -> Result<Database> {
        let location = match (&self.database_override, &self.config.database, &self.laravel) {
            (Some(location), ..) => self.env.carried_by(location.clone()),
            (_, Some(text), _) => self.locate(text, "database")?,
            (.., Some(laravel)) => laravel.database.clone(),
            _ => Location::File(self.root.join("database.sqlite")),
        };
        let Some(dialect) = location.dialect() else {
            let cure = format!("put {location} under [connections.redis] in {CONFIG_FILE}");
            bail!("the main database holds rows and failed jobs, so it must be SQL: {cure}")
        };
        let from_env = || self.env.get("DB_CONNECTION").filter(|name| !name.is_empty());
        let name = match &self.laravel {
            Some(app) if app.database == location => app.database_name.clone(),
            _ => from_env().unwrap_or_else(|| dialect.driver_name().into()),
        };
        let from_app = || self.laravel.as_ref().map(|app| app.table_prefix.clone());
        let prefix = self.config.prefix.clone().or_else(|| prefix_in(&location)).or_else(from_app);
        Ok(Database { name, prefix: prefix.unwrap_or_default(), location })
    }

    /// The database that a tag or a model names; the main one if it names none.
    pub fn database(&self, name: Option<&str>) -> Result<Database> {
        // Laravel marks a model that was read through one side of a split connection. We always use the primary.
        let Some(name) = name.and_then(|name| name.split("::").next()) else { return self.main_database() };
        if let Some(text) = self.config.databases.get(name) {
            let location = self.locate(text, &format!("databases.{name}"))?;
            return Ok(Database { name: name.into(), prefix: prefix_in(&location).unwrap_or_default(), location });
        }
        let main = self.main_database()?;
        if main.name != name {
            let cure = format!("add the line `{name} = \"URL or path\"` under [databases] in {CONFIG_FILE}");
            bail!("unknown database `{name}` (the main one is `{}`): {cure}", main.name);
        }
        Ok(main)
    }

    pub fn default_connection(&self) -> &str {
        let laravel = self.laravel.as_ref().map(|laravel| laravel.queue_connection.as_str());
        // An app that runs its jobs in the request has no queue of its own, but can still use ours.
        self.config.connection.as_deref().or(laravel.filter(|name| *name != "sync")).unwrap_or("database")
    }

    /// `emails`, or `redis:emails`. A colon that follows no connection's name is part of the queue's.
    pub fn split_queue<'t>(&self, text: &'t str) -> (Option<&'t str>, &'t str) {
        let named = text.split_once(':').filter(|(connection, _)| self.connection(Some(connection)).is_ok());
        named.map_or((None, text), |(connection, queue)| (Some(connection), queue))
    }

    pub fn connection_names(&self) -> Vec<&str> {
        let default = self.default_connection();
        let others = self.config.connections.keys().map(String::as_str).filter(|name| *name != default);
        [default].into_iter().chain(others).collect()
    }

    pub fn connection(&self, name: Option<&str>) -> Result<Connection> {
        let name = name.unwrap_or(self.default_connection());
        let settings = self.config.connections.get(name);
        let mut connection = match (settings.and_then(|it| it.url.as_ref()), self.laravel_for(name)?) {
            (Some(text), _) => {
                let location = self.locate(text, &format!("connections.{name}.url"))?;
                let redis_prefix = self.laravel.as_ref().map_or("laravel-database-", |app| &app.redis_prefix);
                let prefix = prefix_in(&location)
                    .unwrap_or_else(|| if location.dialect().is_some() { "" } else { redis_prefix }.into());
                Connection::new(name, location, prefix)
            }
            (None, Some(app)) if app.queue_driver == "redis" => Connection {
                default_queue: app.redis_queue.clone(),
                retry_after: Duration::from_secs(app.redis_retry_after.max(1)),
                ..Connection::new(name, app.redis.clone(), app.redis_prefix.clone())
            },
            (None, Some(app)) if app.queue_driver == "database" => {
                let main = self.main_database()?;
                let prefix = if app.queue_table.starts_with(&main.prefix) { main.prefix } else { String::new() };
                Connection {
                    table: app.queue_table[prefix.len()..].into(),
                    default_queue: app.database_queue.clone(),
                    retry_after: Duration::from_secs(app.database_retry_after.max(1)),
                    ..Connection::new(name, app.queue_database.clone().unwrap_or(main.location), prefix)
                }
            }
            (None, _) if name == "database" || settings.is_some() => {
                let main = self.main_database()?;
                Connection::new(name, main.location, main.prefix)
            }
            _ => bail!(
                "`{name}` is not a database or Redis queue connection: add [connections.{name}] with a `url` to {CONFIG_FILE}{}",
                suggest_or_list(name, self.config.connections.keys().map(String::as_str).chain(["database"]))
            ),
        };
        let settings = settings.cloned().unwrap_or_default();
        connection.table = settings.table.unwrap_or(connection.table);
        connection.prefix = settings.prefix.unwrap_or(connection.prefix);
        connection.default_queue = settings.queue.unwrap_or(connection.default_queue);
        connection.retry_after =
            settings.retry_after.or(self.config.retry_after).map_or(connection.retry_after, |span| span.0);
        Ok(connection)
    }

    /// The app, if `connection` is its default one as we read it and nobody has said otherwise.
    pub fn followed_app(&self, connection: &str) -> Option<&Laravel> {
        let is_overridden = self.database_override.is_some()
            || self.config.database.is_some()
            || self.config.connection.is_some()
            || self.config.connections.contains_key(connection);
        self.laravel.as_ref().filter(|app| app.queue_connection == connection && !is_overridden)
    }

    /// The app's settings as they apply to one of its queue connections.
    fn laravel_for(&self, connection: &str) -> Result<Option<Cow<'_, Laravel>>> {
        Ok(match &self.laravel {
            Some(app) if app.queue_connection != connection => {
                Some(Cow::Owned(Laravel::read_for(&self.root, &self.env, Some(connection))?))
            }
            app => app.as_ref().map(Cow::Borrowed),
        })
    }

    /// Where the settings that the booted app reports differ from those that this worker is using.
    pub fn disagreements(&self, connection: &Connection, reported: &serde_json::Value) -> Result<Vec<String>> {
        let Some(mut app) = self.laravel_for(&connection.name)?.map(Cow::into_owned) else { return Ok(Vec::new()) };
        app.database = self.main_database()?.location;
        let retry_after = connection.retry_after.as_secs();
        if connection.location.dialect().is_some() {
            app.queue_database = Some(connection.location.clone()).filter(|location| *location != app.database);
            app.queue_table = format!("{}{}", connection.prefix, connection.table);
            (app.database_queue, app.database_retry_after) = (connection.default_queue.clone(), retry_after);
        } else {
            (app.redis, app.redis_prefix) = (connection.location.clone(), connection.prefix.clone());
            (app.redis_queue, app.redis_retry_after) = (connection.default_queue.clone(), retry_after);
        }
        Ok(app.disagreements(reported))
    }

    fn locate(&self, text: &str, key: &str) -> Result<Location> {
        let location = self.expand(text).and_then(|text| Location::parse(&text, &self.root));
        location.map(|location| self.env.carried_by(location)).with_context(|| format!("`{key}` in {CONFIG_FILE}"))
    }

    /// Replaces each `${NAME}` with its value in the environment.
    fn expand(&self, mut text: &str) -> Result<String> {
        const URL_SYNTAX: &AsciiSet = &CONTROLS.add(b'/').add(b'?').add(b'#').add(b'@').add(b'&');
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((name, after)) = rest.split_once('}')
        {
            let value = self.env.require(name)?;
            expanded.push_str(before);
            let is_login = after.contains('@') || expanded.ends_with("password=") || expanded.ends_with("pass=");
            match expanded.contains("://") && is_login {
                true => expanded.extend(utf8_percent_encode(&value, URL_SYNTAX)),
                false => expanded.push_str(&value),
            }
            text = after;
        }
        Ok(expanded + text)
    }
}
