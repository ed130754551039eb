//! Looking at and steering jobs that are waiting or have failed. Commands and the dashboard share all of it.

mod batches;
mod failed;
mod filter;
mod flags;
mod history;
mod inspect;
mod monitor;
mod trend;
mod waiting;

pub use batches::{BatchView, cancel_batch, each_batch_failure, find_batch, prune_batches, retry_batch};
pub use failed::{
    Group, Retried, count_failed, each_failed, failed_name, forget_failed, group_failed, retry_failed, summary,
};
pub use filter::Filter;
pub use flags::{restart, set_paused};
pub use history::{PastAttempt, each_attempt};
pub use inspect::{Inspection, Inspector, Link, TagReport, TagState};
pub use monitor::{QueueReport, WorkerReport, are_all_paused, report_queues, report_workers};
pub use trend::{SeenWaits, Trend};
pub use waiting::{Cancelled, cancel, clear, each_waiting};
