//! A handler that writes to the worker's SQLite file meets no write of a lone worker's.

use crate::site::{Site, on_stores};
use crate::support::{HELD, pause};
use claimtag::core::queue::WorkerRecord;

on_stores!([sqlite, redis]:
    a_job_can_read_and_much_later_write_in_one_transaction,
    the_history_is_written_between_jobs,
);

fn a_job_can_read_and_much_later_write_in_one_transaction(site: &Site) {
    site.job("Quick", "run = 'true'\n[args]\nn = 'int'").dispatch_many("Quick", 50);
    site.job("Long", HELD).dispatch("Long");
    site.sql("create table counters (n integer)").sql("insert into counters values (0)");
    let worker = site.start("queue:work");
    let handler = site.logs(1).sqlite();
    handler.execute_batch("begin; select n from counters").unwrap();
    pause(WorkerRecord::IDLE_HEARTBEAT.as_secs_f32() + 1.0);
    handler.execute_batch("update counters set n = 1; commit").unwrap();
    site.go();
    worker.prints("DONE", 51);
    assert_eq!(site.number("select n from counters"), 1);
}

fn the_history_is_written_between_jobs(site: &Site) {
    site.job("Quick", "run = 'true'").job("Long", HELD);
    let ids = ["Quick", "Quick", "Long"].map(|job| site.dispatch(job));
    let _worker = site.start("queue:work");
    let listed = site.logs(1).ok("queue:history --json").stdout;
    assert_eq!(ids.map(|uuid| listed.contains(&uuid)), [true, true, false]);
}
