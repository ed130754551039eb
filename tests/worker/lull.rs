//! A handler that writes to the worker's SQLite file meets no write of a lone worker's.

use crate::site::{Site, on_stores};
use crate::support::{HELD, pause};
use claimtag::core::rules::WorkerRecord;

on_stores!([sqlite, redis]:
    a_job_can_read_and_much_later_write_in_one_transaction,
    the_history_is_written_between_jobs,
    a_job_that_fails_unrun_is_ended_before_the_next_starts,
    a_failed_command_has_a_lull_too,
);

/// Plays the handler that is held, and then waits for so many jobs to be done.
fn writes_after_reading(site: &Site, seconds: f32, done: usize) {
    site.sql("create table counters (n integer)").sql("insert into counters values (0)");
    let worker = site.start("queue:work");
    let handler = site.logs(1).sqlite();
    handler.execute_batch("begin; select n from counters").unwrap();
    pause(seconds);
    handler.execute_batch("update counters set n = 1; commit").unwrap();
    site.go();
    worker.prints("DONE", done);
    assert_eq!(site.number("select n from counters"), 1);
}

fn a_job_can_read_and_much_later_write_in_one_transaction(site: &Site) {
    site.job("Quick", "run = 'true'\n[args]\nn = 'int'").dispatch_many("Quick", 50);
    site.job("Long", HELD).dispatch("Long");
    writes_after_reading(site, WorkerRecord::IDLE_HEARTBEAT.as_secs_f32() + 1.0, 51);
}

fn the_history_is_written_between_jobs(site: &Site) {
    site.job("Quick", "run = 'true'").job("Long", HELD);
    let ids = ["Quick", "Quick", "Long"].map(|job| site.dispatch(job));
    let _worker = site.start("queue:work");
    let listed = site.logs(1).ok("queue:history --json").stdout;
    assert_eq!(ids.map(|uuid| listed.contains(&uuid)), [true, true, false]);
}

fn a_job_that_fails_unrun_is_ended_before_the_next_starts(site: &Site) {
    site.job("Stale", "run = 'true'\nretry_for = 1").job("Quick", "run = 'true'");
    site.dispatch("Stale");
    site.dispatch("Quick");
    pause(2.1);
    assert_eq!(site.run("queue:work --drain").exits(1).statuses(), ["RUNNING", "FAIL", "RUNNING", "DONE"]);
}

fn a_failed_command_has_a_lull_too(site: &Site) {
    site.job("Quick", "run = 'true'\n[args]\nn = 'int'").dispatch_many("Quick", 50);
    site.job("Failing", &format!("run = 'false'\n{}", HELD.replace("run =", "failed ="))).dispatch("Failing");
    site.dispatch("Quick n=0");
    writes_after_reading(site, 1.0, 51);
}
