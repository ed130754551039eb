//! The jobs of a run, and how each will behave.

use bytes::Bytes;
use claimtag::core::clock::Seconds;
use claimtag::core::payload::{Lock, Name};
use claimtag::core::rules::{Attempt, Job, Membership, NewJob, Outcome, Settings};
use compact_str::format_compact;
use fastrand::Rng;
use std::time::Duration;

pub const QUEUES: [Name; 2] = [Name::const_new("high"), Name::const_new("default")];
pub const BATCH: &str = "batch";
pub const ROUNDS: usize = 3;

/// One stay of a job in the queue. `queue:retry` begins the next round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stay {
    pub job: usize,
    pub round: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handler {
    Process,
    Prefetching,
    Statements,
    /// No worker has one.
    Missing,
    /// Its payload cannot be read.
    Unreadable,
}

/// Whether the ledger can hold a job's failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recordable {
    Always,
    InPlainText,
    Never,
}

#[derive(Debug)]
pub struct Spec {
    pub uuid: Name,
    pub queue: Name,
    pub handler: Handler,
    pub tries: u32,
    pub delay: Seconds,
    pub timeout: Option<Duration>,
    /// How its first runs end. Any later one succeeds.
    pub mishaps: Vec<Outcome>,
    pub is_discarded: bool,
    /// How many of the next jobs are the rest of its chain.
    pub links: usize,
    pub is_member: bool,
    pub is_callback: bool,
    pub is_unique: bool,
    pub has_overlap_lock: bool,
    pub is_limited: bool,
    pub has_failed_command: bool,
    pub recordable: Recordable,
}

#[derive(Default)]
pub struct Workload {
    pub jobs: Vec<Spec>,
    /// The first link of each chain, by dispatch.
    pub loose: Vec<usize>,
    /// The first dispatch creates the batch, and the others add to it.
    pub batched: Vec<Vec<usize>>,
    /// In the order of `Callback::ALL`.
    pub callbacks: Vec<usize>,
    pub allows_failures: bool,
}

impl Stay {
    pub fn first(job: usize) -> Self {
        Self { job, round: 0 }
    }

    pub fn of(payload: &[u8]) -> Self {
        let &[job, round] = payload else { panic!("promise 1: a payload has changed") };
        Self { job: job.into(), round: round.into() }
    }

    pub fn index(self) -> usize {
        self.job * ROUNDS + self.round
    }

    fn payload(self) -> Bytes {
        vec![self.job as u8, self.round as u8].into()
    }
}

impl Spec {
    fn random(index: usize, rng: &mut Rng) -> Self {
        let mishap = |rng: &mut Rng| match rng.u8(..6) {
            0 => Outcome::Fail("E: d\u{e9}faut".into()),
            1 | 2 => Outcome::Released { after: rng.i64(0..2) },
            _ => Outcome::Error("E: d\u{e9}faut".into()),
        };
        let handlers = [Handler::Process, Handler::Process, Handler::Prefetching, Handler::Statements];
        let handler = handlers[rng.usize(..handlers.len())];
        Self {
            uuid: format_compact!("job-{index:02}"),
            queue: QUEUES[rng.usize(..QUEUES.len())].clone(),
            tries: rng.u32(1..=3),
            delay: (rng.u8(..8) == 0).into(),
            timeout: (rng.u8(..4) > 0 || handler == Handler::Process).then(|| Duration::from_secs(rng.u64(1..6))),
            mishaps: (0..rng.u8(..5).saturating_sub(2)).map(|_| mishap(rng)).collect(),
            is_discarded: handler != Handler::Statements && rng.u8(..10) == 0,
            links: 0,
            is_member: false,
            is_callback: false,
            is_unique: false,
            has_overlap_lock: handler == Handler::Process && rng.bool(),
            is_limited: handler == Handler::Process && rng.u8(..3) == 0,
            has_failed_command: rng.u8(..3) == 0,
            recordable: if rng.u8(..10) == 0 { Recordable::InPlainText } else { Recordable::Always },
            handler,
        }
    }

    pub fn unique_lock(&self) -> Option<Lock> {
        self.is_unique.then(|| Lock { key: "unique".into(), owner: Some(self.uuid.to_string()) })
    }
}

impl Workload {
    pub fn random(rng: &mut Rng) -> Self {
        let mut workload = Self { allows_failures: rng.bool(), ..Self::default() };
        if rng.bool() {
            for _ in 0..rng.u8(1..=2) {
                let members = (0..rng.u8(1..=2)).map(|_| workload.add_chain(true, rng)).collect();
                workload.batched.push(members);
            }
            for _ in 0..3 {
                let spec = Spec { is_callback: true, ..Spec::random(workload.jobs.len(), rng) };
                workload.callbacks.push(workload.jobs.len());
                workload.jobs.push(spec);
            }
        }
        for _ in 0..if workload.batched.is_empty() { rng.u8(2..=5) } else { rng.u8(..=2) } {
            let job = workload.add_chain(false, rng);
            let spec = &mut workload.jobs[job];
            match rng.u8(..16) {
                0 => spec.handler = Handler::Missing,
                1 => spec.handler = Handler::Unreadable,
                2 | 3 => (spec.recordable, spec.is_unique, spec.tries) = (Recordable::Never, false, 1),
                _ => {}
            }
            workload.loose.push(job);
        }
        workload
    }

    fn add_chain(&mut self, is_member: bool, rng: &mut Rng) -> usize {
        let first = self.jobs.len();
        for links in (0..=rng.usize(..7).saturating_sub(4)).rev() {
            let is_unique = self.jobs.len() == first && rng.u8(..4) == 0;
            self.jobs.push(Spec { links, is_member, is_unique, ..Spec::random(self.jobs.len(), rng) });
        }
        first
    }

    pub fn index_of(&self, uuid: &str) -> Option<usize> {
        self.jobs.iter().position(|spec| spec.uuid == uuid)
    }

    pub fn new_job(&self, stay: Stay, now: Seconds) -> NewJob {
        NewJob::new(&self.jobs[stay.job].queue, stay.payload(), now, self.jobs[stay.job].delay)
    }

    /// As `upkeep::describe` and the examiner read it from a payload.
    pub fn describe(&self, job: Job) -> Attempt {
        let index = Stay::of(&job.payload).job;
        let spec = &self.jobs[index];
        let next = (spec.links > 0).then(|| self.new_job(Stay::first(index + 1), 0));
        let link = |next: NewJob| move |now| Ok(NewJob::new(&next.queue, next.payload.clone(), now, next.available_at));
        Attempt {
            uuid: spec.uuid.clone(),
            name: spec.uuid.clone(),
            settings: Settings {
                tries: spec.tries,
                backoff: vec![0, 1],
                timeout: spec.timeout,
                ready_at: job.created_at,
                ..Settings::default()
            },
            links: spec.links,
            next_link: next.map(|next| Box::new(link(next)) as _),
            batch: spec.is_member.then(|| Membership { id: BATCH.into(), is_ours: true }),
            callback_of: spec.is_callback.then(|| BATCH.into()),
            unique: spec.unique_lock(),
            job,
            ..Attempt::default()
        }
    }
}
