//! Finds a project's root, and holds what was read there.

use super::laravel::Laravel;
use super::{CONFIG_FILE, Config, DATABASE_VARIABLE, Env, ROOT_VARIABLE, names};
use crate::core::db::{Access, Db, Location};
use crate::core::payload::Keys;
use anyhow::{Context, Result, ensure};
use std::cell::RefCell;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A project's settings, and this thread's connections to its databases.
pub struct Project {
    pub settings: Arc<Settings>,
    open: RefCell<Vec<(Location, Access, Db)>>,
}

pub struct Settings {
    pub root: PathBuf,
    /// Whether `claimtag.toml` or `artisan` marks the root.
    pub is_marked: bool,
    pub config: Config,
    pub env: Env,
    pub laravel: Option<Laravel>,
    /// From `--database` or `CLAIMTAG_DATABASE`.
    pub database_override: Option<Location>,
}

impl Deref for Project {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

impl Project {
    pub fn find(directory: Option<&Path>, database: Option<&str>) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let inherited = variable(ROOT_VARIABLE).map(PathBuf::from);
        let start = match directory.or(inherited.as_deref()) {
            Some(start) => {
                start.canonicalize().with_context(|| format!("cannot use the folder {}", start.display()))?
            }
            None => std::env::current_dir().context("cannot find the current folder")?,
        };
        let shown = start.display();
        ensure!(directory.is_none() || start.is_dir(), "{shown} is not a folder: give -C the project's folder");
        let marked =
            start.ancestors().find(|folder| folder.join(CONFIG_FILE).is_file() || folder.join("artisan").is_file());
        let root = marked.unwrap_or(&start).to_owned();

        // A handler that turns to another project with -C leaves its own project's database behind.
        let from_environment =
            variable(DATABASE_VARIABLE).filter(|_| inherited.is_none_or(|inherited| inherited == root));
        let database_override =
            database.or(from_environment.as_deref()).map(|text| Location::parse(text, &start)).transpose()?;
        let env = Env::load(&root)?;
        let laravel = root.join("artisan").is_file().then(|| Laravel::read(&root, &env)).transpose()?;
        let (is_marked, config) = (marked.is_some(), Config::load(&root)?);
        Ok(Self::with(Arc::new(Settings { root, is_marked, config, env, laravel, database_override })))
    }

    /// With no connection open yet.
    pub fn with(settings: Arc<Settings>) -> Self {
        Self { settings, open: RefCell::default() }
    }

    /// One connection per database, so that the queue and the rows can share a transaction.
    pub fn open(&self, location: &Location, access: Access) -> Result<Db> {
        let serves = |had: Access| had != Access::Read || access == Access::Read;
        if let Some((.., db)) = self.open.borrow().iter().find(|(open, had, _)| open == location && serves(*had)) {
            return Ok(db.clone());
        }
        let db = Db::open(location, access)?;
        self.open.borrow_mut().push((location.clone(), access, db.clone()));
        Ok(db)
    }

    pub fn keys(&self) -> Keys {
        let current = self.laravel.as_ref().and_then(|app| app.app_key.clone()).or_else(|| self.env.get("APP_KEY"));
        Keys::new(current.as_deref(), self.env.get("APP_PREVIOUS_KEYS").as_deref())
    }

    /// The zone of `failed_jobs.failed_at`.
    pub fn timezone(&self) -> &str {
        self.laravel.as_ref().map_or("UTC", |laravel| &laravel.timezone)
    }

    /// The source of one of the Laravel app's own classes, where it is in its usual place.
    pub fn php_source(&self, class: &str) -> Option<String> {
        let name = class.strip_prefix(r"App\").filter(|name| name.split('\\').all(names::is_identifier))?;
        std::fs::read_to_string(self.root.join(format!("app/{}.php", name.replace('\\', "/")))).ok()
    }
}
