//! A worker that decides by a job's name: `alien…` has no handler, `gated…` waits for a gate, `instant…` ends in place.

use crate::support::{ending, name};
use anyhow::{Result, ensure};
use claimtag::core::queue::{
    Answer, Consumer, End, Hold, Intake, Job, Outlook, Settled, Settlement, Store, WorkerRecord,
};

#[derive(Default)]
pub struct Desk {
    room: usize,
    pub taken: Vec<Job>,
    finished: Vec<Settlement>,
    pub is_gate_open: bool,
    pub is_broken: bool,
    pub takes_unlocked: bool,
    /// How often it has turned a job down.
    pub holds: usize,
    /// The jobs that it was told would probably come next.
    pub foreseen: Vec<String>,
}

pub fn gate() -> Hold {
    Hold::Gate { name: "api".into(), until: i64::MAX / 2 }
}

impl Intake for Desk {
    fn room(&self) -> usize {
        self.room - self.taken.len()
    }

    fn prepare(&mut self, job: Job) {
        self.foreseen.push(name(&job));
    }

    fn needs_lock(&self) -> bool {
        !self.takes_unlocked
    }

    fn objection(&mut self, job: &Job) -> Result<Option<Hold>> {
        let name = name(job);
        let hold = name.starts_with("alien").then_some(Hold::NoHandler);
        let hold = hold.or((name.starts_with("gated") && !self.is_gate_open).then(gate));
        self.holds += usize::from(hold.is_some());
        Ok(hold)
    }

    fn offer(&mut self, job: Job) -> Result<Answer> {
        ensure!(!self.is_broken, "the desk is broken");
        if self.room() == 0 {
            return Ok(Answer::Full);
        }
        if let Some(hold) = self.objection(&job)? {
            return Ok(Answer::Held(hold));
        }
        if job.is_spent || name(&job).starts_with("instant") {
            self.finished.push(ending(&job, End::Fail("at once".into())));
            return Ok(Answer::Finished);
        }
        self.taken.push(Job { attempts: job.attempts + 1, ..job });
        Ok(Answer::Reserve)
    }

    fn finished(&self) -> &[Settlement] {
        &self.finished
    }

    fn start_over(&mut self) {}
}

pub struct Worker {
    pub id: String,
    pub consumer: Box<dyn Consumer>,
    pub desk: Desk,
    pub queues: Vec<claimtag::core::payload::Name>,
}

impl Worker {
    pub fn new(store: &Store, patient: bool) -> Self {
        let id = format!("{:x}", fastrand::u64(..));
        let consumer =
            store.queue.consumer(WorkerRecord { id: id.clone(), ..WorkerRecord::default() }, patient).unwrap();
        Self { id, consumer, desk: Desk::default(), queues: vec!["default".into()] }
    }

    pub fn turn(&mut self, settlements: &[Settlement], room: usize) -> Result<Settled> {
        (self.desk.room, self.desk.taken, self.desk.finished) = (room, Vec::new(), Vec::new());
        self.consumer.turn(settlements, &self.queues, &mut self.desk)
    }

    /// Returns the ids of the jobs that were lost.
    pub fn settle(&mut self, settlements: &[Settlement]) -> Vec<i64> {
        self.turn(settlements, 0).unwrap().lost
    }

    /// Turns until it has so many jobs or no more are ready.
    pub fn take(&mut self, room: usize) -> Vec<Job> {
        let mut jobs = Vec::new();
        for _ in 0..1000 {
            self.turn(&[], room - jobs.len()).unwrap();
            jobs.append(&mut self.desk.taken);
            if jobs.len() == room || !self.outlook().has_more {
                return jobs;
            }
        }
        panic!("the consumer spins");
    }

    pub fn outlook(&self) -> Outlook {
        self.consumer.outlook(&self.queues)
    }
}
