//! A worker that takes jobs from Redis one at a time, so quickly that most of its turns are swaps.

use crate::support::*;
use crate::worker::Worker;
use ::redis::Commands;
use claimtag::core::queue::{Job, NewJob};

on_stores!([redis]:
    swaps_keep_the_order_and_laravels_layout,
    a_lost_job_is_reported_and_the_next_is_reserved_once,
    crashed_due_and_handlerless_jobs_are_not_overlooked,
);

/// Ends each job in the turn that takes the next. Returns the jobs that it took, and the ids of those that it lost.
fn work(worker: &mut Worker, mut while_running: impl FnMut(&Job)) -> (Vec<Job>, Vec<i64>) {
    let (mut taken, mut lost) = (worker.take(1), Vec::new());
    loop {
        let last = &taken[taken.len() - 1..];
        while_running(&last[0]);
        lost.extend(worker.turn(&removing(last), 1).unwrap().lost);
        match worker.desk.taken.pop() {
            Some(job) => taken.push(job),
            None => return (taken, lost),
        }
    }
}

fn swaps_keep_the_order_and_laravels_layout(site: &Site) {
    let (all_names, mut redis) = (numbered("job", 200), site.redis());
    eventually(|| {
        let mut worker = Worker::new(&site.with_many(&all_names), false);
        let (taken, lost) = work(&mut worker, |job| {
            let copy = String::from_utf8_lossy(&job.payload).replace(r#""attempts":0"#, r#""attempts":1"#);
            assert_eq!(redis.zrange::<_, Vec<String>>(key(site, ":reserved"), 0, -1).unwrap(), [copy]);
            let [ready, notified] = ["", ":notify"].map(|list| redis.llen::<_, usize>(key(site, list)).unwrap());
            assert_eq!(ready, notified);
        });
        assert_eq!((names(&taken), lost), (all_names.clone(), vec![]));
        // Only a swap foresees a job, and a machine that stalls makes none.
        worker.desk.foreseen.pop()
    });
}

fn a_lost_job_is_reported_and_the_next_is_reserved_once(site: &Site) {
    let (store, mut redis) = (site.with_many(&numbered("job", 40)), site.redis());
    let is_doomed = |job: &Job| name(job).ends_with('5');
    let (taken, lost) = work(&mut Worker::new(&store, false), |job| {
        assert_eq!(redis.zcard::<_, usize>(key(site, ":reserved")).unwrap(), 1);
        if is_doomed(job) {
            redis.del::<_, ()>(key(site, ":reserved")).unwrap();
        }
    });
    assert_eq!(lost, taken.iter().filter(|job| is_doomed(job)).map(|job| job.id).collect::<Vec<_>>());
    assert_eq!((names(&taken), lost.len(), all(&store).len()), (numbered("job", 40), 4, 0));
}

fn crashed_due_and_handlerless_jobs_are_not_overlooked(site: &Site) {
    let store = site.with_jobs(&["crashed"]);
    Worker::new(&store, false).take(1);
    let dead = store.queue.workers().unwrap().remove(0);
    push(&store, numbered("job", 10).iter().map(|name| new_job(&store, "default", name, 0)));
    push(&store, [NewJob { attempts: 2, ..new_job(&store, "default", "retried", 0) }]);
    push(&store, [new_job(&store, "default", "alien", 0)]);
    let (taken, _) = work(&mut Worker::new(&store, false), |job| match name(job).as_str() {
        "job-3" => store.queue.reap(&dead).unwrap(),
        "job-5" => site.redis().zadd(key(site, ":delayed"), r#"{"uuid":"due","id":"x","attempts":0}"#, 1).unwrap(),
        _ => {}
    });
    let seen = |job: &Job| (name(job), job.attempts, job.reserved_at.is_some());
    assert_eq!((taken.len(), seen(&taken[3])), (12, ("crashed".into(), 2, true)));
    assert_eq!(seen(&taken[11]), ("retried".into(), 3, false));
    let left: Vec<String> = site.redis().lrange(key(site, ""), 0, -1).unwrap();
    assert!(
        matches!(&left[..], [alien, due] if alien.ends_with(r#""attempts":0}"#) && due.contains("due")),
        "{left:?}"
    );
}
