//! Decisions, as pure functions of a job, its outcome and the time. Stores carry them out.

mod batch;
mod ending;
pub mod exception;
mod job;
mod limit;
mod liveness;
mod retry;
mod summary;

pub use batch::{BatchState, BatchStep, Callback};
pub use ending::{
    Attempt, Effect, End, Ending, Key, Membership, NextLink, PhpExceptions, Report, SET_ASIDE, attempt_of_owner,
    overlap_owner, revive,
};
pub use job::{DERIVED_IDS, Job, NewJob, State};
pub use limit::Limit;
pub use liveness::{Liveness, RESERVATION_LEAD, Sightings, Verdict, WorkerRecord, lease_length, lull_length};
pub use retry::{Decision, Defaults, Outcome, Settings, Stop};
