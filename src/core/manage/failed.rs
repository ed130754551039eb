//! Failed jobs: listing, grouping, retrying and forgetting them. None of it needs their rows.

use super::{Filter, Reader, job_name};
use crate::core::clock;
use crate::core::db::Access;
use crate::core::dispatch::advance_batch;
use crate::core::payload::{Envelope, renew_retry_until};
use crate::core::project::Project;
use crate::core::queue::books::{FailedJob, FailedSearch};
use crate::core::queue::cache::FOREVER;
use crate::core::queue::{NewJob, Page, Store};
use crate::core::rules::{BatchStep, exception};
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
    store.books.failed.each(&narrowed(search, filter), visit)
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
        return Ok(store.books.failed.count(&narrowed(search, filter))?.0);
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
    let max_id = Some(store.books.failed.newest_id()?.min(search.max_id.unwrap_or(i64::MAX)));
    let mut search = FailedSearch { max_id, oldest_first: true, ..narrowed(search, filter) };
    let (mut reader, mut next) = (Reader::new(project), Some(Page::first()));
    while let Some(mut page) = next {
        let (mut matches, mut last) = (Vec::new(), 0);
        search.limit = Some(page.limit);
        store.books.failed.each(&search, |job| {
            last = job.id;
            page.add(job.payload.len() + job.error.len());
            matches.extend(Some(job).filter(|job| passes(filter, job, &mut reader)));
            Ok(page.has_room())
        })?;
        each(matches)?;
        (search.min_id, next) = (Some(last + 1), page.next());
    }
    Ok(())
}

fn ids_of(jobs: &[FailedJob]) -> Vec<i64> {
    jobs.iter().map(|job| job.id).collect()
}

pub fn forget_failed(project: &Project, store: &Store, filter: &Filter, search: &FailedSearch) -> Result<u64> {
    let (search, mut count) = (FailedSearch { omits_texts: !needs_texts(filter), ..search.clone() }, 0);
    each_page(project, store, filter, &search, |page| {
        store.books.failed.forget(&ids_of(&page)).map(|gone| count += gone)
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
                None => stores.push_mut(
                    Store::open(project, Some(name), Access::Write)
                        .with_context(|| format!("cannot retry {}", jobs[0].uuid))?,
                ),
            };
            let mut results = Vec::new();
            // Where the two are apart, the queue commits first: a crash between leaves a copy, and loses nothing.
            store.books.db().transaction(Access::Write, || {
                store.queue.atomically(&mut || requeue(store, jobs, &mut reader).map(|done| results = done))
            })?;
            results.into_iter().try_for_each(|(job, result)| report(job, result))?;
        }
        Ok(())
    })
}

fn requeue<'j>(store: &Store, jobs: &'j [FailedJob], reader: &mut Reader) -> Result<Vec<(&'j FailedJob, Retried)>> {
    let (now, mut results, mut pushed) = (store.queue.now(), Vec::new(), Vec::new());
    let (mut steps, mut receipts) = (IndexMap::<_, Vec<_>>::new(), Vec::new());
    // Someone else may just have retried or forgotten some.
    let (present, mut queued) = (store.books.failed.lock(&ids_of(jobs))?, Vec::new());
    for job in jobs.iter().filter(|job| present.binary_search(&job.id).is_ok()) {
        let envelope = Envelope::parse(&job.payload).unwrap_or_default();
        let file = reader.file(&envelope).unwrap_or_default();
        // Only a lock of ours is taken again: we cannot know that a PHP class will free one.
        if let Some(lock) = envelope.context.unique_lock().filter(|_| file.unique.is_some())
            && let Some(owner) = &lock.owner
            && store.queue.lock_for_push(&lock.key, owner, file.unique_for.unwrap_or(FOREVER))?.is_some()
        {
            results.push((job, Retried::Duplicate));
            continue;
        }
        queued.push(job.id);
        let lasted = |until| {
            file.retry_for
                .or(envelope.created_at.map(|created| until - created - envelope.delay.unwrap_or(0)))
                .unwrap_or(3600)
        };
        let renewed =
            envelope.options.retry_until.and_then(|until| renew_retry_until(&job.payload, now + lasted(until).max(1)));
        pushed.push(NewJob::new(&job.queue, renewed.unwrap_or_else(|| job.payload.clone()), now, 0));
        let contents = reader.open(&envelope);
        if let Some(batch) = contents.batch_id {
            // Into a cancelled batch it would only be cancelled again.
            steps
                .entry(batch)
                .or_insert_with(|| vec![("", BatchStep::Reopened)])
                .push((job.uuid.as_str(), BatchStep::Retried { links: contents.links as i64 }));
            receipts.push(job.uuid.as_str().into());
        }
        results.push((job, Retried::Queued));
    }
    store.books.failed.forget(&queued)?;
    store.books.discard_receipts(&receipts)?;
    steps.iter().try_for_each(|(batch, steps)| advance_batch(store, batch, steps))?;
    store.queue.push(&pushed).map(|()| results)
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

/// The largest first.
pub fn group_failed(project: &Project, store: &Store, filter: &Filter) -> Result<Vec<Group>> {
    Ok(group_newest_failed(project, store, filter, usize::MAX)?.0)
}

/// Groups at most so many matches. Also returns whether there are older ones.
pub fn group_newest_failed(
    project: &Project,
    store: &Store,
    filter: &Filter,
    most: usize,
) -> Result<(Vec<Group>, bool)> {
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
        if word.contains(|c: char| c.is_ascii_digit() || c == '@') && !names_cause {
            "*".into()
        } else {
            word.to_string()
        }
    };
    let message = words.iter().enumerate().map(mask).collect::<Vec<_>>().join(" ");
    if class.is_empty() { message } else { format!("{}: {message}", crate::core::payload::base_name(class)) }
}
