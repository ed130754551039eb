//! Commits the ends of jobs.

use super::committer::{Committer, Recorded};
use crate::core::broker::{Change, Exchanged, Holder, Want};
use crate::core::coord::cache::{Flag, exceptions_key};
use crate::core::ledger::Receipt;
use crate::core::payload::Name;
use crate::core::rules::{Attempt, Decision, Effect, Ending, Job, Outcome, exception};
use crate::core::transaction::within;
use anyhow::{Result, ensure};
use compact_str::format_compact;

pub struct Ended {
    /// Its `lost` is of the endings.
    pub exchanged: Exchanged,
    pub recorded: Recorded,
}

/// Two jobs can carry one uuid, and a job gets a new id whenever it is queued again.
fn receipt_key(uuid: &str, job: &Job) -> Name {
    format_compact!("{}:{}", &uuid[..uuid.floor_char_boundary(64)], job.id)
}

fn receipt(ending: &Ending) -> (Name, Receipt) {
    let receipt = match ending.decision {
        Decision::Done => Receipt::Done,
        Decision::Discard(_) => Receipt::Discarded,
        _ => Receipt::Failed,
    };
    (receipt_key(&ending.attempt.uuid, &ending.attempt.job), receipt)
}

impl Committer {
    /// In an open transaction of the broker: ends these jobs unless they are no longer the holder's, and then offers
    /// what `want` asks for. `finish` must follow the commit. To repeat it after an error does no harm.
    pub fn end(&self, holder: Holder, endings: &[Ending], want: &Want) -> Result<Ended> {
        let mut recorded = if self.is_ledger_apart { self.record_ahead(holder, endings)? } else { Recorded::default() };
        self.change_distant_caches(holder, endings)?;

        let is_near = |effect: &Effect| match effect {
            Effect::FreeUnique(_) | Effect::FreeOverlap(_) if !self.are_locks_apart => true,
            effect => !self.is_ledger_apart && self.is_recorded(effect),
        };
        // What these push and free must be there for the offer.
        let has_near = endings.iter().flat_map(|ending| &ending.effects).any(is_near);
        let changes: Vec<_> = endings.iter().map(|ending| Change::End(&ending.attempt.job, &ending.end)).collect();
        let mut exchanged = self.broker.exchange(holder, &changes, &if has_near { Want::default() } else { *want })?;
        let ours = endings.iter().zip(&exchanged.lost).filter(|(_, is_lost)| !**is_lost).map(|(ending, _)| ending);
        if self.is_ledger_apart {
            // Whoever has a lost job now needs its receipt.
            recorded.receipts = ours.clone().filter(|it| self.needs_receipt(it)).map(|it| receipt(it).0).collect();
        } else if has_near {
            recorded = self.record(holder.id(), ours.clone().map(|it| (&*it.attempt, &it.effects[..])))?;
        }
        for effect in ours.flat_map(|ending| &ending.effects).filter(|_| !self.are_locks_apart) {
            if let Effect::FreeUnique(lock) | Effect::FreeOverlap(lock) = effect {
                self.locks.unlock(lock)?;
            }
        }
        if has_near && want.count > 0 {
            exchanged = Exchanged { lost: exchanged.lost, ..self.broker.exchange(holder, &[], want)? };
        }
        Ok(Ended { exchanged, recorded })
    }

    /// For a command: ends jobs from a page, unless they have changed since. Returns which were lost, and the batches
    /// that were cancelled.
    pub fn end_waiting(&self, endings: &[Ending]) -> Result<(Vec<bool>, Vec<Name>)> {
        let id = uuid::Uuid::new_v4().simple().to_string();
        let holder = Holder::Command(&id);
        // A link that is done must give way to the next, which only a worker can build.
        let is_done = |Ending { attempt, .. }: &Ending| {
            let may_be_done = attempt.links > 0 && attempt.job.reserved_at.is_some();
            Ok(may_be_done && self.recorded_outcome(attempt)? == Some(Outcome::Done))
        };
        let spared = endings.iter().map(is_done).collect::<Result<Vec<_>>>()?;
        let endings = &Vec::from_iter(endings.iter().zip(&spared).filter(|(_, it)| !**it).map(|(it, _)| it.clone()));
        // If we die between two stores, the job must look abandoned, so that its next worker asks for its receipt.
        if self.is_ledger_apart || !self.broker.capabilities().exchanges_in_transactions {
            let seizures: Vec<_> = endings.iter().map(|ending| Change::Seize(&ending.attempt.job)).collect();
            self.broker.exchange(holder, &seizures, &Want::default())?;
        }
        let Ended { exchanged, recorded } =
            within(&*self.transactions, || self.end(holder, endings, &Want::default()))?;
        let mut lost = exchanged.lost.into_iter();
        Ok((spared.iter().map(|is_spared| *is_spared || lost.next() == Some(true)).collect(), self.finish(recorded)))
    }

    /// For an abandoned job: how it ended, if the ledger has that already. It waits for a commit that is under way.
    pub fn recorded_outcome(&self, attempt: &Attempt) -> Result<Option<Outcome>> {
        if !self.is_ledger_apart {
            return Ok(None);
        }
        let key = receipt_key(&attempt.uuid, &attempt.job);
        let found = within(self.ledger.transactions(), || {
            let older = attempt.batch.as_ref().map(|_| self.ledger.take_receipt_of_0_1(&attempt.uuid)).transpose()?;
            let (older, callbacks) = older.flatten().unzip();
            let found = self.ledger.take_receipts(&[(key.clone(), older.unwrap_or(Receipt::Failed))])?[0].or(older);
            if found.is_none() {
                self.ledger.discard_receipts(&[key])?;
            }
            let pushes = Vec::from_iter(callbacks.into_iter().flatten().map(Effect::Push));
            self.record("", [(attempt, &pushes[..])].into_iter()).map(|_left_in_outbox| found)
        })?;
        const WHY: &str = "its worker died just after recording its end";
        Ok(found.map(|receipt| match receipt {
            Receipt::Done => Outcome::Done,
            Receipt::Discarded => Outcome::Discarded(WHY.into()),
            Receipt::Failed => Outcome::Fail(format!("{}: {WHY}, which was a failure", exception::HANDLER)),
        }))
    }

    fn needs_receipt(&self, ending: &Ending) -> bool {
        ending.effects.iter().any(|effect| self.is_recorded(effect))
    }

    /// Those of these that the holder still has.
    fn still_held<'e>(&self, holder: Holder, endings: &[&'e Ending]) -> Result<Vec<&'e Ending>> {
        let changes: Vec<_> = endings.iter().map(|ending| Change::Keep(&ending.attempt.job)).collect();
        let lost = if changes.is_empty() {
            Vec::new()
        } else {
            self.broker.exchange(holder, &changes, &Want::default())?.lost
        };
        Ok(endings.iter().zip(lost).filter(|(_, is_lost)| !is_lost).map(|(ending, _)| *ending).collect())
    }

    /// The receipts come before the check that the jobs are still ours. Whoever takes a job over after that check
    /// asks for its receipt, and so waits for this commit.
    fn record_ahead(&self, holder: Holder, endings: &[Ending]) -> Result<Recorded> {
        let mut ours: Vec<_> = endings.iter().filter(|ending| self.needs_receipt(ending)).collect();
        while let count @ 1.. = ours.len() {
            let result = within(self.ledger.transactions(), || {
                let earlier = self.ledger.take_receipts(&Vec::from_iter(ours.iter().map(|ending| receipt(ending))))?;
                ours = self.still_held(holder, &ours)?;
                ensure!(ours.len() == count, "some jobs are no longer ours");
                let new = ours.iter().zip(earlier).filter(|(_, earlier)| earlier.is_none());
                self.record(holder.id(), new.map(|(ending, _)| (&*ending.attempt, &ending.effects[..])))
            });
            if ours.len() == count {
                return result;
            }
        }
        Ok(Recorded::default())
    }

    /// A worker owns each overlap lock under a new name, and so can free it even if it has lost the job.
    fn change_distant_caches(&self, holder: Holder, endings: &[Ending]) -> Result<()> {
        let are_own = self.are_locks_apart && matches!(holder, Holder::Worker(_));
        endings
            .iter()
            .flat_map(|it| &it.attempt.overlap)
            .filter(|_| are_own)
            .try_for_each(|it| self.locks.unlock(it))?;
        let is_distant = |effect: &&Effect| match effect {
            Effect::FreeOverlap(_) => self.are_locks_apart && !are_own,
            effect => matches!(effect, Effect::CountExceptions(_)),
        };
        let concerned: Vec<_> = endings.iter().filter(|it| it.effects.iter().any(|it| is_distant(&it))).collect();
        for ending in self.still_held(holder, &concerned)? {
            let key = exceptions_key(&ending.attempt.uuid);
            ending.effects.iter().filter(is_distant).try_for_each(|effect| match effect {
                Effect::FreeOverlap(lock) => self.locks.unlock(lock),
                Effect::CountExceptions(Some(count)) => self.flags.put(&key, Flag::Number(*count), 86_400),
                _ => self.flags.forget(&key),
            })?;
        }
        Ok(())
    }
}
