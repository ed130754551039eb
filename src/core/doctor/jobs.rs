//! The one pass over a connection's jobs.

use super::batches::Unfinished;
use super::findings::{Findings, Level};
use super::rows::Rows;
use super::tally::{Kind, Tally, several};
use crate::core::broker::Search;
use crate::core::clock::{self, Seconds};
use crate::core::manage::report_workers;
use crate::core::payload::{Envelope, Name};
use crate::core::project::{JobFile, Lookup, Project};
use crate::core::rules::{Job, State, WorkerRecord};
use crate::core::store::Store;
use crate::core::upkeep::Reader;
use anyhow::Result;
use foldhash::HashSet;
use indexmap::IndexMap;

const MOST_QUEUES: usize = 1000;
const MOST_RESERVED: usize = 100_000;

#[derive(Default)]
pub struct Census {
    pub queues: IndexMap<Name, QueueCount>,
    pub live_workers: Vec<WorkerRecord>,
    /// The ids of jobs that somebody holds or held.
    pub reserved: HashSet<i64>,
}

#[derive(Default)]
pub struct QueueCount {
    pub ready: u64,
    pub running: u64,
    pub longest_wait: Seconds,
}

#[derive(Default)]
struct Faults {
    unreadable: Tally,
    unhandled: Tally,
    without_uuid: Tally,
    slow: Tally,
    expired: Tally,
}

pub fn take_census(
    project: &Project,
    store: &Store,
    rows: &mut Rows,
    batches: &mut Unfinished,
    findings: &mut Findings,
) -> Result<Census> {
    let (connection, mut reader, mut faults) = (&store.connection, Reader::new(project), Faults::default());
    let (live_workers, gone) = live_and_gone_workers(store)?;
    let orphans: HashSet<_> = gone.iter().flat_map(|worker| &worker.jobs).collect();
    let (mut census, is_app) = (Census { live_workers, ..Census::default() }, project.laravel.is_some());
    let retry_after = clock::whole_seconds(connection.retry_after);

    let mut pages = store.broker.pages(Search::default())?;
    while let Some(page) = pages.next()? {
        let now = store.broker.now();
        for job in &page {
            let is_orphan = job.reserved_at.is_some() && orphans.contains(&(job.id, job.attempts));
            let state = if is_orphan { State::Expired } else { store.state_of(job, now) };
            census.count(job, state, now);
            let parsed = Envelope::parse(&job.payload);
            let uuid = || job.uuid(parsed.as_ref().ok()).to_string();
            if state == State::Expired {
                faults.expired.add(&job.queue, uuid);
            }
            let Ok(envelope) = &parsed else {
                faults.unreadable.add(&job.queue, uuid);
                continue;
            };
            let lookup = reader.catalog.find(&envelope.class);
            match &lookup {
                Lookup::Found(file) if file.handler.is_some() => {}
                // The app's own classes run what no file does, and a broken file is a finding of its own.
                _ if is_app || matches!(lookup, Lookup::Broken(_)) => {}
                Lookup::Found(file) => faults.unhandled.add(&envelope.class, || JobFile::path_of(&file.name)),
                _ => faults.unhandled.add(&envelope.class, String::new),
            }
            if is_app && envelope.uuid.is_none() {
                faults.without_uuid.add(envelope.name(), uuid);
            }
            if let Some(timeout) = envelope.options.timeout.filter(|timeout| is_app && *timeout >= retry_after) {
                faults.slow.add(envelope.name(), || clock::span(timeout));
            }
            let mut contents = reader.open(envelope);
            contents.batch_id.iter().for_each(|batch| batches.note_member(batch));
            if state != State::Running {
                rows.note(envelope, reader.file(envelope).as_deref(), &mut contents);
            }
        }
        rows.look_up();
    }
    faults.report(store, findings);
    Ok(census)
}

pub fn live_and_gone_workers(store: &Store) -> Result<(Vec<WorkerRecord>, Vec<WorkerRecord>)> {
    let (mut live, mut gone) = (Vec::new(), Vec::new());
    for worker in report_workers(store)? {
        if worker.is_gone { &mut gone } else { &mut live }.push(worker.record);
    }
    Ok((live, gone))
}

impl Census {
    fn count(&mut self, job: &Job, state: State, now: Seconds) {
        if job.reserved_at.is_some() && self.reserved.len() < MOST_RESERVED {
            self.reserved.insert(job.id);
        }
        if self.queues.len() >= MOST_QUEUES && !self.queues.contains_key(&job.queue) {
            return;
        }
        let queue = self.queues.entry(job.queue.clone()).or_default();
        match state {
            State::Running => queue.running += 1,
            State::Delayed => {}
            State::Ready | State::Expired => {
                queue.ready += 1;
                queue.longest_wait = queue.longest_wait.max(now - job.available_at);
            }
        }
    }
}

impl Faults {
    fn report(&self, store: &Store, findings: &mut Findings) {
        let connection = &store.connection.name;
        for Kind { name, count, example } in self.unreadable.kinds() {
            let message = format!("the payload of {} on [{connection}:{name}] cannot be read", several(count, "job"));
            let cure = format!("see why with `claimtag payload:inspect {example}`, and mend the program that wrote it");
            findings.add(Level::Problem, "unreadable-payload", message, cure);
        }
        for Kind { name, count, example: file } in self.unhandled.kinds() {
            let start = match file {
                "" => "write one with `claimtag make:job`".into(),
                _ => format!("give {file} a `run`, `serve` or `sql`"),
            };
            let message = format!("no handler here runs {} of {name} on [{connection}]", several(count, "job"));
            let others = "start the worker that has one, or delete them with `claimtag queue:clear --job`";
            findings.add(Level::Problem, "no-handler", message, format!("{start}, or {others}"));
        }
        for Kind { name, count, .. } in self.without_uuid.kinds() {
            let (payloads, risk) = (several(count, "payload"), "artisan drops such a job without trace if it fails");
            let message = format!("there is no uuid in {payloads} of {name}: {risk}");
            let cure = "add a `uuid` key where the payload is written, or keep artisan's workers off its queue";
            findings.add(Level::Problem, "no-uuid", message, cure);
        }
        for Kind { name, example: timeout, .. } in self.slow.kinds() {
            super::setup::report_timeout(name, timeout, store, findings);
        }
        for Kind { name, count, .. } in self.expired.kinds() {
            let jobs = several(count, "job");
            let message = format!("the worker of {jobs} on [{connection}:{name}] died or stopped renewing");
            let command = format!("claimtag queue:work {connection} --queue={name}");
            let cure = format!("run `{command}`, which retries or fails such jobs");
            findings.add(Level::Problem, "expired-reservation", message, cure);
        }
    }
}
