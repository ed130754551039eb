//! Flags and locks, under the keys and in the form that Laravel's cache gives them.

use crate::core::clock::Seconds;
use crate::core::payload::Lock;
use anyhow::Result;

/// Laravel's idea of for ever.
pub const FOREVER: Seconds = 315_360_000;

pub const RESTART: &str = "illuminate:queue:restart";
pub const ALL_PAUSED: &str = "illuminate:queues:paused";
pub const UNIQUE_PREFIX: &str = "laravel_unique_job:";

pub fn paused_key(connection: &str, queue: &str) -> String {
    format!("illuminate:queue:paused:{connection}:{queue}")
}

pub fn cancel_key(uuid: &str) -> String {
    format!("claimtag:cancel:{uuid}")
}

pub fn exceptions_key(uuid: &str) -> String {
    format!("job-exceptions:{uuid}")
}

pub fn overlap_key(class: &str, id: &str) -> String {
    format!("laravel-queue-overlap:{class}:{id}")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flag {
    True,
    Number(i64),
}

impl Flag {
    pub fn to_php(self) -> String {
        match self {
            Self::True => "b:1;".into(),
            Self::Number(number) => format!("i:{number};"),
        }
    }

    /// Any value but a number or false counts as true.
    pub fn from_php(text: &str) -> Option<Self> {
        match text.strip_prefix("i:").and_then(|rest| rest.strip_suffix(';')).unwrap_or(text).parse() {
            Ok(number) => Some(Self::Number(number)),
            Err(_) => (!matches!(text, "b:0;" | "N;")).then_some(Self::True),
        }
    }
}

/// Keys come and go without the store's prefix.
pub trait Cache {
    fn get(&self, keys: &[String]) -> Result<Vec<Option<Flag>>>;
    fn put(&self, key: &str, value: Flag, lifetime: Seconds) -> Result<()>;
    fn forget(&self, key: &str) -> Result<()>;

    /// Takes a lock that is free, expired or already this owner's. Otherwise returns who has it.
    fn lock(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>>;
    fn holder(&self, key: &str) -> Result<Option<String>>;
    /// Makes a lock that is still held last at least this much longer.
    fn extend(&self, lock: &Lock, lifetime: Seconds) -> Result<()>;
    fn unlock(&self, lock: &Lock) -> Result<()>;
    /// The live locks whose keys start with `prefix`, where the store can list them.
    fn locks(&self, prefix: &str) -> Result<Vec<Lock>>;
}
