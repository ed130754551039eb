//! Puts together the stores that one queue connection needs.

use super::Queue;
use super::books::{Batches, Books, FailedJobs};
use super::cache::{Cache, SqlCache};
use super::sql::SqlQueue;
use super::tables::{self, Finder};
use crate::core::db::{Access, Db, Location};
use crate::core::project::laravel::CacheStore;
use crate::core::project::{Connection, Project};
use anyhow::{Result, bail};
use std::rc::Rc;

const DEFAULT_CACHE_PREFIX: &str = "laravel-cache-";

#[derive(Clone)]
pub struct Store {
    pub connection: Connection,
    pub queue: Rc<dyn Queue>,
    /// Failed jobs and batches, which are always in SQL.
    pub books: Rc<Books>,
    /// Unique and overlap locks: with the queue, or in a Laravel app's cache.
    pub locks: Rc<dyn Cache>,
    /// Whether a lock is taken in the same transaction as its job is pushed.
    pub locks_are_atomic: bool,
    /// Pause, restart and cancel: in the main database, or in a Laravel app's cache.
    pub flags: Rc<dyn Cache>,
}

/// One [`Finder`] per database.
struct Finders<'p> {
    project: &'p Project,
    access: Access,
    all: Vec<(Location, Finder)>,
}

impl Finders<'_> {
    fn of(&mut self, location: &Location, prefix: &str) -> Result<&mut Finder> {
        if let Some(index) = self.all.iter().position(|(known, _)| known == location) {
            return Ok(&mut self.all[index].1);
        }
        if self.access == Access::Create && location.is_absent_file() {
            self.project.open(location, Access::Create)?;
            tracing::info!("created the database {location}");
        }
        let db = self.project.open(location, self.access)?;
        let finder = Finder::new(db, location, prefix, self.access, self.project.laravel.is_some())?;
        Ok(&mut self.all.push_mut((location.clone(), finder)).1)
    }
}

impl Store {
    pub fn open(project: &Project, connection: Option<&str>, access: Access) -> Result<Self> {
        let (connection, main) = (project.connection(connection)?, project.main_database()?);
        let app = project.laravel.as_ref();
        let mut finders = Finders { project, access, all: Vec::new() };

        let is_sql = connection.location.dialect().is_some();
        let jobs_name = format!("{}{}", connection.prefix, connection.table);
        let jobs = is_sql
            .then(|| finders.of(&connection.location, &connection.prefix)?.named(&tables::JOBS, &jobs_name))
            .transpose()?;

        let ledger =
            finders.of(app.and_then(|app| app.failed_database.as_ref()).unwrap_or(&main.location), &main.prefix)?;
        if app.is_some_and(|app| app.batch_database != app.failed_database) {
            bail!(
                "the app keeps failed jobs and batches in different databases: give `failed` and `batching` in config/queue.php the same one"
            );
        }
        let mut shared = |definition, name: Option<&String>| match name {
            Some(name) => ledger.named(definition, name),
            None => ledger.find(definition),
        };
        let failed = FailedJobs::new(shared(&tables::FAILED, app.map(|app| &app.failed_table))?, project.timezone());
        let batches = Batches::new(
            shared(&tables::BATCHES, app.map(|app| &app.batch_table))?,
            ledger.find(&tables::BATCH_EXTRAS)?,
        );
        let is_apart = !jobs.as_ref().is_some_and(|jobs| jobs.db.is(&ledger.db));
        let receipts = is_apart.then(|| ledger.find(&tables::RECEIPTS)).transpose()?;
        let books = Rc::new(Books::new(&connection.name, failed, batches, receipts));

        let cache_prefix = app.map_or(DEFAULT_CACHE_PREFIX, |app| &app.cache_prefix);
        let app_tables = match app.map(|app| &app.cache) {
            Some(CacheStore::Database { table, lock_table }) => (Some(table.as_str()), Some(lock_table.as_str())),
            _ => (None, None),
        };
        let sql_cache = |finder: &mut Finder| -> Result<_> {
            let (values, locks) =
                (finder.find_or_own(&tables::CACHE, app_tables.0)?, finder.find_or_own(&tables::LOCKS, app_tables.1)?);
            Ok(Rc::new(SqlCache::new(values, locks, cache_prefix)))
        };
        let flags: Rc<dyn Cache> = sql_cache(finders.of(&main.location, &main.prefix)?)?;
        let locks_are_atomic = app.is_none() || connection.location == main.location;

        let Some(jobs) = jobs else { bail!("{} is not a SQL database", connection.location) };
        let finder = finders.of(&connection.location, &connection.prefix)?;
        let locks: Rc<dyn Cache> =
            if app.is_some() || connection.location == main.location { flags.clone() } else { sql_cache(finder)? };
        if access != Access::Read {
            jobs.require()?;
        }
        let queue = Rc::new(SqlQueue::new(jobs, finder, connection.retry_after, books.clone(), locks.clone())?);

        finders.all.iter_mut().try_for_each(|(_, finder)| finder.create_missing())?;
        Ok(Self { connection, queue, books, locks, locks_are_atomic, flags })
    }

    /// A queue that lasts as long as this process, for `dispatch --sync`. Its jobs take `locks` if that is given.
    pub fn in_memory(locks: Option<Rc<dyn Cache>>) -> Result<Self> {
        let connection = Connection::new("sync", Location::Memory, String::new());
        let mut finder =
            Finder::new(Db::open(&Location::Memory, Access::Write)?, &Location::Memory, "", Access::Write, false)?;
        let failed = FailedJobs::new(finder.find(&tables::FAILED)?, "UTC");
        let batches = Batches::new(finder.find(&tables::BATCHES)?, finder.find(&tables::BATCH_EXTRAS)?);
        let books = Rc::new(Books::new(&connection.name, failed, batches, None));
        let flags: Rc<dyn Cache> =
            Rc::new(SqlCache::new(finder.find(&tables::CACHE)?, finder.find(&tables::LOCKS)?, ""));
        let (locks_are_atomic, locks) = (locks.is_none(), locks.unwrap_or_else(|| flags.clone()));
        let queue = Rc::new(SqlQueue::new(
            finder.find(&tables::JOBS)?,
            &mut finder,
            connection.retry_after,
            books.clone(),
            locks.clone(),
        )?);
        finder.create_missing()?;
        Ok(Self { connection, queue, books, locks, locks_are_atomic, flags })
    }
}
