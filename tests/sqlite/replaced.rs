//! A database that is deleted, moved or restored while it is open.

use crate::site::{Daemon, Site};
use claimtag::core::db::{Access, Replaced, is_transient};
use rustix::process::Signal;

/// A worker that has the database open and cannot notice anything, with one job that is only in the WAL.
fn under_a_frozen_worker(site: &Site) -> (Daemon, String) {
    site.job("Job", "run = 'true'").dispatch("Job");
    let worker = site.start("queue:work --sleep 100ms");
    worker.prints("DONE", 1);
    let earlier = site.dispatch("Job --queue other");
    // Not in the middle of a transaction.
    let db = site.db();
    db.begin(Access::Write).unwrap();
    worker.signal(Signal::STOP);
    (worker, earlier)
}

fn thaw_and_stop(worker: Daemon) {
    worker.signal(Signal::CONT);
    worker.stop();
}

fn uuids(site: &Site, file: &str) -> Vec<String> {
    let check: String = rusqlite::Connection::open(site.path(file))
        .and_then(|db| db.query_row("pragma integrity_check", [], |row| row.get(0)))
        .unwrap();
    assert_eq!(check, "ok");
    let jobs = site.ok(&format!("queue:list --json --database {file}")).json();
    jobs.as_array().unwrap().iter().map(|job| job["uuid"].as_str().unwrap().into()).collect()
}

fn rename(site: &Site, from: &str, to: &str) {
    std::fs::rename(site.path(from), site.path(to)).unwrap();
}

#[test]
fn jobs_that_are_queued_after_a_deletion_survive_the_old_worker() {
    let site = Site::new("sqlite");
    let (worker, _) = under_a_frozen_worker(&site);
    std::fs::remove_file(site.path("queue.sqlite")).unwrap();
    let dispatch = || site.dispatch("Job --queue other");
    let mut accepted = vec![dispatch()];
    // This keeps the next ones in the new WAL while the old worker closes.
    let app = site.db();
    app.table_names().unwrap();
    accepted.push(dispatch());
    thaw_and_stop(worker);
    accepted.push(dispatch());
    drop(app);
    assert_eq!(uuids(&site, "queue.sqlite"), accepted);
}

#[test]
fn a_moved_database_takes_its_jobs_along() {
    let site = Site::new("sqlite");
    let (worker, earlier) = under_a_frozen_worker(&site);
    rename(&site, "queue.sqlite", "moved.sqlite");
    let later = site.dispatch("Job --queue other");
    thaw_and_stop(worker);
    assert_eq!((uuids(&site, "moved.sqlite"), uuids(&site, "queue.sqlite")), (vec![earlier], vec![later]));
}

#[test]
fn a_restored_copy_does_not_get_the_old_wal() {
    for is_worker_first in [false, true] {
        let site = Site::new("sqlite");
        let saved = site.job("Job", "run = 'true'").dispatch("Job --queue other --database copy.sqlite");
        let mut worker = Some(under_a_frozen_worker(&site).0);
        rename(&site, "copy.sqlite", "queue.sqlite");
        worker.take_if(|_| is_worker_first).into_iter().for_each(thaw_and_stop);
        let later = site.dispatch("Job --queue other");
        worker.into_iter().for_each(thaw_and_stop);
        assert_eq!(uuids(&site, "queue.sqlite"), [saved, later]);
    }
}

#[test]
fn a_deleted_wal_is_not_written_to_and_its_jobs_are_saved() {
    let site = Site::new("sqlite");
    let (worker, earlier) = under_a_frozen_worker(&site);
    std::fs::remove_file(site.path("queue.sqlite-wal")).unwrap();
    site.run("dispatch Job --queue other").exits(2).says(&["-wal was deleted", "restart that program"]);
    thaw_and_stop(worker);
    assert_eq!(uuids(&site, "queue.sqlite"), [earlier]);
}

#[test]
fn a_dispatch_whose_file_goes_accepts_nothing() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'true'").ok("migrate");
    let app = site.sqlite();
    app.execute_batch("begin immediate").unwrap();
    let dispatch = site.start("dispatch Job");
    dispatch.prints("waiting for another program", 1);
    rename(&site, "queue.sqlite", "moved.sqlite");
    drop(app);
    dispatch.finish().exits(2).says(&["was deleted or replaced"]);
    assert_eq!(uuids(&site, "moved.sqlite").len(), 0);
}

#[test]
fn an_open_connection_says_that_it_must_be_opened_again() {
    let site = Site::new("sqlite");
    let old = site.with_orders().db();
    old.transaction(Access::Write, || old.execute("delete from orders where id = 1", &[])).unwrap();
    std::fs::remove_file(site.path("queue.sqlite")).unwrap();
    assert_eq!(site.with_orders().number("select count(*) from orders"), 5);
    for error in [old.number("select 1", &[]).unwrap_err(), old.begin(Access::Write).unwrap_err()] {
        assert!(error.is::<Replaced>() && !is_transient(&error), "{error}");
    }
}
