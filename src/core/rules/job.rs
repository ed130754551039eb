//! A job going into a store, and in it.

use crate::core::clock::Seconds;
use crate::core::payload::{Envelope, Name};
use bytes::Bytes;
use compact_str::ToCompactString;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// Ids from here on are hashes, for a store that numbers nothing. They stay exact as JSON numbers.
pub const DERIVED_IDS: i64 = 1 << 52;

#[derive(Clone, Debug, PartialEq)]
pub struct NewJob {
    pub queue: Name,
    pub payload: Bytes,
    pub created_at: Seconds,
    pub available_at: Seconds,
}

impl NewJob {
    pub fn new(queue: &str, payload: impl Into<Bytes>, now: Seconds, delay: Seconds) -> Self {
        Self { queue: queue.into(), payload: payload.into(), created_at: now, available_at: now + delay }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub id: i64,
    pub queue: Name,
    pub payload: Bytes,
    /// As stored, so it includes the running attempt once the job is reserved.
    pub attempts: u32,
    pub reserved_at: Option<Seconds>,
    pub available_at: Seconds,
    pub created_at: Seconds,
    /// The store cannot count another attempt.
    pub is_spent: bool,
    /// What the broker knows this reservation by. Nothing else may read it.
    pub lease: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    Delayed,
    Running,
    /// Reserved by a worker that has stopped renewing it.
    Expired,
}

impl Job {
    pub fn state(&self, now: Seconds, retry_after: Seconds) -> State {
        match self.reserved_at {
            Some(since) if since > now - retry_after => State::Running,
            Some(_) => State::Expired,
            None if self.available_at > now => State::Delayed,
            None => State::Ready,
        }
    }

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
