//! Failed jobs and batches.

use crate::support::*;
use crate::worker::Worker;
use claimtag::core::db::Access;
use claimtag::core::queue::books::{FailedSearch, StoredCallback};
use claimtag::core::queue::{End, Job, Settlement, Store};
use claimtag::core::rules::BatchStep;

on_stores!(a_failure_keeps_its_bytes, a_batch_earns_each_callback_once, a_receipt_survives_a_crash_between_stores);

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
    store.books.record(ends.iter()).unwrap();
    worker.settle(&ends);
    assert_eq!(names(&all(&store)), ["then", "finally"]);
    assert_eq!(store.books.batches.find("batch").unwrap().unwrap().state.pending, 0);
    assert_eq!(store.books.db().number("select count(*) from claimtag_receipts", &[]).unwrap(), Some(0));
}
