//! Queues that are paused or that nobody works.

use super::findings::{Findings, Level};
use super::jobs::Census;
use super::tally::several;
use crate::core::clock::{self, Seconds};
use crate::core::coord::cache;
use crate::core::project::Project;
use crate::core::rules::SET_ASIDE;
use crate::core::store::Store;
use anyhow::Result;

/// Artisan's workers leave no record, so in an app only a long wait shows that there is none.
const ARTISAN_PATIENCE: Seconds = 60;

pub fn check(project: &Project, store: &Store, census: &Census, findings: &mut Findings) -> Result<()> {
    let connection = &store.connection.name;
    let mut names: Vec<&str> = census.queues.keys().map(|name| name.as_str()).collect();
    names.push(&store.connection.default_queue);
    names.extend(census.live_workers.iter().flat_map(|worker| worker.queues.split(',')));
    let mut keys: Vec<_> = names.iter().map(|name| cache::paused_key(connection, name)).collect();
    keys.push(cache::ALL_PAUSED.into());
    let mut flags = store.flags.get(&keys)?;

    let is_all_paused = flags.pop().flatten().is_some();
    if is_all_paused {
        findings.add(Level::Problem, "paused", "all queues are paused", "run `claimtag queue:resume --all`");
    }
    if project.laravel.as_ref().is_some_and(|app| app.maintenance_store.is_none() && app.maintenance_file.exists()) {
        let cure = "run `php artisan up`, or give workers --force";
        findings.add(Level::Problem, "paused", "the app is in maintenance mode, so workers take no jobs", cure);
    }
    for (name, paused) in names.into_iter().zip(flags) {
        let (ready, running, wait) =
            census.queues.get(name).map_or((0, 0, 0), |it| (it.ready, it.running, it.longest_wait));
        let waiting = format!("{} ready, the oldest for {}", several(ready, "job"), clock::span(wait));
        let has_worker = census.live_workers.iter().any(|worker| worker.queues.split(',').any(|queue| queue == name));
        if paused.is_some() {
            let (level, waiting) =
                if ready > 0 { (Level::Problem, format!(" with {waiting}")) } else { (Level::Warning, String::new()) };
            let cure = format!("run `claimtag queue:resume {connection}:{name}`");
            findings.add(level, "paused", format!("[{connection}:{name}] is paused{waiting}"), cure);
        } else if ready > 0 && name.starts_with(SET_ASIDE) {
            let jobs = several(ready, "job");
            let message = format!("{jobs} set aside on [{connection}:{name}], since the end could not be recorded");
            let command = format!("claimtag queue:work {connection} --drain --queue={name}");
            let cure = format!("mend what the worker reported, and run `{command}`");
            findings.add(Level::Problem, "set-aside", message, cure);
        } else if ready > 0 && running == 0 && !has_worker && !is_all_paused {
            let may_have_artisan = project.laravel.is_some() && wait < ARTISAN_PATIENCE;
            let level = if may_have_artisan { Level::Warning } else { Level::Problem };
            let message = format!("no live claimtag worker takes [{connection}:{name}], which has {waiting}");
            let cure = format!("run `claimtag queue:work {connection} --queue={name}`, or give the queue a pool");
            findings.add(level, "no-worker", message, cure);
        }
    }
    Ok(())
}
