//! A worker that reads its next jobs from PostgreSQL without a lock.

use crate::support::{Site, all, eventually, name, names, numbered, on_stores, removing};
use crate::worker::Worker;
use claimtag::core::db::is_transient;
use claimtag::core::queue::Store;

on_stores!([postgres]:
    a_job_that_changes_after_it_was_read_is_not_taken,
    a_lost_job_is_reported_and_stays,
    a_job_that_is_turned_down_is_left_as_it_was,
    a_turn_that_fails_keeps_nothing_that_it_sent_early,
    a_lost_job_ends_the_turn_before_another_is_offered,
    the_databases_own_isolation_level_fails_no_turn,
);

/// Takes 40 jobs one at a time, and runs `meddling` once it holds the tenth. Returns the jobs that it took and lost,
/// if the server refused a turn, as it does unless this machine stalled for long enough to make the worker careful.
fn work(site: &Site, meddling: &str) -> Option<(Vec<String>, Vec<i64>)> {
    site.open();
    site.sql("truncate jobs, claimtag_workers restart identity");
    let (store, other) = (site.with_many(&numbered("job", 40)), site.db());
    let mut worker = Worker::new(&store, false);
    worker.desk.takes_unlocked = true;
    let (mut taken, mut lost, mut held, mut refusals) = (Vec::new(), Vec::new(), Vec::new(), 0);
    loop {
        match worker.turn(&removing(&held), 1) {
            Ok(settled) => lost.extend(settled.lost),
            Err(error) => {
                refusals += 1;
                assert!(is_transient(&error) && refusals == 1, "{error:#}");
                continue;
            }
        }
        held = std::mem::take(&mut worker.desk.taken);
        taken.extend(held.iter().map(name));
        match &held[..] {
            [] if !worker.outlook().has_more => return (refusals > 0).then_some((taken, lost)),
            [job] if job.id == 10 && job.attempts == 1 => drop(other.execute(meddling, &[]).unwrap()),
            _ => {}
        }
    }
}

fn a_job_that_changes_after_it_was_read_is_not_taken(site: &Site) {
    for meddling in [
        "update jobs set reserved_at = created_at, attempts = 1 where id = 12",
        "update jobs set available_at = created_at + 3600 where id = 12",
        "delete from jobs where id = 12",
    ] {
        let (taken, lost) = eventually(|| work(site, meddling));
        let others: Vec<_> = (1..=40).filter(|number| *number != 12).map(|number| format!("job-{number}")).collect();
        assert_eq!((taken, lost), (others, vec![]), "{meddling}");
    }
}

fn a_lost_job_is_reported_and_stays(site: &Site) {
    let (taken, lost) = eventually(|| work(site, "update jobs set attempts = 2 where id = 10"));
    assert_eq!((taken.len(), lost), (40, vec![10]));
    assert_eq!(names(&all(&site.open())), ["job-10"]);
}

/// The attempts of the jobs that are left, and whether each is reserved.
fn states(store: &Store) -> Vec<(u32, bool)> {
    all(store).iter().map(|job| (job.attempts, job.reserved_at.is_some())).collect()
}

fn a_job_that_is_turned_down_is_left_as_it_was(site: &Site) {
    let kinds = ["job", "job", "job", "alien", "job", "gated"];
    let all_names: Vec<_> = (0..300).map(|number| format!("{}-{number}", kinds[number % 6])).collect();
    for room in [1, 7] {
        site.open();
        site.sql("truncate jobs, claimtag_workers");
        let store = site.with_many(&all_names);
        let (mut worker, mut held, mut taken) = (Worker::new(&store, false), Vec::new(), 0);
        worker.desk.takes_unlocked = true;
        while taken == 0 || !held.is_empty() {
            worker.turn(&removing(&held), room).unwrap();
            held = std::mem::take(&mut worker.desk.taken);
            taken += held.len();
            let recorded: Vec<_> = store.queue.workers().unwrap().into_iter().flat_map(|it| it.jobs).collect();
            assert_eq!(recorded, held.iter().map(|job| (job.id, 1)).collect::<Vec<_>>());
        }
        assert_eq!((taken, states(&store)), (200, vec![(0, false); 100]));
    }
}

fn a_turn_that_fails_keeps_nothing_that_it_sent_early(site: &Site) {
    let store = site.with_many(&numbered("job", 40));
    let (mut worker, mut held) = (Worker::new(&store, false), Vec::new());
    worker.desk.takes_unlocked = true;
    for _ in 0..10 {
        worker.turn(&removing(&held), 1).unwrap();
        held = std::mem::take(&mut worker.desk.taken);
    }
    worker.desk.is_broken = true;
    assert!(worker.turn(&removing(&held), 1).is_err());
    assert_eq!(states(&store), [vec![(1, true)], vec![(0, false); 30]].concat());
    worker.desk.is_broken = false;
    assert!(worker.turn(&removing(&held), 1).unwrap().lost.is_empty());
    assert_eq!(names(&worker.desk.taken), ["job-11"]);
}

fn a_lost_job_ends_the_turn_before_another_is_offered(site: &Site) {
    for takes_unlocked in [false, true] {
        let store = site.with_jobs(&["a"]);
        let mut worker = Worker::new(&store, false);
        worker.desk.takes_unlocked = takes_unlocked;
        let held = worker.take(5);
        site.sql("delete from jobs").with_jobs(&["b"]);
        assert!(is_transient(&worker.turn(&removing(&held), 1).unwrap_err()));
        assert!(worker.desk.taken.is_empty());
    }
}

fn the_databases_own_isolation_level_fails_no_turn(site: &Site) {
    site.sql(&format!("alter database {} set default_transaction_isolation = serializable", site.name));
    let store = site.with_many(&numbered("job", 100));
    let (mut worker, mut held) = (Worker::new(&store, false), Vec::new());
    worker.desk.takes_unlocked = true;
    for _ in 0..=100 {
        worker.turn(&removing(&held), 1).unwrap();
        held = std::mem::take(&mut worker.desk.taken);
    }
    assert!(all(&store).is_empty());
}
