//! Rate limits.

use crate::core::clock;
use serde::Deserialize;
use std::time::Duration;

/// So many starts in any stretch of that length.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Limit {
    pub starts: u32,
    pub window: Duration,
}

impl Limit {
    /// How long a start counts for, in milliseconds. We record a start when the job is reserved, and its handler
    /// begins a varying time later; the margin keeps the handlers themselves within the limit.
    pub fn memory_ms(&self) -> i64 {
        (self.window + (self.window / 10).clamp(Duration::from_millis(50), Duration::from_secs(1))).as_millis() as i64
    }
}

impl TryFrom<String> for Limit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let limit = text.split_once('/').and_then(|(starts, window)| {
            let window =
                clock::parse_duration(window).or_else(|_| clock::parse_duration(&format!("1{}", window.trim())));
            Some(Self { starts: starts.trim().parse().ok()?, window: window.ok()? })
        });
        limit
            .filter(|limit| limit.starts > 0 && !limit.window.is_zero())
            .ok_or(format!("`{text}` is not a limit: write one such as \"60/1m\""))
    }
}
