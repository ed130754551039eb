//! A lease on Redis: `ID.ATTEMPT.SERIAL MARK QUEUE`, where the mark is the `id` to give a payload that lacks one.

use super::stamp;
use crate::core::payload::Name;
use crate::core::rules::Job;
use compact_str::format_compact;

fn new(job: &Job, mark: &str) -> Name {
    format_compact!("{}.{}.{:x} {mark} {}", job.id, job.attempts, fastrand::u32(..), job.queue)
}

/// Gives the job its lease, and the id that it will have once it is reserved.
pub fn for_taking(mut job: Job) -> Job {
    // Without an `id` of its own, it could merge with a twin in a set.
    let mark = if stamp::id_text(&job.payload).is_none() { stamp::new_id() } else { "-".into() };
    if mark != "-" && stamp::id_text(&stamp::stamp(&job.payload, &mark, 0)).is_some() {
        job.id = stamp::derive_id(Some(&mark), &[]);
    }
    job.attempts += 1;
    Job { lease: new(&job, &mark), ..job }
}

pub fn for_seizing(job: &Job) -> Name {
    new(job, "seized")
}

/// The job's payload with this many attempts.
pub fn restamp(job: &Job, attempts: u32) -> Vec<u8> {
    let mark = job.lease.split(' ').nth(1).filter(|mark| mark.starts_with('"'));
    let id = mark.or_else(|| stamp::id_text(&job.payload)).map_or_else(stamp::new_id, String::from);
    stamp::stamp(&job.payload, &id, attempts)
}

/// The job's id and its attempt.
pub fn read(ticket: &str) -> (i64, u32) {
    let mut numbers = ticket.split(['.', ' ']).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0) as u32)
}
