//! A pool of workers in `[supervisors.*]`.

use super::is_queue_name;
use super::toml_file::{Span, one_or_list};
use serde::{Deserialize, Deserializer};
use std::time::Duration;

const GROW_AFTER: Duration = Duration::from_secs(1);
const SHRINK_AFTER: Duration = Duration::from_secs(30);
/// The limit of `queue:work -j`.
const MOST_JOBS: u32 = 250;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Supervisor {
    #[serde(deserialize_with = "queue_names")]
    pub queue: Vec<String>,
    pub connection: Option<String>,
    min_processes: Option<u32>,
    max_processes: Option<u32>,
    grow_after: Option<Span>,
    shrink_after: Option<Span>,

    name: Option<String>,
    jobs: Option<u32>,
    tries: Option<u32>,
    #[serde(deserialize_with = "one_or_list")]
    backoff: Vec<Span>,
    timeout: Option<Span>,
    memory: Option<u32>,
    sleep: Option<Span>,
    rest: Option<Span>,
    max_jobs: Option<u32>,
    max_time: Option<Span>,
    force: bool,
}

/// A list, or one text with commas as `--queue` takes it.
fn queue_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let written: Vec<String> = one_or_list(deserializer)?;
    Ok(written.iter().flat_map(|names| names.split(',')).map(|name| name.trim().into()).collect())
}

impl Supervisor {
    /// Carries the text of the last `claimtag.toml` that loaded from a supervisor to its workers.
    pub const LAST_GOOD_VARIABLE: &str = "CLAIMTAG_LAST_GOOD_CONFIG";

    pub fn min_processes(&self) -> usize {
        self.min_processes.unwrap_or(1) as usize
    }

    pub fn max_processes(&self) -> usize {
        self.max_processes.map_or(self.min_processes().max(1), |max| max as usize)
    }

    pub fn grow_after(&self) -> Duration {
        self.grow_after.map_or(GROW_AFTER, |span| span.0)
    }

    pub fn shrink_after(&self) -> Duration {
        self.shrink_after.map_or(SHRINK_AFTER, |span| span.0)
    }

    /// What follows `queue:work` for a worker of the pool of this name.
    pub fn work_arguments(&self, pool: &str) -> Vec<String> {
        let duration = |span: &Span| format!("{}ms", span.0.as_millis());
        let number = |number: Option<u32>| number.map(|number| number.to_string());
        let list = |items: &[String]| (!items.is_empty()).then(|| items.join(","));
        let options = [
            ("name", Some(self.name.as_deref().unwrap_or(pool).to_owned())),
            ("queue", list(&self.queue)),
            ("jobs", number(self.jobs)),
            ("tries", number(self.tries)),
            ("backoff", list(&self.backoff.iter().map(duration).collect::<Vec<_>>())),
            ("timeout", self.timeout.as_ref().map(duration)),
            ("memory", number(self.memory)),
            ("sleep", self.sleep.as_ref().map(duration)),
            ("rest", self.rest.as_ref().map(duration)),
            ("max-jobs", number(self.max_jobs)),
            ("max-time", self.max_time.as_ref().map(duration)),
        ];
        let options = options.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        self.connection.clone().into_iter().chain(options).chain(self.force.then(|| "--force".into())).collect()
    }

    /// The key at fault and what is wrong with it.
    pub(super) fn check(&self) -> Result<(), (&'static str, String)> {
        if self.max_processes == Some(0) {
            Err(("max_processes", "`max_processes` must be at least 1: remove the pool to run none".into()))
        } else if self.min_processes() > self.max_processes() {
            Err(("min_processes", "`min_processes` is above `max_processes`: lower the one or raise the other".into()))
        } else if self.jobs.is_some_and(|jobs| !(1..=MOST_JOBS).contains(&jobs)) {
            Err(("jobs", format!("`jobs` must be from 1 to {MOST_JOBS}")))
        } else if let Some(name) = self.queue.iter().find(|name| !is_queue_name(name)) {
            Err(("queue", format!("`{name}` cannot name a queue: use 1 to 255 characters")))
        } else {
            Ok(())
        }
    }
}
