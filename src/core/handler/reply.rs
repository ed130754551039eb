//! One line from a `serve` handler.

use crate::core::clock::{self, Seconds};
use crate::core::payload::Name;
use anyhow::{Result, anyhow};
use serde::Deserialize;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Done,
    Error,
    Fail,
    Release,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub uuid: Option<Name>,
    pub status: Option<Status>,
    pub message: Option<String>,
    after: Option<f64>,
    /// What the job printed, for a handler that has several in hand and so cannot use its own stdout for that.
    pub output: Option<String>,
    /// The handler will take no more jobs.
    pub exiting: bool,

    // The rest come from the PHP handler.
    pub ready: Option<serde_json::Value>,
    pub discarded: Option<String>,
    pub warning: Option<String>,
    pub untried: bool,
}

impl Reply {
    pub fn parse(line: &[u8]) -> Result<Self> {
        let malformed = |problem: String| {
            let start = String::from_utf8_lossy(&line[..line.len().min(200)]);
            anyhow!(
                "malformed reply on descriptor 3 ({problem}): `{}`; write one line such as {{\"uuid\":\"...\",\"status\":\"done\"}}",
                start.trim()
            )
        };
        // serde would also take a list, field by field.
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err(malformed("not a JSON object".into()));
        }
        let reply: Self = serde_json::from_slice(line).map_err(|error| malformed(error.to_string()))?;
        if reply.status.is_none() && reply.ready.is_none() { Err(malformed("no `status`".into())) } else { Ok(reply) }
    }

    pub fn after(&self) -> Option<Seconds> {
        self.after.map(|seconds| clock::whole_seconds(Duration::from_secs_f64(seconds.clamp(0.0, 1e9))))
    }
}
