//! The jobs in a worker's hands, from their reservation to the commit of their end.

use super::messages::{Action, Bookkeeper, PendingEnd, Reservation};
use super::room::{Room, Style};
use crate::core::clock::Seconds;
use crate::core::payload::Name;
use crate::core::rules::{Decision, Effect, Key, Outcome, Report, Stop, exception};
use std::collections::BTreeMap;
use std::time::Duration;

/// Statements that end within this long of their reservation are worth a larger group.
const QUICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Now {
    pub monotonic: Duration,
    pub store: Seconds,
}

pub struct Jobs {
    all: BTreeMap<Key, Held>,
    pub room: Room,
    /// For the next turn.
    ends: Vec<PendingEnd>,
    lease_length: Duration,
    /// When the worker's one lease began, as the warden has it. Once it has run out, others may take every job.
    lease_since: Duration,
    pub actions: Vec<Action>,
}

struct Held {
    reservation: Reservation,
    stage: Stage,
    started: Option<Duration>,
    /// When the last reservation or renewal that covers it began.
    covered_since: Duration,
    /// At some time since it was reserved, another worker may have been free to take it.
    has_lapsed: bool,
}

enum Stage {
    Preparing,
    Running,
    /// Laravel is being told of the decision that this outcome led to.
    Concluding(Outcome, Decision),
    Ending,
}

impl Jobs {
    pub fn new(slots: usize, lease_length: Duration) -> Self {
        Self {
            all: BTreeMap::new(),
            room: Room::new(slots),
            ends: Vec::new(),
            lease_length,
            lease_since: Duration::ZERO,
            actions: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has_ends(&self) -> bool {
        !self.ends.is_empty()
    }

    pub fn owes_failed_command(&self) -> bool {
        self.ends.iter().flat_map(|end| &end.ending.effects).any(|effect| matches!(effect, Effect::OweFailedCommand(_)))
    }

    fn active(&self) -> impl Iterator<Item = &Held> {
        self.all.values().filter(|held| !matches!(held.stage, Stage::Ending))
    }

    /// The uuid of each job that has not ended, and when it started if it has.
    pub fn running(&self) -> impl Iterator<Item = (&Name, Option<Duration>)> {
        self.active().map(|held| (&held.reservation.attempt.uuid, held.started))
    }

    /// Moves the lease on as far as the running jobs allow, and returns when it began.
    pub fn cover(&mut self, now: Duration) -> Duration {
        self.lease_since = self.active().map(|held| held.covered_since).fold(now, Duration::min).max(self.lease_since);
        self.actions.push(Action::Cover(self.lease_since));
        self.lease_since
    }

    fn hold(&mut self, reservation: Reservation, stage: Stage, covered_since: Duration) {
        self.all.insert(reservation.key, Held { reservation, stage, started: None, covered_since, has_lapsed: false });
    }

    /// Takes in a job that was reserved under the lease that began at `began`.
    pub fn admit(&mut self, mut reservation: Reservation, began: Duration, now: Now) {
        let (Reservation { key, slot, style, .. }, verdict) = (reservation.clone(), reservation.verdict.take());
        self.room.take(slot, &reservation.kind, style, reservation.attempt.job.payload.len());
        self.hold(reservation, Stage::Preparing, began);
        match (verdict, style) {
            (None, Style::Process(_)) => self.actions.push(Action::Prepare(key)),
            // Statements read their rows in their own transaction.
            (verdict, _) => self.prepared(key, verdict, now),
        }
    }

    /// Gives back a job that may or may not have been reserved. One that has a receipt ends instead: put back, it
    /// would no longer look abandoned, and nobody would ask for that.
    pub fn give_back(&mut self, mut reservation: Reservation, now: Now) {
        let is_counted_by_php = reservation.bookkeeper == Bookkeeper::DoneByPhp;
        let outcome = reservation.verdict.take().unwrap_or(Outcome::put_back(""));
        let (key, ending) = (reservation.key, reservation.attempt.end(outcome, is_counted_by_php, now.store));
        self.hold(reservation, Stage::Ending, now.monotonic);
        self.ends.push(PendingEnd { key, ending, took: None, if_gone: None });
    }

    pub fn prepared(&mut self, key: Key, outcome: Option<Outcome>, now: Now) {
        let Some(held) = self.all.get_mut(&key).filter(|held| matches!(held.stage, Stage::Preparing)) else { return };
        (held.stage, held.started) = (Stage::Running, Some(now.monotonic));
        let has_lapsed = held.has_lapsed || now.monotonic >= held.covered_since + self.lease_length;
        let is_too_late = has_lapsed && held.reservation.style != Style::Unrun;
        match is_too_late.then(|| Outcome::put_back("its reservation ran out before it could start")).or(outcome) {
            Some(outcome) => self.ended(key, outcome, false, now),
            None => self.actions.push(Action::Start { key, slot: held.reservation.slot }),
        }
    }

    pub fn ended(&mut self, key: Key, outcome: Outcome, is_counted_by_php: bool, now: Now) {
        let Some(held) = self.all.get_mut(&key).filter(|held| !matches!(held.stage, Stage::Ending)) else { return };
        let Reservation { slot, ref attempt, ref kind, style, bookkeeper, .. } = held.reservation;
        let is_counted_by_php = is_counted_by_php || bookkeeper == Bookkeeper::DoneByPhp;
        let ending = match std::mem::replace(&mut held.stage, Stage::Ending) {
            Stage::Concluding(first, decision) => {
                attempt.end(concluded(first, decision, outcome), is_counted_by_php, now.store)
            }
            _ => {
                let has_timed_out = bookkeeper == Bookkeeper::PhpHandler && matches!(outcome, Outcome::TimedOut(_));
                let must_tell_php = !is_counted_by_php && bookkeeper != Bookkeeper::Worker;
                let ending = attempt.end(outcome.clone(), is_counted_by_php || must_tell_php, now.store);
                if must_tell_php && (has_timed_out || ending.decision.is_final()) {
                    held.stage = Stage::Concluding(outcome, ending.decision.clone());
                    return self.actions.push(Action::Conclude { key, slot, decision: ending.decision });
                }
                ending
            }
        };
        if let Style::Process(2..) = style {
            let is_put_back = matches!(ending.decision, Decision::PutBack { .. });
            self.room.note_end(kind, is_put_back);
        }
        self.room.leave(slot);
        let took = held.started.map(|started| now.monotonic - started);
        self.ends.push(PendingEnd { key, ending, took, if_gone: None });
    }

    pub fn unstarted(&mut self, key: Key, now: Now) {
        if let Some(held) = self.all.get_mut(&key) {
            held.started = None;
            self.room.note_group(&held.reservation.kind, false);
        }
        self.ended(key, Outcome::put_back(""), false, now);
    }

    /// If it can be put back, its transaction did not commit.
    pub fn in_doubt(&mut self, key: Key, decision: Decision, now: Now) {
        self.ended(key, Outcome::put_back("the connection was lost as its statements committed"), false, now);
        self.ends.iter_mut().filter(|end| end.key == key).for_each(|end| end.if_gone = Some(decision.clone()));
    }

    pub fn committed(&mut self, key: Key, now: Now) {
        if let Some(Held { reservation, started, .. }) = self.all.get(&key) {
            self.room.leave(reservation.slot);
            self.room.note_group(&reservation.kind, started.is_some_and(|started| now.monotonic < started + QUICK));
        }
    }

    /// Returns its kind.
    pub fn remove(&mut self, key: Key, report: Option<Report>) -> Option<Name> {
        self.actions.push(Action::Report(key, report));
        self.all.remove(&key).map(|held| held.reservation.kind)
    }

    /// Only while its lease has held can a job that is gone be taken to have been ended by us.
    pub fn take_ends(&mut self, now: Duration) -> Vec<PendingEnd> {
        let mut ends = std::mem::take(&mut self.ends);
        for end in ends.iter_mut().filter(|end| end.if_gone.is_some()) {
            let held = &self.all[&end.key];
            end.if_gone.take_if(|_| held.has_lapsed || now >= held.covered_since + self.lease_length);
        }
        ends
    }

    pub fn retry_ends(&mut self, ends: Vec<PendingEnd>) {
        let in_doubt =
            |end: PendingEnd| PendingEnd { if_gone: end.if_gone.or(Some(end.ending.decision.clone())), ..end };
        self.ends.splice(..0, ends.into_iter().map(in_doubt));
    }

    pub fn stop_where(&mut self, why: Stop, is_it: impl Fn(&Reservation) -> bool, now: Now) {
        let keys: Vec<_> =
            self.active().filter(|held| is_it(&held.reservation)).map(|held| held.reservation.key).collect();
        for key in keys {
            match self.all[&key].stage {
                Stage::Preparing => self.prepared(key, Some(why.outcome()), now),
                _ => self.actions.push(Action::Stop(key, why)),
            }
        }
    }

    pub fn renewed(&mut self, began: Duration, leases: Option<Vec<Name>>, now: Now) {
        let (leases, mut lost) = (leases.map(foldhash::HashSet::from_iter), foldhash::HashSet::default());
        self.lease_since = self.lease_since.max(began);
        for (key, held) in &mut self.all {
            held.has_lapsed |= now.monotonic >= held.covered_since + self.lease_length;
            if leases.as_ref().is_none_or(|leases| leases.contains(&held.reservation.attempt.job.lease)) {
                held.covered_since = held.covered_since.max(began);
            } else if held.started.is_some_and(|started| started < began) {
                lost.insert(*key);
            }
        }
        self.stop_where(Stop::Lost, |reservation| lost.contains(&reservation.key), now);
    }
}

/// The outcome of a job, given how telling Laravel of it went.
fn concluded(first: Outcome, decision: Decision, telling: Outcome) -> Outcome {
    let cause = match telling {
        Outcome::Error(error) | Outcome::Fail(error) | Outcome::PutBack { why: error, .. } => error,
        Outcome::TimedOut(_) => "it timed out".into(),
        _ => String::new(),
    };
    match decision {
        _ if cause.is_empty() => first,
        Decision::Retry { .. } => first,
        Decision::Fail(error) => {
            Outcome::Fail(format!("{error}\n\nLaravel's bookkeeping for this failure failed too: {cause}"))
        }
        _ => Outcome::Fail(format!(
            "{}: the job ran, but Laravel's bookkeeping for it failed: {cause}",
            exception::HANDLER
        )),
    }
}
