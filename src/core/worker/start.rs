//! Starts a worker's threads, and closes them in order.

use super::clerk::{Clerk, Stock};
use super::crew::Crew;
use super::driver::{Driver, Observer, Php};
use super::keeper::Keeper;
use super::machine::{Machine, Summary, Turn};
use super::shared::{Options, Shared, lock};
use super::signals;
use crate::core::clock::monotonic;
use crate::core::coord::{Presence, PresenceFile};
use crate::core::db::{Location, is_disk_full};
use crate::core::handler::Pool;
use crate::core::payload::Name;
use crate::core::project::Project;
use crate::core::project::laravel::{CacheStore, Laravel};
use crate::core::rules::{Report, WorkerRecord, lease_length, lull_length};
use anyhow::{Context, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// For a connection to close, once the worker has been told to stop at once.
const LAST_WAIT: Duration = Duration::from_secs(2);

enum Order {
    Turn(Box<Turn>, Vec<Report>),
    /// With whether to find out which queues hold jobs.
    Finish(Vec<Report>, bool),
}

/// Runs jobs until the limits or a signal say to stop.
pub fn work(project: &Project, mut options: Options, observer: &mut dyn Observer) -> Result<(Summary, Stock)> {
    give_back_large_blocks();
    if options.limits.slots > Pool::most_processes() {
        options.limits.slots = Pool::most_processes();
        tracing::warn!("running {} jobs at once, which is all that `ulimit -n` allows", options.limits.slots);
    }
    let connection = options.resolve_connection(project)?;
    let (rows, ((inbox, messages), (bell, rope))) = (project.main_database()?.location, (channel(), std::io::pipe()?));
    rustix::io::ioctl_fionbio(&bell, true).and(rustix::io::ioctl_fionbio(&rope, true))?;
    let shared = Arc::new(Shared {
        settings: project.settings.clone(),
        record: record(&options).into(),
        is_php_checked: false.into(),
        lease: 0.into(),
        stops: Default::default(),
        has_problem: false.into(),
        mentioned: Default::default(),
        bell: rope.try_clone()?,
        options,
        connection,
        inbox,
    });
    let (Options { limits, memory, .. }, connection) = (&shared.options, &shared.connection);

    let ((orders, heard), (opened, opening), (stocked, stock), theirs) =
        (channel(), channel(), channel(), shared.clone());
    std::thread::Builder::new().spawn(move || stocked.send(serve_as_clerk(&theirs, &opened, &heard)))?;
    let (queues, presence) = opening.recv().context("the worker could not start")??;
    signals::install(rope)?;
    let file = || presence.file.0.try_clone().map(PresenceFile);
    let keeper = Arc::new(Keeper { presence: file()?, is_holding: false.into() });
    let ((stop_keeper, stop), (kept, keeper_end), theirs) =
        (channel(), channel::<()>(), (shared.clone(), keeper.clone()));
    std::thread::Builder::new().spawn(move || (theirs.1.run(&theirs.0, &stop), drop(kept)))?;

    let is_on_file = [&connection.location, &rows].iter().any(|location| matches!(location, Location::File(_)));
    let lull = if is_on_file { lull_length(connection.retry_after) } else { Duration::ZERO };
    observer.began(&queues);
    let mut driver = Driver {
        machine: Machine::new(limits.clone(), lease_length(connection.retry_after), lull, monotonic()),
        pool: Pool::new(project, &connection.name, file()?, *memory)?,
        crew: Crew::new(shared.clone(), &rows),
        ask_clerk: &|turn, reports| drop(orders.send(Order::Turn(Box::new(turn), reports))),
        php: Php::Idle,
        held: Default::default(),
        shared: &shared,
        keeper: &keeper,
        inbox: messages,
        project,
        observer,
        bell,
    };
    // If we misread where the app queues, no job would ever come to prompt a check.
    if let Some(app) =
        project.followed_app(&connection.name).filter(|_| limits.max_jobs != Some(1) && shared.options.sync.is_none())
    {
        warn_of_flags_out_of_reach(app);
        driver.php = Php::BootingAsPrecaution;
        driver.pool.boot_php();
    }
    let summary = driver.run();

    // The clerk's connection closes last, and so folds SQLite's WAL into the file.
    driver.crew.dismiss();
    drop(stop_keeper);
    await_end(&keeper_end);
    if summary.is_ok() || !keeper.is_holding.load(SeqCst) {
        presence.file.set_lease(0);
    }
    let _ = orders.send(Order::Finish(
        driver.held.reports,
        limits.is_bounded() && summary.as_ref().is_ok_and(|it| it.attempts == 0),
    ));
    let stock = await_end(&stock).flatten().unwrap_or_default();
    summary.map(|summary| (summary, stock))
}

/// Left to itself, glibc keeps freed blocks of up to 32 MiB, for each thread, so a payload would cost twice as much.
fn give_back_large_blocks() {
    #[cfg(target_env = "gnu")]
    for setting in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it only sets a limit, and takes the allocator's own lock to do so.
        unsafe { libc::mallopt(setting, 4 << 20) };
    }
}

fn record(options: &Options) -> WorkerRecord {
    WorkerRecord {
        id: format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1),
        name: options.name.clone(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        pid: std::process::id().into(),
        slots: options.limits.slots as i64,
        ..WorkerRecord::default()
    }
}

/// A thread may be stuck in a query, which must not keep a worker that has been signalled from exiting.
fn await_end<T>(last_word: &Receiver<T>) -> Option<T> {
    loop {
        match last_word.recv_timeout(LAST_WAIT) {
            Err(RecvTimeoutError::Timeout) if signals::stops() == 0 => {}
            word => return word.ok(),
        }
    }
}

fn serve_as_clerk(
    shared: &Shared,
    opened: &Sender<Result<(Vec<Name>, Presence)>>,
    orders: &Receiver<Order>,
) -> Option<Stock> {
    let (project, id) = (Project::with(shared.settings.clone()), lock(&shared.record).id.clone());
    let open = || Ok((shared.open_store(&project)?, Presence::create(&shared.connection.location, &id)?));
    let (store, presence) = once_there_is_room(open).map_err(|error| opened.send(Err(error))).ok()?;
    let mut clerk = Clerk::new(shared, &project, &store).map_err(|error| opened.send(Err(error))).ok()?;
    opened.send(Ok((clerk.queues.clone(), presence))).ok()?;
    loop {
        match orders.recv().ok()? {
            Order::Turn(turn, reports) => clerk.turn(*turn, &reports),
            Order::Finish(reports, wants_queues) => return Some(clerk.finish(&reports, wants_queues)),
        }
    }
}

fn once_there_is_room<T>(open: impl Fn() -> Result<T>) -> Result<T> {
    let mut has_said = false;
    loop {
        match open() {
            Err(error) if is_disk_full(&error) && !std::mem::replace(&mut has_said, true) => {
                tracing::warn!("waiting for the queue: {error:#}")
            }
            Err(error) if is_disk_full(&error) => std::thread::sleep(Duration::from_millis(200)),
            result => return result,
        }
    }
}

fn warn_of_flags_out_of_reach(app: &Laravel) {
    if let CacheStore::Other(driver) = &app.cache {
        tracing::warn!(
            "the app's cache store ({driver}) is out of reach, and so is artisan's queue:restart: use `claimtag queue:restart`"
        );
    }
    if let Some(store) = app.maintenance_store.as_ref().filter(|store| **store != app.cache_name) {
        tracing::warn!(
            "`artisan down` will not hold this worker, as its flag is in the cache store `{store}`: set APP_MAINTENANCE_STORE={}",
            app.cache_name
        );
    }
}
