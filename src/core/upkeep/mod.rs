//! What workers and commands both do to a queue: read its jobs, end waiting ones, and free a dead worker's.

mod reader;
mod reaper;
mod recorder;
mod sweep;

pub use reader::{Reader, describe, job_name};
pub use reaper::{Reaped, Reaper, Witness, reap_now};
pub use recorder::{Entry, EntryOutcome, Recorder};
pub use sweep::{Waiting, cancel_members, sweep};
