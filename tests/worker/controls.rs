//! Steering a worker that is running.

use crate::site::{Site, on_stores};
use crate::support::{HELD, pause};
use rustix::process::Signal;

on_stores!(
    a_paused_queue_is_left_alone,
    restart_stops_workers_after_their_jobs,
    cancel_stops_a_running_job,
    an_idle_worker_wakes_for_new_and_due_jobs
);

fn a_paused_queue_is_left_alone(site: &Site) {
    site.job("Job", "run = 'echo $JOB_QUEUE >> log'").ok("migrate");
    site.ok("queue:pause default");
    site.dispatch("Job");
    site.run("queue:work --drain").exits(1).says(&["Queue default PAUSED", "[default] is paused"]);
    let worker = site.start("queue:work --queue default,other");
    site.dispatch("Job --queue other");
    assert_eq!(site.logs(1).log(), ["other"]);
    site.ok("queue:resume database:default");
    assert_eq!(site.logs(2).log(), ["other", "default"]);
    site.ok("queue:pause --all");
    worker.prints("Queue other PAUSED", 1);
}

fn restart_stops_workers_after_their_jobs(site: &Site) {
    site.job("Job", HELD).dispatch("Job");
    site.ok("queue:restart");
    let worker = site.start("queue:work");
    site.logs(1).dispatch("Job");
    site.ok("queue:restart");
    pause(0.1);
    site.go();
    assert_eq!(worker.finish().exits(0).statuses(), ["RUNNING", "DONE"]);
}

fn cancel_stops_a_running_job(site: &Site) {
    site.job("Job", &format!("{HELD}tries = 5"));
    let (running, waiting) = (site.dispatch("Job"), site.dispatch("Job"));
    let worker = site.start("queue:work --drain");
    site.logs(1).ok(&format!("queue:cancel {waiting}")).says(&["waiting job"]);
    site.ok(&format!("queue:cancel {running}")).says(&["running job"]);
    worker.finish().exits(1);
    assert_eq!(site.log(), ["start"]);
    assert!(site.errors().len() == 2 && site.errors().iter().all(|error| error.contains("JobCancelledException")));
    site.run(&format!("queue:cancel {running}")).exits(1);
}

fn an_idle_worker_wakes_for_new_and_due_jobs(site: &Site) {
    site.job("Job", "run = 'date +%s >> log'").ok("migrate");
    let _worker = site.start("queue:work --sleep 1h");
    site.dispatch("Job");
    site.logs(1);
    let due = claimtag::core::clock::now_ms() / 1000 + 3;
    site.dispatch("Job --delay 3");
    assert!(site.logs(2).log()[1].parse::<i64>().unwrap() >= due);
}

#[test]
fn usr2_pauses_and_cont_resumes() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'echo ran >> log'").dispatch("Job");
    let worker = site.start("queue:work");
    worker.prints("DONE", 1).signal(Signal::USR2);
    // It may be in the middle of a look.
    pause(0.5);
    site.dispatch("Job");
    pause(0.7);
    assert_eq!(site.log().len(), 1);
    worker.signal(Signal::CONT).prints("DONE", 2);
}

#[test]
fn an_edited_job_file_takes_effect_and_a_broken_one_fails_nothing() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'echo one'").dispatch("Job");
    let worker = site.start("queue:work");
    worker.prints("one", 1);
    site.job("Job", "run = 'echo two'\ntires = 3");
    site.sql(r#"insert into jobs (queue, payload, attempts, available_at, created_at) values ('default', '{"job":"Job"}', 0, 0, 0)"#);
    worker.prints("jobs/Job.toml:2: unknown key `tires`", 1);
    assert_eq!(site.number("select count(*) from jobs where attempts = 0"), 1);
    site.job("Job", "run = 'echo two'").job("New", "run = 'echo three'\nqueue = 'fresh'").dispatch("New");
    worker.prints("two\n", 1).prints("three", 1);
    assert!(site.errors().is_empty());
}
