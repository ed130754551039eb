//! Batches that wait for members that no queue has.

use super::findings::{Findings, Level};
use super::tally::several;
use crate::core::ledger::Batch;
use crate::core::payload::Name;
use crate::core::store::Store;
use anyhow::Result;
use indexmap::IndexMap;

const MOST_WATCHED: usize = 10_000;
const MOST_REPORTED: usize = 20;

/// The newest unfinished batches, as they were before the queues were read, less those with a member there.
#[derive(Default)]
pub struct Unfinished(IndexMap<Name, Batch>);

impl Unfinished {
    pub fn read(store: &Store) -> Result<Self> {
        let mut batches = IndexMap::new();
        store.ledger.batches.each(None, |batch| {
            // Laravel does not count the members of a cancelled batch that skip themselves.
            if !batch.state.is_at_rest() && (batch.connection.is_some() || batch.state.finished_at.is_none()) {
                batches.insert(batch.id.clone(), batch);
            }
            Ok(batches.len() < MOST_WATCHED)
        })?;
        Ok(Self(batches))
    }

    pub fn note_member(&mut self, batch: &str) {
        self.0.swap_remove(batch);
    }

    pub fn check(&self, store: &Store, findings: &mut Findings) -> Result<()> {
        for Batch { id, name, state, connection, .. } in self.0.values().take(MOST_REPORTED) {
            // One that has moved on had members after all, which ended while we read.
            if store.ledger.batches.find(id)?.is_some_and(|now| now.state == *state) {
                let lost = several((state.pending - state.stuck) as u64, "job");
                // The members of Laravel's may be on a connection that we cannot read.
                let level = if connection.is_some() { Level::Problem } else { Level::Warning };
                let message = format!("the batch `{name}` waits for {lost} that no queue has");
                let cure = format!("end it with `claimtag batch:cancel {id}`, and dispatch that work again");
                findings.add(level, "stuck-batch", message, cure);
            }
        }
        Ok(())
    }
}
