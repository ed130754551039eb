//! Puts together the stores that one queue connection needs.

use super::broker::{Broker, MemoryBroker, RedisBroker, SqlBroker};
use super::clock;
use super::commit::Committer;
use super::coord::{Cache, FileCache, Limiters, RedisCache, Roster, SqlCache, SqlLimiters};
use super::db::{Access, Db, Location};
use super::ledger::{Batches, FailedJobs, History, SqlLedger};
use super::project::laravel::{CacheStore, Laravel};
use super::project::{Connection, Database, Project};
use super::redis::{Client, Staging};
use super::rules::{Job, RESERVATION_LEAD, State};
use super::tables::{self, Finder, Table};
use super::transaction::Transactions;
use anyhow::{Result, bail};
use std::rc::Rc;
use std::time::Duration;

const DEFAULT_CACHE_PREFIX: &str = "laravel-cache-";

#[derive(Clone)]
pub struct Store {
    pub connection: Connection,
    pub broker: Rc<dyn Broker>,
    pub roster: Rc<dyn Roster>,
    pub limiters: Rc<dyn Limiters>,
    pub ledger: Rc<SqlLedger>,
    pub locks: Rc<dyn Cache>,
    pub flags: Rc<dyn Cache>,
    pub committer: Committer,
    pub home: Home,
}

/// Where the jobs are, for the commands that set a store up or examine it.
#[derive(Clone)]
pub enum Home {
    Table(Table),
    Redis(Rc<Client>),
    Memory,
}

struct Queue {
    broker: Rc<dyn Broker>,
    transactions: Rc<dyn Transactions>,
    roster: Rc<dyn Roster>,
    limiters: Rc<dyn Limiters>,
    locks: Rc<dyn Cache>,
    are_locks_apart: bool,
    home: Home,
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

/// A cache on Redis connects only when it is used.
fn open_flags(finders: &mut Finders, main: &Database, staging: Option<Rc<Staging>>) -> Result<Rc<dyn Cache>> {
    let app = finders.project.laravel.as_ref();
    Ok(match app.map(|app| (app, &app.cache)) {
        Some((app, CacheStore::Redis { values, locks })) => {
            let [values, locks] = [values, locks].map(|location| Rc::new(Client::new(location, &app.redis_prefix)));
            Rc::new(RedisCache::new(values, locks, &app.cache_prefix, staging))
        }
        Some((app, CacheStore::File { folder })) => Rc::new(FileCache::new(folder, app.file_lock_prefix())),
        _ => sql_cache(finders.of(&main.location, &main.prefix)?, app)?,
    })
}

fn open_ledger(finder: &mut Finder, connection: &str, project: &Project, app: Option<&Laravel>) -> Result<SqlLedger> {
    let mut shared = |definition, name: Option<&String>| match name {
        Some(name) => finder.named(definition, name),
        None => finder.find(definition),
    };
    let failed = FailedJobs::new(shared(&tables::FAILED, app.map(|app| &app.failed_table))?, project.timezone());
    let batches = shared(&tables::BATCHES, app.map(|app| &app.batch_table))?;
    Ok(SqlLedger {
        connection: connection.into(),
        failed,
        batches: Batches::new(batches, finder.find(&tables::BATCH_EXTRAS)?),
        history: History::new(finder.find(&tables::HISTORY)?),
        receipts: finder.find(&tables::RECEIPTS)?,
        outbox: finder.find(&tables::OUTBOX)?,
    })
}

fn staging_for(connection: &Connection) -> Option<Rc<Staging>> {
    let (client, lease) =
        (Client::new(&connection.location, &connection.prefix), clock::whole_seconds(connection.retry_after));
    connection.location.dialect().is_none().then(|| Rc::new(Staging::new(client.into(), lease + RESERVATION_LEAD)))
}

fn jobs_table(finder: &mut Finder, connection: &Connection) -> Result<Table> {
    finder.named(&tables::JOBS, &format!("{}{}", connection.prefix, connection.table))
}

impl Store {
    pub fn open(project: &Project, connection: Option<&str>, access: Access) -> Result<Self> {
        let (connection, main, app) =
            (project.connection(connection)?, project.main_database()?, project.laravel.as_ref());
        let (mut finders, staging) = (Finders { project, access, all: Vec::new() }, staging_for(&connection));
        let ledger_location = app.and_then(|app| app.failed_database.as_ref()).unwrap_or(&main.location);
        if app.is_some_and(|app| app.batch_database != app.failed_database) {
            let cure = "give `failed` and `batching` in config/queue.php the same one";
            bail!("the app keeps failed jobs and batches in different databases: {cure}");
        }
        let is_ledger_apart = connection.location != *ledger_location;
        let queue = match staging.clone() {
            Some(staging) => {
                let client = staging.client.clone();
                let own = RedisCache::new(client.clone(), client.clone(), DEFAULT_CACHE_PREFIX, Some(staging.clone()));
                Queue {
                    broker: Rc::new(RedisBroker::new(staging.clone())?),
                    locks: app
                        .map_or(Ok(Rc::new(own) as _), |_| open_flags(&mut finders, &main, Some(staging.clone())))?,
                    transactions: staging,
                    roster: client.clone(),
                    limiters: client.clone(),
                    are_locks_apart: true,
                    home: Home::Redis(client),
                }
            }
            None => {
                let jobs = jobs_table(finders.of(&connection.location, &connection.prefix)?, &connection)?;
                if access != Access::Read {
                    jobs.require()?;
                }
                let shares_flags = app.is_some() || connection.location == main.location;
                let flags = shares_flags.then(|| open_flags(&mut finders, &main, None)).transpose()?;
                let finder = finders.of(&connection.location, &connection.prefix)?;
                let locks = flags.map_or_else(|| sql_cache(finder, None), Ok)?;
                let pushes = is_ledger_apart.then(|| finder.find(&tables::PUSHES)).transpose()?;
                let workers = finder.find(&tables::WORKERS)?;
                let broker = SqlBroker::new(jobs.clone(), workers, pushes, connection.retry_after, locks.clone());
                Queue {
                    transactions: Rc::new(jobs.db.clone()),
                    roster: broker.roster(),
                    broker: Rc::new(broker),
                    limiters: Rc::new(SqlLimiters(finder.find(&tables::STARTS)?)),
                    locks,
                    are_locks_apart: app.is_some_and(|app| connection.location != main.location || !is_in_sql(app)),
                    home: Home::Table(jobs),
                }
            }
        };
        let ledger = open_ledger(finders.of(ledger_location, &main.prefix)?, &connection.name, project, app)?;
        let shares_locks = staging.is_none() && connection.location == main.location || app.is_some();
        let flags = if shares_locks { queue.locks.clone() } else { open_flags(&mut finders, &main, None)? };
        finders.all.iter_mut().try_for_each(|(_, finder)| finder.create_missing())?;
        Ok(Self::of(connection, queue, ledger, flags, is_ledger_apart))
    }

    /// A queue that lasts as long as this process, for `dispatch --sync`. Its jobs pass the gates of `real`.
    pub fn in_memory(project: &Project, broker: &MemoryBroker, real: Option<Self>) -> Result<Self> {
        let connection = Connection::sync();
        let mut finder =
            Finder::new(Db::open(&Location::Memory, Access::Write)?, &Location::Memory, "", Access::Write, false)?;
        let (ledger, flags) =
            (open_ledger(&mut finder, &connection.name, project, None)?, sql_cache(&mut finder, None)?);
        let own_limiters = Rc::new(SqlLimiters(finder.find(&tables::STARTS)?));
        finder.create_missing()?;
        let (locks, limiters) = real.map_or((flags.clone(), own_limiters as _), |real| (real.locks, real.limiters));
        let broker = Rc::new(broker.clone());
        let (transactions, roster) = (broker.clone(), broker.clone());
        let queue = Queue { broker, transactions, roster, limiters, locks, are_locks_apart: true, home: Home::Memory };
        Ok(Self::of(connection, queue, ledger, flags, true))
    }

    fn of(
        connection: Connection,
        queue: Queue,
        ledger: SqlLedger,
        flags: Rc<dyn Cache>,
        is_ledger_apart: bool,
    ) -> Self {
        let Queue { broker, transactions, roster, limiters, locks, are_locks_apart, home } = queue;
        let ledger = Rc::new(ledger);
        let committer = Committer {
            broker: broker.clone(),
            transactions,
            ledger: ledger.clone(),
            locks: locks.clone(),
            flags: flags.clone(),
            is_ledger_apart,
            are_locks_apart,
        };
        Self { connection, broker, roster, limiters, ledger, locks, flags, committer, home }
    }

    /// The broker alone, on a connection that never waits long, for renewing reservations. It needs no other store,
    /// which may be down.
    pub fn broker_for_renewing(connection: &Connection) -> Result<Rc<dyn Broker>> {
        if let Some(staging) = staging_for(connection) {
            return Ok(Rc::new(RedisBroker::new(staging)?));
        }
        let db = Db::open(&connection.location, Access::Write)?;
        db.serve_worker()?;
        let mut finder = Finder::new(db, &connection.location, &connection.prefix, Access::Read, false)?;
        let (jobs, workers) = (jobs_table(&mut finder, connection)?, finder.find(&tables::WORKERS)?);
        Ok(Rc::new(SqlBroker::new(jobs, workers, None, connection.retry_after, sql_cache(&mut finder, None)?)))
    }

    /// Lets the broker's commits share an fsync, and its waits for a lock end early.
    pub fn serve_worker(&self) -> Result<()> {
        if let Home::Table(jobs) = &self.home { jobs.db.serve_worker() } else { Ok(()) }
    }

    /// The history, on a connection that soon gives up on a lock. A ledger that is apart from the broker keeps its own
    /// patient and fully durable, since a failure must be safe there before its job is removed.
    pub fn history_for_worker(&self, project: &Project) -> Result<History> {
        if !self.committer.is_ledger_apart {
            return Ok(self.ledger.history.clone());
        }
        let location = project.laravel.as_ref().and_then(|app| app.failed_database.clone());
        let db = Db::open(&location.unwrap_or(project.main_database()?.location), Access::Write)?;
        db.serve_worker().map(|()| self.ledger.history.on(db))
    }

    pub fn state_of(&self, job: &Job, now: clock::Seconds) -> State {
        job.state(now, clock::whole_seconds(self.connection.retry_after))
    }

    /// For how long a live worker with jobs may go without writing.
    pub fn longest_silence(&self) -> Duration {
        self.connection.retry_after + self.broker.capabilities().lull
    }
}
