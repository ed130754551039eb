//! Counts jobs by kind, in bounded memory.

use indexmap::IndexMap;

const MOST_KINDS: usize = 20;
const OTHERS: &str = "(others)";

/// Per kind, how many there are and the first one's description.
#[derive(Default)]
pub struct Tally(IndexMap<String, (u64, String)>);

pub struct Kind<'t> {
    pub name: &'t str,
    pub count: u64,
    pub example: &'t str,
}

impl Tally {
    pub fn add(&mut self, kind: &str, example: impl FnOnce() -> String) {
        let kind = if self.0.len() < MOST_KINDS || self.0.contains_key(kind) { kind } else { OTHERS };
        match self.0.get_mut(kind) {
            Some((count, _)) => *count += 1,
            None => drop(self.0.insert(kind.into(), (1, example()))),
        }
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind<'_>> {
        self.0.iter().map(|(name, (count, example))| Kind { name, count: *count, example })
    }
}

/// `1 job`, `2 jobs`.
pub fn several(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
