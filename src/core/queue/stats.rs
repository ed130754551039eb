//! How one queue stands.

use crate::core::clock::Seconds;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueStats {
    pub ready: u64,
    pub delayed: u64,
    /// Reserved, whether or not the reservation is still being renewed.
    pub running: u64,
    pub oldest_ready_since: Option<Seconds>,
}

impl QueueStats {
    pub fn size(&self) -> u64 {
        self.ready + self.delayed + self.running
    }
}
