//! One visit to the store: commit the ends of the last jobs, take the next ones and start them.

use super::intake::{Taken, Turn, lock_gate};
use super::keeper::Keeper;
use super::settle::Ended;
use super::task::Tasks;
use super::{Task, Until, Worker};
use crate::core::db::is_transient;
use crate::core::handler::warden;
use crate::core::project::Handler;
use crate::core::queue::{Presence, Settled, Unconfirmed};
use crate::core::rules::{Decision, Outcome, exception};
use anyhow::Result;
use std::time::{Duration, Instant};

/// A lock is usually free again in less, which is not worth a line.
const QUIET_WAIT: Duration = Duration::from_secs(3);

/// Between jobs that follow each other faster than any program could edit a file.
const FILES_FRESH_FOR: Duration = Duration::from_micros(500);
/// Between jobs that are each too quick to have edited one.
const FILES_FRESH_IN_RUSH: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct State {
    /// The next job does not fit until a running one ends.
    pub is_full: bool,
    /// The last turn found no more jobs.
    pub is_empty: bool,
    pub resting_until: Option<Instant>,
    empty_since: Option<Instant>,
    /// The last look started afresh, and so cannot have missed a job.
    has_double_checked: bool,
    is_watching: bool,
    runs_sql: bool,
    files_checked: Option<Instant>,
    not_before: Option<Instant>,
    blocked_since: Option<Instant>,
    has_said_blocked: bool,
    /// A turn whose commit may have arrived, with how many of the worker's ends it carried.
    doubt: Option<(Taken, usize, u64)>,
    has_reached_end: bool,
}

impl State {
    pub fn is_blocked(&self) -> bool {
        self.blocked_since.is_some()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }
}

impl Worker<'_> {
    pub(super) fn wants_jobs(&self, now: Instant) -> bool {
        let is_resting = self.turns.resting_until.is_some_and(|until| now < until);
        !self.is_stopping
            && !self.signals.is_paused()
            && !is_resting
            && self.hooks.is_empty()
            && !self.php.is_booting
            && self.pool.capacity().room() > 0
    }

    pub(super) fn next_turn_at(&self, now: Instant) -> Instant {
        let wanted = if self.settlements.is_empty() && !self.turns.is_in_doubt() { self.pace.next_look } else { now };
        self.turns.not_before.map_or(wanted, |not_before| not_before.max(wanted))
    }

    pub(super) fn is_turn_due(&self, now: Instant) -> bool {
        self.next_turn_at(now) <= now
            && (!self.settlements.is_empty() || self.turns.is_in_doubt() || !self.turns.is_full && self.wants_jobs(now))
    }

    pub(super) fn take_turn(&mut self, now: Instant) {
        self.turns.not_before = None;
        match if self.turns.is_in_doubt() { self.confirm() } else { self.turn(now, false) } {
            Ok(()) => {
                if self.turns.blocked_since.take().is_some() && std::mem::take(&mut self.turns.has_said_blocked) {
                    tracing::info!("the queue is back");
                }
            }
            Err(error) if self.sql.turn_failed(&error) => {}
            Err(error) if is_transient(&error) => {
                let waited = now - *self.turns.blocked_since.get_or_insert(now);
                if waited >= QUIET_WAIT && !std::mem::replace(&mut self.turns.has_said_blocked, true) {
                    tracing::warn!("waiting for the queue: {error:#}");
                }
                self.turns.not_before =
                    Some(now + (waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)));
            }
            Err(error) => {
                // What is still reserved is recovered as after a crash.
                self.settlements.clear();
                self.ended.clear();
                self.fatal.get_or_insert(error);
            }
        }
    }

    /// Everything that must exist before this worker holds a job.
    pub(super) fn equip(&mut self) -> Result<()> {
        if self.keeper.is_none() {
            let presence = self.pool.presence.insert(Presence::create(&self.desk.store.connection.location, &self.id)?);
            self.keeper = Some(Keeper::start(
                &self.desk.project,
                &self.desk.store,
                &self.id,
                &presence.file,
                self.signals.state.clone(),
            )?);
        }
        Ok(())
    }

    fn turn(&mut self, now: Instant, is_probe: bool) -> Result<()> {
        if !is_probe {
            self.refresh_controls(now)?;
        }
        let options = &self.desk.options;
        let budget = match options.max_jobs.map_or(usize::MAX, |max| max.saturating_sub(self.summary.attempts) as usize)
        {
            _ if is_probe => 1,
            _ if !self.wants_jobs(now) || self.controls.must_restart => 0,
            budget if options.rest.is_zero() => budget,
            budget => budget.min(1),
        };
        let window = (self.turns.runs_sql && budget > 0).then(|| self.consumer.write_window(self.pool.is_busy()));
        if let Some(window) = window.as_ref().filter(|window| !window.opens_in.is_zero()) {
            self.turns.not_before = Some(now + window.opens_in);
            return Ok(());
        }
        let began = warden::now();
        if let Some(keeper) = &self.keeper {
            keeper.cover(self.pool.tasks().map(|task| task.reserved_at).min().unwrap_or(began));
        }
        self.desk.forget_last_turn();
        let fresh_for = if self.pool.was_quick() { FILES_FRESH_IN_RUSH } else { FILES_FRESH_FOR };
        if self.turns.is_empty || self.turns.files_checked.is_none_or(|checked| now >= checked + fresh_for) {
            self.turns.files_checked = Some(now);
            self.desk.expire();
            self.pool.retire_edited();
        }
        self.troubles.expire(self.desk.store.queue.now_ms());
        for lock in self.ended.iter().filter_map(|ended| ended.task.overlap.as_ref()) {
            self.consumer.reconsider(&lock_gate(&lock.key));
        }
        let mut turn = Turn {
            capacity: self.pool.capacity(),
            now: self.desk.store.queue.now(),
            desk: &mut self.desk,
            troubles: &self.troubles,
            sql: &mut self.sql,
            budget,
            // An empty `--once` should cost no file and no thread.
            is_probe: is_probe || self.keeper.is_none(),
            is_php_checked: self.php.is_checked,
            deadline: window.map(|window| now + window.length),
            taken: Taken::default(),
        };
        let result = self.consumer.turn(&self.settlements, &self.open_queues, &mut turn);
        self.pool.remember(&turn.capacity);
        let mut taken = turn.taken;
        match result {
            Ok(_) if is_probe => {}
            Ok(settled) => {
                let (count, is_full) = (taken.reserved.len() + taken.ended.len(), taken.was_full);
                self.turns.runs_sql = taken.wants_window || !taken.ended.is_empty();
                self.php.is_wanted = taken.wants_php;
                self.conclude_turn(&settled, taken, self.settlements.len(), began);
                self.plan_next_look(count, is_full, budget > 0)?;
            }
            Err(error) if error.is::<Unconfirmed>() => {
                taken.reserved.iter_mut().for_each(|task| self.desk.forget_rows(task));
                self.turns.doubt = Some((taken, self.settlements.len(), began));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        let settled = self.consumer.confirm()?;
        match (settled, self.turns.doubt.take()) {
            (Some(settled), Some((taken, count, began))) => self.conclude_turn(&settled, taken, count, began),
            _ => self.sql.turn_committed(),
        }
        Ok(())
    }

    /// Reports the first `count` ends and those within the turn, which are all committed, and starts the new jobs.
    fn conclude_turn(&mut self, settled: &Settled, taken: Taken, count: usize, began: u64) {
        self.sql.turn_committed();
        self.summary.attempts += (taken.reserved.len() + taken.ended.len()) as u64;
        self.settlements.drain(..count);
        let ended: Vec<_> = self.ended.drain(..count).collect();
        if let Some(keeper) = &self.keeper {
            keeper.set_holding(
                !taken.reserved.is_empty() || !self.settlements.is_empty() || self.pool.tasks().next().is_some(),
            );
        }
        for ended in ended {
            let is_lost = settled.lost.contains(&ended.task.job.id);
            self.report(ended, is_lost);
        }
        for mut ended in taken.ended {
            self.observer.started(&ended.task);
            ended.task.notes.clear();
            self.report(ended, false);
        }
        self.chores.cancelled_batches.extend(settled.cancelled.iter().cloned());
        if count > 0 && self.desk.has_lulls() && !self.is_in_lull() {
            self.observer.record();
        }
        self.start(taken.reserved, began);
    }

    fn report(&mut self, Ended { task, decision, took }: Ended, is_lost: bool) {
        self.observer.ended(&task, (!is_lost).then_some(&decision), took);
        if is_lost {
            return;
        }
        self.summary.count(&task, &decision);
        match decision {
            Decision::Fail(error) if task.file.failed.is_some() && error != exception::cancelled_with_batch() => {
                self.hooks.push_back((task, error))
            }
            Decision::PutBack { why, .. } if task.is_blocked && self.desk.options.is_sync => {
                self.fatal.get_or_insert(anyhow::anyhow!(why));
            }
            Decision::PutBack { .. } if task.is_blocked => {
                self.troubles.add(&task.file.name, self.desk.store.queue.now_ms(), false)
            }
            Decision::PutBack { .. } => {}
            _ => self.troubles.clear(&task.file.name),
        }
    }

    fn start(&mut self, mut tasks: Tasks, began: u64) {
        if tasks.is_empty() {
            return;
        }
        let has_lapsed = self.keeper.as_ref().is_some_and(Keeper::has_lapsed);
        let is_sql = |task: &Task| matches!(task.file.handler, Some(Handler::Sql(_)));
        let mut to_redeem: Vec<_> =
            tasks.iter_mut().map(|task| &mut **task).filter(|task| task.awaits_rows()).collect();
        self.desk.redeem(&mut to_redeem, &[]);
        let now = Instant::now();
        for mut task in tasks {
            (task.reserved_at, task.started) = (began, now);
            let outcome = match task.verdict.clone() {
                None if has_lapsed => {
                    Some(Outcome::PutBack { after: 0, why: "its reservation ran out before it could start".into() })
                }
                None if is_sql(&task) => Some(self.sql.run_apart(&self.desk, &mut task)),
                verdict => verdict,
            };
            self.observer.started(&task);
            task.notes.clear();
            match outcome {
                Some(outcome) => self.end(task, outcome),
                None => self.pool.start(&self.desk, task),
            }
        }
    }

    fn plan_next_look(&mut self, count: usize, is_full: bool, has_looked: bool) -> Result<()> {
        let (now, outlook) = (Instant::now(), self.consumer.outlook(&self.open_queues));
        self.turns.is_full = is_full && self.pool.is_busy();
        self.turns.is_empty = !outlook.has_more;
        if count > 0 {
            self.pace.found_jobs();
            (self.turns.empty_since, self.turns.has_double_checked) = (None, false);
        }
        if outlook.has_more || !has_looked || count > 0 && !self.pool.is_busy() {
            self.pace.next_look = now;
            return if has_looked { self.equip().map(|()| self.boot_php_if_wanted()) } else { Ok(()) };
        }
        let until = self.desk.options.until;
        let empty_for = if self.is_idle() { Some(now - *self.turns.empty_since.get_or_insert(now)) } else { None };
        let is_over = match until {
            Until::Stopped => false,
            Until::Empty(patience) => empty_for.is_some_and(|empty_for| empty_for >= patience),
            Until::Drained => empty_for.is_some() && !outlook.is_unfinished,
        };
        if is_over {
            // A queue that a job file has just named, or a dead worker's job, may yet turn up.
            let has_missed = !std::mem::replace(&mut self.turns.has_double_checked, true) && self.double_check()?;
            self.turns.has_reached_end = !has_missed;
            self.is_stopping |= !has_missed;
            self.pace.next_look = now;
            return Ok(());
        }
        let due_in =
            outlook.wake_at.map(|at| Duration::from_millis((at - self.desk.store.queue.now_ms()).max(0) as u64));
        self.pace.found_none(now, due_in);
        if !std::mem::replace(&mut self.turns.is_watching, true) {
            self.pace.watch(self.consumer.watch());
        }
        Ok(())
    }

    /// Notes what a bounded run leaves behind.
    pub(super) fn take_stock(&mut self) {
        let until = self.desk.options.until;
        if until == Until::Drained && !self.turns.has_reached_end {
            self.summary.is_unfinished =
                self.turn(Instant::now(), true).is_err() || self.consumer.outlook(&self.open_queues).has_more;
        }
        let outlook = self.consumer.outlook(&self.open_queues);
        self.summary.is_unfinished |= outlook.is_unfinished;
        self.summary.has_later_jobs = outlook.has_later_jobs;
        if until != Until::Stopped && !self.controls.paused.is_empty() {
            let in_use = self.desk.store.queue.queue_names().unwrap_or_else(|_| self.controls.paused.clone());
            self.summary.paused =
                self.controls.paused.iter().filter(|queue| in_use.contains(queue)).map(ToString::to_string).collect();
        }
    }
}
