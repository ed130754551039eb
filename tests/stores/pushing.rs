//! Jobs go in, and come out in order.

use crate::support::*;
use claimtag::core::broker::{Counts, Depth, Once, Repeated, Search};
use claimtag::core::db::is_transient;
use claimtag::core::rules::Job;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

on_brokers!(
    jobs_come_by_priority_then_age,
    a_delayed_job_waits_and_says_until_when,
    a_push_that_is_undone_leaves_no_job,
    an_unanswered_offer_costs_nothing,
    searches_narrow_the_walk,
    each_state_is_counted,
    ready_jobs_are_found_behind_many_delayed_ones,
    a_push_under_a_key_happens_once,
);

mod across_processes {
    use super::*;

    on_stores!(a_dispatch_that_is_undone_leaves_no_lock, concurrent_workers_take_each_job_once);
}

mod watches {
    use super::*;

    on_stores!([sqlite, postgres, redis]: a_push_wakes_a_watcher);
}

fn jobs_come_by_priority_then_age(site: &Site) {
    let store = site.with_jobs(&["a", "b"]);
    push(&store, ["c", "d"].map(|name| new_job(&store, "high", name, 0)));
    assert_eq!(store.broker.queues().unwrap(), ["default", "high"]);
    let (mut worker, began) = (site.worker(), store.broker.now());
    worker.queues.insert(0, "high".into());
    assert_eq!(names(&worker.take(3)), ["c", "d", "a"]);
    assert!(worker.outlook.has_more);
    assert_eq!(names(&worker.take(3)), ["b"]);
    assert!(all(&store).iter().all(|job| job.attempts == 1 && job.reserved_at > Some(began)));
}

fn a_delayed_job_waits_and_says_until_when(site: &Site) {
    let store = site.open();
    let (later, mut worker) = (new_job(&store, "default", "later", 3600), site.patient_worker());
    push(&store, [later.clone()]);
    assert!(worker.take(1).is_empty());
    let outlook = worker.outlook;
    assert_eq!((outlook.wake_at, outlook.has_later_jobs), (Some(later.available_at * 1000), true));
    assert!(!outlook.is_unfinished);
    push(&store, [new_job(&store, "default", "soon", 1)]);
    assert_eq!(name(&eventually(|| worker.take(1).pop())), "soon");
}

fn a_push_that_is_undone_leaves_no_job(site: &Site) {
    let (store, wanted) = (site.open(), numbered("job", 2500));
    let jobs: Vec<_> = wanted.iter().map(|name| new_job(&store, "default", name, 0)).collect();
    let failed = atomically::<()>(&store, || store.broker.push(&jobs, None).and_then(|()| anyhow::bail!("a bad line")));
    assert_eq!((failed.unwrap_err().to_string(), all(&store).len()), ("a bad line".into(), 0));
    push(&store, jobs);
    assert_eq!(names(&all(&store)), wanted);
}

fn a_push_under_a_key_happens_once(site: &Site) {
    // Only a queue whose ledger is elsewhere needs to remember keys.
    site.keep_queue_at(&site.url);
    let store = site.open();
    let send = |name, key, sender| {
        atomically(&store, || store.broker.push(&[new_job(&store, "default", name, 0)], Some(Once { key, sender })))
    };
    send("a", "first", "me").unwrap();
    send("again", "first", "me").unwrap();
    assert!(send("late", "first", "you").unwrap_err().is::<Repeated>());
    send("b", "second", "you").unwrap();
    assert_eq!(names(&all(&store)), ["a", "b"]);
}

fn an_unanswered_offer_costs_nothing(site: &Site) {
    let store = site.with_jobs(&["a", "b"]);
    assert_eq!(names(&site.worker().look(2).unwrap()), ["a", "b"]);
    assert!(all(&store).iter().all(|job| (job.attempts, job.reserved_at) == (0, None)));
    let (mut heir, mut taken) = (site.worker(), Vec::<Job>::new());
    eventually(|| {
        taken.extend(heir.take(2));
        (taken.len() == 2).then_some(())
    });
    assert!(taken.iter().all(|job| (job.attempts, job.reserved_at) == (1, None)));
}

fn each_state_is_counted(site: &Site) {
    let (began, store) = (site.open().broker.now(), site.with_jobs(&["a", "b", "c"]));
    push(&store, [new_job(&store, "default", "later", 600), new_job(&store, "other", "d", 0)]);
    site.worker().take(1);
    let Counts { ready, delayed, running, oldest_ready_since, .. } =
        store.broker.count("default", Depth::Whole).unwrap();
    assert_eq!((ready, delayed, running), (2, 1, 1));
    assert!((began..=store.broker.now()).contains(&oldest_ready_since.unwrap()));
    assert_eq!(store.broker.count("idle", Depth::Whole).unwrap(), Counts::default());
}

fn a_dispatch_that_is_undone_leaves_no_lock(site: &Site) {
    site.job("Once", "run = 'true'\nunique = true\n[args]\nn = 'int'")
        .write("rows.csv", csv_of_numbers(3000) + "bad\n");
    site.run("dispatch Once --from rows.csv").exits(2);
    site.dispatch("Once n=1");
    assert_eq!(site.waiting().len(), 1);
}

fn a_push_wakes_a_watcher(site: &Site) {
    let (store, mut worker) = (site.open(), site.worker());
    let watch = worker.store.broker.watch().unwrap();
    assert!(worker.look(1).unwrap().is_empty());
    let is_woken = || {
        watch.drain();
        push(&store, [new_job(&store, "default", "a", 0)]);
        poll(&mut [PollFd::new(&watch.fd(), PollFlags::IN)], Some(&Timespec { tv_sec: 1, tv_nsec: 0 })) == Ok(1)
    };
    // A server's watch takes a moment to begin listening.
    eventually(|| is_woken().then_some(()));
}

fn searches_narrow_the_walk(site: &Site) {
    let store = site.with_jobs(&["apple", "pear", "plum"]);
    push(&store, [new_job(&store, "other", "peach", 60)]);
    let found = |search| names(&find(&store, search));
    assert_eq!(found(Search { containing: Some("pea"), ..Search::default() }), ["pear", "peach"]);
    assert_eq!(found(Search { queue: Some("other"), ..Search::default() }), ["peach"]);
    assert_eq!(found(Search { id: Some(all(&store)[2].id), ..Search::default() }), ["plum"]);
}

fn ready_jobs_are_found_behind_many_delayed_ones(site: &Site) {
    let store = site.open();
    site.ok("migrate");
    let later = || (0..3000).map(|_| new_job(&store, "default", "later", 3600));
    push(&store, later().chain([new_job(&store, "default", "soon", 1)]));
    push(&store, later().chain([new_job(&store, "default", "now", 0)]));
    let (mut worker, mut taken) = (site.worker(), Vec::new());
    eventually(|| {
        taken.extend(names(&worker.take(5)));
        (taken.len() >= 2).then_some(())
    });
    taken.sort();
    assert_eq!(taken, ["now", "soon"]);
    assert!(worker.outlook.has_later_jobs);
}

fn concurrent_workers_take_each_job_once(site: &Site) {
    let store = site.open();
    push(&store, (0..600).map(|n| new_job(&store, "default", &format!("{n:03}"), 0)));
    let drain = |room| {
        let (mut worker, mut done) = (site.worker(), Vec::new());
        // MariaDB can take two reads that skip each other's locks for a deadlock.
        let is_busy = |error: &anyhow::Error| matches!(site.kind, "sqlite" | "mysql") && is_transient(error);
        loop {
            let turned = worker.turn(room);
            worker.is_afresh = !matches!(turned, Ok(Some(_)));
            match turned {
                Err(error) => assert!(is_busy(&error), "{error:#}"),
                Ok(None) if all(&worker.store).is_empty() => return done,
                Ok(None) => {}
                Ok(Some(jobs)) => {
                    let end = || Some(worker.try_end(&removing(&jobs))).filter(|it| !it.as_ref().is_err_and(is_busy));
                    assert!(eventually(end).unwrap().is_empty());
                    done.extend(names(&jobs));
                }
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
