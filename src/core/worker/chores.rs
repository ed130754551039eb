//! What a worker finishes on behalf of others: dead workers' jobs, the outbox and the `failed` commands in it.

use crate::core::commit::{Committer, Remainder};
use crate::core::coord::Roster;
use crate::core::ledger::{OutboxEntry, Owed};
use crate::core::payload::Name;
use crate::core::rules::{Key, Sightings};
use crate::core::upkeep::{Reaper, Witness};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

pub struct Chores {
    worker: String,
    reaper: Reaper,
    /// The outbox entry of each `failed` command that has been handed to the machine.
    commands: BTreeMap<Key, Name>,
    /// Entries whose commands have run, and are yet to be removed.
    run: Vec<Name>,
    /// Entries whose job files are not here.
    declined: BTreeSet<Name>,
    pub is_anything_left: bool,
    pub refusal: Option<anyhow::Error>,
}

impl Chores {
    pub fn new(worker: &str, sightings: Sightings) -> Self {
        let (worker, reaper, commands, declined) = (worker.into(), Reaper(sightings), BTreeMap::new(), BTreeSet::new());
        Self { worker, reaper, commands, run: Vec::new(), declined, is_anything_left: false, refusal: None }
    }

    /// Returns whether it freed any job.
    pub fn reap(&mut self, committer: &Committer, roster: &dyn Roster, witness: &dyn Witness) -> Result<bool> {
        let reaped = self.reaper.reap(roster, witness, &self.worker, committer.broker.now())?;
        self.is_anything_left = reaped.has_suspects;
        Ok(reaped.has_freed)
    }

    /// Takes the `failed` commands of these keys out of the outbox, now or at a later call.
    pub fn settle(&mut self, committer: &Committer, keys: &[Key]) -> Result<()> {
        self.run.extend(keys.iter().filter_map(|key| self.commands.remove(key)));
        if !self.run.is_empty() {
            committer.ledger.settle(&self.run)?;
            self.run.clear();
        }
        Ok(())
    }

    /// Finishes what the outbox holds, and offers `adopt` each `failed` command that is ours or nobody's. That returns
    /// the command's key if it can be run here. Returns whether jobs may have been pushed.
    pub fn finish_outbox(
        &mut self,
        committer: &Committer,
        roster: &dyn Roster,
        mut adopt: impl FnMut(Owed) -> Result<Option<Key>>,
    ) -> Result<bool> {
        let Remainder { commands: mut entries, is_left, has_paid, refusal } = committer.finish_outbox(&self.worker)?;
        (self.is_anything_left, self.refusal) = (self.is_anything_left || is_left, refusal);
        entries.retain(|it| {
            !(self.declined.contains(&it.id)
                || self.run.contains(&it.id)
                || self.commands.values().any(|id| *id == it.id))
        });
        // Read after the entries, so that no owner of theirs can be too new to be in it.
        let workers = if entries.iter().all(|it| it.owner == self.worker) { Vec::new() } else { roster.workers()? };
        for entry in
            entries.iter().filter(|it| it.owner == self.worker || workers.iter().all(|other| other.id != it.owner))
        {
            let Some(owed) = committer.ledger.take_over(entry, &self.worker)? else { continue };
            match adopt(owed)? {
                Some(key) => drop(self.commands.insert(key, entry.id.clone())),
                None => {
                    committer.ledger.take_over(&OutboxEntry { owner: Name::new(&self.worker), ..entry.clone() }, "")?;
                    self.declined.insert(entry.id.clone());
                }
            }
        }
        Ok(has_paid)
    }
}
