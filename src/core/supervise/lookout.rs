//! A thread per pool that watches its queues, its workers and the restart flag.

use super::Event;
use crate::core::clock::Seconds;
use crate::core::db::{Access, Location};
use crate::core::manage;
use crate::core::payload::Name;
use crate::core::project::{Catalog, Lookup, Project, Supervisor};
use crate::core::queue::cache::{self, Flag};
use crate::core::queue::{Sighting, Store};
use anyhow::{Result, ensure};
use foldhash::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

const EVERY: Duration = Duration::from_millis(500);

/// What it takes to find the project again.
#[derive(Clone, Default)]
pub struct Site {
    pub root: PathBuf,
    pub database: Option<String>,
}

impl Site {
    pub fn of(project: &Project) -> Self {
        Self {
            root: project.root.clone(),
            database: project.database_override.as_ref().map(Location::to_secret_string),
        }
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
    open: Option<(Store, Catalog)>,
    /// As it was at the last reading.
    restart: Option<Option<Flag>>,
    must_restart: bool,
    /// Per worker, the last two times at which it wrote to the store.
    sightings: HashMap<String, (Seconds, Seconds)>,
}

impl Watch {
    fn read(&mut self) -> Result<Reading> {
        let (store, catalog) = match &mut self.open {
            Some(open) => open,
            closed => closed.insert(open(&self.site, &self.settings)?),
        };
        let queues = queues(&self.settings, store, catalog)?;
        let mut keys = vec![cache::RESTART.to_owned(), cache::ALL_PAUSED.to_owned()];
        keys.extend(queues.iter().map(|queue| cache::paused_key(&store.connection.name, queue)));
        let flags = store.flags.get(&keys)?;
        self.must_restart |= self.restart.replace(flags[0]).is_some_and(|last| last != flags[0]);

        // With no worker left to do it, a dead one's jobs would stay reserved.
        manage::reap_workers(store, None)?;
        let (now, mut waited) = (store.queue.now(), None);
        for (queue, _) in queues.iter().zip(&flags[2..]).filter(|(_, paused)| paused.or(flags[1]).is_none()) {
            waited = waited.max(store.queue.oldest_ready_since(queue)?.map(|since| (now - since).max(0)));
        }
        let workers = store.queue.roll_call()?;
        Ok(Reading { waited, workers: self.activities(workers, now) })
    }

    fn activities(&mut self, workers: Vec<Sighting>, now: Seconds) -> HashMap<i64, Activity> {
        let (before, system) = (std::mem::take(&mut self.sightings), rustix::system::uname());
        let host = system.nodename().to_string_lossy();
        let activity = |Sighting { record: worker, held }| {
            let (earlier, last) = match before.get(&worker.id) {
                Some(&(earlier, last)) if last == worker.seen_at => (earlier, last),
                known => (known.map_or(0, |(_, last)| *last), worker.seen_at),
            };
            self.sightings.insert(worker.id, (earlier, last));
            // Jobs that end inside their transaction are never held. Their worker shows by writing every second.
            let is_streaming = now - last <= 1 && last - earlier <= 1;
            match held as i64 {
                0 if is_streaming => (worker.pid, Activity::Full),
                0 => (worker.pid, Activity::Idle),
                held => (worker.pid, if held >= worker.slots { Activity::Full } else { Activity::HasRoom }),
            }
        };
        workers.into_iter().filter(|it| it.record.host == host).map(activity).collect()
    }
}

fn open(site: &Site, settings: &Supervisor) -> Result<(Store, Catalog)> {
    let project = site.load()?;
    let connection = settings.connection.as_deref();
    for location in [project.connection(connection)?.location, project.main_database()?.location] {
        // An empty file is one that its creator has yet to switch to WAL.
        let is_unborn = matches!(&location, Location::File(path) if !path.metadata().is_ok_and(|file| file.len() > 0));
        ensure!(!is_unborn, "there is no database at {location} yet");
    }
    Ok((Store::open(&project, connection, Access::Write)?, Catalog::new(&project)))
}

/// The queues that the pool's workers take from.
fn queues(settings: &Supervisor, store: &Store, catalog: &mut Catalog) -> Result<Vec<Name>> {
    if settings.queue.iter().any(|name| name == "*") {
        return store.queue.queue_names();
    }
    let mut queues: Vec<_> = settings.queue.iter().map(Name::new).collect();
    if queues.is_empty() {
        catalog.expire();
        catalog.scan();
        queues.push(Name::new(&store.connection.default_queue));
        queues.extend(catalog.all().filter_map(|(_, lookup)| match lookup {
            Lookup::Found(file) if file.handler.is_some() => file.queue.as_deref().map(Name::new),
            _ => None,
        }));
    }
    queues.sort();
    queues.dedup();
    Ok(queues)
}
