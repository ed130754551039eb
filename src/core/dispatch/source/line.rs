//! One job's worth of a source.

use crate::core::payload::Data;

/// The values that one line gives, in the order of `Plan::arguments`.
#[derive(Default)]
pub struct Line {
    pub number: Option<u64>,
    pub values: Vec<Option<Data>>,
    pub(super) bytes: usize,
}
