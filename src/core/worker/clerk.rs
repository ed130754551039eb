//! The thread that takes a worker's turns, and does its chores around them.

use super::chores::Chores;
use super::controls::Controls;
use super::examiner::Examiner;
use super::machine::{Turn, Turned, Until};
use super::shared::{Message, Queues, Shared, lock};
use super::turn::{Visit, Visited};
use crate::core::coord::cache::cancel_key;
use crate::core::db::{Watch, is_transient};
use crate::core::handler::Tasks;
use crate::core::ledger::Owed;
use crate::core::payload::Name;
use crate::core::project::{Lookup, Project};
use crate::core::rules::{Decision, Job, Report, Sightings, WorkerRecord};
use crate::core::store::Store;
use crate::core::upkeep::{Recorder, cancel_members};
use anyhow::Result;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const FILES_EVERY: Duration = Duration::from_millis(200);
const CHORES_EVERY: Duration = Duration::from_millis(450);
/// How stale the flags may be while jobs follow each other without a gap.
const BUSY_CONTROLS: Duration = Duration::from_millis(20);
/// A worker that is done sooner is better off without a watch.
const WATCH_AFTER: Duration = Duration::from_millis(100);

pub struct Clerk<'c> {
    shared: &'c Shared,
    project: &'c Project,
    store: &'c Store,
    examiner: Examiner<'c>,
    chores: Chores,
    controls: Controls,
    recorder: Option<Recorder>,
    record: WorkerRecord,
    pub queues: Vec<Name>,
    watch: Option<Box<dyn Watch>>,
    due: Due,
    catalog_version: u64,
    /// Something has happened that may make a job runnable which was passed over.
    is_afresh: bool,
    /// Whose waiting members are yet to be moved to the failed jobs.
    cancelled_batches: Vec<Name>,
}

struct Due {
    files: Instant,
    controls: Instant,
    chores: Instant,
    heartbeat: Instant,
    watch: Option<Instant>,
}

/// What a worker leaves behind.
#[derive(Debug, Default)]
pub struct Stock {
    /// How many ready jobs of each class had no handler here.
    pub unhandled: BTreeMap<Name, u64>,
    /// Queues that hold jobs: those that are paused, and those that the worker does not take.
    pub paused: Vec<Name>,
    pub elsewhere: Vec<Name>,
    /// Something that the user must mend held jobs back. It has been reported already.
    pub has_problem: bool,
}

fn is_due(at: &mut Instant, every: Duration, is_forced: bool) -> bool {
    let now = Instant::now();
    (is_forced || now >= *at).then(|| *at = now + every).is_some()
}

fn unless_transient(result: Result<()>) -> Result<()> {
    result.or_else(|error| if is_transient(&error) { Ok(()) } else { Err(error) })
}

impl<'c> Clerk<'c> {
    pub fn new(shared: &'c Shared, project: &'c Project, store: &'c Store) -> Result<Self> {
        let (now, limits) = (Instant::now(), &shared.options.limits);
        let record = WorkerRecord { started_at: store.broker.now(), ..lock(&shared.record).clone() };
        let is_brief = matches!(limits.until, Until::Empty(_));
        // A bounded worker is recorded with its first job, so that one that finds none writes nothing.
        let heartbeat = if limits.until == Until::Stopped { now } else { now + WorkerRecord::IDLE_HEARTBEAT };
        let watch = (limits.until != Until::Empty(Duration::ZERO)).then(|| now + WATCH_AFTER);
        let mut clerk = Self {
            examiner: Examiner::new(project, shared, store)?,
            chores: Chores::new(&record.id, Sightings::new(store.longest_silence(), is_brief)),
            controls: Controls::default(),
            recorder: if shared.options.sync.is_some() { None } else { Recorder::new(project, store)? },
            queues: Vec::new(),
            watch: None,
            due: Due { files: now + FILES_EVERY, controls: now, chores: now, heartbeat, watch },
            catalog_version: 0,
            is_afresh: false,
            cancelled_batches: Vec::new(),
            shared,
            project,
            store,
            record,
        };
        clerk.notice_files()?;
        clerk.queues.iter().try_for_each(|queue| store.broker.capabilities().check_queue(queue)).map(|()| clerk)
    }

    /// `reports` are of the jobs that the crew has ended.
    pub fn turn(&mut self, mut turn: Turn, reports: &[Report]) {
        self.watch.iter().for_each(|watch| watch.drain());
        self.examiner.begin_turn(&turn.troubled);
        let cancelled = self.prepare(&turn);
        // Ends are worth committing whatever else has gone wrong.
        turn.room.take_if(|_| cancelled.is_err() || self.controls.must_restart);
        if turn.room.is_some() {
            turn.is_afresh |= std::mem::take(&mut self.is_afresh);
            self.examiner.unhandled.retain(|_, _| !turn.is_afresh);
        }
        let queues: Vec<_> =
            self.queues.iter().filter(|queue| !self.controls.paused.contains(queue)).cloned().collect();
        let (Store { committer, limiters, connection, .. }, worker) = (self.store, &self.record);
        let is_patient = self.shared.options.limits.until == Until::Drained;
        let visit = Visit {
            committer,
            limiters: &**limiters,
            worker,
            queues: &queues,
            retry_after: connection.retry_after,
            is_patient,
        };
        let Visited { mut turned, mut tasks, cancelled_batches } = visit.run(&turn, &mut self.examiner);

        self.cancelled_batches.extend(cancelled_batches);
        self.write_history(&turn, &turned, reports);
        let cancelled = cancelled.and_then(|cancelled| match turned.error {
            None => unless_transient(self.follow_up(&turn, &mut turned, &mut tasks)).map(|()| cancelled),
            Some(_) => Ok(cancelled),
        });
        match cancelled {
            Ok(cancelled) => turned.cancelled = cancelled,
            Err(error) => drop(turned.error.get_or_insert(error)),
        }
        if turned.reserved.is_empty() {
            // After a wait, a job that was dispatched just after a pause must not slip through.
            self.due.controls = Instant::now();
        }
        turned.must_restart = self.controls.must_restart;
        turned.has_chores_left = self.chores.is_anything_left || !self.cancelled_batches.is_empty();
        turned.outlook.has_more |= self.is_afresh;
        let wants_php = std::mem::take(&mut self.examiner.wants_php).then_some(Message::WantsPhp);
        let watch = self.start_watch(&turned);
        self.shared.send(wants_php.into_iter().chain(watch).chain([Message::Turned(turned, tasks)]));
    }

    /// Returns the uuids of the running jobs that have been cancelled.
    fn prepare(&mut self, turn: &Turn) -> Result<Vec<Name>> {
        let Store { committer, roster, connection, .. } = self.store;
        unless_transient(self.chores.settle(committer, &turn.commands_run))?;
        if is_due(&mut self.due.files, FILES_EVERY, turn.is_thorough) {
            self.notice_files()?;
        }
        if turn.may_write && (turn.is_thorough || Instant::now() >= self.due.chores) {
            self.is_afresh |= self.chores.reap(committer, &**roster, &connection.location)?;
        }
        if turn.may_write && Instant::now() >= self.due.heartbeat {
            roster.announce(&self.record)?;
            self.due.heartbeat = Instant::now() + WorkerRecord::IDLE_HEARTBEAT;
        }
        if is_due(&mut self.due.controls, BUSY_CONTROLS, false) {
            self.read_controls(&turn.running)
        } else {
            Ok(Vec::new())
        }
    }

    /// No job of this turn has started yet, so these writes disturb none.
    fn follow_up(&mut self, turn: &Turn, turned: &mut Turned, tasks: &mut Tasks) -> Result<()> {
        let owes_command =
            |it: &Report| it.attempt.has_failed_command && matches!(it.decision, Some(Decision::Fail(_)));
        let is_forced = turn.is_thorough || turned.reports.iter().any(owes_command) || !turn.commands_run.is_empty();
        if (turn.may_write || is_forced) && is_due(&mut self.due.chores, CHORES_EVERY, is_forced) {
            let adopt = |owed| {
                let Owed::FailedCommand { job, uuid, attempts, error } = owed else { return Ok(None) };
                let job = job.to_job()?;
                let job = Job {
                    queue: job.queue,
                    payload: job.payload,
                    attempts,
                    created_at: job.created_at,
                    ..Job::default()
                };
                let task = self.examiner.failed_command(job, uuid, error)?;
                Ok(task.map(|task| *turned.failed_commands.push_mut(tasks.push_mut(task).key)))
            };
            let has_pushed = self.chores.finish_outbox(&self.store.committer, &*self.store.roster, adopt);
            self.is_afresh |= has_pushed.inspect_err(|_| self.chores.is_anything_left = true)?;
            if let Some(error) = self.chores.refusal.take() {
                self.shared.complain(&format!("jobs wait in `claimtag_outbox` until the queue takes them: {error:#}"));
            }
        }
        while let Some(batch) = self.cancelled_batches.pop() {
            // Members that this misses are cancelled when a worker comes to them.
            if let count @ 1.. = cancel_members(self.project, self.store, [batch.as_str()])? {
                tracing::warn!(
                    "batch {batch} is cancelled: {count} jobs that never ran are in the failed jobs; `claimtag queue:retry-batch {batch}` requeues them"
                );
                self.is_afresh = true;
            }
        }
        Ok(())
    }

    fn write_history(&mut self, turn: &Turn, turned: &Turned, others: &[Report]) {
        let (Some(recorder), now_ms) = (&mut self.recorder, turned.store_now_ms) else { return };
        let begun =
            turned.reports.iter().zip(&turn.ends).filter(|(_, end)| end.took.is_some()).map(|(report, _)| report);
        others.iter().chain(begun).for_each(|report| recorder.note(report, now_ms));
        let abandoned =
            turned.reserved.iter().filter(|it| it.attempt.job.reserved_at.is_some() && it.attempt.job.attempts > 1);
        abandoned.for_each(|reservation| recorder.note_crash(&reservation.attempt));
        if turn.may_write && turned.error.is_none() {
            recorder.write_if_due();
        }
    }

    fn start_watch(&mut self, turned: &Turned) -> Option<Message> {
        self.due.watch.take_if(|at| Instant::now() >= *at && !turned.outlook.has_more && turned.error.is_none())?;
        let watch = self.watch.insert(self.store.broker.watch()?);
        Some(Message::Watch(watch.fd().try_clone_to_owned().ok()?, watch.signals_early()))
    }

    fn notice_files(&mut self) -> Result<()> {
        let catalog = &mut self.examiner.reader.catalog;
        catalog.scan();
        let mut queues = match &self.shared.options.queues {
            Queues::Named(first) | Queues::All(first) => first.clone(),
            Queues::Usual => Vec::new(),
        };
        if !matches!(self.shared.options.queues, Queues::Named(_)) {
            queues.push(Name::new(&self.store.connection.default_queue));
            for (_, lookup) in catalog.all() {
                match lookup {
                    Lookup::Found(file) if file.handler.is_some() => {
                        queues.extend(file.queue.as_deref().map(Name::new))
                    }
                    // Its jobs may wait on a queue that we now do not know of.
                    Lookup::Broken(problem) => self.shared.mention(&problem),
                    _ => {}
                }
            }
            queues.retain(|queue| self.store.broker.capabilities().check_queue(queue).is_ok());
        }
        if matches!(self.shared.options.queues, Queues::All(_)) {
            queues.extend(self.store.broker.queues_to_work()?);
        }
        let queues = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(queues));
        self.is_afresh |= std::mem::replace(&mut self.catalog_version, catalog.version()) != catalog.version();
        if queues != self.queues {
            (self.record.queues, self.queues, self.due.controls) = (queues.join(","), queues, Instant::now());
            lock(&self.shared.record).clone_from(&self.record);
        }
        Ok(())
    }

    fn read_controls(&mut self, running: &[Name]) -> Result<Vec<Name>> {
        let was_paused = self.controls.paused.clone();
        let cancelled =
            match self.controls.refresh(self.project, self.store, &self.queues, running, self.shared.options.force) {
                // The flags may be in a store that is down while the queue is not.
                Err(error) if is_transient(&error) && self.controls.has_been_read() => Vec::new(),
                result => result?,
            };
        for queue in
            self.queues.iter().filter(|queue| was_paused.contains(queue) != self.controls.paused.contains(queue))
        {
            self.shared.send([Message::Paused(queue.clone(), !was_paused.contains(queue))]);
        }
        // A flag that stays would stop the job again after `queue:retry`, for the minute that it lasts.
        unless_transient(cancelled.iter().try_for_each(|uuid| self.store.flags.forget(&cancel_key(uuid))))
            .map(|()| cancelled)
    }

    pub fn finish(mut self, reports: &[Report], wants_queues: bool) -> Stock {
        if let Some(mut recorder) = self.recorder.take() {
            reports.iter().for_each(|report| recorder.note(report, self.store.broker.now_ms()));
            recorder.finish();
        }
        if let Err(error) = self.store.roster.retire(&self.record) {
            tracing::debug!("cannot remove this worker's record: {error:#}");
        }
        let paused = self.controls.paused;
        let in_use =
            (wants_queues || !paused.is_empty()).then(|| self.store.broker.queues().unwrap_or_else(|_| paused.clone()));
        let (paused, rest): (_, Vec<_>) = in_use.into_iter().flatten().partition(|queue| paused.contains(queue));
        Stock {
            unhandled: self.examiner.unhandled.into_iter().map(|(class, ids)| (class, ids.len() as u64)).collect(),
            elsewhere: rest.into_iter().filter(|queue| !self.queues.contains(queue)).collect(),
            has_problem: self.shared.has_problem.load(std::sync::atomic::Ordering::SeqCst),
            paused,
        }
    }
}
