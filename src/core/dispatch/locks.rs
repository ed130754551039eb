//! The unique and overlap locks of a job, under Laravel's keys.

use crate::core::broker::Search;
use crate::core::coord::cache::{self, UNIQUE_PREFIX};
use crate::core::payload::{Body, Contents, Envelope, Lock};
use crate::core::project::laravel::CacheStore;
use crate::core::project::{JobFile, Project};
use crate::core::rules::{Job, overlap_owner};
use crate::core::store::Store;
use anyhow::Result;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_128;

/// Where a lock and its job are in different stores, time for a dispatcher that has the one to push the other.
const PUSH_GRACE: Duration = Duration::from_secs(1);

pub fn unique_key(project: &Project, class: &str, id: &str) -> String {
    let separator = if project.laravel.as_ref().is_some_and(|app| app.major <= 10) { "" } else { ":" };
    format!("{UNIQUE_PREFIX}{class}{separator}{id}")
}

/// The app's name for the cache store that our locks are in; empty if they are in none of the app's.
pub fn store_name(project: &Project) -> &str {
    match &project.laravel {
        Some(app) if matches!(app.cache, CacheStore::Other(_)) => "",
        Some(app) => &app.cache_name,
        None => "database",
    }
}

/// Laravel's Context is inherited, so a job that a unique job dispatched carries its parent's lock.
fn is_own(lock: &Lock, project: &Project, envelope: &Envelope) -> bool {
    let is_under = |name: &str| lock.key.starts_with(&unique_key(project, name, ""));
    is_under(&envelope.class) || is_under(&format!("{:032x}", xxh3_128(envelope.name().as_bytes())))
}

/// The lock that was taken when this job was dispatched.
pub fn unique(project: &Project, file: &JobFile, envelope: &Envelope, contents: &Contents) -> Result<Option<Lock>> {
    let named = envelope.context.unique_lock().filter(|lock| is_own(lock, project, envelope));
    match (named, &file.unique, &envelope.body) {
        // Only Laravel before 12 takes a lock without saying so in the payload, and only it writes no `createdAt`.
        (None, Some(key), Body::Command(_)) if envelope.created_at.is_none() => Ok(Some(Lock {
            key: unique_key(project, &file.class, &key.id(&contents.args)?),
            owner: contents.unique_owner.clone(),
        })),
        (lock, ..) => Ok(lock),
    }
}

/// The lock that this job holds while it runs.
pub fn overlap(file: &JobFile, job: &Job, uuid: &str, contents: &Contents) -> Result<Option<Lock>> {
    let Some(key) = &file.without_overlapping else { return Ok(None) };
    Ok(Some(Lock {
        key: cache::overlap_key(&file.class, &key.id(&contents.args)?),
        owner: Some(overlap_owner(uuid, job, fastrand::u64(..))),
    }))
}

fn is_ours(owner: &str) -> bool {
    owner.len() == 36 && uuid::Uuid::try_parse(owner).is_ok()
}

fn owner_of_lock(job: &Job) -> Option<String> {
    Envelope::parse(&job.payload).ok()?.context.unique_lock()?.owner
}

/// How long to wait before each look for a lock's job.
fn pauses(store: &Store) -> impl Iterator<Item = Duration> {
    [Duration::ZERO].into_iter().chain(store.committer.are_locks_apart.then_some(PUSH_GRACE))
}

/// The uuid of the queued job that owns a lock. Laravel's owners are random text, which its payloads repeat.
pub fn job_of(store: &Store, owner: &str) -> Result<Option<String>> {
    let is_owner = |job: &Job| owner_of_lock(job).as_deref() == Some(owner);
    let found = store.broker.find(Search { containing: Some(owner), ..Search::default() }, is_owner)?;
    Ok(found.map(|job| job.uuid(Envelope::parse(&job.payload).ok().as_ref()).into()))
}

/// Frees a lock of ours whose job someone has deleted behind our back. Returns whether it did.
pub fn free_if_stale(store: &Store, key: &str, owner: &str) -> Result<bool> {
    for pause in pauses(store) {
        std::thread::sleep(pause);
        if !is_ours(owner) || job_of(store, owner)?.is_some() {
            return Ok(false);
        }
    }
    store.locks.unlock(&Lock { key: key.into(), owner: Some(owner.into()) }).map(|()| true)
}

/// The unique locks of ours under this prefix that no queued job owns, in one pass over the queue.
pub fn stale(store: &Store, prefix: &str) -> Result<Vec<Lock>> {
    let locks = store.locks.locks(prefix)?.into_iter();
    let ours = locks.filter_map(|lock| Some((lock.owner.filter(|it| is_ours(it))?, lock.key)));
    let mut keys = foldhash::HashMap::from_iter(ours);
    for pause in pauses(store) {
        if keys.is_empty() {
            break;
        }
        std::thread::sleep(pause);
        store.broker.each(Search { containing: Some(UNIQUE_PREFIX), ..Search::default() }, |job| {
            owner_of_lock(&job).map(|owner| keys.remove(&owner));
            Ok(!keys.is_empty())
        })?;
    }
    Ok(keys.into_iter().map(|(owner, key)| Lock { key, owner: Some(owner) }).collect())
}
