//! A thread per pool that watches its queues, its workers and the restart flag.

use crate::core::broker::Depth;
use crate::core::clock::Seconds;
use crate::core::coord::cache::{self, Flag};
use crate::core::db::{Access, Location};
use crate::core::payload::Name;
use crate::core::project::{Catalog, Project, Supervisor};
use crate::core::rules::{Sightings, WorkerRecord};
use crate::core::store::Store;
use crate::core::upkeep::Reaper;
use anyhow::{Result, ensure};
use foldhash::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

const EVERY: Duration = Duration::from_millis(500);

/// What the supervisor hears.
pub enum Event {
    Signal(i32),
    /// From the lookout of this number. `None` while its store cannot be read.
    Reading(u64, Option<Reading>),
    Restart(u64),
}

/// What it takes to find the project again.
#[derive(Clone, Default)]
pub struct Site {
    pub root: PathBuf,
    pub database: Option<String>,
}

impl Site {
    pub fn of(project: &Project) -> Self {
        let database = project.database_override.as_ref().map(Location::to_secret_string);
        Self { root: project.root.clone(), database }
    }

    pub fn load(&self) -> Result<Project> {
        Project::find(Some(&self.root), self.database.as_deref())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Idle,
    HasRoom,
    Full,
}

pub struct Reading {
    /// How long the oldest ready job of an unpaused queue has waited.
    pub waited: Option<Seconds>,
    /// This machine's workers, by process id.
    pub workers: HashMap<i64, Activity>,
}

/// Dropping it ends the thread.
pub struct Lookout {
    pub number: u64,
    _alive: Sender<()>,
}

pub fn post(site: Site, pool: &str, settings: Supervisor, events: Sender<Event>) -> Lookout {
    static POSTED: AtomicU64 = AtomicU64::new(0);
    let (number, pool, (alive, dismissal)) = (POSTED.fetch_add(1, Relaxed), pool.to_owned(), channel());
    std::thread::spawn(move || {
        let (mut watch, mut is_blind) = (Watch { site, settings, ..Watch::default() }, false);
        loop {
            let began = Instant::now();
            let reading = watch.read();
            watch.open.take_if(|_| reading.as_ref().is_err_and(|error| error.is::<crate::core::db::Replaced>()));
            if let (Err(error), false) = (&reading, std::mem::replace(&mut is_blind, reading.is_err())) {
                tracing::warn!("[{pool}] keeps its size until its queue can be read: {error:#}");
            }
            if std::mem::take(&mut watch.must_restart) {
                let _ = events.send(Event::Restart(number));
            }
            let _ = events.send(Event::Reading(number, reading.ok()));
            if dismissal.recv_timeout(EVERY.max(began.elapsed() * 4)) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    });
    Lookout { number, _alive: alive }
}

#[derive(Default)]
struct Watch {
    site: Site,
    settings: Supervisor,
    open: Option<(Store, Catalog, Reaper)>,
    /// As it was at the last reading.
    restart: Option<Option<Flag>>,
    must_restart: bool,
    /// Per worker, the last two times at which it wrote to the store.
    sightings: HashMap<String, (Seconds, Seconds)>,
}

impl Watch {
    fn read(&mut self) -> Result<Reading> {
        let (store, catalog, reaper) = match &mut self.open {
            Some(open) => open,
            closed => closed.insert(open(&self.site, &self.settings)?),
        };
        let queues = queues(&self.settings, store, catalog)?;
        let mut keys = vec![cache::RESTART.to_owned(), cache::ALL_PAUSED.to_owned()];
        keys.extend(queues.iter().map(|queue| cache::paused_key(&store.connection.name, queue)));
        let flags = store.flags.get(&keys)?;
        self.must_restart |= self.restart.replace(flags[0]).is_some_and(|last| last != flags[0]);

        // With no worker left to do it, a dead one's jobs would stay reserved.
        reaper.reap(&*store.roster, &store.connection.location, "", store.broker.now())?;
        let (now, mut waited) = (store.broker.now(), None);
        for (queue, _) in queues.iter().zip(&flags[2..]).filter(|(_, paused)| paused.or(flags[1]).is_none()) {
            waited = waited
                .max(store.broker.count(queue, Depth::Front)?.oldest_ready_since.map(|since| (now - since).max(0)));
        }
        let workers = store.roster.workers()?;
        Ok(Reading { waited, workers: self.activities(workers, now) })
    }

    fn activities(&mut self, workers: Vec<WorkerRecord>, now: Seconds) -> HashMap<i64, Activity> {
        let (before, system) = (std::mem::take(&mut self.sightings), rustix::system::uname());
        let host = system.nodename().to_string_lossy();
        let activity = |worker: WorkerRecord| {
            let (earlier, last) = match before.get(&worker.id) {
                Some(&(earlier, last)) if last == worker.seen_at => (earlier, last),
                known => (known.map_or(0, |(_, last)| *last), worker.seen_at),
            };
            self.sightings.insert(worker.id, (earlier, last));
            // A worker of very quick jobs is often caught holding none, but shows by writing every second.
            let is_streaming = now - last <= 1 && last - earlier <= 1;
            match worker.jobs.len() as i64 {
                0 if is_streaming => (worker.pid, Activity::Full),
                0 => (worker.pid, Activity::Idle),
                held => (worker.pid, if held >= worker.slots { Activity::Full } else { Activity::HasRoom }),
            }
        };
        workers.into_iter().filter(|it| it.host == host).map(activity).collect()
    }
}

fn open(site: &Site, settings: &Supervisor) -> Result<(Store, Catalog, Reaper)> {
    let project = site.load()?;
    let connection = settings.connection.as_deref();
    for location in [project.connection(connection)?.location, project.main_database()?.location] {
        // An empty file is one that its creator has yet to switch to WAL.
        let is_unborn = matches!(&location, Location::File(path) if !path.metadata().is_ok_and(|file| file.len() > 0));
        ensure!(!is_unborn, "there is no database at {location} yet");
    }
    let store = Store::open(&project, connection, Access::Write)?;
    let reaper = Reaper(Sightings::new(store.longest_silence(), false));
    Ok((store, Catalog::new(&project), reaper))
}

/// The queues that the pool's workers take from.
fn queues(settings: &Supervisor, store: &Store, catalog: &mut Catalog) -> Result<Vec<Name>> {
    if settings.queue.iter().any(|name| name == "*") {
        return store.broker.queues_to_work();
    }
    let mut queues: Vec<_> = settings.queue.iter().map(Name::new).collect();
    if queues.is_empty() {
        catalog.expire();
        catalog.scan();
        queues.push(Name::new(&store.connection.default_queue));
        let handled = catalog.found().filter(|file| file.handler.is_some());
        queues.extend(handled.filter_map(|file| file.queue.as_deref().map(Name::new)));
    }
    queues.sort();
    queues.dedup();
    Ok(queues)
}
