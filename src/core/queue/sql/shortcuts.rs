//! Saves round trips to PostgreSQL by assuming that nobody else has touched our jobs.
//!
//! A turn then sends its changes without waiting for their counts, and the server fails it if a count is wrong. A
//! worker that has the table to itself also reads its next jobs a page at a time, unlocked. So a job takes one round
//! trip. After any failure, the worker takes the long way for a while.

use super::SqlQueue;
use crate::core::db::Dialect;
use crate::core::payload::Name;
use crate::core::queue::Job;
use anyhow::Result;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub const SMALLEST_PEEK: usize = 64;
const SMALL_JOB: usize = 16 << 10;
/// Jobs that follow each other more slowly gain nothing, and would be the likelier to have changed.
const FRESH_FOR: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
const COUNT_WORKERS_EVERY: Duration = Duration::from_secs(1);

pub struct Shortcuts {
    allowed_from: Option<Instant>,
    peek_from: Instant,
    is_alone_until: Instant,
    last_asked: Option<Instant>,
    has_small_jobs: bool,
    /// The queue, the id from which `peeked` was read, and when.
    place: Option<(Name, i64, Instant)>,
    peeked: VecDeque<Job>,
}

impl Shortcuts {
    pub fn new(dialect: Dialect) -> Self {
        let now = Instant::now();
        Self {
            allowed_from: (dialect == Dialect::Postgres).then_some(now),
            peek_from: now,
            is_alone_until: now,
            last_asked: None,
            has_small_jobs: false,
            place: None,
            peeked: VecDeque::new(),
        }
    }

    pub fn are_allowed(&self) -> bool {
        self.allowed_from.is_some_and(|from| Instant::now() >= from)
    }

    pub fn failed(&mut self) {
        self.allowed_from = Some(Instant::now() + PAUSE_AFTER_FAILURE);
    }

    /// Up to `most` jobs that were ready a moment ago, and follow each other from the id `first`.
    pub fn take(&mut self, queue: &Name, first: i64, most: usize) -> Option<Vec<Job>> {
        let (name, next, read_at) = self.place.as_mut()?;
        if name != queue || *next != first || read_at.elapsed() > FRESH_FOR {
            return None;
        }
        let jobs: Vec<_> = self.peeked.drain(..most.min(self.peeked.len())).collect();
        *next = jobs.last()?.id + 1;
        Some(jobs)
    }

    /// To be shown every page. The server sends all of a peek, however little of it we can keep.
    pub fn note(&mut self, page: &[Job]) {
        self.has_small_jobs = page.iter().all(|job| job.payload.len() <= SMALL_JOB);
    }

    pub fn is_worth_a_peek(&mut self, queue: &SqlQueue) -> Result<bool> {
        let now = Instant::now();
        let is_quick = self.last_asked.replace(now).is_some_and(|last| now < last + FRESH_FOR);
        if !is_quick || !self.has_small_jobs || now < self.peek_from {
            return Ok(false);
        }
        if now >= self.is_alone_until {
            let is_alone = queue.read_workers(None)?.len() <= 1;
            *(if is_alone { &mut self.is_alone_until } else { &mut self.peek_from }) = now + COUNT_WORKERS_EVERY;
        }
        Ok(now < self.is_alone_until)
    }

    pub fn keep(&mut self, queue: &Name, first: i64, page: Vec<Job>, now: i64) {
        // From 127 on, a narrow `attempts` may be full, which takes the lock to find out.
        let is_plain = |job: &Job| job.reserved_at.is_none() && job.available_at <= now && job.attempts < 127;
        self.peeked = page.into_iter().take_while(is_plain).collect();
        self.place = Some((queue.clone(), first, Instant::now()));
        if self.peeked.len() < SMALLEST_PEEK / 8 {
            self.peek_from = Instant::now() + FRESH_FOR;
        }
    }
}
