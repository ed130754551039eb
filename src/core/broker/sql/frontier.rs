//! Where in one queue a worker has yet to look.
//!
//! Laravel's claim walks past every job that is not ready, each time. We walk past it once. All ids below `next` have
//! been seen; those that could not be taken lie in a few stretches, each kept under its reason with the time to look
//! again. So claims stay flat behind any number of delayed, throttled or handler-less jobs, with no index of ours.

use crate::core::payload::Name;
use foldhash::HashMap;

/// Jobs that wait for a time are kept by blocks of 1,024 ids, so that one coming due reopens only its block.
const BLOCK_BITS: u32 = 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Later(i64),
    Retry(i64),
    Reserved(i64),
    NoHandler,
    /// One job that this gate holds speaks for all behind it.
    Gate(Name),
    /// The rest of a stretch that was being walked, from this id.
    Unfinished(i64),
}

impl Reason {
    pub fn block(id: i64) -> i64 {
        id >> BLOCK_BITS
    }
}

/// The ids from `first` to `last`.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub first: i64,
    pub last: i64,
    /// `None` for the end of the queue.
    pub reason: Option<Reason>,
}

struct Parked {
    first: i64,
    last: i64,
    wake_at: i64,
}

#[derive(Default)]
pub struct Frontier {
    next: i64,
    parked: HashMap<Reason, Parked>,
    /// No later than any `wake_at`.
    earliest: i64,
}

impl Frontier {
    /// The lowest stretch that is due, else the end of the queue. What is not walked must go back through `leave`.
    pub fn take(&mut self, now: i64) -> Stretch {
        if self.earliest <= now {
            let due = self.parked.iter().filter(|(_, it)| it.wake_at <= now);
            let due = due.min_by_key(|(_, it)| it.first).map(|(reason, _)| reason.clone());
            let taken = due.and_then(|reason| self.parked.remove_entry(&reason));
            self.earliest = self.parked.values().map(|it| it.wake_at).min().unwrap_or(i64::MAX);
            if let Some((reason, Parked { first, last, .. })) = taken {
                return Stretch { first, last, reason: Some(reason) };
            }
        }
        Stretch { first: self.next, last: i64::MAX, reason: None }
    }

    /// Gives back the part of a stretch that has not been walked.
    pub fn leave(&mut self, stretch: Stretch) {
        match stretch.reason {
            None => self.next = stretch.first,
            Some(_) if stretch.first > stretch.last => {}
            Some(gate @ Reason::Gate(_)) => self.park(gate, stretch.first, stretch.last, 0),
            Some(_) => self.park(Reason::Unfinished(stretch.first), stretch.first, stretch.last, 0),
        }
    }

    pub fn park(&mut self, reason: Reason, first: i64, last: i64, wake_at: i64) {
        let parked = self.parked.entry(reason).or_insert(Parked { first, last, wake_at });
        (parked.first, parked.last) = (parked.first.min(first), parked.last.max(last));
        parked.wake_at = parked.wake_at.min(wake_at);
        self.earliest = self.earliest.min(wake_at);
    }

    pub fn set_wake_time(&mut self, reason: &Reason, wake_at: i64) {
        if let Some(parked) = self.parked.get_mut(reason) {
            (parked.wake_at, self.earliest) = (wake_at, self.earliest.min(wake_at));
        }
    }

    /// A table without `autoincrement` gives the ids of the last jobs to the next.
    pub fn rewind(&mut self) {
        self.next = self.parked.values().map(|it| it.last.saturating_add(1)).max().unwrap_or(0).min(self.next);
    }

    pub fn wake_at(&self) -> Option<i64> {
        self.parked.values().map(|it| it.wake_at).min().filter(|time| *time < i64::MAX)
    }

    pub fn reasons(&self) -> impl Iterator<Item = &Reason> {
        self.parked.keys()
    }
}
