//! When a worker stops, and what it says then.

use crate::site::{Site, on_stores};
use crate::support::HELD;
use rustix::process::Signal;

on_stores!(a_signal_lets_jobs_finish, a_second_signal_puts_them_back, slots_run_at_once, queues_are_taken_by_priority);

fn a_signal_lets_jobs_finish(site: &Site) {
    site.job("Job", HELD);
    for (round, signal) in [Signal::TERM, Signal::INT, Signal::QUIT].into_iter().enumerate() {
        let _ = std::fs::remove_file(site.path("go"));
        site.dispatch("Job");
        site.dispatch("Job");
        let worker = site.start("queue:work");
        site.logs(2 * round + 1);
        worker.signal(signal).prints("stopping after the running jobs", 1);
        site.go();
        assert_eq!(worker.finish().exits(0).statuses(), ["RUNNING", "DONE"]);
    }
    assert_eq!(site.waiting().len(), 3);
}

fn a_second_signal_puts_them_back(site: &Site) {
    site.job("Job", HELD).dispatch("Job");
    let worker = site.start("queue:work");
    site.logs(1);
    worker.signal(Signal::INT).prints("stopping after", 1);
    assert_eq!(worker.stop().exits(0).statuses(), ["RUNNING", "RELEASED"]);
    let job = &site.waiting()[0];
    assert_eq!((&job["state"], &job["attempts"]), (&"ready".into(), &0.into()));
}

fn slots_run_at_once(site: &Site) {
    site.job("Job", &format!("{HELD}[args]\nn = 'int'")).dispatch_many("Job", 5);
    let worker = site.start("queue:work --drain -j3");
    site.logs(3);
    assert_eq!(site.waiting().iter().filter(|job| job["state"] == "running").count(), 3);
    site.go();
    assert_eq!(worker.finish().exits(0).stdout.matches("DONE").count(), 5);
}

fn queues_are_taken_by_priority(site: &Site) {
    site.job("Job", "run = 'echo $JOB_QUEUE'")
        .job("Spawn", "run = 'cd /; claimtag dispatch Job --queue high > /dev/null'");
    for words in ["Spawn --queue low", "Job --queue low", "Job --queue other", "Job --delay 1h --queue low"] {
        site.dispatch(words);
    }
    assert_eq!(site.ok("queue:work --drain --queue=high,low").output(), ["high", "low"]);
    site.ok("queue:work --once").says(&["jobs wait on", "other"]);
    assert_eq!(site.ok("queue:work --stop-when-empty --queue '*'").output(), ["other"]);
}

#[test]
fn bounds_stop_a_worker() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'true'\n[args]\nn = 'int'").dispatch_many("Job", 6);
    assert_eq!(site.ok("queue:work --max-jobs 2 -j4").statuses().len(), 4);
    site.run("queue:work --drain --max-jobs 1").exits(1).says(&["unfinished"]);
    assert_eq!(site.ok("queue:work --max-time 3 --rest 1h").statuses().len(), 2);
    assert_eq!(site.ok("queue:work --drain --max-jobs 2").statuses().len(), 4);
    assert_eq!(site.ok("queue:work --stop-when-empty-for 1 --sleep 0 --name night --daemon").stdout, "");
}

#[test]
fn lines_of_parallel_jobs_stay_whole() {
    let site = Site::new("sqlite");
    site.job(
        "Job",
        "run = 'for i in $(seq 50); do printf a$ARG_N; printf \"b$ARG_N\\n\"; done; printf last'\n[args]\nn = 'int'",
    )
    .dispatch_many("Job", 4);
    let ran = site.ok("queue:work --drain -j4");
    assert_eq!(ran.output().len(), 204);
    assert!(ran.output().iter().all(|line| ["a1b1", "a2b2", "a3b3", "a4b4", "last"].contains(line)));
}

#[test]
fn json_lines_keep_laravels_keys_and_quiet_prints_failures_alone() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'echo out; [ $ARG_N != 2 ]'\n[args]\nn = 'int'").dispatch_many("Job", 2);
    let ran = site.run("queue:work --stop-when-empty --json").exits(1);
    let lines: Vec<serde_json::Map<_, _>> =
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let keys = |index: usize| lines[index].keys().cloned().collect::<Vec<String>>().join(" ");
    assert_eq!(keys(0), "level id uuid connection queue job status attempts timestamp");
    assert_eq!(keys(1), "level id uuid connection queue job status result attempts timestamp duration");
    assert!(
        keys(3).starts_with("level id uuid connection queue job status result attempts exception message timestamp")
    );
    assert!(ran.stderr.starts_with("out\nout\n"));

    site.dispatch_many("Job", 2);
    let ran = site.run("queue:work --drain -q").exits(1);
    assert_eq!((ran.statuses(), ran.output()), (vec!["FAIL"], vec![]));
}

#[test]
fn the_last_process_leaves_every_job_in_the_one_file() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'sleep 1.5'\n[args]\nn = 'int'").dispatch_many("Job", 3);
    site.ok("queue:work --once");
    std::fs::copy(site.path(&site.url), site.path("copy.sqlite")).unwrap();
    assert_eq!(site.ok("queue:list --json --database copy.sqlite").json().as_array().unwrap().len(), 2);
}
