//! `queue:supervise`: keeps the pools of `[supervisors.*]` running. Its loop never waits for a store, so it obeys
//! signals and replaces workers through any outage.

mod launcher;
mod lookout;
mod pool;
mod scaling;

use super::project::{CONFIG_FILE, Project};
use anyhow::{Context, Result, ensure};
use launcher::Launcher;
use lookout::{Event, Site};
use pool::Pool;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

/// The longest that a worker which is due waits to be started.
const TICK: Duration = Duration::from_millis(250);

struct Supervision {
    site: Site,
    launcher: Launcher,
    pools: Vec<Pool>,
    events: Sender<Event>,
    is_stopping: bool,
}

/// Returns once it has been told to stop and its workers have. Each of them also gets `flags`.
pub fn run(project: &Project, flags: Vec<String>) -> Result<()> {
    let (events, inbox) = channel();
    let (mut signals, sender) = (Signals::new([SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGCHLD])?, events.clone());
    std::thread::spawn(move || signals.forever().try_for_each(|signal| sender.send(Event::Signal(signal)).ok()));

    let site = Site::of(project);
    let launcher = Launcher::new(site.clone(), flags)?;
    let mut supervision = Supervision { site, launcher, pools: Vec::new(), events, is_stopping: false };
    supervision.adopt(project)?;
    while !supervision.pools.is_empty() {
        if let Ok(event) = inbox.recv_timeout(TICK) {
            supervision.take(event);
        }
        supervision.pools.iter_mut().for_each(|pool| pool.tend(&supervision.launcher, Instant::now()));
        supervision.pools.retain(|pool| !pool.is_over());
    }
    Ok(())
}

impl Supervision {
    fn take(&mut self, event: Event) {
        match event {
            Event::Signal(SIGCHLD) => {}
            Event::Signal(SIGHUP) => self.reload(),
            Event::Signal(_) => self.stop(),
            Event::Restart(lookout) if self.pools.iter().any(|pool| pool.listens_to(lookout)) => self.reload(),
            Event::Restart(_) => {}
            Event::Reading(lookout, reading) => {
                if let Some(pool) = self.pools.iter_mut().find(|pool| pool.listens_to(lookout)) {
                    pool.scale(reading, Instant::now());
                }
            }
        }
    }

    fn stop(&mut self) {
        if std::mem::replace(&mut self.is_stopping, true) {
            tracing::warn!("stopping the running jobs now, and putting them back");
            self.pools.iter().for_each(Pool::interrupt);
        } else {
            self.pools.iter_mut().for_each(Pool::close);
            tracing::info!("stopping after the running jobs; signal again to stop them now and put them back");
        }
    }

    fn reload(&mut self) {
        if self.is_stopping {
            return;
        }
        match self.site.load().and_then(|project| self.adopt(&project)) {
            Ok(()) => tracing::info!("reloaded {CONFIG_FILE}; each old worker stops after its running jobs"),
            Err(error) => tracing::error!("keeping the pools as they were: {error:#}"),
        }
    }

    /// Replaces the pools with the project's, or changes nothing.
    fn adopt(&mut self, project: &Project) -> Result<()> {
        let wanted = &project.config.supervisors;
        let cure = "add the lines `[supervisors.default]` and `max_processes = 4`";
        ensure!(!wanted.is_empty(), "there is no pool to supervise: {cure} to {CONFIG_FILE}");
        for (name, settings) in wanted {
            project.connection(settings.connection.as_deref()).with_context(|| format!("[supervisors.{name}]"))?;
        }
        self.launcher.remember_config();
        self.pools.iter_mut().for_each(Pool::close);
        for (name, settings) in wanted {
            let lookout = lookout::post(self.site.clone(), name, settings.clone(), self.events.clone());
            let pool = match self.pools.iter().position(|pool| pool.name == *name) {
                Some(index) => &mut self.pools[index],
                None => self.pools.push_mut(Pool::new(name)),
            };
            pool.open(settings.clone(), lookout);
        }
        Ok(())
    }
}
