//! Frees the jobs of workers that are gone.

use crate::core::clock::{self, Seconds};
use crate::core::coord::{Presence, Roster};
use crate::core::db::Location;
use crate::core::handler::orphans;
use crate::core::rules::{Liveness, Sightings, Verdict};
use crate::core::store::Store;
use anyhow::Result;
use std::time::Duration;

/// What the machine that we run on knows and does.
pub trait Witness {
    fn monotonic(&self) -> Duration;
    fn liveness(&self, worker: &str) -> Liveness;
    fn kill_handlers(&self, _dead_worker: &str) {}
    fn forget(&self, _dead_worker: &str) {}
}

pub struct Reaper(pub Sightings);

#[derive(Default)]
pub struct Reaped {
    pub has_freed: bool,
    /// Some worker with jobs is silent, but has not been watched for long enough to be called gone.
    pub has_suspects: bool,
}

impl Reaper {
    pub fn reap(&mut self, roster: &dyn Roster, witness: &dyn Witness, own_id: &str, now: Seconds) -> Result<Reaped> {
        let (before, records, after) = (witness.monotonic(), roster.workers()?, witness.monotonic());
        let others = records.into_iter().filter(|record| record.id != own_id);
        let seen: Vec<_> =
            others.map(|record| (witness.liveness(&record.id), record)).map(|(it, record)| (record, it)).collect();
        let mut reaped = Reaped::default();
        for (verdict, (record, liveness)) in self.0.judge(&seen, [before, after], now).into_iter().zip(seen) {
            if liveness == Liveness::Dead {
                witness.kill_handlers(&record.id);
            }
            if verdict != Verdict::Gone || !roster.reap(&record)? {
                reaped.has_suspects |= verdict == Verdict::Suspect;
                continue;
            }
            reaped.has_freed |= !record.jobs.is_empty();
            if liveness == Liveness::Dead {
                witness.forget(&record.id);
            }
        }
        Ok(reaped)
    }
}

/// For a command.
pub fn reap_now(store: &Store) -> Result<()> {
    let mut reaper = Reaper(Sightings::new(store.longest_silence(), true));
    while reaper.reap(&*store.roster, &store.connection.location, "", store.broker.now())?.has_suspects {
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

impl Witness for Location {
    fn monotonic(&self) -> Duration {
        clock::monotonic()
    }

    fn liveness(&self, worker: &str) -> Liveness {
        Presence::liveness(self, worker)
    }

    fn kill_handlers(&self, worker: &str) {
        Presence::open(self, worker).iter().for_each(orphans::kill);
    }

    fn forget(&self, worker: &str) {
        Presence::remove(self, worker);
    }
}
