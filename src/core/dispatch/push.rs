//! Takes the locks and stores the jobs, with their batch, in one transaction.

use super::build::{Builder, Built, uuids};
use super::source::Source;
use super::values::{Resolver, Values};
use super::{Plan, locks};
use crate::core::clock;
use crate::core::commit::Recorded;
use crate::core::coord::cache::FOREVER;
use crate::core::db::{Location, Unanswered, is_transient};
use crate::core::ledger::StoredCallback;
use crate::core::model::Models;
use crate::core::payload::{Keys, Lock, Name};
use crate::core::project::{Connection, Project};
use crate::core::rules::{BatchStep, NewJob};
use crate::core::store::Store;
use crate::core::transaction::within;
use anyhow::{Result, bail, ensure};
use foldhash::HashSet;
use std::time::Duration;

pub struct BatchRequest {
    /// A new batch's name, or the id of one to add to.
    pub name: String,
    pub allow_failures: bool,
    /// In the order of `Callback::ALL`.
    pub callbacks: [Option<Plan>; 3],
}

#[derive(Default)]
pub struct Dispatched {
    pub queued: u64,
    pub duplicates: u64,
    /// Of the last job, or of the one in its way if that can be found.
    pub uuid: Option<Name>,
    pub batch: Option<String>,
    /// The last lock that was in the way, and its owner.
    blocked_by: Option<(String, String)>,
}

/// The answer to the commit was lost.
#[derive(Debug)]
pub struct InDoubt;

impl_error!(InDoubt, |_| {
    "the jobs may or may not have been queued, so look with `claimtag queue:list` before you dispatch again"
});

pub struct Dispatcher<'d> {
    project: &'d Project,
    plan: &'d Plan,
    keys: Keys,
    resolver: Resolver<'d>,
    source: Source<'d>,
    /// Checked already, so that a mistake is found before any file or table is made.
    first: Option<Vec<Values>>,
    has_read_on: bool,
    batch: Option<(&'d BatchRequest, Vec<Option<Values>>)>,
}

impl<'d> Dispatcher<'d> {
    pub fn new(
        project: &'d Project,
        models: &'d Models,
        plan: &'d Plan,
        mut source: Source<'d>,
        batch: Option<&'d BatchRequest>,
    ) -> Result<Self> {
        let mut resolver = Resolver::new(plan, models);
        resolver.skips_missing = source.is_of_rows();
        let first = resolver.next_chunk(&mut source)?;
        let callback_values =
            |plan: &Plan| Ok::<_, anyhow::Error>(Resolver::new(plan, models).resolve(vec![Default::default()])?.pop());
        let callbacks = |batch: &BatchRequest| {
            batch.callbacks.iter().map(|plan| plan.as_ref().map_or(Ok(None), callback_values)).collect::<Result<_>>()
        };
        let batch = batch.map(|batch| callbacks(batch).map(|values| (batch, values))).transpose()?;
        let keys = project.keys();
        if plan.calls.iter().any(|call| call.job.encrypted) {
            keys.encrypt(b"")?;
        }
        Ok(Self { project, plan, keys, resolver, source, first, has_read_on: false, batch })
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    fn builder<'b>(&'b self, plan: &'b Plan, connection: &'b Connection, batch_id: Option<&'b str>) -> Builder<'b> {
        let (project, keys, default_queue) = (self.project, &self.keys, &connection.default_queue);
        Builder { project, plan, keys, default_queue, batch_id, callback_of: None }
    }

    /// Hands `store` every job, a chunk at a time.
    fn each_chunk(
        &mut self,
        connection: &Connection,
        batch_id: Option<&str>,
        now: impl Fn() -> i64,
        mut store: impl FnMut(Vec<Built>) -> Result<()>,
    ) -> Result<()> {
        let mut next = self.first.clone();
        while let Some(chunk) = next {
            let (builder, now) = (self.builder(self.plan, connection, batch_id), now());
            let build = |(uuid, values): (_, &Values)| {
                builder.build(uuid, values, now).map_err(|error| match values.line {
                    Some(line) => self.source.blame(error.context(format!("line {line}"))),
                    None => error,
                })
            };
            store(uuids(chunk.len())?.zip(&chunk).map(build).collect::<Result<_>>()?)?;
            next = self.resolver.next_chunk(&mut self.source).inspect_err(|_| self.has_read_on = true)?;
            self.has_read_on |= next.is_some();
        }
        Ok(())
    }

    /// Shows `each` what would be queued. `store` is for finding duplicates, if there is one yet.
    pub fn rehearse(
        mut self,
        connection: &Connection,
        store: Option<&Store>,
        mut each: impl FnMut(&NewJob) -> Result<()>,
    ) -> Result<Dispatched> {
        let (mut dispatched, mut seen) = (Dispatched::default(), HashSet::default());
        let is_single = self.source.is_single();
        let batch_id = self.batch.as_ref().map(|_| uuid::Uuid::now_v7().to_string());
        self.each_chunk(connection, batch_id.as_deref(), clock::now, |chunk| {
            for Built { job, lock, .. } in chunk {
                let is_new = |lock: &Lock| seen.insert(xxhash_rust::xxh3::xxh3_128(lock.key.as_bytes()));
                let holder = |lock: &Lock| store.map_or(Ok(None), |store| store.locks.holder(&lock.key));
                let is_duplicate =
                    !lock.as_ref().is_none_or(is_new) || lock.as_ref().map_or(Ok(None), holder)?.is_some();
                *(if is_duplicate { &mut dispatched.duplicates } else { &mut dispatched.queued }) += 1;
                if is_single || !is_duplicate {
                    each(&job)?;
                }
            }
            Ok(())
        })?;
        Ok(dispatched)
    }

    pub fn push(mut self, store: &Store) -> Result<Dispatched> {
        let job = self.plan.first();
        self.check_queues(store)?;
        if job.unique.is_some() && (!self.source.is_single() || self.batch.is_some()) && self.may_meet_a_lock(store)? {
            let stale = locks::stale(store, &locks::unique_key(self.project, &job.class, ""))?;
            within(&*store.committer.transactions, || stale.iter().try_for_each(|lock| store.locks.unlock(lock)))?;
        }
        let mut dispatched = self.push_patiently(store)?;
        if let (Some((key, owner)), true, None) = (&dispatched.blocked_by, self.source.is_single(), &self.batch) {
            if locks::free_if_stale(store, key, owner)? {
                dispatched = self.push_patiently(store)?;
            }
            if let Some((_, owner)) = &dispatched.blocked_by {
                dispatched.uuid =
                    if owner.len() == 36 { Some(owner.into()) } else { locks::job_of(store, owner)?.map(Name::from) };
            }
        }
        Ok(dispatched)
    }

    /// Also those of later links and of callbacks, which are pushed when nobody is there to be told.
    fn check_queues(&self, store: &Store) -> Result<()> {
        let plans = self.batch.iter().flat_map(|(batch, _)| batch.callbacks.iter().flatten()).chain([self.plan]);
        let queues = plans.flat_map(|plan| plan.calls.iter().map(|call| &call.job.queue).chain([&plan.route.queue]));
        queues.flatten().try_for_each(|queue| store.broker.capabilities().check_queue(queue))
    }

    /// Finding stale locks takes a pass over the whole queue, which a few jobs whose locks are free can do without.
    fn may_meet_a_lock(&self, store: &Store) -> Result<bool> {
        if !self.source.has_ended {
            return Ok(true);
        }
        let builder = self.builder(self.plan, &store.connection, None);
        for values in self.first.iter().flatten() {
            // The push will report a job that cannot be built, with its line.
            let Ok(Built { lock: Some(lock), .. }) = builder.build(Name::default(), values, 0) else { continue };
            if store.locks.holder(&lock.key)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A server breaks a deadlock by undoing one side, which can start again if it has not read past its first chunk.
    fn push_patiently(&mut self, store: &Store) -> Result<Dispatched> {
        let mut tries_left = 20;
        loop {
            let (mut dispatched, mut is_committing, mut taken) = (Dispatched::default(), false, Vec::new());
            let mut recorded = None;
            let result = within(&*store.committer.transactions, || {
                let is_new_batch = self.push_all(store, &mut dispatched, &mut taken)?;
                recorded = Some(self.count_in_batch(store, &dispatched, is_new_batch)?);
                is_committing = true;
                Ok(())
            });
            // What the ledger recorded stands only if it committed by itself.
            let stands = result.is_ok() || store.committer.is_ledger_apart;
            recorded.filter(|_| stands).map(|recorded| store.committer.finish(recorded));
            let Err(error) = result else { return Ok(dispatched) };
            // After a commit whose answer was lost, the jobs may be there.
            if is_committing {
                return Err(if error.is::<Unanswered>() { error.context(InDoubt) } else { error });
            }
            taken.iter().for_each(|lock| store.locks.unlock(lock).unwrap_or_default());
            tries_left -= 1;
            let is_on_server = matches!(store.connection.location, Location::Server(_));
            if !is_transient(&error) || self.has_read_on || tries_left == 0 || !is_on_server {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(1..50)));
        }
    }

    /// `taken` gets the locks that a rollback would not free. Returns whether the jobs' batch has yet to be created.
    fn push_all(&mut self, store: &Store, dispatched: &mut Dispatched, taken: &mut Vec<Lock>) -> Result<bool> {
        let lifetime = self.plan.first().unique_for.unwrap_or(FOREVER);
        let (batch_id, is_new) = self.find_batch(store)?;
        let push = |chunk: Vec<Built>| {
            let mut jobs = Vec::with_capacity(chunk.len());
            for Built { uuid, job, lock } in chunk {
                if let Some(lock) = lock {
                    if let Some(holder) = store.locks.lock(&lock.key, &uuid, lifetime)? {
                        dispatched.duplicates += 1;
                        dispatched.blocked_by = Some((lock.key, holder));
                        continue;
                    }
                    taken.extend(store.committer.are_locks_apart.then_some(lock));
                }
                dispatched.uuid = Some(uuid);
                jobs.push(job);
            }
            dispatched.queued += jobs.len() as u64;
            store.broker.push(&jobs, None)
        };
        self.each_chunk(&store.connection, batch_id.as_deref(), || store.broker.now(), push)?;
        dispatched.batch = batch_id;
        Ok(is_new)
    }

    fn count_in_batch(&self, store: &Store, dispatched: &Dispatched, is_new: bool) -> Result<Recorded> {
        let Some(id) = &dispatched.batch else { return Ok(Recorded::default()) };
        let step = match dispatched.queued as i64 * self.plan.calls.len() as i64 {
            // Its work is in the hands of jobs that have yet to run, so it cannot claim success.
            0 if is_new && dispatched.duplicates > 0 => {
                tracing::warn!("every job is a duplicate of one that has not ended, so the batch is cancelled");
                BatchStep::Cancelled
            }
            count => BatchStep::Added(count),
        };
        store.committer.join_batch(id, step, is_new.then_some(&|| self.create_batch(store, id)))
    }

    /// The id of the batch, if one is asked for, and whether it has yet to be created.
    fn find_batch(&self, store: &Store) -> Result<(Option<String>, bool)> {
        let Some((request, _)) = &self.batch else { return Ok((None, false)) };
        ensure!((1..=255).contains(&request.name.chars().count()), "a batch's name has 1 to 255 characters");
        let Some(batch) = store.ledger.batches.find(&request.name)? else {
            return Ok((Some(uuid::Uuid::now_v7().to_string()), true));
        };
        if request.allow_failures || request.callbacks.iter().any(Option::is_some) {
            let cure = "add jobs to it without --allow-failures, --then, --catch and --finally";
            bail!("batch {} has its options already: {cure}", batch.id);
        }
        if let Some(other) = batch.connection.filter(|other| *other != store.connection.name) {
            bail!("batch {} is on the connection `{other}`: add `--connection {other}`", batch.id);
        }
        Ok((Some(batch.id.into()), false))
    }

    fn create_batch(&self, store: &Store, id: &str) -> Result<()> {
        let Some((request, values)) = &self.batch else { return Ok(()) };
        let mut callbacks = [None, None, None];
        for (((stored, plan), values), uuid) in callbacks.iter_mut().zip(&request.callbacks).zip(values).zip(uuids(3)?)
        {
            let Some((plan, values)) = plan.as_ref().zip(values.as_ref()) else { continue };
            plan.check_connection(&store.connection.name)?;
            let builder = Builder { callback_of: Some(id), ..self.builder(plan, &store.connection, None) };
            let Built { job, .. } = builder.build(uuid, values, store.broker.now())?;
            let (payload, delay) = (String::from_utf8(job.payload.into())?, job.available_at - job.created_at);
            *stored = Some(StoredCallback { queue: job.queue, payload, delay, retry_for: plan.first().retry_for });
        }
        store.ledger.batches.create(id, &request.name, &store.connection.name, request.allow_failures, &callbacks)
    }
}
