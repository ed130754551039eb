//! Jobs go in, and come out in order.

use crate::support::*;
use crate::worker::Worker;
use claimtag::core::db::is_transient;
use claimtag::core::queue::Search;

on_stores!(
    jobs_come_by_priority_then_age,
    a_delayed_job_waits_and_says_until_when,
    a_failed_dispatch_leaves_no_job_and_no_lock,
    searches_narrow_the_walk,
    ready_jobs_are_found_behind_many_delayed_ones,
    concurrent_workers_take_each_job_once,
);

fn jobs_come_by_priority_then_age(site: &Site) {
    let store = site.with_jobs(&["a", "b"]);
    push(&store, ["c", "d"].map(|name| new_job(&store, "high", name, 0)));
    assert_eq!(store.queue.queue_names().unwrap(), ["default", "high"]);
    let (mut worker, began) = (Worker::new(&store, false), store.queue.now());
    worker.queues.insert(0, "high".into());
    assert_eq!(names(&worker.take(3)), ["c", "d", "a"]);
    assert!(worker.outlook().has_more);
    assert_eq!(names(&worker.take(3)), ["b"]);
    assert!(all(&store).iter().all(|job| job.attempts == 1 && job.reserved_at > Some(began)));
}

fn a_delayed_job_waits_and_says_until_when(site: &Site) {
    let store = site.open();
    let (later, mut worker) = (new_job(&store, "default", "later", 3600), Worker::new(&store, true));
    push(&store, [later.clone()]);
    assert!(worker.take(1).is_empty());
    let outlook = worker.outlook();
    assert_eq!((outlook.wake_at, outlook.has_later_jobs), (Some(later.available_at * 1000), true));
    assert!(!outlook.is_unfinished);
    push(&store, [new_job(&store, "default", "soon", 1)]);
    assert_eq!(name(&eventually(|| worker.take(1).pop())), "soon");
}

fn a_failed_dispatch_leaves_no_job_and_no_lock(site: &Site) {
    let store = site.open();
    let jobs: Vec<_> = (0..2500).map(|n| new_job(&store, "default", &n.to_string(), 0)).collect();
    let failed = store.queue.atomically(&mut || {
        store.locks.lock("unique", "me", 60)?;
        store.queue.push(&jobs)?;
        anyhow::bail!("a bad line")
    });
    assert_eq!(failed.unwrap_err().to_string(), "a bad line");
    assert_eq!((all(&store).len(), store.locks.holder("unique").unwrap()), (0, None));
    push(&store, jobs);
    assert_eq!(names(&all(&store)), (0..2500).map(|n| n.to_string()).collect::<Vec<_>>());
}

fn searches_narrow_the_walk(site: &Site) {
    let store = site.with_jobs(&["apple", "pear", "plum"]);
    push(&store, [new_job(&store, "other", "peach", 60)]);
    let found = |search| names(&find(&store, &search));
    assert_eq!(found(Search { containing: Some("pea"), ..Search::default() }), ["pear", "peach"]);
    assert_eq!(found(Search { queue: Some("other"), ..Search::default() }), ["peach"]);
    assert_eq!(found(Search { limit: Some(2), ..Search::default() }), ["apple", "pear"]);
    assert_eq!(found(Search { id: Some(all(&store)[2].id), ..Search::default() }), ["plum"]);
}

fn ready_jobs_are_found_behind_many_delayed_ones(site: &Site) {
    let store = site.open();
    assert_eq!(store.queue.add_indexes().unwrap().is_empty(), site.kind == "redis");
    assert!(store.queue.add_indexes().unwrap().is_empty());
    let later = || (0..3000).map(|_| new_job(&store, "default", "later", 3600));
    push(&store, later().chain([new_job(&store, "default", "soon", 1)]));
    push(&store, later().chain([new_job(&store, "default", "now", 0)]));
    let (mut worker, mut taken) = (Worker::new(&store, false), Vec::new());
    eventually(|| {
        taken.extend(names(&worker.take(5)));
        (taken.len() >= 2).then_some(())
    });
    taken.sort();
    assert_eq!(taken, ["now", "soon"]);
    assert!(worker.outlook().has_later_jobs);
}

fn concurrent_workers_take_each_job_once(site: &Site) {
    let store = site.open();
    push(&store, (0..600).map(|n| new_job(&store, "default", &format!("{n:03}"), 0)));
    let drain = |room| {
        let store = site.open();
        let (mut worker, mut done, mut ends) = (Worker::new(&store, false), Vec::new(), Vec::new());
        let mut has_looked_again = false;
        loop {
            match worker.turn(&ends, room) {
                // MariaDB can take two reads that skip each other's locks for a deadlock.
                Err(error) if matches!(site.kind, "sqlite" | "mysql") && is_transient(&error) => continue,
                settled => assert!(settled.unwrap().lost.is_empty()),
            }
            done.extend(names(&worker.desk.taken));
            ends = removing(&worker.desk.taken);
            has_looked_again &= ends.is_empty();
            if ends.is_empty() && !worker.outlook().has_more {
                // As a real worker does before it leaves: on a server, a job may have been locked as it passed.
                if worker.consumer.is_thorough() || std::mem::replace(&mut has_looked_again, true) {
                    return done;
                }
                worker.consumer.look_again();
            }
        }
    };
    let mut done = std::thread::scope(|scope| {
        [1, 1, 3, 16].map(|room| scope.spawn(move || drain(room))).map(|thread| thread.join().unwrap()).concat()
    });
    done.sort();
    assert_eq!(done, (0..600).map(|n| format!("{n:03}")).collect::<Vec<_>>());
    assert!(all(&store).is_empty());
}
