//! Jobs that a worker does not run: for want of a handler, or behind a gate.

use crate::support::*;
use crate::worker::GATE;
use claimtag::core::rules::{Job, Limit, NewJob};

on_brokers!(
    a_job_without_a_handler_is_left_as_it_is_and_blocks_nobody,
    gated_jobs_block_nobody_and_keep_their_order,
    large_jobs_among_many_delayed_ones_come_whole_and_in_order,
);

mod limiters {
    use super::*;

    on_stores!(a_limiter_counts_only_the_starts_that_it_allows);
}

fn a_job_without_a_handler_is_left_as_it_is_and_blocks_nobody(site: &Site) {
    let store = site.with_jobs(&["alien1", "a", "alien2", "b"]);
    let (before, mut worker) = (all(&store), site.patient_worker());
    for wanted in ["a", "b"] {
        let taken = worker.take(1);
        assert_eq!(names(&taken), [wanted]);
        worker.end(&removing(&taken));
    }
    assert!(worker.take(5).is_empty() && !worker.outlook.is_unfinished);
    worker.is_afresh = true;
    for offered in [worker.look(5).unwrap(), all(&store)] {
        assert_eq!(names(&offered), ["alien1", "alien2"]);
    }
    let stored = |job: &Job| (job.id, job.payload.clone(), job.attempts, job.reserved_at);
    assert_eq!(Vec::from_iter(all(&store).iter().map(stored)), [&before[0], &before[2]].map(stored));
}

fn gated_jobs_block_nobody_and_keep_their_order(site: &Site) {
    let gated: Vec<_> = (0..2000).map(|n| format!("gated{n}")).collect();
    let store = site.with_jobs(&gated.iter().map(String::as_str).chain(["free"]).collect::<Vec<_>>());
    let mut worker = site.patient_worker();
    assert_eq!(names(&worker.take(200)), ["free"]);
    assert!(worker.take(200).is_empty() && worker.outlook.is_unfinished);
    assert_eq!((all(&store).len(), store.broker.queues().unwrap().len()), (2001, 1));
    // Under load, a SQL broker may start over once in a while.
    assert!(worker.passes < 3 * gated.len(), "{}", worker.passes);

    worker.opened.push(GATE.into());
    assert!(worker.take(200).is_empty());
    worker.is_gate_open = true;
    worker.opened.push(GATE.into());
    let jobs = worker.take(2001);
    assert_eq!(names(&jobs), gated);
    assert!(jobs.iter().all(|job| job.attempts == 1));
}

fn a_limiter_counts_only_the_starts_that_it_allows(site: &Site) {
    let (store, other) = (site.open(), site.open());
    let limit = Limit::try_from("2/1h".to_owned()).unwrap();
    for take in [false, false, true, true] {
        assert_eq!(store.limiters.throttle("api", &limit, take).unwrap(), None);
    }
    assert!(other.limiters.throttle("api", &limit, true).unwrap() > Some(store.broker.now_ms() + 3_000_000));
    assert_eq!(other.limiters.throttle("other", &limit, true).unwrap(), None);
    let brief = Limit::try_from("2/100ms".to_owned()).unwrap();
    eventually(|| other.limiters.throttle("api", &brief, true).unwrap().is_none().then_some(()));
}

fn large_jobs_among_many_delayed_ones_come_whole_and_in_order(site: &Site) {
    let (store, padding) = (site.with_jobs(&[]), "x".repeat(1 << 20));
    let payloads: Vec<_> = (0..9).map(|n| format!(r#"{{"uuid":"large-{n}","data":"{padding}""#)).collect();
    for (run, delayed) in payloads.chunks(3).zip([1500, 1, 90]) {
        push(&store, numbered("later", delayed).iter().map(|name| new_job(&store, "default", name, 3600)));
        push(&store, run.iter().map(|start| NewJob::new("default", format!("{start}}}"), store.broker.now(), 0)));
    }
    let taken = site.worker().take(20);
    assert_eq!(taken.len(), payloads.len());
    assert!(taken.iter().zip(&payloads).all(|(job, start)| job.payload.starts_with(start.as_bytes())));
}
