//! A worker's turn: settle the last jobs and reserve the next in one transaction.

use super::SqlQueue;
use super::frontier::{Frontier, Reason};
use super::holdings::Holdings;
use super::scan::{Found, Passed, Scan, Scanner};
use super::settle::{Applied, Guard};
use crate::core::db::{Access, Dialect, Transient, Watch, WriteWindow, is_transient};
use crate::core::payload::Name;
use crate::core::queue::books::Books;
use crate::core::queue::{Consumer, Hold, Intake, Outlook, Settled, Settlement, Unconfirmed, WorkerRecord};
use anyhow::Result;
use foldhash::HashMap;
use std::time::{Duration, Instant};

pub struct SqlConsumer {
    queue: SqlQueue,
    scanner: Scanner,
    frontiers: HashMap<Name, Frontier>,
    /// When the frontiers were last forgotten, and how many jobs have been passed over since.
    fresh_since: Instant,
    passed: Passed,
    is_stale: bool,
    /// The last turn stopped short of the end.
    has_more: bool,
    /// It also took jobs, so the next need not look before it locks.
    is_taking: bool,
    /// It saw a ready job that another transaction had locked, which may yet let go of it.
    was_locked_out: bool,
    worker: WorkerRecord,
    worker_upsert: String,
    worker_update: String,
    is_recorded: bool,
    turn: i64,
    unconfirmed: Option<Pending>,
}

/// The effect of a turn on this side of the connection.
struct Pending {
    applied: Applied,
    jobs: Vec<(i64, u32)>,
}

impl SqlConsumer {
    pub fn new(queue: SqlQueue, worker: WorkerRecord, patient: bool) -> Self {
        Self {
            scanner: Scanner::new(&queue, patient),
            frontiers: HashMap::default(),
            fresh_since: Instant::now(),
            passed: Passed::default(),
            is_stale: false,
            has_more: false,
            is_taking: false,
            was_locked_out: false,
            worker,
            worker_upsert: queue.worker_upsert(),
            worker_update: queue.worker_update(),
            is_recorded: false,
            turn: 0,
            unconfirmed: None,
            queue,
        }
    }

    /// On a server, a job with a low id can commit after one with a higher, or be locked as we pass.
    fn can_miss_jobs(&self) -> bool {
        self.queue.db.dialect() != Dialect::Sqlite
    }

    /// Anybody may edit a row that we have passed, so we start over now and then, at a small share of our time.
    fn start_over_if_due(&mut self, intake: &mut dyn Intake) {
        let patience = match self.can_miss_jobs() && !self.has_more {
            true => Duration::from_micros(50) * self.passed.jobs.saturating_sub(256) as u32,
            false => (Duration::from_micros(500) * self.passed.jobs as u32).max(Duration::from_secs(1)),
        };
        let for_large_jobs = Duration::from_micros(40) * (self.passed.bytes >> 10) as u32;
        if std::mem::take(&mut self.is_stale) || self.fresh_since.elapsed() >= patience + for_large_jobs {
            self.frontiers.clear();
            (self.fresh_since, self.passed) = (Instant::now(), Passed::default());
            intake.start_over();
        }
    }

    /// `is_hasty` allows [`super::shortcuts`].
    fn write(
        &mut self,
        settlements: &[Settlement],
        queues: &[Name],
        intake: &mut dyn Intake,
        is_hasty: bool,
    ) -> Result<Pending> {
        // What is written to another store is not undone with the turn, and a row that stays would be locked first.
        let is_plain = |it: &Settlement| !Books::concern(it) && it.unlock.is_empty() && !it.keeps_row();
        let is_sure = is_hasty && settlements.iter().all(is_plain);
        let mut applied =
            self.queue.apply(settlements, if is_sure { Guard::SurelyReserved } else { Guard::Reserved })?;
        let mut settled: Vec<_> = settlements.iter().map(|settlement| settlement.job.id).collect();
        settled.sort_unstable();
        let kept = self.worker.jobs.iter().copied().filter(|(id, _)| settled.binary_search(id).is_err()).collect();
        let to_delete = settlements.iter().filter(|_| is_sure).map(|it| (it.job.id, it.job.attempts)).collect();
        self.revisit(settlements.iter().filter(|it| applied.settled.lost.contains(&it.job.id) || it.keeps_row()));

        // Reaping a worker ends its reservations, so one that still had its jobs has its row too.
        let has_row = !settlements.is_empty() && applied.settled.lost.is_empty();
        let record = if has_row { &self.worker_update } else { &self.worker_upsert };
        let mut holdings = Holdings::new(&self.queue, &self.worker, (record, self.turn + 1), kept, to_delete);
        let may_peek = is_hasty && !intake.needs_lock();
        if !may_peek {
            holdings.delete_ended()?;
        }
        let mut scan = Scan::new(&self.queue, &mut self.scanner, intake, holdings.ids().collect());
        (scan.is_locked, scan.holdings) = (true, may_peek.then_some(&mut holdings));
        let Found { reserved, passed, has_more } = scan.run(queues, &mut self.frontiers)?;
        let finished = intake.finished();
        applied.absorb(self.queue.apply(finished, Guard::Locked)?);
        let has_taken = !(reserved.is_empty() && finished.is_empty());
        let written = holdings.conclude(reserved, self.can_miss_jobs() && !finished.is_empty())?;
        if written.is_some() {
            (self.turn, self.is_recorded) = (self.turn + 1, true);
        }
        let jobs = written.unwrap_or_else(|| self.worker.jobs.clone());
        self.revisit(finished.iter().filter(|it| it.keeps_row()));
        (self.has_more, self.is_taking) = (has_more, has_more && has_taken);
        self.passed.add(passed);
        // On a server a query that fails spoils the turn, which only a hasty one is ready for.
        if is_hasty || !self.can_miss_jobs() {
            self.queue.db.commit_with_next();
            intake.ride_with_commit(&self.queue.db);
        }
        Ok(Pending { applied, jobs })
    }

    /// These rows are still there, behind the frontier.
    fn revisit<'s>(&mut self, settlements: impl Iterator<Item = &'s Settlement>) {
        for Settlement { job, .. } in settlements {
            self.frontiers.entry(job.queue.clone()).or_default().park(Reason::Unfinished(job.id), job.id, job.id, 0);
        }
    }

    fn conclude(&mut self, pending: Pending) -> Settled {
        self.worker.jobs = pending.jobs;
        self.queue.after_commit(pending.applied)
    }
}

impl Consumer for SqlConsumer {
    fn turn(&mut self, settlements: &[Settlement], queues: &[Name], intake: &mut dyn Intake) -> Result<Settled> {
        self.start_over_if_due(intake);
        let looks_first = settlements.is_empty() && !self.is_taking;
        self.was_locked_out = false;
        if looks_first {
            // Looking first keeps an idle worker, and a long walk past waiting jobs, off the write lock.
            let held = self.worker.jobs.iter().map(|(id, _)| *id).collect();
            let found = Scan::new(&self.queue, &mut self.scanner, intake, held).run(queues, &mut self.frontiers)?;
            self.has_more = found.has_more;
            self.passed.add(found.passed);
            if !self.has_more {
                return Ok(Settled::default());
            }
        }
        let (db, turn) = (self.queue.db.clone(), self.turn);
        db.serve_worker()?;
        db.begin(Access::Write)?;
        let is_hasty = self.scanner.shortcuts.are_allowed();
        let mut result = self.write(settlements, queues, intake, is_hasty).and_then(|pending| match db.commit() {
            Ok(()) => Ok(pending),
            Err(error) if self.can_miss_jobs() && is_transient(&error) && self.turn != turn => {
                self.unconfirmed = Some(pending);
                Err(Unconfirmed(format!("{error:#}")).into())
            }
            Err(error) => Err(error),
        });
        if result.is_err() {
            db.rollback();
            self.is_stale = true;
        }
        if let (true, Err(error)) = (is_hasty, &mut result) {
            self.scanner.shortcuts.failed();
            // If it was no fault of the shortcuts, the next turn will meet it again.
            if !error.is::<Unconfirmed>() {
                *error = Transient(format!("{error:#}")).into();
            }
        }
        self.was_locked_out = looks_first && self.can_miss_jobs() && self.turn == turn && !self.has_more;
        result.map(|pending| self.conclude(pending))
    }

    fn confirm(&mut self) -> Result<Option<Settled>> {
        let has_committed =
            self.queue.db.transaction(Access::Write, || self.queue.last_turn(&self.worker.id))? == Some(self.turn);
        Ok(self.unconfirmed.take().filter(|_| has_committed).map(|pending| self.conclude(pending)))
    }

    fn outlook(&self, queues: &[Name]) -> Outlook {
        let frontiers = || queues.iter().filter_map(|name| self.frontiers.get(name));
        let has = |test: fn(&Reason) -> bool| frontiers().flat_map(Frontier::reasons).any(test);
        Outlook {
            has_more: self.has_more,
            wake_at: frontiers().filter_map(Frontier::wake_at).min(),
            is_unfinished: self.was_locked_out || has(|reason| !matches!(reason, Reason::Later(_) | Reason::NoHandler)),
            has_later_jobs: has(|reason| matches!(reason, Reason::Later(_) | Reason::Retry(_))),
        }
    }

    fn reconsider(&mut self, hold: &Hold) {
        let reason = match hold {
            Hold::NoHandler => Reason::NoHandler,
            Hold::Gate { name, .. } => Reason::Gate(name.clone()),
        };
        self.frontiers.values_mut().for_each(|frontier| frontier.wake(&reason));
    }

    fn look_again(&mut self) {
        self.is_stale = true;
    }

    fn is_thorough(&self) -> bool {
        !self.can_miss_jobs()
    }

    fn announce(&mut self, queues: &[Name]) -> Result<()> {
        self.worker.queues = queues.join(",");
        self.is_recorded = true;
        self.queue.db.serve_worker()?;
        let (db, worker) = (&self.queue.db, &self.worker);
        db.transaction(Access::Write, || {
            self.queue.write_worker(worker, &worker.jobs, self.turn, |values| db.send(&self.worker_upsert, values))
        })
    }

    fn retire(&mut self) -> Result<()> {
        if self.is_recorded && self.worker.jobs.is_empty() && self.unconfirmed.is_none() {
            self.queue.delete_worker(&self.worker.id)
        } else {
            Ok(())
        }
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        self.queue.db.watch()
    }

    fn write_window(&self, contended: bool) -> WriteWindow {
        self.queue.db.write_window(contended)
    }
}
