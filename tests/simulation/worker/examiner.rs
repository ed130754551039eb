//! Stands in for `core::worker::examiner`, with the workload in place of payloads and job files.

use super::Task;
use crate::stores::{Connections, LIMIT};
use crate::workload::{Handler, Spec, Stay};
use crate::world::World;
use anyhow::Result;
use claimtag::core::payload::{Lock, Name};
use claimtag::core::rules::{Attempt, Job, Key, Outcome, exception, overlap_owner};
use claimtag::core::worker::gates::GateSettings;
use claimtag::core::worker::machine::{Bookkeeper, Reservation, Style};
use claimtag::core::worker::turn::{self, Examined};

const FREE_CRASHES: u32 = 10;

pub struct Examiner<'e> {
    world: &'e World,
    stores: &'e Connections,
    /// As of this turn.
    is_batch_cancelled: Option<bool>,
    last_key: Key,
}

impl From<&Reservation> for Task {
    fn from(Reservation { key, attempt, style, .. }: &Reservation) -> Self {
        Self { key: *key, attempt: attempt.clone(), style: *style, is_failed_command: false }
    }
}

impl<'e> Examiner<'e> {
    pub fn new(world: &'e World, stores: &'e Connections) -> Self {
        Self { world, stores, is_batch_cancelled: None, last_key: 0 }
    }

    pub fn begin_turn(&mut self) {
        self.is_batch_cancelled = None;
    }

    pub fn failed_command(&mut self, job: Job) -> Task {
        let attempt = self.world.workload.describe(job).into();
        Task { key: self.next_key(), attempt, style: Style::Process(1), is_failed_command: true }
    }

    fn next_key(&mut self) -> Key {
        self.last_key += 1;
        self.last_key
    }

    fn kind_and_style(&self, spec: &Spec) -> (&'static str, Style) {
        match spec.handler {
            Handler::Statements if !self.stores.committer.is_ledger_apart => ("sql", Style::Statements(true)),
            Handler::Prefetching => ("serve", Style::Process(3)),
            _ => ("run", Style::Process(1)),
        }
    }

    fn verdict(&mut self, spec: &Spec, attempt: &Attempt, style: Style) -> Result<Option<String>> {
        if spec.is_member && self.is_batch_cancelled.is_none() {
            self.is_batch_cancelled = Some(crate::commands::is_batch_cancelled(self.stores)?);
        }
        let Attempt { job, name, settings, .. } = attempt;
        let free_crashes = if style == Style::Statements(true) { FREE_CRASHES } else { 0 };
        let (number, now) = (job.attempts.saturating_sub(free_crashes).max(1), self.stores.committer.broker.now());
        Ok(match spec.handler {
            Handler::Unreadable => Some(format!("{}: it cannot be read", exception::PAYLOAD)),
            _ if spec.is_member && self.is_batch_cancelled == Some(true) => Some(exception::cancelled_with_batch()),
            _ => settings.refusal(name, number, job.reserved_at.is_some(), now),
        })
    }
}

impl turn::Examiner for Examiner<'_> {
    type Task = ();

    fn examine(&mut self, job: Job) -> Result<Examined<()>> {
        let workload = &self.world.workload;
        let spec = &workload.jobs[Stay::of(&job.payload).job];
        if spec.handler == Handler::Missing {
            return Ok(Examined::NoHandler);
        }
        let overlap = spec.has_overlap_lock.then(|| Lock {
            key: "overlap".into(),
            owner: Some(overlap_owner(&spec.uuid, &job, self.world.random(0..1 << 32))),
        });
        let attempt = Attempt { overlap, has_failed_command: spec.has_failed_command, ..workload.describe(job) };
        let (kind, style) = self.kind_and_style(spec);
        let reservation = Reservation {
            verdict: self.verdict(spec, &attempt, style)?.map(Outcome::Fail),
            key: self.next_key(),
            slot: 0,
            attempt: attempt.into(),
            kind: Name::const_new(kind),
            bookkeeper: Bookkeeper::Worker,
            style,
        };
        let rate_limit = spec.is_limited.then(|| ("limiter".into(), LIMIT));
        Ok(Examined::Runnable(reservation, GateSettings { rate_limit, extends_unique: spec.is_unique }, ()))
    }
}
