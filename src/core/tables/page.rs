//! How many jobs to read at once, for work that must pause between reads.

use anyhow::Result;

const FIRST_JOBS: usize = 8;
const MOST_JOBS: usize = 1000;
const MOST_BYTES: usize = 8 << 20;

/// A server sends all that it was asked for, wanted or not, so each page asks for as many as the last one shows to fit.
pub struct Page {
    pub limit: usize,
    jobs: usize,
    bytes: usize,
}

impl Page {
    pub fn first() -> Self {
        Self { limit: FIRST_JOBS, jobs: 0, bytes: 0 }
    }

    pub fn add(&mut self, bytes: usize) {
        (self.jobs, self.bytes) = (self.jobs + 1, self.bytes + bytes);
    }

    pub fn has_room(&self) -> bool {
        self.jobs < self.limit && self.bytes < MOST_BYTES
    }

    /// `None` if the jobs ran out before this one was full.
    pub fn next(&self) -> Option<Self> {
        let fitting = MOST_BYTES / (self.bytes / self.jobs.max(1)).max(1);
        (!self.has_room()).then(|| Self { limit: fitting.min(self.limit * 8).clamp(1, MOST_JOBS), ..Self::first() })
    }
}

/// Hands `each` the items of a page until it returns false, and returns whether it wants more.
pub fn hand_over<T>(page: Vec<T>, each: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    page.into_iter().map(each).find(|goes_on| !matches!(goes_on, Ok(true))).unwrap_or(Ok(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_grow_until_their_jobs_fill_them() {
        let limits = |bytes| {
            let mut page = Page::first();
            [(); 4].map(|()| {
                while page.has_room() {
                    page.add(bytes);
                }
                page = page.next().unwrap();
                page.limit
            })
        };
        assert_eq!([600, 1 << 20, 64 << 20].map(limits), [[64, 512, 1000, 1000], [8; 4], [1; 4]]);
        assert!(Page::first().next().is_none());
    }
}
