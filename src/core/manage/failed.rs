//! Failed jobs: listing, grouping, retrying and forgetting them. None of it needs their rows.

use super::filter::Filter;
use crate::core::clock;
use crate::core::coord::cache::FOREVER;
use crate::core::db::Access;
use crate::core::ledger::{FailedJob, FailedSearch};
use crate::core::payload::{Envelope, renew_retry_until};
use crate::core::project::Project;
use crate::core::rules::{Attempt, Effect, Job, NewJob, exception, revive};
use crate::core::store::Store;
use crate::core::upkeep::{Reader, describe, job_name};
use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::Serialize;

const MOST_GROUPS: usize = 10_000;

pub fn each_failed(
    project: &Project,
    store: &Store,
    filter: &Filter,
    search: &FailedSearch,
    mut each: impl FnMut(FailedJob) -> Result<bool>,
) -> Result<()> {
    let mut reader = Reader::new(project);
    let visit = |job| if passes(filter, &job, &mut reader) { each(job) } else { Ok(true) };
    store.ledger.failed.each(&narrowed(search, filter), visit)
}

/// With the part of `filter` that the database can test.
fn narrowed<'a>(search: &FailedSearch<'a>, filter: &'a Filter) -> FailedSearch<'a> {
    FailedSearch { queue: filter.queue.as_deref(), since: filter.since, ..search.clone() }
}

/// The other part.
fn passes(filter: &Filter, job: &FailedJob, reader: &mut Reader) -> bool {
    filter.passes_error(&job.error)
        && filter.group.as_ref().is_none_or(|group| *group == group_of(job))
        && (!filter.needs_payload() || filter.passes_payload(Envelope::parse(&job.payload).ok().as_ref(), reader))
}

fn needs_texts(filter: &Filter) -> bool {
    filter.needs_payload() || filter.error.is_some() || filter.group.is_some()
}

pub fn count_failed(project: &Project, store: &Store, filter: &Filter, search: &FailedSearch) -> Result<u64> {
    if !needs_texts(filter) {
        return Ok(store.ledger.failed.count(&narrowed(search, filter))?.0);
    }
    let mut count = 0;
    each_failed(project, store, filter, search, |_| {
        count += 1;
        Ok(true)
    })?;
    Ok(count)
}

/// Hands `each` the matches in pages, oldest first, leaving out any that fail meanwhile.
fn each_page(
    project: &Project,
    store: &Store,
    filter: &Filter,
    search: &FailedSearch,
    mut each: impl FnMut(Vec<FailedJob>) -> Result<()>,
) -> Result<()> {
    let max_id = Some(store.ledger.failed.newest_id()?.min(search.max_id.unwrap_or(i64::MAX)));
    let (search, mut reader) =
        (FailedSearch { max_id, oldest_first: true, ..narrowed(search, filter) }, Reader::new(project));
    store.ledger.failed.each_page(&search, |mut page| {
        page.retain(|job| passes(filter, job, &mut reader));
        each(page).map(|()| true)
    })
}

fn ids_of(jobs: &[FailedJob]) -> Vec<i64> {
    jobs.iter().map(|job| job.id).collect()
}

pub fn forget_failed(project: &Project, store: &Store, filter: &Filter, search: &FailedSearch) -> Result<u64> {
    let (search, mut count) = (FailedSearch { omits_texts: !needs_texts(filter), ..search.clone() }, 0);
    each_page(project, store, filter, &search, |page| {
        store.ledger.failed.forget(&ids_of(&page)).map(|gone| count += gone)
    })?;
    Ok(count)
}

#[derive(Debug, PartialEq)]
pub enum Retried {
    Queued,
    /// It is unique, and its like is on the queue. It stays among the failed.
    Duplicate,
}

/// Pushes the matches back with no attempts counted. `report` hears of each once that is committed.
pub fn retry_failed(
    project: &Project,
    store: &Store,
    filter: &Filter,
    search: &FailedSearch,
    mut report: impl FnMut(&FailedJob, Retried) -> Result<()>,
) -> Result<()> {
    let (mut reader, mut stores) = (Reader::new(project), vec![store.clone()]);
    each_page(project, store, filter, search, |page| {
        for jobs in page.chunk_by(|a, b| a.connection == b.connection) {
            let name = &jobs[0].connection;
            let store = match stores.iter().position(|store| store.connection.name == *name) {
                Some(index) => &stores[index],
                None => {
                    let store = Store::open(project, Some(name), Access::Write);
                    stores.push_mut(store.with_context(|| format!("cannot retry {}", jobs[0].uuid))?)
                }
            };
            let mut results = Vec::new();
            store.committer.apply(|| requeue(store, jobs, &mut reader, &mut results))?;
            results.into_iter().try_for_each(|(job, result)| report(job, result))?;
        }
        Ok(())
    })
}

fn requeue<'j>(
    store: &Store,
    jobs: &'j [FailedJob],
    reader: &mut Reader,
    results: &mut Vec<(&'j FailedJob, Retried)>,
) -> Result<Vec<(Attempt, Vec<Effect>)>> {
    // Someone else may just have retried or forgotten some.
    let (now, present, mut revived) = (store.broker.now(), store.ledger.failed.lock(&ids_of(jobs))?, Vec::new());
    for job in jobs.iter().filter(|job| present.binary_search(&job.id).is_ok()) {
        let envelope = Envelope::parse(&job.payload).unwrap_or_default();
        let file = reader.file(&envelope).unwrap_or_default();
        // Only a lock of ours is taken again: we cannot know that a PHP class will free one.
        if let Some(lock) = envelope.context.unique_lock().filter(|_| file.unique.is_some())
            && let Some(owner) = &lock.owner
            && store.locks.lock(&lock.key, owner, file.unique_for.unwrap_or(FOREVER))?.is_some()
        {
            results.push((job, Retried::Duplicate));
            continue;
        }
        store.broker.capabilities().check_queue(&job.queue)?;
        let ready_at = envelope.created_at.map(|created| created + envelope.delay.unwrap_or(0));
        let lasted = |until| file.retry_for.or(ready_at.map(|ready_at| until - ready_at)).unwrap_or(3600);
        let renewed =
            envelope.options.retry_until.and_then(|until| renew_retry_until(&job.payload, now + lasted(until).max(1)));
        let again = NewJob::new(&job.queue, renewed.unwrap_or_else(|| job.payload.clone()), now, 0);
        let attempt = describe(reader.project, Job::default(), &envelope, &file, &reader.open(&envelope));
        let effects = revive(&attempt, job.id, again);
        revived.push((Attempt { uuid: job.uuid.as_str().into(), ..attempt }, effects));
        results.push((job, Retried::Queued));
    }
    Ok(revived)
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub count: u64,
    #[serde(rename = "class")]
    pub job: String,
    /// The first line of the error, with what varies from job to job replaced by `*`.
    pub cause: String,
    /// The newest.
    pub id: String,
    pub failed_at: String,
    /// The lowest and the highest of the table's own ids.
    #[serde(skip)]
    pub ids: (i64, i64),
}

/// Groups at most so many matches, the largest group first. Also returns whether there are older ones.
pub fn group_failed(project: &Project, store: &Store, filter: &Filter, most: usize) -> Result<(Vec<Group>, bool)> {
    let (mut groups, mut met) = (IndexMap::<(String, String), Group>::new(), 0);
    each_failed(project, store, filter, &FailedSearch::default(), |job| {
        met += 1;
        if met > most {
            return Ok(false);
        }
        let mut key = group_of(&job);
        if groups.len() >= MOST_GROUPS && !groups.contains_key(&key) {
            key = ("(others)".into(), "(too many different causes to list)".into());
        }
        let group = groups.entry(key).or_insert_with_key(|(name, cause)| Group {
            count: 0,
            job: name.clone(),
            cause: cause.clone(),
            id: job.uuid,
            failed_at: clock::respell(&job.failed_at, project.timezone(), clock::rfc3339),
            ids: (job.id, job.id),
        });
        (group.count, group.ids.0) = (group.count + 1, job.id);
        Ok(true)
    })?;
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    Ok((groups, met > most))
}

fn group_of(job: &FailedJob) -> (String, String) {
    (failed_name(job), cause(&job.error))
}

pub fn failed_name(job: &FailedJob) -> String {
    job_name(Envelope::parse(&job.payload).ok().as_ref()).to_owned()
}

/// As much of an error's message as a listing shows.
pub fn summary(error: &str) -> &str {
    let message = exception::split(error).1;
    &message[..message.floor_char_boundary(300)]
}

fn cause(error: &str) -> String {
    let (class, words): (_, Vec<_>) = (exception::split(error).0, summary(error).split(' ').collect());
    let mask = |(index, word): (usize, &&'_ str)| {
        let names_cause = index > 0 && ["status", "signal", "HTTP", "code"].contains(&words[index - 1]);
        let varies = word.contains(|c: char| c.is_ascii_digit() || c == '@');
        if varies && !names_cause { "*".into() } else { word.to_string() }
    };
    let message = words.iter().enumerate().map(mask).collect::<Vec<_>>().join(" ");
    if class.is_empty() { message } else { format!("{}: {message}", crate::core::payload::base_name(class)) }
}
