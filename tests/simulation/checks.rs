//! The promises, checked against what really happened whenever a handler starts or a store commits.
//!
//! 1. An accepted job ends done, discarded with a reason, or in the failed jobs with its bytes intact.
//! 2. A job never runs twice at once. A worker that has lost its reservation changes nothing.
//! 3. A job ends once: removal, failure record, locks, batch count, next link and callbacks all happen, or none does.
//! 4. Waiting is not failing, and neither is any trouble of the worker's own.
//! 6. One job harms no other.

use crate::scheduler::Process;
use crate::stores::Books;
use crate::workload::{Handler, ROUNDS, Recordable, Spec, Stay, Workload};
use crate::world::{World, trace};
use claimtag::core::payload::Name;
use claimtag::core::rules::{Callback, Job, Outcome, SET_ASIDE, WorkerRecord};

/// A lock outlasts its handler by more than this, so only a longer step of the clock can make it expire.
const LOCK_MARGIN_MS: i64 = 5000;

/// What the simulation has seen for itself.
#[derive(Default)]
pub struct Facts {
    stays: Vec<StayFacts>,
    /// By job, how many of its mishaps have happened.
    mishaps: Vec<usize>,
    limited_starts: u32,
    /// The uuids of running jobs that `queue:cancel` wants stopped.
    pub cancellations: Vec<Name>,
    /// A command failed with their unique lock in another store, where it stays until a dispatch finds it stale.
    pub may_have_stale_lock: Vec<usize>,
    pub clock_gain_ms: i64,
}

#[derive(Clone, Default)]
pub struct StayFacts {
    pub is_accepted: bool,
    pub may_be_cleared: bool,
    pub has_met_command: bool,
    pub has_failed_command_run: bool,
    is_queued: bool,
    has_left: bool,
    is_running: bool,
    /// Starts that did not end in a release or in being put back.
    tries_used: u32,
    errors: u32,
    /// How often its reservation was taken from its holder.
    crashes: u32,
    crashes_at_start: u32,
    has_succeeded: bool,
    has_just_succeeded: bool,
    has_given_up: bool,
}

impl Facts {
    pub fn new(workload: &Workload) -> Self {
        let jobs = workload.jobs.len();
        Self { stays: vec![StayFacts::default(); jobs * ROUNDS], mishaps: vec![0; jobs], ..Self::default() }
    }

    pub fn of(&mut self, stay: Stay) -> &mut StayFacts {
        &mut self.stays[stay.index()]
    }

    fn rounds(&self, job: usize) -> &[StayFacts] {
        &self.stays[job * ROUNDS..][..ROUNDS]
    }

    fn has_arrived(&self, job: usize) -> bool {
        self.rounds(job)[0].is_queued || self.rounds(job)[0].has_left
    }

    fn has_succeeded(&self, books: &Books, job: usize) -> bool {
        self.rounds(job).iter().any(|it| it.has_succeeded) || books.tallies[job].statements != [0; ROUNDS]
    }
}

/// Events.
impl World {
    pub fn next_mishap(&self, stay: Stay) -> Option<Outcome> {
        let count = &mut self.facts.borrow_mut().mishaps[stay.job];
        self.workload.jobs[stay.job].mishaps.get(*count).cloned().inspect(|_| *count += 1)
    }

    pub fn note_start(&self, stay: Stay) {
        trace!(self, "{stay:?} STARTS");
        let (facts, spec) = (&mut *self.facts.borrow_mut(), &self.workload.jobs[stay.job]);
        let (it, books) = (&facts.stays[stay.index()], self.stores.books.committed());
        let tally = &books.tallies[stay.job];
        assert!(!it.is_running, "promise 2: {stay:?} runs twice at once");
        assert!(it.is_queued, "promise 2: {stay:?} starts after it has left the queue");
        assert!(tally.failures[stay.round] + tally.successes_in_batch == 0, "promise 3: {stay:?} starts after its end");
        assert!(it.tries_used < spec.tries, "promise 3: {stay:?} starts more often than its tries allow");
        assert!(!it.has_just_succeeded || it.crashes > it.crashes_at_start, "promise 3: {stay:?} repeats a success");
        if spec.has_overlap_lock && facts.clock_gain_ms < LOCK_MARGIN_MS {
            let mut guarded = (0..self.workload.jobs.len()).filter(|job| self.workload.jobs[*job].has_overlap_lock);
            let other = guarded.find(|job| facts.rounds(*job).iter().any(|it| it.is_running));
            assert!(other.is_none(), "promise 2: {stay:?} overlaps job {other:?}");
        }
        facts.limited_starts += u32::from(spec.is_limited);
        assert!(facts.limited_starts <= self.stores.locks.committed().starts_allowed, "{stay:?} passed its limiter by");
        let it = facts.of(stay);
        (it.is_running, it.tries_used, it.crashes_at_start) = (true, it.tries_used + 1, it.crashes);
    }

    pub fn note_stop(&self, stay: Stay, outcome: &Outcome) {
        self.note_outcome(stay, outcome);
        let mut facts = self.facts.borrow_mut();
        facts.of(stay).is_running = false;
        facts.of(stay).tries_used -= u32::from(matches!(outcome, Outcome::Released { .. } | Outcome::PutBack { .. }));
    }

    pub fn note_outcome(&self, stay: Stay, outcome: &Outcome) {
        trace!(self, "{stay:?} ENDS with {outcome:?}");
        let mut facts = self.facts.borrow_mut();
        let it = facts.of(stay);
        it.errors += u32::from(matches!(outcome, Outcome::Error(_) | Outcome::TimedOut(_)));
        it.has_just_succeeded = matches!(outcome, Outcome::Done | Outcome::Discarded(_));
        it.has_succeeded |= it.has_just_succeeded;
        it.has_given_up |= matches!(outcome, Outcome::Fail(_));
    }

    pub fn check_failed_command(&self, stay: Stay) {
        let failures = self.stores.books.committed().tallies[stay.job].failures[stay.round];
        assert!(failures > 0, "promise 3: the `failed` command of {stay:?} runs without a failure");
    }

    pub fn note_reaping(&self, record: &WorkerRecord) {
        trace!(self, "{} is REAPED with {:?}", record.id, record.jobs);
        let worker = self.worker(&record.id).expect("only workers have records");
        worker.process.was_reaped.set(true);
        let has_cause = worker.process.is_dead.get() || worker.process.has_had_trouble.get();
        assert!(has_cause || record.jobs.is_empty(), "promise 4: {} is well, and has lost its jobs", record.id);
    }

    pub fn check_exit(&self, process: &Process, error: Option<&anyhow::Error>) {
        assert!(error.is_none() || process.signals.get() > 1, "promise 6: {} gave up: {error:?}", process.name);
    }

    /// The broker has committed, and had these jobs before.
    pub fn note_queue(&self, before: &[Job]) {
        let (facts, jobs) = (&mut *self.facts.borrow_mut(), self.stores.jobs.borrow());
        for (index, job) in jobs.iter().enumerate() {
            let stay = Stay::of(&job.payload);
            let (it, is_it) = (facts.of(stay), |other: &&Job| other.payload == job.payload);
            assert!(!it.has_left && !jobs[..index].iter().any(|it| is_it(&it)), "promise 3: {stay:?} is queued twice");
            let has_changed_hands = before.iter().find(is_it).is_none_or(|earlier| earlier.lease != job.lease);
            let was_held = before.iter().find(is_it).is_some_and(|earlier| earlier.reserved_at > Some(0));
            it.crashes += u32::from(was_held && has_changed_hands && job.reserved_at.is_some());
            it.is_queued = true;
        }
        for job in before.iter().filter(|job| jobs.iter().all(|other| other.payload != job.payload)) {
            let it = facts.of(Stay::of(&job.payload));
            (it.is_queued, it.has_left) = (false, true);
        }
    }
}

/// After each commit.
impl World {
    pub fn check_stores(&self) {
        let (facts, books) = (&*self.facts.borrow(), &*self.stores.books.committed());
        for (job, spec) in self.workload.jobs.iter().enumerate() {
            (0..ROUNDS).for_each(|round| self.check_stay(facts, books, Stay { job, round }, spec));
            self.check_job(facts, books, job, spec);
        }
        self.stores.jobs.borrow().iter().for_each(|job| self.check_queued(facts, job));
    }

    fn check_stay(&self, facts: &Facts, books: &Books, stay: Stay, spec: &Spec) {
        let (it, tally) = (&facts.stays[stay.index()], &books.tallies[stay.job]);
        let (failures, statements) = (tally.failures[stay.round], tally.statements[stay.round]);
        let has_end = it.has_succeeded || it.may_be_cleared || failures + statements > 0;
        assert!(!it.is_accepted || it.is_queued || it.has_left, "promise 1: {stay:?} was accepted and never queued");
        assert!(!it.has_left || has_end, "promise 1: {stay:?} is lost");
        assert!(!it.is_running || !it.has_left && failures == 0, "promise 2: {stay:?} was ended while it ran");
        assert!(failures + statements <= 1, "promise 3: {stay:?} has ended twice");
        if !self.stores.layout.is_ledger_apart {
            assert!(failures + statements == 0 || it.has_left, "promise 3: {stay:?} has ended, and is still queued");
        }
        let has_cause = it.has_given_up || tally.is_cancelled[stay.round] || spec.handler == Handler::Unreadable;
        let is_spent = it.errors + it.crashes >= spec.tries;
        assert!(failures == 0 || has_cause || is_spent, "promise 4: {stay:?} has failed with tries left");
    }

    fn check_job(&self, facts: &Facts, books: &Books, job: usize, spec: &Spec) {
        let (rounds, tally) = (facts.rounds(job), &books.tallies[job]);
        if spec.is_member {
            let counted = usize::from(tally.successes_in_batch + tally.failures_in_batch);
            let left = rounds.iter().filter(|it| it.has_left).count();
            let may_be_ahead = rounds.iter().filter(|it| it.is_queued && self.stores.layout.is_ledger_apart).count();
            assert!((left..=left + may_be_ahead).contains(&counted), "promise 3: job {job} is counted {counted} times");
            let is_earned = tally.successes_in_batch <= u8::from(facts.has_succeeded(books, job));
            assert!(is_earned, "promise 3: job {job} is counted as a success too often");
        }
        if spec.links > 0 {
            let is_done = |round: usize| rounds[round].has_left && tally.failures[round] == 0 && !spec.is_discarded;
            let is_unsure = rounds.iter().any(|it| it.may_be_cleared) && tally.successes_in_batch == 0;
            let (must_follow, has_followed) = ((0..ROUNDS).any(is_done), facts.has_arrived(job + 1));
            assert!(has_followed || !must_follow || is_unsure, "promise 3: the link after job {job} is lost");
            assert!(must_follow || !has_followed, "promise 3: the link after job {job} came too soon");
        }
    }

    fn check_queued(&self, facts: &Facts, job: &Job) {
        let stay = Stay::of(&job.payload);
        let (it, spec) = (&facts.stays[stay.index()], &self.workload.jobs[stay.job]);
        let attempts = job.attempts.saturating_sub((job.reserved_at > Some(0) || is_set_aside(job)).into());
        assert!(attempts <= it.errors + it.crashes, "promise 4: {stay:?} has lost a try for nothing");
        assert!(!is_set_aside(job) || spec.recordable == Recordable::Never, "promise 6: {stay:?} is set aside");
        if spec.is_unique
            && self.stores.books.committed().tallies[stay.job].failures[0] == 0
            && !it.may_be_cleared
            && !self.stores.layout.are_locks_apart
        {
            let has_lock = self.stores.locks.committed().held.iter().any(|held| held.owner == spec.uuid);
            assert!(has_lock, "promise 3: {stay:?} is queued without its unique lock");
        }
    }
}

/// Once the faults have stopped.
impl World {
    fn is_work(&self, job: &Job) -> bool {
        !is_set_aside(job) && self.workload.jobs[Stay::of(&job.payload).job].handler != Handler::Missing
    }

    pub fn is_work_done(&self) -> bool {
        !self.stores.jobs.borrow().iter().any(|job| self.is_work(job))
            && self.stores.books.committed().outbox.is_empty()
    }

    pub fn describe_work_left(&self) -> String {
        let (jobs, books, locks) = (&self.stores.jobs, self.stores.books.committed(), self.stores.locks.committed());
        format!("{:?}, {:?}, {:?}", jobs.borrow(), books.outbox, locks.held)
    }

    pub fn check_end(&self) {
        let (facts, books) = (&*self.facts.borrow(), &*self.stores.books.committed());
        for (job, spec) in self.workload.jobs.iter().enumerate() {
            let tally = &books.tallies[job];
            for (round, it) in facts.rounds(job).iter().enumerate().filter(|(round, _)| tally.failures[*round] > 0) {
                let stay = Stay { job, round };
                let was_retried = facts.rounds(job).get(round + 1).is_some_and(|next| next.has_left || next.is_queued);
                assert!(books.failed.contains(&stay) != was_retried, "promise 1: the retry of {stay:?} is half done");
                let owes_command = spec.has_failed_command && !tally.is_cancelled[round];
                assert!(it.has_failed_command_run || !owes_command, "promise 3: {stay:?} ran no `failed` command");
            }
        }
        for held in
            self.stores.locks.committed().held.iter().filter(|it| it.expires_at > self.furthest_store_ms() / 1000)
        {
            let job = self.workload.index_of(held.owner.split('#').next().unwrap()).expect("jobs own all locks");
            let is_in_use = held.key == "unique" && facts.rounds(job).iter().any(|it| it.is_queued);
            let is_stale = held.key == "unique" && facts.may_have_stale_lock.contains(&job);
            // Known: a worker that wakes after its job has ended, takes the lock and dies leaves that to expire.
            let is_late = held.is_of_reaped_worker && self.stores.layout.are_locks_apart;
            assert!(is_in_use || is_stale || is_late, "promise 3: {held:?} is left");
        }
        // After a fault one may stay behind, under a key that no job will have again.
        assert!(books.receipts.is_empty() || self.faults.has_struck.get(), "a receipt is left");
        self.check_batch(facts, books);
    }

    fn check_batch(&self, facts: &Facts, books: &Books) {
        let Workload { jobs, batched, callbacks, .. } = &self.workload;
        let size = |job: usize| 1 + jobs[job].links as i64;
        let total: i64 = batched.iter().flatten().filter(|job| facts.has_arrived(**job)).map(|job| size(*job)).sum();
        let Some(batch) = &books.batch else { return assert_eq!(total, 0, "promise 3: members have no batch") };
        let succeeded = (0..jobs.len()).filter(|job| books.tallies[*job].successes_in_batch > 0);
        let pending = total - succeeded.map(|job| if jobs[job].is_discarded { size(job) } else { 1 }).sum::<i64>();
        let failed = books.tallies.iter().map(|tally| i64::from(tally.failures_in_batch)).sum();
        let counts = [batch.total, batch.pending, batch.stuck, batch.failed];
        assert_eq!(counts, [total, pending, pending, failed], "promise 3: the batch's counts are wrong");
        let [then, catch, finally] = Callback::ALL.map(|callback| facts.has_arrived(callbacks[callback as usize]));
        // Jobs may be added to a batch that has already earned `then`.
        let has_succeeded = pending == 0 && batch.cancelled_at.is_none();
        let is_then_right = if then { pending == 0 || batched.len() > 1 } else { !has_succeeded };
        assert!(is_then_right && catch == (failed > 0) && finally, "promise 3: the callbacks are wrong for {batch:?}");
    }
}

fn is_set_aside(job: &Job) -> bool {
    job.queue.starts_with(SET_ASIDE)
}
