//! When a pool grows or shrinks, and how long a dead worker's place stays empty. Pure.

use crate::core::clock::{self, Seconds};
use crate::core::project::Supervisor;
use std::time::Duration;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Load {
    pub size: usize,
    pub waited: Option<Seconds>,
    /// Every worker has its hands full, so that one more would help. A job that waits beside an idle worker is
    /// throttled or has no handler.
    pub is_saturated: bool,
}

impl Load {
    pub fn is_pressing(&self, settings: &Supervisor) -> bool {
        let patience = clock::whole_seconds(settings.grow_after());
        self.waited.is_some_and(|waited| self.size == 0 || self.is_saturated && waited >= patience)
    }

    /// The size to have, when the load has not been pressing for `calm_for`.
    pub fn wanted_size(&self, settings: &Supervisor, calm_for: Duration) -> usize {
        let wanted = if self.is_pressing(settings) {
            self.size + (self.size / 2).max(1)
        } else if calm_for >= settings.shrink_after() {
            self.size.saturating_sub(1).max(self.waited.is_some().into())
        } else {
            self.size
        };
        wanted.clamp(settings.min_processes(), settings.max_processes())
    }
}

/// The wait after so many deaths in a row.
pub fn backoff(deaths: u32) -> Duration {
    (FIRST_BACKOFF * (1 << deaths.saturating_sub(1).min(16))).min(LONGEST_BACKOFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_follows_the_wait_within_its_bounds() {
        let settings = toml::from_str("min_processes = 0\nmax_processes = 5\ngrow_after = 2").unwrap();
        let size = |size, waited, is_saturated, calm_for| {
            Load { size, waited, is_saturated }.wanted_size(&settings, Duration::from_secs(calm_for))
        };
        assert_eq!(size(0, Some(0), false, 0), 1);
        assert_eq!(size(1, Some(1), true, 0), 1);
        assert_eq!(size(1, Some(2), true, 0), 2);
        assert_eq!(size(4, Some(9), true, 0), 5);
        assert_eq!(size(2, Some(9), false, 29), 2);
        assert_eq!(size(2, Some(9), false, 30), 1);
        assert_eq!(size(1, Some(9), false, 30), 1);
        assert_eq!(size(1, None, false, 30), 0);
    }

    #[test]
    fn the_backoff_doubles_up_to_a_limit() {
        assert_eq!([1, 2, 3, 99].map(|deaths| backoff(deaths).as_millis()), [250, 500, 1000, 30_000]);
    }
}
