//! A job that takes PHP down with it costs one try, and no other job anything.

use crate::support::{App, on_stacks};
use rustix::process::{Pid, Signal, kill_process};

on_stacks!([sqlite, postgres, redis]: a_crash_costs_one_try_and_names_its_cause, a_timeout_is_enforced_under_once);

fn a_crash_costs_one_try_and_names_its_cause(app: &App) {
    app.queue("act:fatal act:memory act:exit act:throw ship --tries=2");
    app.drain().exits(1);
    let journal = app.take_journal();
    for action in ["fatal", "memory", "exit", "throw"] {
        let attempts: Vec<_> = journal.iter().filter_map(|line| line.strip_prefix(action)).collect();
        assert_eq!(attempts, [": attempt 1", ": attempt 2"], "{action}");
    }
    let count = |start: &str| journal.iter().filter(|line| line.starts_with(start)).count();
    assert_eq!(["failed Act", "ShipOrder"].map(count), [4, 1]);
    let causes = app.causes();
    assert_eq!(causes.len(), 4);
    for (cause, text) in causes.iter().zip(["Twice", "Allowed memory size", "exit()", "bad byte"]) {
        assert!(cause.contains(text), "no `{text}` in {cause}");
    }
}

fn a_timeout_is_enforced_under_once(app: &App) {
    let batch = app.queue("act:sleep:600 --timeout=3 --batch");
    app.run("queue:work --once").exits(1).says(&["has timed out"]);
    let journal = app.take_journal();
    let starts: Vec<_> = journal.iter().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(starts, ["sleep", "batch catch", "batch finally", "failed Act"]);
    assert!(app.causes()[0].contains("TimeoutExceededException"));
    assert_eq!((app.batch_counts(&batch), app.waiting().len()), ([1, 1, 1], 0));
}

#[test]
#[ignore = "needs PHP"]
fn crashes_count_towards_max_exceptions() {
    let app = App::new("sqlite");
    app.queue("act:fatal --tries=5 --max-exceptions=2");
    app.drain().exits(1);
    assert_eq!(app.take_journal()[..2], ["fatal: attempt 1", "fatal: attempt 2"]);
    assert_eq!((app.causes().len(), app.number("select count(*) from cache")), (1, 0));
}

#[test]
#[ignore = "needs PHP"]
fn a_lost_connection_gets_the_next_job_a_new_process() {
    let app = App::new("sqlite");
    app.queue("act:disconnect ship");
    assert_eq!(app.drain().exits(1).statuses(), ["RUNNING", "FAIL", "RUNNING", "DONE"]);
}

#[test]
#[ignore = "needs PHP"]
fn the_job_of_a_killed_worker_gets_its_failed_hook_once() {
    let app = App::new("sqlite");
    app.queue("act:sleep:600");
    let worker = app.start("queue:work");
    app.wait_for_journal("sleep: attempt 1");
    drop(worker);
    let next = app.start("queue:work");
    next.prints("FAIL", 1);
    next.stop().exits(0);
    assert_eq!(app.take_journal(), ["sleep: attempt 1", "failed Act: MaxAttemptsExceededException"]);
}

#[test]
#[ignore = "needs PHP"]
fn an_app_that_cannot_boot_costs_no_try() {
    let app = App::new("sqlite");
    app.queue("ship");
    app.write("bootstrap/app.php", "<?php throw new Exception('half deployed');");
    app.drain().exits(2).says(&["half deployed", "stay on the queue"]);
    assert_eq!(app.column("select attempts from jobs"), ["0"]);
}

/// systemd's default way to stop a service.
#[test]
#[ignore = "needs PHP"]
fn a_job_finishes_when_every_process_is_told_to_stop() {
    let app = App::new("sqlite");
    app.queue("act:pid act:wait:go ship");
    let worker = app.start("queue:work");
    app.wait_for_journal("wait: attempt 1");
    worker.signal(Signal::TERM).prints("stopping after", 1);
    for signal in [Signal::TERM, Signal::CONT] {
        kill_process(Pid::from_raw(app.read("pid").trim().parse().unwrap()).unwrap(), signal).unwrap();
    }
    app.write("go", "");
    assert_eq!(worker.finish().exits(0).statuses(), ["RUNNING", "DONE", "RUNNING", "DONE"]);
    assert_eq!(app.waiting().len(), 1);
}

#[test]
#[ignore = "needs PHP"]
fn each_timeout_fires_its_event_with_the_jobs_context_whatever_a_listener_does() {
    for listener in ["true", "throw"] {
        let app = App::new("sqlite");
        app.env("JOURNAL_EVENTS", listener).queue("act:sleep:600 --timeout=3 --tries=2 --context=a");
        let ran = app.drain().exits(1);
        let context = if app.major() >= 11 { r#"{"order":100,"word":"a"}"# } else { "{}" };
        let timed_out = |attempt| format!("event JobTimedOut: attempt {attempt}, context {context}");
        let mut journal = app.take_journal();
        journal.retain(|line| !line.starts_with("event JobProcessing") && !line.starts_with("failed Act"));
        let failed = r"event JobFailed: App\Jobs\Act";
        assert_eq!(journal, ["sleep: attempt 1", &timed_out(1), "sleep: attempt 2", failed, &timed_out(2)]);
        assert!(matches!(&app.causes()[..], [cause] if cause.contains("has timed out")));
        assert_eq!(ran.stdout.contains("a bad listener"), listener == "throw", "{ran:?}");
    }
}

#[test]
#[ignore = "needs PHP"]
fn the_time_to_boot_is_not_the_jobs() {
    let app = App::new("sqlite");
    app.queue("act:exit --tries=2");
    app.queue("ship --timeout=3");
    app.env("BOOT_SECONDS", "5");
    assert_eq!(app.run("queue:work --max-jobs=2").statuses(), ["RUNNING", "FAIL", "RUNNING", "DONE"]);
}
