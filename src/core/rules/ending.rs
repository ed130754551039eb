//! Ending a job: from its attempt, its outcome and the time to everything that must then happen together.

use super::batch::BatchStep;
use super::exception;
use super::job::{Job, NewJob};
use super::retry::{Decision, Outcome, Settings};
use crate::core::clock::Seconds;
use crate::core::payload::{self, Lock, Name};
use std::sync::Arc;
use std::time::Duration;

/// Starts the name of the queue that keeps jobs whose end no store would record. No worker takes it unasked.
pub const SET_ASIDE: &str = "set-aside:";

/// Tells one attempt in a worker's hands from the others.
pub type Key = u64;

/// Builds the next link of a chain as of that time.
pub type NextLink = Box<dyn Fn(Seconds) -> anyhow::Result<NewJob> + Send + Sync>;

/// All that the rules need to know of a job in order to end it.
#[derive(Default)]
pub struct Attempt {
    /// Its `attempts` counts this one.
    pub job: Job,
    pub uuid: Name,
    pub name: Name,
    pub settings: Settings,
    /// The payload has no uuid, so the job is known by its place in the store.
    pub is_anonymous: bool,
    /// The payload has no `createdAt`, so only the store knows the job's age.
    pub is_undated: bool,
    /// How many links of a chain follow.
    pub links: usize,
    pub next_link: Option<NextLink>,
    pub batch: Option<Membership>,
    pub callback_of: Option<Name>,
    pub unique: Option<Lock>,
    /// It let go of its unique lock when it started.
    pub has_left_unique: bool,
    pub overlap: Option<Lock>,
    pub has_failed_command: bool,
    pub php_exceptions: Option<PhpExceptions>,
    /// Under `dispatch --sync`, where no queue could keep it for later.
    pub is_sync: bool,
    /// The model and the id of its first few tagged rows, for the history.
    pub rows: Vec<(Name, payload::Key)>,
}

pub struct Membership {
    pub id: Name,
    /// `claimtag dispatch` made the batch.
    pub is_ours: bool,
}

/// A PHP job's releases count as attempts, so its exceptions have Laravel's own counter.
pub struct PhpExceptions {
    pub count: i64,
    pub most: i64,
}

#[derive(Clone)]
pub struct Ending {
    pub attempt: Arc<Attempt>,
    pub decision: Decision,
    pub end: End,
    pub effects: Vec<Effect>,
}

/// An attempt whose end is settled.
#[derive(Clone)]
pub struct Report {
    pub attempt: Arc<Attempt>,
    /// `None` if the job was no longer this worker's to end.
    pub decision: Option<Decision>,
    pub took: Duration,
}

/// What the broker does with the job itself.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Remove,
    /// With the next link of its chain.
    Replace(NewJob),
    /// To the back of the queue, as Laravel does it, with this many attempts counted.
    Requeue {
        delay: Seconds,
        attempts: u32,
        keep_created_at: bool,
    },
    /// In its old place.
    PutBack {
        delay: Seconds,
        attempts: u32,
    },
    MoveTo(Name),
}

#[derive(Clone, Debug)]
pub enum Effect {
    Push(NewJob),
    FreeUnique(Lock),
    FreeOverlap(Lock),
    RecordFailure(String),
    ForgetFailure(i64),
    /// With the error for it.
    OweFailedCommand(String),
    CountInBatch(Name, BatchStep),
    /// `None` forgets the count.
    CountExceptions(Option<i64>),
}

impl End {
    /// The end of a wait that no attempt is counted for, and that the job itself therefore does not tell from a delay.
    pub fn released_until(&self, now: Seconds) -> Option<Seconds> {
        match *self {
            Self::Requeue { delay: delay @ 1.., attempts: 0, .. }
            | Self::PutBack { delay: delay @ 1.., attempts: 0 } => Some(now + delay),
            _ => None,
        }
    }
}

impl Ending {
    /// The same with an error that the narrowest column can hold.
    pub fn with_plain_error(&self) -> Self {
        let plain = |error: &str| {
            error.chars().flat_map(char::escape_default).take(250).collect::<String>().replace(r"\\", r"\")
        };
        let simplify = |effect: &Effect| match effect {
            Effect::RecordFailure(error) => Effect::RecordFailure(plain(error.lines().next().unwrap_or_default())),
            effect => effect.clone(),
        };
        Self { effects: self.effects.iter().map(simplify).collect(), ..self.clone() }
    }

    /// In place of an end that a store has refused to record.
    pub fn set_aside(&self, refusal: &str) -> Self {
        let queue = self.attempt.job.queue.strip_prefix(SET_ASIDE).unwrap_or(&self.attempt.job.queue);
        let queue = Name::from_iter(SET_ASIDE.chars().chain(queue.chars()).take(191));
        let how = if let Decision::Fail(error) = &self.decision { exception::split(error).1 } else { "it ran" };
        let decision = Decision::Fail(format!(
            "{}: {how}; that cannot be recorded ({refusal}), so the job is set aside: mend the cause, then run `claimtag queue:work --drain --queue={queue}`",
            exception::UNRECORDED
        ));
        let effects = Vec::from_iter(self.attempt.overlap.clone().map(Effect::FreeOverlap));
        Self { attempt: self.attempt.clone(), decision, end: End::MoveTo(queue), effects }
    }
}

impl Attempt {
    /// `is_counted_by_php` says that Laravel has freed its locks, gone on with its chain and counted it in its batch.
    pub fn end(self: &Arc<Self>, outcome: Outcome, is_counted_by_php: bool, now: Seconds) -> Ending {
        let (outcome, counting) = self.count_exception(outcome);
        let (mut effects, mut next) = (Vec::from_iter(counting), None);
        let mut decision = self.settings.decide(&self.name, self.without_waiting(outcome), self.job.attempts, now);
        if let (Decision::Done, Some(link), true) = (&decision, &self.next_link, self.is_sync || !is_counted_by_php) {
            match link(now) {
                Ok(job) => next = Some(job),
                Err(error) => {
                    let class = exception::PAYLOAD;
                    decision = Decision::Fail(format!("{class}: the job ran, but its chain cannot go on: {error:#}"));
                }
            }
        }
        let (attempts, links) = (self.job.attempts, self.links as i64);
        let (end, step) = match &decision {
            Decision::Done => (next.map_or(End::Remove, End::Replace), Some(BatchStep::Succeeded(1))),
            Decision::Discard(_) => (End::Remove, Some(BatchStep::Succeeded(1 + links))),
            Decision::Fail(_) | Decision::Cleared => (End::Remove, Some(BatchStep::Failed { links })),
            Decision::Retry { after, .. } => (self.again(*after, attempts, false), None),
            Decision::Release { after } => (self.again(*after, attempts - 1, true), None),
            Decision::PutBack { after, .. } => (End::PutBack { delay: *after, attempts: attempts - 1 }, None),
        };
        if let Decision::Fail(error) = &decision {
            effects.push(Effect::RecordFailure(error.clone()));
            let has_command = self.has_failed_command && *error != exception::cancelled_with_batch();
            effects.extend(has_command.then(|| Effect::OweFailedCommand(error.clone())));
        }
        if let Some(step) = step {
            effects.extend(self.count_in_batch(step, is_counted_by_php));
            // A lock with no known owner may be another job's by now, if this one has let go of it already.
            let is_safe = |lock: &Lock| lock.owner.is_some() || !(is_counted_by_php || self.has_left_unique);
            effects.extend(self.unique.clone().filter(is_safe).map(Effect::FreeUnique));
        }
        effects.extend(self.overlap.clone().map(Effect::FreeOverlap));
        Ending { attempt: self.clone(), decision, end, effects }
    }

    fn count_exception(&self, outcome: Outcome) -> (Outcome, Option<Effect>) {
        match (&self.php_exceptions, outcome) {
            (Some(so_far), Outcome::TimedOut(error) | Outcome::Error(error)) if so_far.count + 1 >= so_far.most => {
                (Outcome::Fail(error), Some(Effect::CountExceptions(None)))
            }
            (Some(so_far), outcome @ (Outcome::TimedOut(_) | Outcome::Error(_))) => {
                (outcome, Some(Effect::CountExceptions(Some(so_far.count + 1))))
            }
            (_, outcome) => (outcome, None),
        }
    }

    fn without_waiting(&self, outcome: Outcome) -> Outcome {
        match outcome {
            Outcome::Released { .. } | Outcome::RetriedByPhp { .. } if self.is_sync => Outcome::Fail(format!(
                "{}: the job asked to run again later, which needs a queue: dispatch it without --sync",
                exception::HANDLER
            )),
            outcome => outcome,
        }
    }

    fn again(&self, delay: Seconds, attempts: u32, is_free: bool) -> End {
        match self.is_anonymous {
            // It keeps its place at the front, and must not hold that for ever.
            true => End::PutBack { delay: delay.max((is_free || attempts > 25).into()), attempts },
            false => End::Requeue { delay, attempts, keep_created_at: is_free || self.is_undated },
        }
    }

    fn count_in_batch(&self, step: BatchStep, is_counted_by_php: bool) -> Option<Effect> {
        let stuck = if let BatchStep::Failed { links } = step { 1 + links } else { 0 };
        match (&self.batch, &self.callback_of) {
            (Some(batch), _) if !is_counted_by_php => Some(Effect::CountInBatch(batch.id.clone(), step)),
            (Some(batch), _) => {
                batch.is_ours.then(|| Effect::CountInBatch(batch.id.clone(), BatchStep::CountedByPhp { stuck }))
            }
            (_, Some(batch)) if stuck > 0 => Some(Effect::CountInBatch(batch.clone(), BatchStep::CallbackFailed)),
            _ => None,
        }
    }
}

/// Undoes the failure of this id: `job` is queued again, and counts again in the batch that `attempt` names.
pub fn revive(attempt: &Attempt, failure: i64, job: NewJob) -> Vec<Effect> {
    let mut effects = vec![Effect::ForgetFailure(failure), Effect::Push(job)];
    if let Some(batch) = &attempt.batch {
        // Into a cancelled batch it would only be cancelled again.
        let steps = [BatchStep::Reopened, BatchStep::Retried { links: attempt.links as i64 }];
        effects.extend(steps.map(|step| Effect::CountInBatch(batch.id.clone(), step)));
    }
    effects.extend(attempt.callback_of.clone().map(|batch| Effect::CountInBatch(batch, BatchStep::CallbackRetried)));
    effects
}

/// The owner of an attempt's overlap lock. `salt` tells it from others of its number, which were put back.
pub fn overlap_owner(uuid: &str, job: &Job, salt: u64) -> String {
    format!("{}#{}.{salt:x}:{}", &uuid[..uuid.floor_char_boundary(64)], job.attempts, job.id)
}

/// Which attempt at this job `owner` stands for, if any. Format 0.1 does not say, which counts as 0.
pub fn attempt_of_owner(owner: &str, uuid: &str, job: &Job) -> Option<u32> {
    let (rest, id) = owner.strip_prefix(&uuid[..uuid.floor_char_boundary(64)])?.split_once(':')?;
    (id.parse() == Ok(job.id)).then(|| rest.split(['#', '.']).nth(1).and_then(|it| it.parse().ok()).unwrap_or(0))
}
