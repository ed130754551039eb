//! What a worker does now and then: notice job files and flags, recover dead workers' jobs, and say that it is alive.

use super::runner::Stop;
use super::{Queues, Until, Worker, desk::Desk};
use crate::core::db::is_transient;
use crate::core::manage;
use crate::core::payload::Name;
use crate::core::project::Lookup;
use crate::core::queue::{Hold, LONGEST_LULL, WorkerRecord, cache};
use anyhow::Result;
use std::time::{Duration, Instant};

const EVERY: Duration = Duration::from_millis(250);
const REAP_EVERY: Duration = Duration::from_millis(500);
/// How stale the flags may be while jobs follow each other without a gap.
const BUSY_CONTROLS: Duration = Duration::from_millis(20);

pub struct Chores {
    next: Instant,
    next_reap: Instant,
    next_heartbeat: Instant,
    are_writes_put_off: bool,
    controls_read: Option<Instant>,
    catalog_version: u64,
    /// Whose waiting members are yet to be moved to the failed jobs.
    pub cancelled_batches: Vec<Name>,
}

impl Chores {
    pub fn new(desk: &Desk) -> Self {
        let now = Instant::now();
        // A bounded worker is recorded with its first job, so that one that finds none writes nothing.
        let next_heartbeat =
            if desk.options.until == Until::Stopped { now } else { now + WorkerRecord::IDLE_HEARTBEAT };
        Self {
            next: now,
            next_reap: now,
            next_heartbeat,
            are_writes_put_off: false,
            controls_read: None,
            catalog_version: desk.catalog.version(),
            cancelled_batches: Vec::new(),
        }
    }

    pub fn next_at(&self) -> Instant {
        self.next
    }
}

pub fn queues(desk: &mut Desk) -> Result<Vec<Name>> {
    desk.catalog.scan();
    let connection = &desk.store.connection;
    let mut queues = match &desk.options.queues {
        Queues::Named(named) => return Ok(named.clone()),
        Queues::All(first) => first.clone(),
        Queues::Usual => Vec::new(),
    };
    let mut more = vec![Name::from(&connection.default_queue)];
    let mut broken = Vec::new();
    for (_, lookup) in desk.catalog.all() {
        match lookup {
            Lookup::Found(file) if file.handler.is_some() => more.extend(file.queue.as_deref().map(Name::new)),
            Lookup::Broken(problem) => broken.push(problem),
            _ => {}
        }
    }
    if matches!(desk.options.queues, Queues::All(_)) {
        more.extend(desk.store.queue.queue_names()?);
    }
    for queue in more {
        if !queues.contains(&queue) {
            queues.push(queue);
        }
    }
    // Its jobs may wait on a queue that we now do not know of.
    broken.iter().for_each(|problem| desk.mention(problem));
    Ok(queues)
}

impl Worker<'_> {
    /// Whether writes that can wait must: see `LONGEST_LULL`.
    pub(super) fn is_in_lull(&self) -> bool {
        self.desk.has_lulls() && self.pool.only_task().is_some_and(|task| task.started.elapsed() < LONGEST_LULL)
    }

    /// Whether there is a chore to do ahead of the usual time.
    pub(super) fn owes_chore(&self) -> bool {
        (!self.chores.cancelled_batches.is_empty() || self.chores.are_writes_put_off) && !self.is_in_lull()
    }

    pub(super) fn do_chores(&mut self, now: Instant) {
        if now < self.chores.next && !self.owes_chore() {
            return;
        }
        (self.chores.next, self.chores.are_writes_put_off) = (now + EVERY, false);
        // An idle worker looks as often as this, and waking costs more than looking.
        if self.turns.is_empty {
            self.pace.next_look = now;
        }
        if self.turns.is_in_doubt() {
            return;
        }
        match self.chores_due(now) {
            Err(error) if !is_transient(&error) => drop(self.fatal.get_or_insert(error)),
            _ => {}
        }
    }

    fn chores_due(&mut self, now: Instant) -> Result<()> {
        // The first time, they have just been read.
        if self.chores.controls_read.is_some() {
            self.notice_files()?;
        }
        self.refresh_controls(now)?;
        if self.is_in_lull() {
            self.chores.are_writes_put_off = true;
            return Ok(());
        }
        let is_time_to_reap = now >= self.chores.next_reap;
        if is_time_to_reap {
            self.chores.next_reap = now + REAP_EVERY;
            self.reap()?;
        }
        if now >= self.chores.next_heartbeat && !self.is_stopping {
            self.equip()?;
            self.consumer.announce(&self.queues)?;
            self.chores.next_heartbeat = now + WorkerRecord::IDLE_HEARTBEAT;
        }
        if is_time_to_reap {
            self.desk.store.queue.rescue_pushes()?;
        }
        while let Some(batch) = self.chores.cancelled_batches.pop() {
            // Members that this misses are cancelled when a worker comes to them.
            let count = manage::cancel_members(&self.desk.project, &self.desk.store, [batch.as_str()])?;
            if count > 0 {
                tracing::warn!(
                    "batch {batch} is cancelled: {count} jobs that never ran are in the failed jobs; `claimtag queue:retry-batch {batch}` requeues them"
                );
                self.consumer.look_again();
            }
        }
        Ok(())
    }

    /// Returns whether there may be new work.
    fn notice_files(&mut self) -> Result<bool> {
        self.desk.catalog.expire();
        let queues = queues(&mut self.desk)?;
        let is_edited = std::mem::replace(&mut self.chores.catalog_version, self.desk.catalog.version())
            != self.desk.catalog.version();
        if is_edited {
            self.desk.unhandled.clear();
            self.consumer.reconsider(&Hold::NoHandler);
        }
        let has_new_queue = queues.iter().any(|queue| !self.queues.contains(queue));
        self.queues = queues;
        if is_edited || has_new_queue {
            (self.pace.next_look, self.chores.controls_read) = (Instant::now(), None);
        }
        Ok(is_edited || has_new_queue)
    }

    /// Returns whether any job was freed.
    fn reap(&mut self) -> Result<bool> {
        let has_freed = manage::reap_workers(&self.desk.store, Some(&self.id))?;
        if has_freed {
            self.consumer.look_again();
            self.pace.next_look = Instant::now();
        }
        Ok(has_freed)
    }

    /// Before a bounded worker stops for want of jobs: returns whether another look could find some.
    pub(super) fn double_check(&mut self) -> Result<bool> {
        // What was checked at the start is still good if nothing has run since.
        if self.summary.attempts == 0 && self.started.elapsed() < EVERY {
            return Ok(false);
        }
        if !self.consumer.is_thorough() {
            self.consumer.look_again();
        }
        Ok(self.notice_files()? | self.reap()? | !self.consumer.is_thorough())
    }

    pub(super) fn refresh_controls(&mut self, now: Instant) -> Result<()> {
        // After a wait, a job that was dispatched just after a pause must not slip through.
        let patience = if self.turns.is_empty { Duration::ZERO } else { BUSY_CONTROLS };
        if self.chores.controls_read.is_some_and(|read| now <= read + patience) {
            return Ok(());
        }
        let running =
            self.pool.tasks().filter(|task| now > task.started + BUSY_CONTROLS).map(|task| task.uuid.clone()).collect();
        let was_paused = self.controls.paused.clone();
        let cancelled = match self.controls.refresh(
            &self.desk.project,
            &self.desk.store,
            &self.queues,
            running,
            self.desk.options.force,
        ) {
            // The flags may be in a store that is down while the queue is not.
            Err(error) if is_transient(&error) && self.chores.controls_read.is_some() => Vec::new(),
            result => result?,
        };
        self.chores.controls_read = Some(now);
        self.open_queues = self.queues.iter().filter(|queue| !self.controls.paused.contains(queue)).cloned().collect();
        for queue in
            self.queues.iter().filter(|queue| was_paused.contains(queue) != self.controls.paused.contains(queue))
        {
            self.observer.paused(queue, !was_paused.contains(queue));
            self.pace.next_look = now;
        }
        for uuid in cancelled {
            self.pool.stop_where(|task| (task.uuid == uuid).then_some(Stop::Cancelled(task.job.id)));
            self.desk.store.flags.forget(&cache::cancel_key(&uuid))?;
        }
        Ok(())
    }
}
