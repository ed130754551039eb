//! A pool of workers in `[supervisors.*]`.

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Supervisor {
    #[serde(deserialize_with = "super::config::one_or_list")]
    pub queue: Vec<String>,
    pub connection: Option<String>,
    pub min_processes: Option<usize>,
    pub max_processes: Option<usize>,
}

impl Supervisor {
    /// The key at fault and what is wrong with it.
    pub(super) fn check(&self) -> Result<(), (&'static str, String)> {
        match (self.min_processes, self.max_processes) {
            (Some(min), Some(max)) if min > max => {
                Err(("min_processes", "`min_processes` is above `max_processes`".into()))
            }
            _ => Ok(()),
        }
    }
}
