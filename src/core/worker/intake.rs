//! The worker's side of one turn: which of the offered jobs it takes.

use super::desk::Desk;
use super::pool::Capacity;
use super::settle::Ended;
use super::statements::SqlJobs;
use super::task::{Task, Tasks};
use super::troubles::Troubles;
use crate::core::clock::{self, Seconds};
use crate::core::db::Db;
use crate::core::payload::Name;
use crate::core::project::Handler;
use crate::core::queue::cache::FOREVER;
use crate::core::queue::{Answer, End, Hold, Intake, Job, Settlement};
use crate::core::rules::{Decision, Outcome};
use anyhow::Result;
use foldhash::HashMap;
use std::time::{Duration, Instant};

/// How soon to look again at a lock that another worker holds.
const LOCK_POLL_MS: i64 = 100;
/// Jobs that need no process are taken in pages of this many.
const PAGE: usize = 64;
/// A large job takes several places in such a page.
const BYTES_PER_PLACE: usize = 128 << 10;
const LONG_PAGE: usize = 256;
/// Rows that were read longer before their job was reserved are read again.
const PREPARED_FOR: Duration = Duration::from_millis(2);

pub struct Turn<'a> {
    pub desk: &'a mut Desk,
    pub troubles: &'a Troubles,
    pub sql: &'a mut SqlJobs,
    pub capacity: Capacity,
    /// How many more jobs this worker may start.
    pub budget: usize,
    /// Only find out whether any job is ready.
    pub is_probe: bool,
    pub is_php_checked: bool,
    /// After this, no more SQL runs in this transaction. `None` until the write window has been waited for.
    pub deadline: Option<Instant>,
    pub now: Seconds,
    pub taken: Taken,
}

#[derive(Default)]
pub struct Taken {
    pub reserved: Tasks,
    /// Jobs that end within the turn.
    pub settlements: Vec<Settlement>,
    pub ended: Vec<Ended>,
    pub was_full: bool,
    pub wants_php: bool,
    pub wants_window: bool,
    is_closed: bool,
    /// Read before its job was offered.
    prepared: Option<Box<Task>>,
    /// Reserved jobs that will end without a process.
    idle: usize,
    /// The locks and limiters found closed, so that the jobs behind each cost one query between them.
    holders: HashMap<String, String>,
    throttled_until: HashMap<String, i64>,
}

fn gate(kind: &str, name: &str, until: i64) -> Hold {
    Hold::Gate { name: Name::from(format!("{kind}:{name}")), until }
}

pub fn lock_gate(key: &str) -> Hold {
    gate("lock", key, 0)
}

impl Turn<'_> {
    fn examine(&mut self, job: Job) -> Result<Result<Box<Task>, Hold>> {
        let is_same = |task: &Task| (&task.job.payload, task.job.id, None) == (&job.payload, job.id, job.reserved_at);
        let task = match self.taken.prepared.take().filter(|it| is_same(it) && it.started.elapsed() < PREPARED_FOR) {
            Some(task) => Ok(task),
            None => self.desk.examine(job, self.now)?,
        };
        Ok(task.and_then(|task| {
            let files = [Some(&task.file), task.needs_php.then_some(&self.desk.php)];
            let hold = files.into_iter().flatten().find_map(|file| self.troubles.hold(&file.name));
            hold.map_or(Ok(task), Err)
        }))
    }

    /// The limiter or lock that holds the task. With `pass`, one that none holds goes through them.
    fn gates(&mut self, task: &Task, pass: bool) -> Result<Option<Hold>> {
        let (store, file) = (&self.desk.store, &task.file);
        if task.verdict.is_some() {
            return Ok(None);
        }
        // No handler outlives its timeout, so a lock that lasts a little longer needs no renewing.
        let lifetime = task
            .settings
            .timeout
            .map_or(FOREVER, |timeout| clock::whole_seconds(timeout + store.connection.retry_after) + 10);
        let overlap = task.overlap.as_ref().and_then(|lock| Some((lock, lock.owner.as_deref()?)));
        if let Some((lock, owner)) = overlap {
            let holder = match self.taken.holders.get(&lock.key).filter(|holder| *holder != owner) {
                Some(holder) => Some(holder.clone()),
                None if pass => store.locks.lock(&lock.key, owner, lifetime)?,
                None => store.locks.holder(&lock.key)?.filter(|holder| holder != owner),
            };
            if let Some(holder) = holder {
                self.taken.holders.insert(lock.key.clone(), holder);
                return Ok(Some(gate("lock", &lock.key, store.queue.now_ms() + LOCK_POLL_MS)));
            }
        }
        if let Some((name, limit)) = &file.rate_limit {
            let until = match self.taken.throttled_until.get(name).filter(|until| **until > store.queue.now_ms()) {
                Some(until) => Some(*until),
                None => self.desk.options.limits.as_ref().unwrap_or(&store.queue).throttle(name, limit, pass)?,
            };
            if let Some(until) = until {
                self.taken.throttled_until.insert(name.clone(), until);
                overlap.filter(|_| pass).map(|(lock, _)| store.locks.unlock(lock)).transpose()?;
                return Ok(Some(gate("limiter", name, until)));
            }
        }
        match &task.unique {
            Some(lock) if pass && file.unique_until_processing => store.locks.unlock(lock)?,
            Some(lock) if pass && (file.unique_for.is_some() || lock.owner.as_deref() != Some(&task.uuid)) => {
                store.locks.extend(lock, lifetime)?
            }
            _ => {}
        }
        Ok(None)
    }

    /// How many more would end before the deadline, at the pace of this turn.
    fn sql_jobs_that_fit(&self, now: Instant) -> usize {
        let (Some(first), Some(deadline)) = (self.taken.ended.first(), self.deadline) else { return PAGE };
        let share_left = deadline.saturating_duration_since(now).div_duration_f32(now - first.task.started);
        ((self.taken.ended.len() as f32 * share_left) as usize).clamp(PAGE, LONG_PAGE)
    }

    fn finish(&mut self, mut task: Box<Task>, outcome: Outcome) -> Answer {
        let now = if outcome == Outcome::Done { self.now } else { self.desk.store.queue.now() };
        let decision = self.desk.decide(&mut task, outcome, now);
        // What follows must see the batch cancelled, or the wait that has begun.
        let cancels_batch = matches!(decision, Decision::Fail(_))
            && task.batch.as_ref().is_some_and(|batch| !batch.state.allow_failures);
        self.taken.is_closed |= cancels_batch || task.overlap.is_some() || matches!(decision, Decision::PutBack { .. });
        let (mut settlement, mut ended) = self.desk.settle(task, decision, now);
        // Hundreds wait for the commit. Freed now, their memory serves the next job while it is still in the cache.
        if settlement.end == End::Remove {
            settlement.job.payload = Vec::new();
            ended.task.contents.args = Vec::new();
            ended.task.envelope.shed();
        }
        self.taken.settlements.push(settlement);
        self.taken.ended.push(ended);
        Answer::Finished
    }
}

impl Intake for Turn<'_> {
    fn room(&self) -> usize {
        if self.taken.is_closed || self.taken.idle >= PAGE { 0 } else { self.budget.min(self.capacity.room()) }
    }

    fn foresee(&mut self, jobs: &[Job]) {
        // Otherwise the other cores are the handlers'.
        if self.deadline.is_some() {
            self.desk.read_ahead.expect(jobs);
        }
    }

    fn prepare(&mut self, job: Job) {
        // Whatever is wrong with it is met again, and counted, if it is offered.
        let before = (std::mem::take(&mut self.desk.unhandled), self.desk.had_problem);
        self.taken.prepared = self.desk.examine(job, self.now).ok().and_then(Result::ok);
        (self.desk.unhandled, self.desk.had_problem) = before;
        let Some(task) = self.taken.prepared.as_deref_mut() else { return };
        // A job that waits for a lock or a limiter is owed the rows as they are after that.
        if task.awaits_rows() && task.overlap.is_none() && task.unique.is_none() && task.file.rate_limit.is_none() {
            self.desk.redeem(&mut [task], &[]);
            task.started = Instant::now();
        }
    }

    fn needs_lock(&self) -> bool {
        self.deadline.is_some() || !self.desk.store.locks_are_atomic
    }

    fn ride_with_commit(&mut self, db: &Db) {
        if let [task] = &mut self.taken.reserved[..]
            && task.awaits_rows()
            && task.context.is_empty()
            && self.desk.models.takes_one_query_of(db, &task.file, &task.contents.args)
        {
            self.desk.redeem(&mut [task], &[]);
        }
    }

    fn objection(&mut self, job: &Job) -> Result<Option<Hold>> {
        match self.examine(job.clone())? {
            Ok(task) => self.gates(&task, false),
            Err(hold) => Ok(Some(hold)),
        }
    }

    fn offer(&mut self, job: Job) -> Result<Answer> {
        if self.room() == 0 {
            return Ok(Answer::Full);
        }
        let mut task = match self.examine(job)? {
            Ok(task) => task,
            Err(hold) => return Ok(Answer::Held(hold)),
        };
        let is_sql = matches!(task.file.handler, Some(Handler::Sql(_)));
        let runs_here = is_sql && !task.needs_php && self.sql.shares_transaction();
        let needs_process = task.needs_php || !is_sql && task.verdict.is_none();
        self.taken.wants_php |= task.needs_php && !self.is_php_checked;
        self.taken.wants_window |= runs_here && self.deadline.is_none();
        let fits = if needs_process { self.capacity.fits(&task) } else { !is_sql || self.capacity.has_free_slot() };
        // The next turn commits those ends, and would do so in this job's lull.
        let follows_ends = needs_process && self.taken.idle > 0 && self.desk.has_lulls();
        if !fits || follows_ends || self.is_probe || self.taken.wants_php || self.taken.wants_window {
            // A job that could not start anyway must not keep out those behind it.
            if let Some(hold) = self.gates(&task, false)? {
                return Ok(Answer::Held(hold));
            }
            self.taken.was_full = !fits;
            return Ok(Answer::Full);
        }
        if let Some(hold) = self.gates(&task, true)? {
            return Ok(Answer::Held(hold));
        }
        self.budget -= 1;
        if runs_here || task.job.is_spent {
            let outcome = match task.verdict.clone() {
                Some(verdict) => verdict,
                None => self.sql.run_in_turn(self.desk, &mut task)?,
            };
            let answer = self.finish(task, outcome);
            let ended = self.taken.ended.last().map(|ended| ended.task.started + ended.took);
            self.capacity.expect(ended.map_or(PAGE, |now| self.sql_jobs_that_fit(now)));
            self.taken.is_closed |= self.sql.must_run_alone() || ended >= self.deadline;
            return Ok(answer);
        }
        if needs_process {
            self.capacity.take(&task);
        } else {
            // SQL that runs after the commit waits its turn, and a crash meanwhile would cost it a try.
            self.taken.idle += if task.verdict.is_none() { PAGE } else { 1 + task.job.payload.len() / BYTES_PER_PLACE };
        }
        self.taken.reserved.push(task);
        Ok(Answer::Reserve)
    }

    fn finished(&self) -> &[Settlement] {
        &self.taken.settlements
    }

    fn start_over(&mut self) {
        self.desk.unhandled.clear();
    }
}
