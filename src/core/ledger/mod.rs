//! What is recorded: failures, batches and attempts, and what a commit still owes to other stores.

mod batches;
mod failed;
mod history;
mod interface;
mod outbox;
mod sql;

pub use batches::{Batch, Batches, StoredCallback};
pub use failed::{FailedJob, FailedJobs, FailedSearch};
pub use history::{History, Retention, Sheet, Tally};
pub use interface::{Advanced, Failure, Ledger, Receipt};
pub use outbox::{OutboxEntry, Owed, OwedKind, StoredJob};
pub use sql::SqlLedger;
