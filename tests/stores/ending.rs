//! How attempts end, and who may end them.

use crate::support::*;
use claimtag::core::broker::Change;
use claimtag::core::rules::End;

on_brokers!(
    a_job_is_replaced_by_its_next_link,
    a_moved_job_keeps_its_payload,
    requeued_jobs_go_last_and_those_put_back_first,
    a_released_job_is_unfinished_business,
    a_reaped_worker_loses_its_jobs_and_changes_nothing,
    a_worker_that_moved_on_is_not_reaped,
    an_end_that_is_repeated_does_nothing,
    renewal_names_the_leases_that_are_left,
    waiting_jobs_are_ended_unless_reserved_since,
    waiting_jobs_are_taken_from_anywhere_and_the_rest_keep_their_order,
    only_the_waiting_jobs_that_a_worker_took_meanwhile_are_lost,
);

fn a_job_is_replaced_by_its_next_link(site: &Site) {
    let (store, mut worker) = (site.with_jobs(&["a"]), site.worker());
    let end = ending(&worker.take(1)[0], End::Replace(new_job(&store, "default", "link", 0)));
    assert!(worker.end(&[end]).is_empty());
    assert_eq!((names(&worker.take(5)), all(&store).len()), (vec!["link".into()], 1));
}

fn a_moved_job_keeps_its_payload(site: &Site) {
    let (store, mut worker) = (site.with_jobs(&["Zoë 🎉"]), site.worker());
    let end = ending(&worker.take(1)[0], End::MoveTo("other".into()));
    assert!(worker.end(&[end]).is_empty() && worker.take(1).is_empty());
    let moved = all(&store).remove(0);
    assert_eq!((&*name(&moved), &*moved.queue, moved.attempts, moved.reserved_at), ("Zoë 🎉", "other", 1, None));
}

fn an_end_that_is_repeated_does_nothing(site: &Site) {
    let (store, mut worker) = (site.with_jobs(&["a"]), site.worker());
    let job = worker.take(1).remove(0);
    let ends = [ending(&job, End::Requeue { delay: 0, attempts: 1, keep_created_at: false })];
    assert_eq!([worker.end(&ends), worker.end(&ends)], [vec![], vec![job.id]]);
    assert_eq!(names(&all(&store)), ["a"]);
}

fn requeued_jobs_go_last_and_those_put_back_first(site: &Site) {
    site.with_jobs(&["a", "b", "c", "d"]);
    let mut worker = site.worker();
    let jobs = worker.take(3);
    let put_back = |job| ending(job, End::PutBack { delay: 0, attempts: 0 });
    let requeue = ending(&jobs[0], End::Requeue { delay: 0, attempts: 1, keep_created_at: false });
    assert!(worker.end(&[requeue, put_back(&jobs[1]), put_back(&jobs[2])]).is_empty());
    let jobs = worker.take(9);
    assert_eq!(names(&jobs), ["b", "c", "d", "a"]);
    assert_eq!(jobs.iter().map(|job| job.attempts).collect::<Vec<_>>(), [1, 1, 1, 2]);
    assert!(jobs.iter().all(|job| job.reserved_at.is_none()));
}

fn a_released_job_is_unfinished_business(site: &Site) {
    site.with_jobs(&["a"]);
    let mut worker = site.worker();
    let job = worker.take(1).remove(0);
    let is_unfinished = || {
        let mut other = site.patient_worker();
        other.take(1).is_empty() && other.outlook.is_unfinished
    };
    assert!(is_unfinished(), "while it runs");
    worker.end(&[ending(&job, End::Requeue { delay: 600, attempts: 0, keep_created_at: true })]);
    assert!(is_unfinished(), "while it waits");
}

fn a_reaped_worker_loses_its_jobs_and_changes_nothing(site: &Site) {
    let store = site.with_jobs(&["a", "b"]);
    let (mut frozen, mut heir) = (site.worker(), site.worker());
    let job = frozen.take(1).remove(0);
    let record = store.roster.workers().unwrap().remove(0);
    assert_eq!((&record.id, &record.jobs), (&frozen.record.id, &vec![(job.id, 1)]));
    assert!(heir.look(5).unwrap().len() == 1 && frozen.change(&[Change::Keep(&job)]).unwrap().is_empty());
    assert!(store.roster.workers().unwrap().iter().all(|record| store.roster.reap(record).unwrap()));
    assert!(store.broker.renew(&frozen.record.id).unwrap().is_empty());

    heir.is_afresh = true;
    let again = heir.take(1);
    assert_eq!((again[0].id, again[0].attempts, again[0].reserved_at.is_some()), (job.id, 2, true));
    assert_eq!(frozen.end(&[failing(&job)]), [job.id]);
    assert_eq!(frozen.end(&[ending(&job, End::Replace(new_job(&store, "default", "link", 0)))]), [job.id]);
    assert!(frozen.store.ledger.failed.find("a").unwrap().is_none());
    assert!(heir.end(&removing(&again)).is_empty());
    assert_eq!(names(&all(&store)), ["b"]);
}

fn a_worker_that_moved_on_is_not_reaped(site: &Site) {
    let store = site.with_jobs(&["a"]);
    let mut worker = site.worker();
    store.roster.announce(&worker.record).unwrap();
    let idle = store.roster.workers().unwrap().remove(0);
    assert_eq!(idle.queues, "default");
    let jobs = worker.take(1);
    assert!(!store.roster.reap(&idle).unwrap());
    store.roster.retire(&worker.record).unwrap();
    assert_eq!(store.roster.workers().unwrap().len(), 1);
    assert!(worker.end(&removing(&jobs)).is_empty());
    store.roster.retire(&worker.record).unwrap();
    assert!(store.roster.workers().unwrap().is_empty());
}

fn renewal_names_the_leases_that_are_left(site: &Site) {
    let (store, mut worker) = (site.with_jobs(&["a", "b"]), site.worker());
    let jobs = worker.take(2);
    worker.end(&removing(&jobs[..1]));
    let first_date = all(&store)[0].reserved_at;
    // SQLite's first date is far enough ahead to need no renewal.
    eventually(|| {
        assert_eq!(store.broker.renew(&worker.record.id).unwrap(), [jobs[1].lease.clone()]);
        (site.kind == "sqlite" || all(&store)[0].reserved_at > first_date).then_some(())
    });
}

fn waiting_jobs_are_ended_unless_reserved_since(site: &Site) {
    let store = site.with_jobs(&["a", "b"]);
    push(&store, [new_job(&store, "default", "later", 60)]);
    let listed = all(&store);
    site.worker().take(1);
    let ends: Vec<_> = listed.iter().map(failing).collect();
    assert_eq!(end_waiting(&store, &ends), [listed[0].id]);
    assert_eq!(names(&all(&store)), ["a"]);
    assert_eq!(store.ledger.failed.count(&Default::default()).unwrap().0, 2);
}

fn waiting_jobs_are_taken_from_anywhere_and_the_rest_keep_their_order(site: &Site) {
    let numbers: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    let store = site.with_jobs(&numbers.iter().map(String::as_str).collect::<Vec<_>>());
    let is_chosen =
        |number: usize| (300..900).contains(&number) && !number.is_multiple_of(3) || number == 5 || number == 1999;
    let (chosen, rest): (Vec<_>, Vec<_>) =
        all(&store).into_iter().partition(|job| is_chosen(name(job).parse().unwrap()));
    assert!(end_waiting(&store, &removing(&chosen[1..2])).is_empty());
    assert_eq!(end_waiting(&store, &removing(&chosen)), [chosen[1].id]);
    assert_eq!(names(&all(&store)), names(&rest));
}

fn only_the_waiting_jobs_that_a_worker_took_meanwhile_are_lost(site: &Site) {
    let numbers: Vec<_> = (0..1500).map(|number| number.to_string()).collect();
    let store = site.open();
    for (step, taken) in [(1, 30), (7, 3), (100, 250), (100, 1250), (1, 1500)] {
        push(&store, numbers.iter().map(|name| new_job(&store, "default", name, 0)));
        let listed = all(&store);
        let chosen: Vec<_> = listed.iter().step_by(step).cloned().collect();
        let mut worker = site.worker();
        let running = worker.take(taken);
        let (mut lost, mut expected) = (end_waiting(&store, &removing(&chosen)), Vec::new());
        expected.extend(listed[..taken].iter().step_by(step).map(|job| job.id));
        [&mut lost, &mut expected].into_iter().for_each(|ids| ids.sort());
        assert_eq!(lost, expected, "every {step} with {taken} taken");
        assert!(worker.end(&removing(&running)).is_empty());
        let (rest, kept) = (all(&store), (taken..1500).filter(|at| at % step != 0).map(|at| at.to_string()));
        assert_eq!(names(&rest), Vec::from_iter(kept));
        end_waiting(&store, &removing(&rest));
    }
}

#[test]
fn on_sqlite_a_reservation_is_dated_past_the_lull_and_then_renewed() {
    let site = Site::new("sqlite");
    let store = site.with_jobs(&["a"]);
    let (mut worker, began) = (site.worker(), store.broker.now());
    worker.take(1);
    assert!(site.number("select reserved_at from jobs") >= began + 33);
    for (lead, is_renewed) in [(20, false), (2, true)] {
        site.sql(&format!("update jobs set reserved_at = {}", began + lead));
        assert_eq!(store.broker.renew(&worker.record.id).unwrap().len(), 1);
        assert_eq!(site.number("select reserved_at from jobs") >= began + 33, is_renewed);
    }
}
