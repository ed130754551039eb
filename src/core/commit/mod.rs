//! Applies effects so that all of them happen or none does, in one store or across two.
//!
//! Where the ledger shares the broker's database, one transaction does it. Otherwise the ledger commits first, with a
//! receipt for each end and an outbox entry for all that is owed elsewhere, and anybody can finish from there.

mod committer;
mod ends;
mod outbox;

pub use committer::{Committer, Recorded};
pub use ends::Ended;
pub use outbox::Remainder;
