//! Several workers, ours and artisan's, at one queue.

use crate::site::wait_until;
use crate::support::{App, on_stacks};

on_stacks!([sqlite, postgres, redis]: a_job_that_outlasts_retry_after_runs_once);

/// Not on SQLite, where artisan's worker fails or abandons a job whenever it finds another writer.
mod under_load {
    use super::both_kinds_of_worker_share_a_queue;

    crate::support::on_stacks!([postgres, redis]: both_kinds_of_worker_share_a_queue);
}

fn both_kinds_of_worker_share_a_queue(app: &App) {
    // Neither worker can end its job before the other has taken one.
    app.queue("act:wait:go act:wait:go");
    let theirs = app.start_artisan("queue:work --sleep=0.1");
    app.wait_for_journal("wait: attempt 1");
    app.queue("ship --count=50");
    let ours = app.start("queue:work");
    app.wait_for_journal("wait: attempt 1\nwait: attempt 1");
    app.write("go", "");
    wait_until("the queue is empty", || app.waiting().is_empty());
    drop(theirs);
    ours.stop().exits(0);
    let runs = app.take_journal().iter().filter(|line| line.starts_with("ShipOrder")).count();
    assert_eq!((runs, app.causes().len()), (50, 0));
}

fn a_job_that_outlasts_retry_after_runs_once(app: &App) {
    app.env("DB_QUEUE_RETRY_AFTER", "3").env("REDIS_QUEUE_RETRY_AFTER", "3");
    app.queue("act:wait:go --tries=3");
    let ours = app.start("queue:work --once");
    app.wait_for_journal("wait: attempt 1");
    // It starts after the reservation and then looks for longer than that lasts.
    app.artisan("queue:work --sleep=1 --max-time=4");
    app.write("go", "");
    ours.finish().exits(0);
    assert_eq!(app.take_journal(), ["wait: attempt 1"]);
    assert_eq!((app.waiting().len(), app.causes().len()), (0, 0));
}

#[test]
#[ignore = "needs PHP"]
fn four_workers_on_sqlite_fail_none_of_2000_healthy_jobs() {
    let app = App::new("sqlite");
    app.queue("ship --count=2000");
    let workers = [(); 4].map(|()| app.start("queue:work --stop-when-empty -q"));
    workers.into_iter().for_each(|worker| drop(worker.finish().exits(0)));
    assert_eq!((app.take_journal().len(), app.causes().len(), app.waiting().len()), (2000, 0, 0));
}

#[test]
#[ignore = "needs PHP"]
fn four_workers_on_sqlite_count_each_member_of_a_batch_once() {
    let app = App::new("sqlite");
    let batch = app.queue("ship --count=150 --batch");
    app.ok("queue:work --drain -q -j4");
    assert_eq!(app.batch_counts(&batch), [150, 0, 0]);
    assert_eq!(app.take_journal()[150..], ["batch then", "batch finally: 0 pending, 0 failed"]);
}

#[test]
#[ignore = "needs PHP"]
fn four_workers_on_sqlite_count_each_failure_in_a_batch() {
    // The second kind turns the connection's events off.
    for jobs in ["act:print act:throw:no", "act:silence act:silence:no"] {
        let app = App::new("sqlite");
        let batch = app.queue(&format!("{jobs} --count=50 --batch --allow-failures"));
        app.run("queue:work --drain -q -j4").exits(1);
        assert_eq!(app.batch_counts(&batch), [100, 50, 50], "{jobs}");
        assert_eq!(app.take_journal().iter().filter(|line| line.starts_with("failed Act")).count(), 50, "{jobs}");
    }
}

#[test]
#[ignore = "needs PHP"]
fn a_transaction_that_reads_and_then_writes_waits_its_turn_on_sqlite() {
    for journal in ["wal", "delete"] {
        let app = App::new("sqlite");
        app.sql(&format!("pragma journal_mode = {journal}"));
        app.queue("act:increment --count=30");
        app.ok("queue:work --drain -q -j3");
        assert_eq!(app.number("select total from orders where id = 1"), 130, "{journal}");
    }
}
