//! Turns changes into the steps of `lua/exchange.lua`.

use super::{stamp, ticket};
use crate::core::broker::interface::{Change, Hold, Want};
use crate::core::payload::Name;
use crate::core::redis::Args;
use crate::core::rules::{End, Job, NewJob};
use foldhash::HashMap;
use std::time::{Duration, Instant};

/// All workers heed a gate's time, so a wrong one must not last.
const LONGEST_CLOSURE_MS: i64 = 60_000;

#[derive(Default)]
pub struct Offers {
    /// By lease, the gate that each job of the last offer waits behind and the hash of its payload.
    places: HashMap<Name, (String, String)>,
    /// When to forget the jobs that were passed over, in case another has slipped in among them.
    forget_at: Option<Instant>,
}

impl Offers {
    pub fn note(&mut self, job: &Job, gate: String, hash: String) {
        self.places.insert(job.lease.clone(), (gate, hash));
    }

    /// Returns, for each step that can be lost, the index of its change.
    pub fn write_steps(&mut self, changes: &[Change], want: &Want, now_ms: i64, steps: &mut Args) -> Vec<usize> {
        if self.forget_at.take_if(|at| want.is_afresh || self.places.is_empty() && Instant::now() >= *at).is_some() {
            steps.add("forget");
        }
        // Those that return to the head go last to first, and so keep their order.
        let to_head = |index: &usize| matches!(changes[*index], Change::End(_, End::PutBack { delay: ..=0, .. }));
        let indexes = (0..changes.len()).filter(|index| !matches!(changes[*index], Change::Seize(_)));
        let order: Vec<_> = indexes.clone().filter(|it| !to_head(it)).chain(indexes.filter(to_head).rev()).collect();
        let places = std::mem::take(&mut self.places);
        for change in order.iter().map(|index| &changes[*index]) {
            let job = change.job();
            let (queue, lease, payload) = (job.queue.as_str(), job.lease.as_str(), &job.payload[..]);
            let (gate, hash) = places.get(lease).map_or(("", ""), |(gate, hash)| (gate, hash));
            match change {
                Change::Take(_) => steps.add(("take", lease, gate, hash, payload, ticket::restamp(job, job.attempts))),
                Change::Pass(_, Hold::NoHandler) => {
                    *self.forget_at.get_or_insert_with(|| Instant::now() + Duration::from_secs(1)) +=
                        Duration::from_millis(2);
                    steps.add(("pass", queue, gate, hash));
                }
                Change::Pass(_, Hold::Gate { name, until }) => {
                    let opens_at = (*until).clamp(now_ms + 2, now_ms + LONGEST_CLOSURE_MS);
                    steps.add(("gate", queue, gate, name.as_str(), opens_at, payload));
                }
                Change::Keep(_) | Change::Seize(_) => steps.add(("keep", lease)),
                Change::End(_, end) => write_end(job, end, now_ms / 1000, steps),
            }
        }
        places.values().for_each(|(_, hash)| steps.add(("withdraw", hash)));
        for gate in want.opened {
            want.queues.iter().for_each(|queue| steps.add(("open", queue.as_str(), gate.as_str())));
        }
        order
    }
}

/// A new job as scripts take it: its queue, when it is due, and its payload with an `id` of its own.
pub fn entry(job: &NewJob) -> (&str, i64, Vec<u8>) {
    // A job without a delay is ready even if its dispatcher's clock is ahead.
    let at = if job.available_at > job.created_at { job.available_at } else { 0 };
    (&job.queue, at, stamp::stamp(&job.payload, &stamp::new_id(), 0))
}

fn write_end(job: &Job, end: &End, now: i64, steps: &mut Args) {
    let queue = job.queue.as_str();
    steps.add(("finish", job.lease.as_str()));
    match *end {
        End::Remove => {}
        End::Replace(ref next) => steps.add(("push", entry(next))),
        End::MoveTo(ref queue) => steps.add(("push", queue.as_str(), 0, ticket::restamp(job, job.attempts))),
        End::PutBack { delay: ..=0, attempts } => steps.add(("head", queue, ticket::restamp(job, attempts))),
        End::Requeue { delay: ..=0, attempts, .. } => steps.add(("push", queue, 0, ticket::restamp(job, attempts))),
        End::Requeue { delay, attempts, .. } | End::PutBack { delay, attempts } => {
            steps.add(("push", queue, now + delay, ticket::restamp(job, attempts), "retrying", queue, now + delay));
        }
    }
}
