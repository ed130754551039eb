//! A job going into a store, in it, and on its way out.

use crate::core::clock::Seconds;
use crate::core::payload::{Envelope, Lock, Name};
use crate::core::rules::BatchStep;
use compact_str::ToCompactString;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// Ids from here on are hashes, for a store that numbers nothing. They stay exact as JSON numbers.
pub(super) const DERIVED_IDS: i64 = 1 << 52;

#[derive(Clone, Debug)]
pub struct NewJob {
    pub queue: Name,
    pub payload: Vec<u8>,
    pub attempts: u32,
    pub created_at: Seconds,
    pub available_at: Seconds,
}

impl NewJob {
    pub fn new(queue: &str, payload: impl Into<Vec<u8>>, now: Seconds, delay: Seconds) -> Self {
        Self { queue: queue.into(), payload: payload.into(), attempts: 0, created_at: now, available_at: now + delay }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub id: i64,
    pub queue: Name,
    pub payload: Vec<u8>,
    /// As stored, so it includes the running attempt once the job is reserved.
    pub attempts: u32,
    pub reserved_at: Option<Seconds>,
    pub available_at: Seconds,
    pub created_at: Seconds,
    /// The store cannot count another attempt.
    pub is_spent: bool,
}

impl Job {
    /// The payload's uuid. A job without one gets the same made-up one on every attempt.
    pub fn uuid(&self, envelope: Option<&Envelope>) -> Name {
        envelope.and_then(|envelope| envelope.uuid.clone()).unwrap_or_else(|| {
            let hash = match self.id {
                // Such a payload changes with each attempt.
                DERIVED_IDS.. => xxh3_128_with_seed(&self.id.to_be_bytes(), 0),
                id => xxh3_128_with_seed(&self.payload, id as u64 ^ (self.created_at as u64).rotate_left(32)),
            };
            uuid::Builder::from_random_bytes(hash.to_be_bytes()).into_uuid().to_compact_string()
        })
    }
}

/// All that must happen, together, when an attempt ends.
#[derive(Debug)]
pub struct Settlement {
    pub job: Job,
    pub uuid: Name,
    pub end: End,
    pub unlock: Vec<Lock>,
    /// The next link of a chain.
    pub next: Option<Box<NewJob>>,
    pub batch: Option<(Name, BatchStep)>,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Remove,
    Fail(String),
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
}

impl Settlement {
    pub fn keeps_row(&self) -> bool {
        matches!(self.end, End::PutBack { .. })
    }

    /// The row that takes this job's place, if one does.
    pub fn requeued(&self, now: Seconds) -> Option<NewJob> {
        let End::Requeue { delay, attempts, keep_created_at } = self.end else { return None };
        let created_at = if keep_created_at { self.job.created_at } else { now };
        Some(NewJob { attempts, created_at, ..NewJob::new(&self.job.queue, &*self.job.payload, now, delay) })
    }

    /// The end of a wait that no attempt is counted for, and that the job's row therefore does not tell from a delay.
    pub fn released_until(&self, now: Seconds) -> Option<Seconds> {
        match self.end {
            End::Requeue { delay: delay @ 1.., attempts: 0, .. } | End::PutBack { delay: delay @ 1.., attempts: 0 } => {
                Some(now + delay)
            }
            _ => None,
        }
    }
}
