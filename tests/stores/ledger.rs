//! Failed jobs and batches, with the queue and apart from it.

use crate::support::*;
use claimtag::core::broker::{Holder, Want};
use claimtag::core::db::Access;
use claimtag::core::ledger::{FailedSearch, Ledger, StoredCallback};
use claimtag::core::rules::{BatchStep, Effect, End, Ending, Job};
use claimtag::core::store::Store;
use std::{sync::Barrier, time::Duration};

on_stores!(a_failure_keeps_its_bytes, a_batch_earns_each_callback_once);

mod between_stores {
    use super::*;

    on_stores!([sqlite, postgres, mysql]: ends_that_only_the_ledger_committed_are_counted_once);
}

mod apart {
    use super::*;

    on_stores!([redis]: a_worker_that_loses_its_job_while_waiting_for_the_ledger_counts_nothing);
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
    let ledger = &store.ledger;
    let start = || {
        ledger.batches.create("batch", "import", "database", false, &callbacks)?;
        ledger.advance_batch("batch", &[("", BatchStep::Added(size))])
    };
    ledger.db().transaction(Access::Write, start).unwrap();
}

fn succeeding_member(job: &Job) -> Ending {
    Ending { effects: vec![Effect::CountInBatch("batch".into(), BatchStep::Succeeded(1))], ..ending(job, End::Remove) }
}

fn failing_member(job: &Job) -> Ending {
    let mut ending = failing(job);
    ending.effects.push(Effect::CountInBatch("batch".into(), BatchStep::Failed { links: 0 }));
    ending
}

fn a_failure_keeps_its_bytes(site: &Site) {
    let store = site.with_jobs(&["Zoë 🎉"]);
    let (stored, mut worker) = (all(&store).remove(0), site.worker());
    let job = worker.take(1).remove(0);
    worker.end(&[failing(&job)]);
    let (ledger, failed) = (&store.ledger, store.ledger.failed.find("Zoë 🎉").unwrap().unwrap());
    assert_eq!((&*failed.payload, &*failed.error, &*failed.connection), (&*stored.payload, "boom", "database"));
    let recent = FailedSearch { since: Some(store.broker.now() - 600), containing: Some("Zoë"), ..Default::default() };
    assert_eq!(ledger.failed.count(&recent).unwrap(), (1, failed.id));
    assert_eq!((ledger.failed.forget(&[failed.id, 99]).unwrap(), all(&store).len()), (1, 0));
}

fn a_batch_earns_each_callback_once(site: &Site) {
    let (store, mut worker) = (site.with_jobs(&["a", "b", "c"]), site.worker());
    start_batch(&store, 3);
    let jobs = worker.take(3);
    worker.end(&[failing_member(&jobs[0])]);
    worker.end(&[failing_member(&jobs[1]), succeeding_member(&jobs[2])]);
    assert_eq!(names(&all(&store)), ["catch", "finally"]);
    let state = store.ledger.batches.named("import").unwrap().unwrap().state;
    assert_eq!((state.total, state.pending, state.failed, state.status()), (3, 2, 2, "cancelled"));
}

fn ends_that_only_the_ledger_committed_are_counted_once(site: &Site) {
    site.keep_queue_at(&site.url);
    let uuids = numbered("job", 240);
    let (store, mut worker) = (site.with_many(&uuids), site.worker());
    start_batch(&store, 240);
    let ends: Vec<_> = worker.take(240).iter().map(failing_member).collect();
    let (committer, holder) = (&worker.store.committer, Holder::Worker(&worker.record));
    let cut_off = || committer.end(holder, &ends[..70], &Want::default()).and_then(|_| anyhow::bail!("an outage"));
    assert_eq!(atomically::<()>(&worker.store, cut_off).unwrap_err().to_string(), "an outage");
    assert!(worker.end(&ends).is_empty());
    committer.finish_outbox("heir").unwrap();

    assert_eq!(site.column("select uuid from failed_jobs order by id"), uuids);
    assert_eq!(store.ledger.batches.find("batch").unwrap().unwrap().state.failed, 240);
    assert_eq!(names(&all(&store)), ["finally", "catch"]);
    assert_eq!(site.number("select (select count(*) from claimtag_receipts) + count(*) from claimtag_outbox"), 0);
}

fn a_worker_that_loses_its_job_while_waiting_for_the_ledger_counts_nothing(site: &Site) {
    let store = site.with_jobs(&["a"]);
    start_batch(&store, 1);
    let step = Barrier::new(2);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut slow = site.worker();
            let job = slow.take(1).remove(0);
            step.wait();
            step.wait();
            assert_eq!(slow.end(&[succeeding_member(&job)]), [job.id]);
        });
        step.wait();
        let reap = || {
            step.wait();
            std::thread::sleep(Duration::from_millis(300));
            store.roster.reap(&store.roster.workers()?[0])
        };
        store.ledger.db().transaction(Access::Write, reap).unwrap();
    });
    let pending = || store.ledger.batches.find("batch").unwrap().unwrap().state.pending;
    assert_eq!((pending(), names(&all(&store))), (1, vec!["a".into()]));
    let mut next = site.worker();
    let job = next.take(1).remove(0);
    next.end(&[succeeding_member(&job)]);
    assert_eq!((pending(), names(&all(&store))), (0, vec!["then".into(), "finally".into()]));
}
