//! The worker's slots, and how many jobs each can take.

use crate::core::payload::Name;
use foldhash::HashMap;

/// About how much one slot holds, whatever its `prefetch`. The worker keeps each job four times over.
const MOST_BYTES: usize = 8 << 20;
const LARGEST_GROUP: usize = 512;
const MOST_UNRUN: usize = 64;

/// How the jobs of a kind share a slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// A process that takes up to so many at once.
    Process(usize),
    /// Statements. With `true`, several can share a transaction with their ends.
    Statements(bool),
    /// It ends without running.
    Unrun,
}

#[derive(Clone, Default)]
pub struct Room {
    slots: Vec<Slot>,
    depths: HashMap<Name, Depth>,
    /// How many more jobs may be taken in all.
    budget: usize,
    /// How many jobs the last free slot had room for.
    appetite: usize,
}

#[derive(Clone, Default)]
struct Slot {
    /// The kind and the style of the jobs in it, while more may join them.
    open_to: Option<(Name, Style)>,
    jobs: usize,
    most: usize,
}

/// What a kind's recent jobs say of the next.
#[derive(Clone, Copy, Default)]
struct Depth {
    /// Of a request with its rows, inclining to the largest. 0 until one has been sent.
    bytes: usize,
    /// How many more go one at a time, so that the one that crashed a process takes the blame alone.
    singly: usize,
    /// How many statements are likely to end together in a few milliseconds.
    group: usize,
}

impl Room {
    pub fn new(slots: usize) -> Self {
        Self { slots: vec![Slot::default(); slots], appetite: 1, ..Self::default() }
    }

    fn most(&self, kind: &str, style: Style, bytes: usize) -> usize {
        let depth = self.depths.get(kind).copied().unwrap_or_default();
        let most = match style {
            Style::Process(prefetch) if depth.singly == 0 && depth.bytes > 0 => prefetch,
            Style::Statements(true) => depth.group,
            Style::Unrun => MOST_UNRUN,
            _ => 1,
        };
        most.min(MOST_BYTES / bytes.max(depth.bytes).max(1)).max(1)
    }

    fn spare(slot: &Slot) -> usize {
        slot.open_to.as_ref().map_or(0, |_| slot.most.saturating_sub(slot.jobs))
    }

    /// About how many more jobs it could take.
    pub fn count(&self) -> usize {
        let room = |slot: &Slot| if slot.jobs == 0 { self.appetite } else { Self::spare(slot) };
        self.slots.iter().map(room).sum::<usize>().min(self.budget)
    }

    pub fn has_any(&self) -> bool {
        self.slots.iter().any(|slot| slot.jobs == 0 || Self::spare(slot) > 0)
    }

    pub fn with_budget(&self, budget: usize) -> Self {
        Self { budget, ..self.clone() }
    }

    pub fn free_slot(&self) -> Option<usize> {
        self.slots.iter().position(|slot| slot.jobs == 0)
    }

    pub fn find(&self, kind: &str, style: Style) -> Option<usize> {
        let has_room = |slot: &Slot| {
            Self::spare(slot) > 0
                && slot
                    .open_to
                    .as_ref()
                    .is_some_and(|(own, its)| *its == style && (own == kind || style == Style::Unrun))
        };
        let shared =
            || (0..self.slots.len()).filter(|at| has_room(&self.slots[*at])).min_by_key(|at| self.slots[*at].jobs);
        // Processes work side by side, while statements gain from one commit.
        let found = match style {
            Style::Process(_) => self.free_slot().or_else(shared),
            _ => shared().or_else(|| self.free_slot()),
        };
        found.filter(|_| self.budget > 0)
    }

    pub fn take(&mut self, at: usize, kind: &Name, style: Style, bytes: usize) {
        let (most, slot) = (self.most(kind, style, bytes), &mut self.slots[at]);
        if slot.jobs == 0 {
            (slot.open_to, slot.most, self.appetite) = (Some((kind.clone(), style)), most, most);
        }
        (slot.jobs, slot.most, self.budget) = (slot.jobs + 1, slot.most.min(most), self.budget.saturating_sub(1));
    }

    /// Nothing joins a group once it has begun.
    pub fn close_groups(&mut self) {
        self.slots
            .iter_mut()
            .for_each(|slot| _ = slot.open_to.take_if(|(_, style)| !matches!(style, Style::Process(_))));
    }

    pub fn leave(&mut self, at: usize) {
        self.slots[at].jobs -= 1;
        if self.slots[at].jobs == 0 {
            self.slots[at].open_to = None;
        }
    }

    /// `is_put_back` says that the job's process ended over another.
    pub fn note_end(&mut self, kind: &Name, is_put_back: bool) {
        let depth = self.depths.entry(kind.clone()).or_default();
        depth.singly = if is_put_back { depth.singly.max(1) + 1 } else { depth.singly.saturating_sub(1) };
        self.resize(kind);
    }

    pub fn note_size(&mut self, kind: &Name, bytes: usize) {
        let depth = self.depths.entry(kind.clone()).or_default();
        depth.bytes = bytes.max(depth.bytes - depth.bytes / 16);
        self.resize(kind);
    }

    /// Groups grow with each job that ends soon after it was reserved, and shrink with any other.
    pub fn note_group(&mut self, kind: &Name, is_quick: bool) {
        let depth = self.depths.entry(kind.clone()).or_default();
        depth.group = if is_quick { (depth.group.max(1) + 1).min(LARGEST_GROUP) } else { depth.group * 15 / 16 };
    }

    fn resize(&mut self, kind: &Name) {
        for at in 0..self.slots.len() {
            if let Some((_, style @ Style::Process(2..))) =
                self.slots[at].open_to.clone().filter(|(own, _)| own == kind)
            {
                self.slots[at].most = self.most(kind, style, 0);
            }
        }
    }
}
