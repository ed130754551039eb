//! What workers record, and `queue:history`.

use crate::support::*;
use serde_json::json;

on_stores!(each_attempt_can_be_found, an_idle_worker_has_written_all, fast_successes_are_counted, old_attempts_go);

fn each_attempt_can_be_found(site: &Site) {
    site.with_job_files().dispatch("Ship order=1 --queue post");
    let charge = site.dispatch("Charge order=2");
    site.run("queue:work --drain --queue post,default --tries 2").exits(1);

    let all = site.list("queue:history");
    assert_eq!(field(&all, "outcome"), ["failed", "retried", "done"]);
    assert_eq!((&all[0]["attempt"], &all[0]["models"]), (&json!(2), &json!(["Order:2"])));
    assert!(all[0]["duration_ms"].as_f64().unwrap() > 0.0);
    assert_eq!(all[0]["error"], site.errors()[0].lines().next().unwrap());
    for (search, count) in [
        ("--model Order:2", 2),
        ("--model order", 3),
        ("--model Order:22", 0),
        ("--job Ship", 1),
        ("--queue post", 1),
        ("--error 'STATUS 3'", 2),
        ("--since 1h", 3),
        ("--since 2999-01-01", 0),
        ("--limit 1", 1),
        (&charge, 2),
    ] {
        assert_eq!(site.list(&format!("queue:history {search}")).len(), count, "{search}");
    }
    site.ok("queue:history --limit 2").says(&[r"App\Jobs\Charge", "FAIL", "RETRIED", "Order:2", "the newest 2"]);
}

fn an_idle_worker_has_written_all(site: &Site) {
    site.with_job_files().dispatch("Ship --each order");
    let _worker = site.start("queue:work");
    wait_until("the history lists them", || site.list("queue:history").len() == 5);
}

/// `count` jobs that each run `sql`.
fn drain(site: &Site, sql: &str, count: usize, settings: &[(&str, &str)]) {
    site.job("Quick", &format!("sql = '{sql}'\n[args]\nn = 'int'"));
    site.pipe("dispatch Quick --from -", format!("n\n{}", "1\n".repeat(count))).exits(0);
    assert!(Daemon::start(site.command("queue:work --drain -q").envs(settings.iter().copied())).finish().code < 2);
}

fn fast_successes_are_counted(site: &Site) {
    // A server's worker may wait for a commit after each job.
    let count = if site.kind == "sqlite" { 4000 } else { 400 };
    drain(site, "select 1", count as usize, &[]);
    let unlisted = site.number("select sum(unlisted) from claimtag_history");
    let ran = site.ok("queue:history --limit 0 --json");
    let listed = ran.json().as_array().unwrap().len() as i64;
    assert!(listed >= count.min(1000) && listed + unlisted == count, "{listed} and {unlisted}");
    assert_eq!(ran.stderr.contains(&format!("{unlisted} very fast")), unlisted > 0, "{}", ran.stderr);
}

#[test]
fn fast_failures_are_all_listed() {
    let site = Site::new("sqlite");
    drain(&site, "select * from nowhere", 1500, &[]);
    assert_eq!(site.list("queue:history --error nowhere --limit 0").len(), 1500);
}

fn old_attempts_go(site: &Site) {
    drain(site, "select 1", 2, &[]);
    site.sql("update claimtag_history set written_ms = written_ms - 8 * 86400000");
    drain(site, "select 1", 1, &[]);
    assert_eq!(site.list("queue:history").len(), 1);
}

#[test]
fn the_size_is_bounded() {
    let site = Site::new("sqlite");
    drain(&site, "select * from nowhere", 8000, &[("CLAIMTAG_HISTORY_MB", "1")]);
    let bytes = site.number("select sum(length(attempts)) from claimtag_history");
    assert!((800_000..1_500_000).contains(&bytes), "{bytes}");
}

#[test]
fn it_can_be_turned_off() {
    let site = Site::new("sqlite");
    drain(&site, "select 1", 1, &[("CLAIMTAG_HISTORY_AGE", "0")]);
    site.ok("queue:history").says(&["No attempts found"]);
    let mut worker = site.command("queue:work --once");
    Daemon::start(worker.env("CLAIMTAG_HISTORY_MB", "lots")).finish().exits(2).says(&["write whole megabytes"]);
}

#[test]
fn a_locked_history_holds_up_no_job_and_catches_up() {
    let site = Site::new("sqlite");
    site.keep_queue_at("apart.sqlite");
    site.job("Quick", "run = ['true']").dispatch("Quick");
    let books = rusqlite::Connection::open(site.path("database.sqlite")).unwrap();
    books.execute_batch("begin immediate").unwrap();
    let worker = site.start("queue:work");
    for done in 1..=20 {
        worker.prints("DONE", done);
        site.dispatch("Quick");
    }
    worker.prints("DONE", 21);
    assert!(site.list("queue:history").is_empty());
    books.execute_batch("rollback").unwrap();
    wait_until("the history catches up", || site.list("queue:history").len() == 21);
}
