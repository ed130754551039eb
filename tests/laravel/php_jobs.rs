//! PHP jobs do under our worker what they do under artisan's.

use crate::support::{App, on_stacks};
use rustix::process::Signal;

on_stacks!([sqlite, postgres, redis]:
    every_kind_of_job_runs_as_under_artisan,
    retries_and_failures_go_as_under_artisan,
    chains_and_batches_go_as_under_artisan,
);

/// Runs the jobs under each worker, compares all that they leave, and returns the journal without the queue's events.
#[track_caller]
fn same_under_both(app: &App, dispatches: &[&str], exit_code: i32) -> Vec<String> {
    app.env("JOURNAL_EVENTS", "true");
    let traces = |work: &dyn Fn()| {
        let counts: Vec<_> = dispatches.iter().map(|jobs| app.queue(jobs)).collect();
        work();
        let counts: Vec<_> = counts.iter().filter(|id| !id.is_empty()).map(|id| app.batch_counts(id)).collect();
        let causes = app.causes();
        app.sql("delete from failed_jobs");
        (app.take_journal(), causes, counts, app.waiting().len())
    };
    let theirs = traces(&|| app.drain_with_artisan());
    let ours = traces(&|| drop(app.drain().exits(exit_code)));
    assert_eq!(ours, theirs);
    ours.0.into_iter().filter(|line| !line.starts_with("event ")).collect()
}

fn every_kind_of_job_runs_as_under_artisan(app: &App) {
    let jobs = "mail notification event string:hi ship:2 unique encrypted middleware closure act:state act:state";
    assert_eq!(
        same_under_both(app, &[jobs], 0),
        [
            "mail: order 1",
            "notification: order 1 to customer1@example.test",
            "broadcast: order 1",
            "listener: order 1",
            "string: hi",
            "ShipOrder: order 2, total 250",
            "ReconcileOrder: order 1, total 100",
            "ChargeCard: order 1, total 100",
            "middleware before",
            "GuardedJob: order 1, total 100",
            "middleware after",
            "closure: order 1",
            "state: attempt 1",
            "state: 1 scoped, 0 transactions",
            "state: attempt 1",
            "state: 1 scoped, 0 transactions",
        ]
    );
}

fn retries_and_failures_go_as_under_artisan(app: &App) {
    let dispatches = [
        "act:flaky act:release:0 act:fail act:throw:twice --tries=2",
        "act:release:0",
        "act:throw:capped --tries=5 --max-exceptions=3",
    ];
    let journal = same_under_both(app, &dispatches, 1);
    let count = |line: &str| journal.iter().filter(|it| it.starts_with(line)).count();
    assert_eq!(["flaky", "release", "fail:", "throw"].map(count), [2, 3, 1, 5]);
    assert_eq!(["failed Act: RuntimeException", "failed Act: MaxAttemptsExceededException"].map(count), [3, 1]);
}

fn chains_and_batches_go_as_under_artisan(app: &App) {
    let dispatches = [
        "ship:1 closure:2 act:throw:no ship:3 --chain",
        "ship:1 ship:2 --batch",
        "act:throw:no ship:2 --batch",
        "act:throw:no ship:2 --batch --allow-failures",
    ];
    let journal = same_under_both(app, &dispatches, 1);
    let count = |line: &str| journal.iter().filter(|it| it.starts_with(line)).count();
    assert_eq!(["closure", "ShipOrder: order 3", "chain catch"].map(count), [1, 0, 1]);
    assert_eq!(["batch then", "batch catch", "batch finally"].map(count), [1, 2, 3]);
}

#[test]
#[ignore = "needs PHP"]
fn a_job_sees_its_row_as_it_is_now_or_says_that_it_is_gone() {
    let app = App::new("sqlite");
    app.queue("ship:1 ship:2 discardable:3 act:print:hello");
    app.sql("update orders set total = 999 where id = 1").sql("delete from orders where id > 1");
    let ran = app.drain().exits(1).says(&["discarded: Order 3 is gone"]);
    assert_eq!(ran.output(), ["hello"]);
    assert_eq!(app.take_journal(), ["ShipOrder: order 1, total 999", "print: attempt 1"]);
    let causes = app.causes();
    assert!(causes.len() == 1 && causes[0].contains("ModelNotFoundException"), "{causes:?}");
}

#[test]
#[ignore = "needs PHP"]
fn a_transaction_that_a_job_leaves_open_is_rolled_back() {
    let app = App::new("sqlite");
    app.queue("act:transaction act:state");
    app.drain().exits(0).says(&["left a transaction open"]);
    assert_eq!(app.take_journal().last().unwrap(), "state: 1 scoped, 0 transactions");
    assert_eq!(app.number("select sum(total) from orders"), 750);
}

#[test]
#[ignore = "needs PHP"]
fn the_workers_flags_apply_where_the_class_is_silent() {
    let app = App::new("sqlite");
    app.queue("act:flaky");
    app.ok("queue:work --stop-when-empty --tries=2 --backoff=600");
    assert_eq!(app.number("select attempts from jobs where available_at - created_at >= 600"), 1);
}

#[test]
#[ignore = "needs PHP"]
fn context_reaches_its_own_jobs_and_no_others() {
    let app = App::new("sqlite");
    let journal = same_under_both(&app, &["act:context ship act:context --chain --context=a", "act:context"], 0);
    let seen: Vec<_> = journal.iter().filter_map(|line| line.strip_prefix("context: {")).collect();
    let carried = [r#""order":100,"word":"a"}"#, "}", r#""order":100,"left":"behind","word":"a"}"#];
    assert_eq!(seen, if app.major() >= 11 { carried } else { ["}"; 3] });
}

#[test]
#[ignore = "needs PHP"]
fn the_app_is_terminated_when_its_process_ends() {
    assert_eq!(
        same_under_both(&App::new("sqlite"), &["act:terminating:2"], 0),
        ["terminating: attempt 1", "terminating now", "terminated"]
    );
}

#[test]
#[ignore = "needs PHP"]
fn a_second_signal_does_not_wait_for_the_app_to_terminate() {
    let app = App::new("sqlite");
    app.queue("act:terminating:8");
    let worker = app.start("queue:work");
    worker.prints("DONE", 1).signal(Signal::TERM);
    app.wait_for_journal("terminating now");
    worker.stop().exits(0);
    assert_eq!(app.take_journal(), ["terminating: attempt 1", "terminating now"]);
}

#[test]
#[ignore = "needs PHP and tests/servers.sh"]
fn a_job_on_redis_has_the_id_of_its_payload() {
    assert_eq!(same_under_both(&App::new("redis"), &["act:id"], 0)[1], "id: the payload's");
}

#[test]
#[ignore = "needs PHP"]
fn a_php_job_does_not_run_on_a_later_row_with_its_id() {
    let app = App::new("sqlite");
    app.write("claimtag.toml", "[models.Order]\nidentity = ['total']");
    app.job("ReconcileOrder", crate::support::TAKES_ORDER);
    (1..=2).for_each(|id| drop(app.dispatch(&format!("ReconcileOrder order={id}"))));
    app.sql("delete from orders where id = 2").sql("insert into orders (id, customer_id, total) values (2, 1, 77777)");
    app.drain().exits(1);
    assert!(!app.take_journal().iter().any(|line| line.contains("77777")));
    assert!(matches!(&app.causes()[..], [cause] if cause.contains("ModelNotFoundException")), "{:?}", app.causes());
}
