//! How many more jobs a pool can take.

use super::Pool;
use crate::core::project::JobFile;
use crate::core::worker::{Task, runner::Runner};
use std::rc::Rc;

/// It mirrors the choices that `Pool::start` will make.
pub struct Capacity {
    free: usize,
    spare: Vec<(Rc<JobFile>, usize)>,
    wary: Vec<String>,
    appetite: usize,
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
        if self.free > 0 {
            self.free -= 1;
            self.appetite = prefetch(&task.file, self.wary.contains(&task.file.name));
            self.spare.extend((self.appetite > 1).then(|| (task.file.clone(), self.appetite - 1)));
        } else if let Some((_, spare)) =
            self.spare.iter_mut().find(|(file, spare)| *spare > 0 && Rc::ptr_eq(file, &task.file))
        {
            *spare -= 1;
        }
    }
}

impl Pool {
    pub fn capacity(&self) -> Capacity {
        let working = self.runners.iter().filter(|runner| runner.is_open() && !runner.tasks.is_empty());
        let spare = |runner: &Runner| {
            prefetch(&runner.file, self.wary.contains_key(&runner.file.name)).saturating_sub(runner.tasks.len())
        };
        Capacity {
            free: self.free_slots(),
            spare: working
                .filter(|runner| spare(runner) > 0)
                .map(|runner| (runner.file.clone(), spare(runner)))
                .collect(),
            wary: self.wary.keys().cloned().collect(),
            appetite: self.appetite,
        }
    }

    pub fn remember(&mut self, capacity: &Capacity) {
        self.appetite = capacity.appetite;
    }
}
