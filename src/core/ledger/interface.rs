//! The ledger as the committer writes to it.

use super::outbox::{OutboxEntry, Owed};
use crate::core::payload::Name;
use crate::core::rules::{BatchStep, Job, NewJob};
use crate::core::transaction::Transactions;
use anyhow::Result;

pub trait Ledger {
    fn transactions(&self) -> &dyn Transactions;
    fn now_ms(&self) -> i64;

    fn record_failures(&self, failures: &[Failure]) -> Result<()>;
    fn forget_failures(&self, ids: &[i64]) -> Result<()>;
    /// Moves a batch on by these steps, each with the uuid of its job.
    fn advance_batch(&self, id: &str, steps: &[(&str, BatchStep)]) -> Result<Advanced>;
    fn forget_batch(&self, id: &str) -> Result<()>;

    /// Writes each receipt whose key is free, and returns what the others hold. It waits for any transaction that is
    /// writing the same key.
    fn take_receipts(&self, receipts: &[(Name, Receipt)]) -> Result<Vec<Option<Receipt>>>;
    /// Removes a receipt of format 0.1, which is under a batch member's uuid and lists the callbacks that it earned.
    fn take_receipt_of_0_1(&self, uuid: &str) -> Result<Option<(Receipt, Vec<NewJob>)>>;
    fn discard_receipts(&self, keys: &[Name]) -> Result<()>;

    fn owe(&self, entry: &OutboxEntry, owed: &Owed) -> Result<()>;
    /// The oldest entries for this ledger's connection.
    fn outbox(&self) -> Result<Vec<OutboxEntry>>;
    /// Makes an entry `owner`'s and returns what it owes, unless it is gone or has changed hands since it was read.
    fn take_over(&self, entry: &OutboxEntry, owner: &str) -> Result<Option<Owed>>;
    /// Removes entries from the outbox, and counts them.
    fn settle(&self, ids: &[Name]) -> Result<u64>;
}

pub struct Failure<'f> {
    pub job: &'f Job,
    pub uuid: &'f str,
    pub error: &'f str,
}

#[derive(Default)]
pub struct Advanced {
    /// The callbacks that it earned.
    pub earned: Vec<NewJob>,
    pub is_just_cancelled: bool,
}

/// Says that a job's end is in the ledger, while the job itself may still be in another store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Receipt {
    Done,
    Discarded,
    Failed,
}
