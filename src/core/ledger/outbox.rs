//! Work that a commit in the ledger has promised, and that anybody may finish after a crash.

use crate::core::clock::Seconds;
use crate::core::payload::Name;
use crate::core::rules::NewJob;
use anyhow::Result;
use base64::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct OutboxEntry {
    pub id: Name,
    pub kind: OwedKind,
    /// The worker that means to finish it.
    pub owner: Name,
    pub created_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwedKind {
    Effects,
    Withdrawal,
    FailedCommand,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owed {
    /// Jobs to push, and locks to free, each a key and an owner.
    Effects {
        push: Vec<StoredJob>,
        unlock: Vec<(String, Option<String>)>,
    },
    /// A batch counts so many jobs that were on their way to the broker, and must not if they never arrived.
    Withdrawal {
        batch: Name,
        count: i64,
        is_new: bool,
    },
    FailedCommand {
        job: StoredJob,
        uuid: Name,
        attempts: u32,
        error: String,
    },
}

/// A payload need not be text, so it is kept in base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredJob {
    queue: Name,
    payload: String,
    created_at: Seconds,
    available_at: Seconds,
}

impl OwedKind {
    pub(super) const NAMES: [(Self, &str); 3] =
        [(Self::Effects, "effects"), (Self::Withdrawal, "withdrawal"), (Self::FailedCommand, "failed_command")];
}

impl Owed {
    pub fn kind(&self) -> OwedKind {
        match self {
            Self::Effects { .. } => OwedKind::Effects,
            Self::Withdrawal { .. } => OwedKind::Withdrawal,
            Self::FailedCommand { .. } => OwedKind::FailedCommand,
        }
    }
}

impl StoredJob {
    pub fn new(job: &NewJob) -> Self {
        let NewJob { queue, payload, created_at, available_at } = job.clone();
        Self { queue, payload: BASE64_STANDARD.encode(payload), created_at, available_at }
    }

    pub fn to_job(&self) -> Result<NewJob> {
        let Self { queue, payload, created_at, available_at } = self;
        Ok(NewJob::new(queue, BASE64_STANDARD.decode(payload)?, *created_at, available_at - created_at))
    }
}
