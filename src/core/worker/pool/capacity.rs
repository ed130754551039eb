//! How many more jobs a pool can take.

use super::Pool;
use crate::core::project::JobFile;
use crate::core::worker::{Task, runner::Runner};
use std::rc::Rc;

/// About how much a handler is sent ahead, whatever its `prefetch`. The worker holds each job four times over.
const MOST_AHEAD_BYTES: usize = 8 << 20;

/// It mirrors the choices that `Pool::start` will make.
pub struct Capacity {
    free: usize,
    spare: Vec<(Rc<JobFile>, usize)>,
    wary: Vec<String>,
    appetite: usize,
    sizes: Sizes,
}

/// Per job file with `prefetch`, the size of its recent requests, inclining to the largest. A job's rows are read
/// after it is taken, so these must say how large the next will be.
#[derive(Clone, Default)]
pub struct Sizes(Vec<(Rc<JobFile>, usize)>);

impl Sizes {
    pub fn note(&mut self, file: &Rc<JobFile>, bytes: usize) {
        if let Some((_, recent)) = self.0.iter_mut().find(|(known, _)| Rc::ptr_eq(known, file)) {
            *recent = bytes.max(*recent - *recent / 16);
        } else {
            self.0.retain(|(known, _)| known.name != file.name);
            self.0.push((file.clone(), bytes));
        }
    }

    /// How many jobs of this file, and of at least this size, may be in hand.
    fn most_ahead(&self, file: &Rc<JobFile>, at_least: usize) -> usize {
        let recent = self.0.iter().find(|(known, _)| Rc::ptr_eq(known, file));
        recent.map_or(1, |(_, bytes)| (MOST_AHEAD_BYTES / at_least.max(*bytes)).max(1))
    }
}

/// A job that waits for a gate must start as soon as it has passed it.
fn prefetch(file: &JobFile, is_wary: bool) -> usize {
    if is_wary || file.rate_limit.is_some() || file.without_overlapping.is_some() { 1 } else { file.prefetch }
}

impl Capacity {
    pub fn room(&self) -> usize {
        self.free * self.appetite + self.spare.iter().map(|(_, spare)| spare).sum::<usize>()
    }

    pub fn has_free_slot(&self) -> bool {
        self.free > 0
    }

    pub fn fits(&self, task: &Task) -> bool {
        self.free > 0 || self.spare.iter().any(|(file, spare)| *spare > 0 && Rc::ptr_eq(file, &task.file))
    }

    pub fn expect(&mut self, per_slot: usize) {
        self.appetite = per_slot;
    }

    pub fn take(&mut self, task: &Task) {
        let most = self.sizes.most_ahead(&task.file, task.job.payload.len());
        if self.free > 0 {
            self.free -= 1;
            self.appetite = prefetch(&task.file, self.wary.contains(&task.file.name)).min(most);
            self.spare.extend((self.appetite > 1).then(|| (task.file.clone(), self.appetite - 1)));
        } else if let Some((_, spare)) =
            self.spare.iter_mut().find(|(file, spare)| *spare > 0 && Rc::ptr_eq(file, &task.file))
        {
            *spare = most.min(*spare) - 1;
        }
    }
}

impl Pool {
    pub fn capacity(&self) -> Capacity {
        let working = self.runners.iter().filter(|runner| runner.is_open() && !runner.tasks.is_empty());
        let spare = |runner: &Runner| {
            let most = prefetch(&runner.file, self.wary.contains_key(&runner.file.name))
                .min(self.sizes.most_ahead(&runner.file, 1));
            most.saturating_sub(runner.tasks.len())
        };
        Capacity {
            free: self.free_slots(),
            spare: working
                .filter(|runner| spare(runner) > 0)
                .map(|runner| (runner.file.clone(), spare(runner)))
                .collect(),
            wary: self.wary.keys().cloned().collect(),
            appetite: self.appetite,
            sizes: self.sizes.clone(),
        }
    }

    pub fn remember(&mut self, capacity: &Capacity) {
        self.appetite = capacity.appetite;
    }
}
