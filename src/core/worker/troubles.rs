//! Kinds of job that are held back for a while, because trying each in turn would only burn through the backlog.

use crate::core::payload::Name;
use crate::core::queue::Hold;
use foldhash::HashMap;

const FIRST_WAIT_MS: i64 = 500;
const LONGEST_WAIT_MS: i64 = 10_000;

#[derive(Default)]
pub struct Troubles(HashMap<String, Trouble>);

struct Trouble {
    wait: i64,
    /// `None` holds them for as long as this worker runs.
    until: Option<i64>,
    is_over: bool,
}

impl Troubles {
    /// Holds the jobs of this file, for longer each time.
    pub fn add(&mut self, file: &str, now: i64, is_for_good: bool) {
        let trouble =
            self.0.entry(file.into()).or_insert(Trouble { wait: FIRST_WAIT_MS / 2, until: None, is_over: true });
        if std::mem::take(&mut trouble.is_over) {
            trouble.wait = (trouble.wait * 2).min(LONGEST_WAIT_MS);
            trouble.until = Some(now + trouble.wait);
        }
        trouble.until = trouble.until.filter(|_| !is_for_good);
    }

    pub fn clear(&mut self, file: &str) {
        if self.0.get(file).is_some_and(|trouble| trouble.is_over) {
            self.0.remove(file);
        }
    }

    /// Lets the jobs whose wait is over be tried again.
    pub fn expire(&mut self, now: i64) {
        self.0.values_mut().for_each(|trouble| trouble.is_over |= trouble.until.is_some_and(|until| now >= until));
    }

    pub fn hold(&self, file: &str) -> Option<Hold> {
        let trouble = self.0.get(file).filter(|trouble| !trouble.is_over)?;
        Some(
            trouble
                .until
                .map_or(Hold::NoHandler, |until| Hold::Gate { name: Name::from(format!("trouble:{file}")), until }),
        )
    }
}
