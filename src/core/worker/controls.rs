//! What people and the app have asked of workers: pause, restart, cancel and maintenance mode.

use crate::core::coord::cache::{self, Flag};
use crate::core::payload::Name;
use crate::core::project::Project;
use crate::core::store::Store;
use anyhow::Result;

const MAINTENANCE: &str = "illuminate:foundation:down";

#[derive(Default)]
pub struct Controls {
    /// The restart flag as it was when we started.
    restart: Option<Option<Flag>>,
    pub must_restart: bool,
    pub paused: Vec<Name>,
}

impl Controls {
    pub fn has_been_read(&self) -> bool {
        self.restart.is_some()
    }

    /// Reads the flags again, and returns those of `running` that have been cancelled.
    pub fn refresh(
        &mut self,
        project: &Project,
        store: &Store,
        queues: &[Name],
        running: &[Name],
        force: bool,
    ) -> Result<Vec<Name>> {
        let mut keys: Vec<String> = [cache::RESTART, cache::ALL_PAUSED, MAINTENANCE].map(String::from).into();
        keys.extend(queues.iter().map(|queue| cache::paused_key(&store.connection.name, queue)));
        keys.extend(running.iter().map(|uuid| cache::cancel_key(uuid)));
        let flags = store.flags.get(&keys)?;
        let (paused, cancelled) = flags[3..].split_at(queues.len());

        self.must_restart |= *self.restart.get_or_insert(flags[0]) != flags[0];
        let is_down = project.laravel.as_ref().filter(|_| !force).is_some_and(|app| match app.maintenance_store {
            Some(_) => flags[2].is_some(),
            None => app.maintenance_file.exists(),
        });
        let is_paused = |flag: &Option<Flag>| flag.is_some() || flags[1].is_some() || is_down;
        self.paused =
            queues.iter().zip(paused).filter(|(_, flag)| is_paused(flag)).map(|(queue, _)| queue.clone()).collect();
        Ok(running.iter().cloned().zip(cancelled).filter(|(_, flag)| flag.is_some()).map(|(uuid, _)| uuid).collect())
    }
}
