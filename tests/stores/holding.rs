//! Jobs that a worker does not run: for want of a handler, behind a gate, or because they end at once.

use crate::support::*;
use crate::worker::{Worker, gate};
use claimtag::core::queue::{Hold, NewJob};
use claimtag::core::rules::Limit;

on_stores!(
    a_job_without_a_handler_is_passed_over_once_and_left_as_it_is,
    gated_jobs_block_nobody_and_keep_their_order,
    large_jobs_among_many_delayed_ones_come_whole_and_in_order,
    a_finished_job_ends_in_its_turn,
    a_limiter_counts_only_the_starts_that_it_allows,
);

fn a_job_without_a_handler_is_passed_over_once_and_left_as_it_is(site: &Site) {
    let store = site.with_jobs(&["a", "alien"]);
    let began = std::time::Instant::now();
    let (before, mut worker) = (all(&store).remove(1), Worker::new(&store, true));
    let taken = worker.take(5);
    worker.settle(&removing(&taken));
    assert!(worker.take(5).is_empty() && !worker.outlook().is_unfinished);
    // A SQL server's consumer starts over whenever that is cheap, and SQLite's after a second.
    if worker.consumer.is_thorough() {
        assert!((1..=1 + began.elapsed().as_secs() as usize).contains(&worker.desk.holds));
    }
    let holds = worker.desk.holds;
    worker.consumer.reconsider(&Hold::NoHandler);
    worker.take(5);
    assert!(worker.desk.holds > holds);
    let after = all(&store).remove(0);
    assert_eq!((after.id, after.payload, after.attempts, after.reserved_at), (before.id, before.payload, 0, None));
}

fn gated_jobs_block_nobody_and_keep_their_order(site: &Site) {
    let gated: Vec<_> = (0..2000).map(|n| format!("gated{n}")).collect();
    let store = site.with_jobs(&gated.iter().map(String::as_str).chain(["free"]).collect::<Vec<_>>());
    let mut worker = Worker::new(&store, true);
    assert_eq!(names(&worker.take(2)), ["free"]);
    assert!(worker.outlook().is_unfinished);
    assert_eq!((all(&store).len(), store.queue.queue_names().unwrap().len()), (2001, 1));
    // Under load, a SQL consumer may start over once in a while.
    assert!(worker.desk.holds < 3 * gated.len(), "{}", worker.desk.holds);

    worker.consumer.reconsider(&gate());
    assert!(worker.take(2).is_empty());
    worker.desk.is_gate_open = true;
    worker.consumer.reconsider(&gate());
    let jobs = worker.take(2001);
    assert_eq!(names(&jobs), gated);
    assert!(jobs.iter().all(|job| job.attempts == 1));
}

fn a_finished_job_ends_in_its_turn(site: &Site) {
    let store = site.with_jobs(&["instant1", "a", "instant2"]);
    assert_eq!(names(&Worker::new(&store, false).take(5)), ["a"]);
    assert_eq!(names(&all(&store)), ["a"]);
    assert_eq!(store.books.failed.find("instant2").unwrap().unwrap().error, "at once");
}

fn a_limiter_counts_only_the_starts_that_it_allows(site: &Site) {
    let (store, other) = (site.open(), site.open());
    let limit = Limit::try_from("2/1h".to_owned()).unwrap();
    for take in [false, false, true, true] {
        assert_eq!(store.queue.throttle("api", &limit, take).unwrap(), None);
    }
    assert!(other.queue.throttle("api", &limit, true).unwrap() > Some(store.queue.now_ms() + 3_000_000));
    assert_eq!(other.queue.throttle("other", &limit, true).unwrap(), None);
    let brief = Limit::try_from("2/100ms".to_owned()).unwrap();
    eventually(|| other.queue.throttle("api", &brief, true).unwrap().is_none().then_some(()));
}

fn large_jobs_among_many_delayed_ones_come_whole_and_in_order(site: &Site) {
    let (store, padding) = (site.with_jobs(&[]), "x".repeat(1 << 20));
    let payloads: Vec<_> = (0..9).map(|n| format!(r#"{{"uuid":"large-{n}","data":"{padding}""#)).collect();
    for (run, delayed) in payloads.chunks(3).zip([1500, 1, 90]) {
        push(&store, numbered("later", delayed).iter().map(|name| new_job(&store, "default", name, 3600)));
        push(&store, run.iter().map(|start| NewJob::new("default", format!("{start}}}"), store.queue.now(), 0)));
    }
    let taken = Worker::new(&store, false).take(20);
    assert_eq!(taken.len(), payloads.len());
    assert!(taken.iter().zip(&payloads).all(|(job, start)| job.payload.starts_with(start.as_bytes())));
}
