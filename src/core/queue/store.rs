//! Puts together the stores that one queue connection needs.

use super::Queue;
use super::books::{Batches, Books, FailedJobs, History};
use super::cache::{Cache, FileCache, RedisCache, SqlCache, UndoableLocks};
use super::redis::{Client, RedisQueue};
use super::sql::SqlQueue;
use super::tables::{self, Finder, Table};
use crate::core::db::{Access, Db, Location};
use crate::core::project::laravel::{CacheStore, Laravel};
use crate::core::project::{Connection, Database, Project};
use anyhow::{Result, bail};
use std::rc::Rc;

const DEFAULT_CACHE_PREFIX: &str = "laravel-cache-";

#[derive(Clone)]
pub struct Store {
    pub connection: Connection,
    pub queue: Rc<dyn Queue>,
    /// Failed jobs and batches, which are always in SQL.
    pub books: Rc<Books>,
    /// What became of each attempt, beside the books.
    pub history: History,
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

fn is_in_sql(app: &Laravel) -> bool {
    matches!(app.cache, CacheStore::Database { .. } | CacheStore::Other(_))
}

fn sql_cache(finder: &mut Finder, app: Option<&Laravel>) -> Result<Rc<dyn Cache>> {
    let (table, lock_table) = match app.map(|app| &app.cache) {
        Some(CacheStore::Database { table, lock_table }) => (Some(table.as_str()), Some(lock_table.as_str())),
        _ => (None, None),
    };
    let (values, locks) = (finder.find_or_own(&tables::CACHE, table)?, finder.find_or_own(&tables::LOCKS, lock_table)?);
    Ok(Rc::new(SqlCache::new(values, locks, app.map_or(DEFAULT_CACHE_PREFIX, |app| &app.cache_prefix))))
}

/// The cache that holds flags, and the same again if it is on Redis.
type Flags = (Rc<dyn Cache>, Option<Rc<RedisCache>>);

/// A cache on Redis connects only when it is used.
fn open_flags(finders: &mut Finders, main: &Database) -> Result<Flags> {
    let app = finders.project.laravel.as_ref();
    Ok(match app.map(|app| (app, &app.cache)) {
        Some((app, CacheStore::Redis { values, locks })) => {
            let [values, locks] = [values, locks].map(|location| Rc::new(Client::new(location, &app.redis_prefix)));
            let cache = Rc::new(RedisCache::new(values, locks, &app.cache_prefix));
            (cache.clone(), Some(cache))
        }
        Some((app, CacheStore::File { folder })) => (Rc::new(FileCache::new(folder, app.file_lock_prefix())), None),
        _ => (sql_cache(finders.of(&main.location, &main.prefix)?, app)?, None),
    })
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

        let ledger_location = app.and_then(|app| app.failed_database.as_ref()).unwrap_or(&main.location);
        let ledger = finders.of(ledger_location, &main.prefix)?;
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
        let history = History::new(ledger.find(&tables::HISTORY)?, is_apart.then(|| ledger_location.clone()));

        let (flags, redis_flags) = open_flags(&mut finders, &main)?;
        let locks_are_atomic = is_sql && app.is_none_or(|app| connection.location == main.location && is_in_sql(app));
        let (queue, locks): (Rc<dyn Queue>, Rc<dyn Cache>) = match jobs {
            Some(jobs) => {
                let finder = finders.of(&connection.location, &connection.prefix)?;
                let shares_flags = app.is_some() || connection.location == main.location;
                let locks = if shares_flags { flags.clone() } else { sql_cache(finder, None)? };
                let locks = if locks_are_atomic { locks } else { Rc::new(UndoableLocks::new(locks)) };
                if access != Access::Read {
                    jobs.require()?;
                }
                (Rc::new(SqlQueue::new(jobs, finder, connection.retry_after, books.clone(), locks.clone())?), locks)
            }
            None => {
                let client = Rc::new(Client::new(&connection.location, &connection.prefix));
                let own = || Rc::new(RedisCache::new(client.clone(), client.clone(), DEFAULT_CACHE_PREFIX));
                let in_redis = if app.is_some() { redis_flags } else { Some(own()) };
                let lock_prefix = in_redis.as_ref().and_then(|cache| cache.lock_prefix_for(&client));
                let locks = Rc::new(UndoableLocks::new(in_redis.map_or(flags.clone(), |cache| cache)));
                let queue = RedisQueue::new(client, connection.retry_after, books.clone(), locks.clone(), lock_prefix)?;
                (Rc::new(queue), locks)
            }
        };

        finders.all.iter_mut().try_for_each(|(_, finder)| finder.create_missing())?;
        Ok(Self { connection, queue, books, history, locks, locks_are_atomic, flags })
    }

    pub fn uses_sqlite(&self) -> bool {
        matches!(self.connection.location, Location::File(_)) || self.history.is_in_file_apart()
    }

    /// The queue alone, on a connection of its own that never waits long, for renewing reservations. It needs neither
    /// the project's files, which may have changed, nor any other store, which may be down.
    pub fn queue_for_renewing(connection: &Connection) -> Result<Rc<dyn Queue>> {
        let (Connection { location, prefix, table, retry_after, .. }, unused) = (connection, Self::in_memory(None)?);
        if location.dialect().is_none() {
            let (client, locks) = (Rc::new(Client::new(location, prefix)), unused.locks);
            return Ok(Rc::new(RedisQueue::new(client, *retry_after, unused.books, locks, None)?));
        }
        let db = Db::open(location, Access::Write)?;
        db.serve_worker()?;
        let mut finder = Finder::new(db, location, prefix, Access::Read, false)?;
        let jobs = finder.named(&tables::JOBS, &format!("{prefix}{table}"))?;
        Ok(Rc::new(SqlQueue::new(jobs, &mut finder, *retry_after, unused.books, unused.locks)?))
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
        // Nobody could read it afterwards, so it is never created.
        let history = History::new(Table { exists: false, ..finder.find(&tables::HISTORY)? }, None);
        Ok(Self { connection, queue, books, history, locks, locks_are_atomic, flags })
    }
}
