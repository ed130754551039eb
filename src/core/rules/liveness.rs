//! When a worker must stop its handlers, and when others may take its jobs. The first always comes before the second.

use crate::core::clock::Seconds;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A reservation is dated this far ahead. Tables hold whole seconds and renewals come a second apart; with the lead,
/// a worker that is cut off for a full `retry_after` can still stop its handlers before anybody may take their jobs.
pub const RESERVATION_LEAD: Seconds = 3;

/// Long enough to see a live worker renew.
const GLANCE: Duration = Duration::from_secs(3);

/// For how long after the start of a reservation or a renewal its handlers may run.
pub fn lease_length(retry_after: Duration) -> Duration {
    retry_after + Duration::from_secs(1)
}

/// For how long after its only job has started a worker keeps from writing to a SQLite file, where any write fails a
/// handler's transaction that has read and has yet to write.
pub fn lull_length(retry_after: Duration) -> Duration {
    Duration::from_secs(30).min(retry_after / 3)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub id: String,
    pub name: String,
    pub host: String,
    pub pid: i64,
    pub queues: String,
    pub slots: i64,
    pub started_at: Seconds,
    pub seen_at: Seconds,
    /// The id and the attempt of each job that it holds.
    pub jobs: Vec<(i64, u32)>,
}

/// What this machine can tell of a worker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    Alive,
    /// It stopped renewing, and its warden has stopped its handlers.
    Fenced,
    Dead,
    /// It is on another machine, or its file is out of sight.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Present,
    /// It seems to be gone, but the store's clock cannot prove that.
    Suspect,
    Gone,
}

impl WorkerRecord {
    /// An idle worker writes only this often.
    pub const IDLE_HEARTBEAT: Duration = Duration::from_secs(15);

    /// `longest_silence` is that of a live worker with jobs.
    fn patience(&self, longest_silence: Duration) -> Duration {
        let silence =
            if self.jobs.is_empty() { longest_silence.max(4 * Self::IDLE_HEARTBEAT) } else { longest_silence };
        silence + Duration::from_secs(RESERVATION_LEAD as u64)
    }

    /// From one look, at this time of the store's.
    pub fn verdict(&self, liveness: Liveness, longest_silence: Duration, now: Seconds) -> Verdict {
        match liveness {
            Liveness::Dead => Verdict::Gone,
            Liveness::Fenced if self.jobs.is_empty() => Verdict::Present,
            // Within that second it could wake, put its jobs back and take them again, and its record would not show it.
            Liveness::Fenced if now <= self.seen_at => Verdict::Suspect,
            Liveness::Fenced => Verdict::Gone,
            Liveness::Unknown if (now - self.seen_at) as f64 >= self.patience(longest_silence).as_secs_f64() => {
                Verdict::Suspect
            }
            _ => Verdict::Present,
        }
    }
}

/// Times each worker's silence on a clock of our own, which nobody can set.
pub struct Sightings {
    longest_silence: Duration,
    /// We will not run for long enough to time a whole silence, and so believe the store's clock after a glance.
    is_brief: bool,
    /// Each worker's record, since when it has been so, and whether it was suspect from the first.
    seen: HashMap<String, (WorkerRecord, Duration, bool)>,
}

impl Sightings {
    pub fn new(longest_silence: Duration, is_brief: bool) -> Self {
        Self { longest_silence, is_brief, seen: HashMap::default() }
    }

    /// Judges all workers, as they were read between the two times of `read`.
    pub fn judge(&mut self, workers: &[(WorkerRecord, Liveness)], read: [Duration; 2], now: Seconds) -> Vec<Verdict> {
        let mut before = std::mem::take(&mut self.seen);
        let judge = |(record, liveness): &(WorkerRecord, Liveness)| {
            let verdict = record.verdict(*liveness, self.longest_silence, now);
            let (since, was_suspect) = match before.remove(&record.id) {
                Some((earlier, since, was_suspect)) if earlier == *record => (since, was_suspect),
                earlier => (read[1], earlier.is_none() && verdict == Verdict::Suspect),
            };
            self.seen.insert(record.id.clone(), (record.clone(), since, was_suspect));
            let patience = if self.is_brief && was_suspect { GLANCE } else { record.patience(self.longest_silence) };
            match verdict {
                Verdict::Suspect if *liveness == Liveness::Fenced && read[0] >= since + GLANCE => Verdict::Gone,
                _ if *liveness == Liveness::Unknown && read[0] >= since + patience => Verdict::Gone,
                // It loses nothing by being forgotten, and a brief look would never see it go.
                Verdict::Suspect if record.jobs.is_empty() => Verdict::Gone,
                Verdict::Suspect if self.is_brief && !was_suspect => Verdict::Present,
                verdict => verdict,
            }
        };
        workers.iter().map(judge).collect()
    }
}
