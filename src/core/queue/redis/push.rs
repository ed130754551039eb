//! Pushes any number of jobs, all or none: they gather in a hidden list, which one script then publishes.

use super::{Args, Client, RedisQueue, scripts, stamp};
use crate::core::db::is_transient;
use crate::core::queue::NewJob;
use anyhow::{Context, Result};

const MOST_JOBS: usize = 1000;
const MOST_BYTES: usize = 4 << 20;

pub struct Outbox {
    list: String,
    /// How many entries the list has, at three to a job.
    staged: usize,
    unsent: Args,
    jobs: usize,
    bytes: usize,
}

/// A job as scripts take it. It gets an `id` of its own, or it could merge with a twin in a set.
pub fn entry(job: &NewJob) -> (&str, i64, Vec<u8>) {
    // A job without a delay is ready even if its dispatcher's clock is ahead.
    let at = if job.available_at > job.created_at { job.available_at } else { 0 };
    (&job.queue, at, stamp::stamp(&job.payload, &stamp::new_id(), job.attempts))
}

impl Outbox {
    pub fn add(&mut self, client: &Client, job: &NewJob) -> Result<()> {
        if self.jobs >= MOST_JOBS || self.bytes >= MOST_BYTES {
            let mut args = Args::of(&self.list);
            args.append(std::mem::take(&mut self.unsent));
            (self.staged, self.jobs, self.bytes) = (self.staged + 3 * self.jobs, 0, 0);
            client.run::<()>(&scripts::STAGE, &args)?;
        }
        self.unsent.add(entry(job));
        (self.jobs, self.bytes) = (self.jobs + 1, self.bytes + job.payload.len());
        Ok(())
    }

    fn publish(&mut self, client: &Client) -> Result<()> {
        if self.jobs == 0 {
            return Ok(());
        }
        let mut args = Args::of((&self.list, self.staged));
        args.append(std::mem::take(&mut self.unsent));
        client.connect()?;
        match client.run(&scripts::PUBLISH, &args) {
            Err(error) if is_transient(&error) && !client.is_connected() => client
                .run(&scripts::PUBLISH, &args)
                .context("the jobs may or may not have been queued: look with `claimtag queue:list`"),
            result => result,
        }
    }
}

impl RedisQueue {
    pub(super) fn publish_after(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let list = format!("{}claimtag:staged:{}", self.client.prefix, uuid::Uuid::new_v4().simple());
        self.outbox.replace(Some(Outbox { list, staged: 0, unsent: Args::default(), jobs: 0, bytes: 0 }));
        let result = work();
        let mut outbox = self.outbox.take().expect("only this function takes it");
        result.and_then(|()| outbox.publish(&self.client)).inspect_err(|_| {
            if outbox.staged > 0 {
                // It expires if this fails too.
                let _ = self.client.command::<()>("UNLINK", &outbox.list);
            }
        })
    }
}
