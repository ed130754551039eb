//! Takes in how attempts ended, and lets Laravel do its bookkeeping where a job needs that.

use super::pool::Event;
use super::runner::{Omen, Runner};
use super::{Task, Until, Worker};
use crate::core::payload::Name;
use crate::core::project::JobFile;
use crate::core::project::laravel::{CacheStore, Laravel};
use crate::core::rules::{Decision, Outcome, exception};
use anyhow::{Result, bail};
use foldhash::HashMap;
use std::rc::Rc;
use std::time::Instant;

/// A server that dies over this many different jobs in a row, answering none, is itself what is wrong.
const UNANSWERED_LIMIT: usize = 5;

#[derive(Default)]
pub struct Php {
    pub is_wanted: bool,
    pub is_booting: bool,
    /// The app has booted, and its settings are the ones that we read.
    pub is_checked: bool,
    /// It is booting only to be checked, so no job is the worse if it cannot.
    is_precaution: bool,
}

/// Per job file, the jobs over which its servers have died since one last answered.
pub type Unanswered = HashMap<String, Vec<Name>>;

impl Worker<'_> {
    pub(super) fn take_events(&mut self) {
        for event in std::mem::take(&mut self.pool.events) {
            match event {
                Event::Ended(task, outcome) => {
                    if outcome == Outcome::Done && !self.unanswered.is_empty() {
                        self.unanswered.remove(&task.file.name);
                    }
                    self.end(task, outcome);
                }
                Event::Omen(file, Omen::CannotStart(cause)) => self.hold_back(&file, &format!("cannot start: {cause}")),
                Event::Omen(file, Omen::DiedUnanswered(uuid, cause)) => {
                    let jobs = self.unanswered.entry(file.name.clone()).or_default();
                    jobs.extend((!jobs.contains(&uuid) && jobs.len() < UNANSWERED_LIMIT).then_some(uuid));
                    if jobs.len() >= UNANSWERED_LIMIT {
                        self.hold_back(
                            &file,
                            &format!("has ended over {UNANSWERED_LIMIT} jobs in a row and answered none: {cause}"),
                        );
                    }
                }
                Event::Ready(settings) => {
                    (self.php.is_booting, self.php.is_precaution) = (false, false);
                    match self.check_app(&settings) {
                        Ok(()) => self.php.is_checked = true,
                        Err(error) => drop(self.fatal.get_or_insert(error)),
                    }
                }
            }
        }
        // A process that closes its pipes before we see it exit leaves no omen.
        let is_php = |runner: &Runner| Rc::ptr_eq(&runner.file, &self.desk.php);
        if self.php.is_booting && !self.is_stopping && !self.pool.runners.iter().any(is_php) {
            self.hold_back(&self.desk.php.clone(), "cannot start: php ended before the app had booted");
        }
    }

    fn hold_back(&mut self, file: &Rc<JobFile>, why: &str) {
        let is_php = Rc::ptr_eq(file, &self.desk.php);
        self.php.is_booting &= !is_php;
        if is_php && std::mem::take(&mut self.php.is_precaution) {
            return tracing::debug!("the settings are unchecked, as the Laravel app {why}");
        }
        let who =
            if is_php { "the Laravel app".into() } else { format!("the handler in {}", JobFile::path_of(&file.name)) };
        self.desk.complain(format!("{who} {}; its jobs stay on the queue", why.lines().next().unwrap_or_default()));
        self.troubles.add(&file.name, self.desk.store.queue.now_ms(), self.desk.options.until != Until::Stopped);
    }

    /// Has the app checked at the start: if we misread where it queues, no job would ever come to prompt that.
    pub(super) fn boot_php_as_precaution(&mut self) -> Result<()> {
        let Some(app) = self.followed_app().filter(|_| self.desk.options.max_jobs != Some(1)) else { return Ok(()) };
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
        self.equip()?;
        (self.php.is_wanted, self.php.is_precaution) = (true, true);
        self.boot_php_if_wanted();
        Ok(())
    }

    fn followed_app(&self) -> Option<&Laravel> {
        self.desk.project.followed_app(&self.desk.store.connection.name).filter(|_| !self.desk.options.is_sync)
    }

    pub(super) fn boot_php_if_wanted(&mut self) {
        if std::mem::take(&mut self.php.is_wanted) {
            let php = self.desk.php.clone();
            match self.pool.server_for(&self.desk, &php) {
                Ok(_) => self.php.is_booting = true,
                Err(error) => self.hold_back(&php, &format!("needs PHP: {error:#}")),
            }
        }
    }

    fn check_app(&self, settings: &serde_json::Value) -> Result<()> {
        if self.desk.options.is_sync {
            return Ok(());
        }
        let mut differences = self.desk.project.disagreements(&self.desk.store.connection, settings)?;
        differences.extend(self.followed_app().and_then(|app| app.default_connection_disagreement(settings)));
        if !differences.is_empty() {
            bail!(
                "the app's queue settings are not the ones that claimtag read: {}. Say the app's in .env or claimtag.toml",
                differences.join("; ")
            );
        }
        Ok(())
    }

    /// Decides what becomes of a task, and queues that for the next turn.
    pub(super) fn end(&mut self, mut task: Box<Task>, outcome: Outcome) {
        let now = self.desk.store.queue.now();
        let has_timed_out = task.is_php() && matches!(outcome, Outcome::TimedOut(_));
        let decision = match (task.concluding.take(), outcome) {
            (None, outcome) => self.desk.decide(&mut task, outcome, now),
            (Some(decision), Outcome::Done) => decision,
            (Some(decision), outcome) => {
                task.needs_php = false;
                let cause = match outcome {
                    Outcome::Error(error) | Outcome::Fail(error) | Outcome::PutBack { why: error, .. } => error,
                    Outcome::TimedOut(_) => "it timed out".into(),
                    _ => String::new(),
                };
                match decision {
                    Decision::Retry { .. } => {
                        task.notes
                            .push(format!("the app's JobTimedOut listeners failed: {}", exception::split(&cause).1));
                        decision
                    }
                    Decision::Fail(error) => {
                        Decision::Fail(format!("{error}\n\nLaravel's bookkeeping for this failure failed too: {cause}"))
                    }
                    _ => Decision::Fail(format!(
                        "{}: the job ran, but Laravel's bookkeeping for it failed: {cause}",
                        exception::HANDLER
                    )),
                }
            }
        };
        if task.needs_php
            && !task.is_counted_by_php
            && (has_timed_out || matches!(decision, Decision::Done | Decision::Discard(_) | Decision::Fail(_)))
        {
            task.concluding = Some(decision);
            return self.pool.start(&self.desk, task);
        }
        let (settlement, ended) = self.desk.settle(task, decision, now);
        self.settlements.push(settlement);
        self.ended.push(ended);
        self.turns.is_full = false;
        if !self.desk.options.rest.is_zero() {
            self.turns.resting_until = Some(Instant::now() + self.desk.options.rest);
        }
    }

    /// In a lull, no end may be left to commit.
    pub(super) fn can_start_hook(&self) -> bool {
        let follows_ends = self.desk.has_lulls() && !self.settlements.is_empty();
        !self.hooks.is_empty() && self.pool.free_slots() > 0 && !follows_ends
    }

    /// Runs the `failed` commands of jobs whose failure is committed, with their rows as far as they can be had.
    pub(super) fn start_hooks(&mut self) {
        while self.can_start_hook()
            && let Some((mut task, error)) = self.hooks.pop_front()
        {
            task.started = Instant::now();
            let _ = self.desk.open(&mut task);
            let redeemed = self.desk.models.redeem_jobs(&mut [task.wanted(true)]).pop();
            task.redeemed = redeemed.and_then(Result::ok).unwrap_or_default();
            let name = task.name().to_owned();
            if let Err(error) = self.pool.start_hook(&self.desk, task, &error) {
                tracing::warn!("the `failed` command of {name} did not run: {error:#}");
            }
        }
    }
}
