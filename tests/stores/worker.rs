//! A worker that decides by a job's name: `alien…` has no handler, and `gated…` waits for a gate.

use crate::support::name;
use anyhow::Result;
use claimtag::core::broker::{Change, Hold, Holder, Outlook, Want};
use claimtag::core::payload::Name;
use claimtag::core::rules::{Ending, Job, WorkerRecord};
use claimtag::core::store::Store;
use claimtag::core::transaction::within;
use std::mem;

pub const GATE: &str = "api";

pub struct Worker {
    pub store: Store,
    pub record: WorkerRecord,
    pub queues: Vec<Name>,
    pub is_patient: bool,
    pub is_gate_open: bool,
    /// These two are for its next look.
    pub is_afresh: bool,
    pub opened: Vec<Name>,
    /// How often it has passed a job over.
    pub passes: usize,
    pub outlook: Outlook,
}

impl Worker {
    /// No two workers may share a store.
    pub fn new(store: Store) -> Self {
        let id = format!("{:x}", fastrand::u64(..));
        Self {
            store,
            record: WorkerRecord { id, queues: "default".into(), ..WorkerRecord::default() },
            queues: vec!["default".into()],
            is_patient: false,
            is_gate_open: false,
            is_afresh: false,
            opened: Vec::new(),
            passes: 0,
            outlook: Outlook::default(),
        }
    }

    /// Asks for an offer, and leaves it unanswered.
    pub fn look(&mut self, count: usize) -> Result<Vec<Job>> {
        let (is_afresh, opened) = (mem::take(&mut self.is_afresh), mem::take(&mut self.opened));
        let want = Want { count, queues: &self.queues, is_afresh, opened: &opened, is_patient: self.is_patient };
        let exchanged = self.store.broker.exchange(Holder::Worker(&self.record), &[], &want)?;
        self.outlook = exchanged.outlook;
        Ok(exchanged.offered)
    }

    /// Returns the ids of the jobs that were lost.
    pub fn change(&self, changes: &[Change]) -> Result<Vec<i64>> {
        let lost = self.store.broker.exchange(Holder::Worker(&self.record), changes, &Want::default())?.lost;
        Ok(changes.iter().zip(lost).filter(|(_, is_lost)| *is_lost).map(|(change, _)| change.job().id).collect())
    }

    fn answer<'j>(&self, job: &'j Job) -> Change<'j> {
        match name(job) {
            name if name.starts_with("alien") => Change::Pass(job, Hold::NoHandler),
            name if name.starts_with("gated") && !self.is_gate_open => {
                Change::Pass(job, Hold::Gate { name: GATE.into(), until: i64::MAX / 2 })
            }
            _ => Change::Take(job),
        }
    }

    /// Answers one offer, and returns what it took, unless nothing was offered.
    pub fn turn(&mut self, room: usize) -> Result<Option<Vec<Job>>> {
        within(&*self.store.committer.transactions.clone(), || {
            let offered = self.look(room)?;
            let changes: Vec<_> = offered.iter().map(|job| self.answer(job)).collect();
            let lost = self.change(&changes)?;
            let (takes, passes): (Vec<_>, Vec<_>) = changes.iter().partition(|it| matches!(it, Change::Take(_)));
            self.passes += passes.len();
            let taken = takes.iter().map(|change| change.job().clone()).filter(|job| !lost.contains(&job.id));
            Ok((!offered.is_empty()).then(|| taken.collect()))
        })
    }

    /// Turns until it has so many jobs or no more are ready.
    pub fn take(&mut self, room: usize) -> Vec<Job> {
        let mut jobs = Vec::new();
        self.look(1).unwrap();
        for _ in 0..300 {
            jobs.extend(self.turn(room - jobs.len()).unwrap().into_iter().flatten());
            if jobs.len() == room || !self.outlook.has_more {
                return jobs;
            }
        }
        panic!("the broker offers jobs without end");
    }

    /// Returns the ids of the jobs that were lost.
    pub fn try_end(&self, endings: &[Ending]) -> Result<Vec<i64>> {
        let (committer, holder) = (&self.store.committer, Holder::Worker(&self.record));
        let ended = within(&*committer.transactions, || committer.end(holder, endings, &Want::default()))?;
        committer.finish(ended.recorded);
        Ok(crate::support::lost_ids(endings, ended.exchanged.lost))
    }

    pub fn end(&self, endings: &[Ending]) -> Vec<i64> {
        self.try_end(endings).unwrap()
    }
}
