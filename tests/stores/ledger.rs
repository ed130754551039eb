//! Failed jobs and batches.

use crate::support::*;
use crate::worker::Worker;
use claimtag::core::db::Access;
use claimtag::core::queue::books::{FailedSearch, StoredCallback};
use claimtag::core::queue::{End, Job, Settlement, Store};
use claimtag::core::rules::BatchStep;
use std::{sync::Barrier, time::Duration};

on_stores!(
    a_failure_keeps_its_bytes,
    a_batch_earns_each_callback_once,
    a_receipt_survives_a_crash_between_stores,
    many_failures_are_each_recorded_and_counted_once,
);

mod apart {
    use super::*;

    on_stores!([redis]: a_worker_that_loses_its_job_while_waiting_for_the_books_counts_nothing, jobs_that_a_batch_counts_are_queued_once_by_whoever_lives);
}

fn start_batch(store: &Store, size: i64) {
    let callbacks = ["then", "catch", "finally"].map(|name| {
        Some(StoredCallback {
            queue: "default".into(),
            payload: format!(r#"{{"uuid":"{name}"}}"#),
            delay: 0,
            retry_for: None,
        })
    });
    let books = &store.books;
    let start = || {
        books.batches.create("batch", "import", "database", false, &callbacks)?;
        books.batches.advance("batch", &[("", BatchStep::Added(size))], &books.failed)
    };
    books.db().transaction(Access::Write, start).unwrap();
}

fn member(job: &Job, end: End) -> Settlement {
    let step = if end == End::Remove { BatchStep::Succeeded(1) } else { BatchStep::Failed { links: 0 } };
    Settlement { batch: Some(("batch".into(), step)), ..ending(job, end) }
}

fn a_failure_keeps_its_bytes(site: &Site) {
    let store = site.with_jobs(&["Zoë 🎉"]);
    let (stored, mut worker) = (all(&store).remove(0), Worker::new(&store, false));
    let job = worker.take(1).remove(0);
    worker.settle(&[ending(&job, End::Fail("boom".into()))]);
    let (books, failed) = (&store.books, store.books.failed.find("Zoë 🎉").unwrap().unwrap());
    assert_eq!((failed.payload, &*failed.error, &*failed.connection), (stored.payload, "boom", "database"));
    let recent = FailedSearch { since: Some(store.queue.now() - 600), containing: Some("Zoë"), ..Default::default() };
    assert_eq!(books.failed.count(&recent).unwrap(), (1, failed.id));
    assert_eq!((books.failed.forget(&[failed.id, 99]).unwrap(), all(&store).len()), (1, 0));
}

fn a_batch_earns_each_callback_once(site: &Site) {
    let store = site.with_jobs(&["a", "b", "c"]);
    start_batch(&store, 3);
    let mut worker = Worker::new(&store, false);
    let jobs = worker.take(3);
    let fail = |job| member(job, End::Fail("boom".into()));
    assert_eq!(worker.turn(&[fail(&jobs[0])], 0).unwrap().cancelled, ["batch"]);
    assert!(worker.turn(&[fail(&jobs[1]), member(&jobs[2], End::Remove)], 0).unwrap().cancelled.is_empty());
    assert_eq!(names(&all(&store)), ["catch", "finally"]);
    let state = store.books.batches.named("import").unwrap().unwrap().state;
    assert_eq!((state.total, state.pending, state.failed), (3, 2, 2));
}

fn a_receipt_survives_a_crash_between_stores(site: &Site) {
    site.keep_queue_at(&site.url);
    let store = site.with_jobs(&["a"]);
    start_batch(&store, 1);
    let mut worker = Worker::new(&store, false);
    let ends = [member(&worker.take(1)[0], End::Remove)];
    // What a worker leaves behind if it dies before removing the job.
    store.books.record(ends.iter(), || Ok(())).unwrap();
    worker.settle(&ends);
    assert_eq!(names(&all(&store)), ["then", "finally"]);
    assert_eq!(store.books.batches.find("batch").unwrap().unwrap().state.pending, 0);
    assert_eq!(store.books.db().number("select count(*) from claimtag_receipts", &[]).unwrap(), Some(0));
}

fn many_failures_are_each_recorded_and_counted_once(site: &Site) {
    site.keep_queue_at(&site.url);
    let uuids = numbered("job", 240);
    let store = site.with_many(&uuids);
    start_batch(&store, 240);
    let mut worker = Worker::new(&store, false);
    let ends: Vec<_> = worker.take(240).iter().map(|job| member(job, End::Fail("boom".into()))).collect();
    worker.settle(&ends[..120]);
    // One of the second half is in the books already.
    store.books.record(ends[200..201].iter(), || Ok(())).unwrap();
    worker.settle(&ends[120..]);
    let (mut failed, oldest_first) = (Vec::new(), FailedSearch { oldest_first: true, ..Default::default() });
    store.books.failed.each(&oldest_first, |job| Ok(failed.push_mut(job.uuid).starts_with("job-"))).unwrap();
    assert_eq!(failed, [&uuids[..120], &uuids[200..201], &uuids[120..200], &uuids[201..]].concat());
    assert_eq!(store.books.batches.find("batch").unwrap().unwrap().state.failed, 240);
}

fn a_worker_that_loses_its_job_while_waiting_for_the_books_counts_nothing(site: &Site) {
    let store = site.with_jobs(&["a"]);
    start_batch(&store, 1);
    let step = Barrier::new(2);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut slow = Worker::new(&site.open(), false);
            let job = slow.take(1).remove(0);
            step.wait();
            step.wait();
            assert_eq!(slow.settle(&[member(&job, End::Remove)]), [job.id]);
        });
        step.wait();
        let reap = || {
            step.wait();
            std::thread::sleep(Duration::from_millis(300));
            store.queue.reap(&store.queue.workers()?[0])
        };
        store.books.db().transaction(Access::Write, reap).unwrap();
    });
    let pending = || store.books.batches.find("batch").unwrap().unwrap().state.pending;
    assert_eq!((pending(), names(&all(&store))), (1, vec!["a".into()]));
    let mut next = Worker::new(&store, false);
    let job = next.take(1).remove(0);
    next.settle(&[member(&job, End::Remove)]);
    assert_eq!((pending(), names(&all(&store))), (0, vec!["then".into(), "finally".into()]));
}

fn jobs_that_a_batch_counts_are_queued_once_by_whoever_lives(site: &Site) {
    let (store, other) = (site.open(), site.open());
    let rescued = || other.queue.rescue_pushes().map(|()| names(&all(&other)));
    let mut dispatch = || {
        store.queue.push(&[new_job(&store, "default", "a", 0)])?;
        store.books.db().transaction(Access::Write, || {
            store.queue.tie_to_books()?;
            rescued().map(|names| assert_eq!(names, [""; 0]))
        })?;
        // A dispatcher that died here would have counted the job, and not queued it.
        rescued().map(|names| assert_eq!(names, ["a"]))
    };
    store.queue.atomically(&mut dispatch).unwrap();
    assert_eq!(rescued().unwrap(), ["a"]);
    assert_eq!(store.books.db().number("select count(*) from claimtag_receipts", &[]).unwrap(), Some(0));
}
