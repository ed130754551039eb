//! Time limits, lock waits, the clock and wake-ups.

use crate::support::{Scratch, insert, on_engines};
use claimtag::core::clock;
use claimtag::core::db::{Access, Interrupted, Watch, is_transient};
use rustix::event::{PollFd, PollFlags, poll};
use std::time::{Duration, Instant};

on_engines!([postgres, pgbouncer, mysql]:
    a_statement_past_its_limit_is_interrupted,
    a_worker_gives_up_on_a_lock,
    the_clock_is_the_servers,
);
on_engines!([postgres]: a_commit_wakes_a_watcher);
on_engines!([pgbouncer, mysql]: there_is_nothing_to_watch);
on_engines!([mysql]: a_procedure_past_its_limit_is_killed);

pub fn is_woken(watch: &dyn Watch, within: Duration) -> bool {
    let mut fds = [PollFd::from_borrowed_fd(watch.fd(), PollFlags::IN)];
    let is_readable = poll(&mut fds, Some(&within.try_into().unwrap())).unwrap() == 1;
    watch.drain();
    is_readable
}

fn assert_interrupted(scratch: &Scratch, slow: &str) {
    let (db, start) = (&scratch.db, Instant::now());
    db.begin(Access::Write).unwrap();
    insert(db, 1).unwrap();
    db.limit_time(Some(Duration::from_millis(200))).unwrap();
    let error = db.savepoint(|| db.execute(slow, &[])).unwrap().unwrap_err();
    assert!(error.is::<Interrupted>() && start.elapsed() < Duration::from_secs(4), "{error}");
    db.limit_time(None).unwrap();
    db.commit().unwrap();
    assert_eq!(scratch.ids(), [1]);
}

fn a_statement_past_its_limit_is_interrupted(scratch: &Scratch) {
    let (db, sleep) = (&scratch.db, scratch.pick("pg_sleep", "sleep"));
    assert_interrupted(scratch, &format!("update items set name = concat({sleep}(20), 'x')"));

    db.begin(Access::Write).unwrap();
    db.limit_time(Some(Duration::from_millis(300))).unwrap();
    scratch.run("select 1");
    db.limit_time(None).unwrap();
    scratch.run(&format!("select {sleep}(0.5)"));
    db.commit().unwrap();

    db.limit_time(Some(Duration::from_millis(100))).unwrap();
    assert!(db.execute(&format!("select {sleep}(20)"), &[]).unwrap_err().is::<Interrupted>());
}

fn a_procedure_past_its_limit_is_killed(scratch: &Scratch) {
    scratch.run("create procedure spin() begin declare n int; loop set n = 1; end loop; end");
    assert_interrupted(scratch, "call spin()");
}

fn a_worker_gives_up_on_a_lock(scratch: &Scratch) {
    let (db, other) = (&scratch.db, scratch.connect());
    db.serve_worker().unwrap();
    insert(db, 1).unwrap();
    other.begin(Access::Write).unwrap();
    other.execute("delete from items", &[]).unwrap();
    let start = Instant::now();
    assert!(is_transient(&db.transaction(Access::Write, || db.execute("delete from items", &[])).unwrap_err()));
    assert!(start.elapsed() < Duration::from_secs(5));
    assert_eq!(db.execute("select id from items for update skip locked", &[]).unwrap(), 0);
}

fn the_clock_is_the_servers(scratch: &Scratch) {
    let before = clock::now_ms();
    let now = scratch.connect().now_ms();
    assert!((before - 5..=clock::now_ms() + 5).contains(&now), "{before} {now}");
}

fn a_commit_wakes_a_watcher(scratch: &Scratch) {
    let (watch, producer) = (scratch.db.watch().unwrap(), scratch.connect());
    producer.begin(Access::Write).unwrap();
    producer.notify().unwrap();
    insert(&producer, 1).unwrap();
    assert!(!is_woken(&*watch, Duration::from_millis(700)));
    producer.commit().unwrap();
    assert!(is_woken(&*watch, Duration::from_secs(5)));
    assert!(!is_woken(&*watch, Duration::ZERO));
}

fn there_is_nothing_to_watch(scratch: &Scratch) {
    scratch.db.notify().unwrap();
    assert!(scratch.db.watch().is_none());
}
