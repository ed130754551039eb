//! How attempts end, and who may end them.

use crate::support::*;
use crate::worker::Worker;
use claimtag::core::payload::Lock;
use claimtag::core::queue::{End, Settlement};

on_stores!(
    an_end_frees_its_lock_and_pushes_the_next_link,
    requeued_jobs_go_last_and_those_put_back_first,
    a_released_job_is_unfinished_business,
    a_reaped_worker_loses_its_jobs_and_changes_nothing,
    a_worker_that_moved_on_is_not_reaped,
    renewal_names_the_jobs_that_are_gone,
    waiting_jobs_are_settled_unless_reserved_since,
    waiting_jobs_are_taken_from_anywhere_and_the_rest_keep_their_order,
    only_the_waiting_jobs_that_a_worker_took_meanwhile_are_lost,
    a_failed_turn_costs_no_attempt_and_can_be_repeated,
);

fn with_lock_and_link(store: &claimtag::core::queue::Store, settlement: Settlement) -> Settlement {
    store.locks.lock("unique", "me", 60).unwrap();
    let unlock = vec![Lock { key: "unique".into(), owner: Some("me".into()) }];
    Settlement { unlock, next: Some(new_job(store, "default", "link", 0).into()), ..settlement }
}

fn an_end_frees_its_lock_and_pushes_the_next_link(site: &Site) {
    let store = site.with_jobs(&["a"]);
    let mut worker = Worker::new(&store, false);
    let end = with_lock_and_link(&store, ending(&worker.take(1)[0], End::Remove));
    assert!(worker.turn(&[end], 1).unwrap().lost.is_empty());
    assert_eq!(names(&worker.desk.taken), ["link"]);
    assert_eq!((all(&store).len(), store.locks.holder("unique").unwrap()), (1, None));
}

fn requeued_jobs_go_last_and_those_put_back_first(site: &Site) {
    let store = site.with_jobs(&["a", "b", "c", "d"]);
    let mut worker = Worker::new(&store, false);
    let jobs = worker.take(3);
    let put_back = |job| ending(job, End::PutBack { delay: 0, attempts: 0 });
    let requeue = ending(&jobs[0], End::Requeue { delay: 0, attempts: 1, keep_created_at: false });
    assert!(worker.settle(&[requeue, put_back(&jobs[1]), put_back(&jobs[2])]).is_empty());
    let jobs = worker.take(9);
    assert_eq!(names(&jobs), ["b", "c", "d", "a"]);
    assert_eq!(jobs.iter().map(|job| job.attempts).collect::<Vec<_>>(), [1, 1, 1, 2]);
    assert!(jobs.iter().all(|job| job.reserved_at.is_none()));
}

fn a_released_job_is_unfinished_business(site: &Site) {
    let store = site.with_jobs(&["a"]);
    let mut worker = Worker::new(&store, false);
    let job = worker.take(1).remove(0);
    let is_unfinished = || {
        let mut other = Worker::new(&store, true);
        other.take(1).is_empty() && other.outlook().is_unfinished
    };
    assert!(is_unfinished(), "while it runs");
    worker.settle(&[ending(&job, End::Requeue { delay: 600, attempts: 0, keep_created_at: true })]);
    assert!(is_unfinished(), "while it waits");
}

fn a_reaped_worker_loses_its_jobs_and_changes_nothing(site: &Site) {
    let store = site.with_jobs(&["a", "b"]);
    let (mut frozen, mut heir) = (Worker::new(&store, false), Worker::new(&store, false));
    let job = frozen.take(1).remove(0);
    let record = store.queue.workers().unwrap().remove(0);
    assert_eq!((&record.id, &record.jobs), (&frozen.id, &vec![(job.id, 1)]));
    store.queue.reap(&record).unwrap();
    assert!(store.queue.renew(&frozen.id).is_err());

    let again = heir.take(1);
    assert_eq!((again[0].id, again[0].attempts, again[0].reserved_at.is_some()), (job.id, 2, true));
    assert_eq!(frozen.settle(&[with_lock_and_link(&store, ending(&job, End::Fail("late".into())))]), [job.id]);
    assert!(store.books.failed.find("a").unwrap().is_none() && store.locks.holder("unique").unwrap().is_some());
    assert!(heir.settle(&removing(&again)).is_empty());
    assert_eq!(names(&all(&store)), ["b"]);
}

fn a_worker_that_moved_on_is_not_reaped(site: &Site) {
    let store = site.with_jobs(&["a"]);
    let mut worker = Worker::new(&store, false);
    worker.consumer.announce(&worker.queues).unwrap();
    let idle = store.queue.workers().unwrap().remove(0);
    assert_eq!(idle.queues, "default");
    let jobs = worker.take(1);
    store.queue.reap(&idle).unwrap();
    worker.consumer.retire().unwrap();
    assert_eq!(store.queue.workers().unwrap().len(), 1);
    assert!(worker.settle(&removing(&jobs)).is_empty());
    worker.consumer.retire().unwrap();
    assert!(store.queue.workers().unwrap().is_empty());
}

fn renewal_names_the_jobs_that_are_gone(site: &Site) {
    let store = site.with_jobs(&["a", "b"]);
    let mut worker = Worker::new(&store, false);
    worker.take(2);
    let listed = all(&store);
    assert!(store.queue.settle(&removing(&listed[..1])).unwrap().lost.is_empty());
    eventually(|| {
        assert_eq!(store.queue.renew(&worker.id).unwrap(), [listed[0].id]);
        (all(&store)[0].reserved_at > listed[1].reserved_at).then_some(())
    });
}

fn waiting_jobs_are_settled_unless_reserved_since(site: &Site) {
    let store = site.with_jobs(&["a", "b"]);
    push(&store, [new_job(&store, "default", "later", 60)]);
    let listed = all(&store);
    Worker::new(&store, false).take(1);
    let ends: Vec<_> = listed.iter().map(|job| ending(job, End::Fail("cancelled".into()))).collect();
    assert_eq!(store.queue.settle(&ends).unwrap().lost, [listed[0].id]);
    assert_eq!(names(&all(&store)), ["a"]);
    assert_eq!(store.books.failed.count(&Default::default()).unwrap().0, 2);
}

fn waiting_jobs_are_taken_from_anywhere_and_the_rest_keep_their_order(site: &Site) {
    let numbers: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    let store = site.with_jobs(&numbers.iter().map(String::as_str).collect::<Vec<_>>());
    let is_chosen =
        |number: usize| (300..900).contains(&number) && !number.is_multiple_of(3) || number == 5 || number == 1999;
    let (chosen, rest): (Vec<_>, Vec<_>) =
        all(&store).into_iter().partition(|job| is_chosen(name(job).parse().unwrap()));
    assert!(store.queue.settle(&removing(&chosen[1..2])).unwrap().lost.is_empty());
    assert_eq!(store.queue.settle(&removing(&chosen)).unwrap().lost, [chosen[1].id]);
    assert_eq!(names(&all(&store)), names(&rest));
}

fn only_the_waiting_jobs_that_a_worker_took_meanwhile_are_lost(site: &Site) {
    let numbers: Vec<_> = (0..1500).map(|number| number.to_string()).collect();
    let store = site.open();
    for (step, taken) in [(1, 30), (7, 3), (100, 250), (100, 1250), (1, 1500)] {
        push(&store, numbers.iter().map(|name| new_job(&store, "default", name, 0)));
        let listed = all(&store);
        let chosen: Vec<_> = listed.iter().step_by(step).cloned().collect();
        let mut worker = Worker::new(&store, false);
        let running = worker.take(taken);
        let (mut lost, mut expected) = (store.queue.settle(&removing(&chosen)).unwrap().lost, Vec::new());
        expected.extend(listed[..taken].iter().step_by(step).map(|job| job.id));
        [&mut lost, &mut expected].into_iter().for_each(|ids| ids.sort());
        assert_eq!(lost, expected, "every {step} with {taken} taken");
        assert!(worker.settle(&removing(&running)).is_empty());
        let (rest, kept) = (all(&store), (taken..1500).filter(|at| at % step != 0).map(|at| at.to_string()));
        assert_eq!(names(&rest), Vec::from_iter(kept));
        store.queue.settle(&removing(&rest)).unwrap();
    }
}

fn a_failed_turn_costs_no_attempt_and_can_be_repeated(site: &Site) {
    let store = site.with_jobs(&["a", "b", "c"]);
    let mut worker = Worker::new(&store, false);
    let ends = removing(&worker.take(1));
    worker.desk.is_broken = true;
    assert!(worker.turn(&ends, 2).is_err());
    worker.desk.is_broken = false;
    assert!(worker.turn(&ends, 2).unwrap().lost.is_empty());
    assert_eq!(names(&worker.desk.taken), ["b", "c"]);
    assert_eq!(all(&store).iter().map(|job| job.attempts).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn on_sqlite_a_reservation_is_dated_past_the_lull_and_then_renewed() {
    let site = Site::new("sqlite");
    let store = site.with_jobs(&["a"]);
    let (mut worker, began) = (Worker::new(&store, false), store.queue.now());
    worker.take(1);
    assert!(site.number("select reserved_at from jobs") >= began + 33);
    for (lead, is_renewed) in [(20, false), (2, true)] {
        site.sql(&format!("update jobs set reserved_at = {}", began + lead));
        assert!(store.queue.renew(&worker.id).unwrap().is_empty());
        assert_eq!(site.number("select reserved_at from jobs") >= began + 33, is_renewed);
    }
}
