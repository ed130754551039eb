//! Kinds of job that are held back for a while, because trying each in turn would only burn through the backlog.

use crate::core::payload::Name;
use std::collections::BTreeMap;
use std::time::Duration;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Troubles(BTreeMap<Name, Trouble>);

struct Trouble {
    wait: Duration,
    /// `None` once it is over.
    until: Option<Duration>,
}

impl Troubles {
    /// Holds the jobs of this kind, for longer each time.
    pub fn add(&mut self, kind: Name, now: Duration, is_for_good: bool) {
        let trouble = self.0.entry(kind).or_insert(Trouble { wait: FIRST_WAIT / 2, until: None });
        if trouble.until.is_none() {
            trouble.wait = (trouble.wait * 2).min(LONGEST_WAIT);
        }
        trouble.until = Some(if is_for_good { Duration::MAX } else { trouble.until.unwrap_or(now + trouble.wait) });
    }

    pub fn clear(&mut self, kind: &str) {
        if self.0.get(kind).is_some_and(|trouble| trouble.until.is_none()) {
            self.0.remove(kind);
        }
    }

    /// Lets the jobs whose wait is over be tried again, and returns whether there are any.
    pub fn expire(&mut self, now: Duration) -> bool {
        self.0.values_mut().filter_map(|trouble| trouble.until.take_if(|until| now >= *until)).count() > 0
    }

    pub fn held(&self) -> Vec<Name> {
        self.0.iter().filter(|(_, trouble)| trouble.until.is_some()).map(|(kind, _)| kind.clone()).collect()
    }

    pub fn will_end(&self) -> bool {
        self.0.values().any(|trouble| trouble.until.is_some_and(|until| until < Duration::MAX))
    }
}
