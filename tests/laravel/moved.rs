//! A job that the app dispatches as before, and that a job file has moved to another language.

use crate::support::{App, TAKES_ORDER, on_stacks};

on_stacks!([sqlite, postgres, redis]: it_continues_its_chain, it_counts_in_its_batch, so_does_one_in_sql);

fn it_continues_its_chain(app: &App) {
    app.move_to_sh("ShipOrder", "test $ARG_ORDER_ID != 3");
    app.queue("ship:1 encrypted:1 ship:2 closure:2 ship:3 closure:3 --chain");
    app.drain().exits(1);
    assert_eq!(
        app.take_journal(),
        [
            "sh ShipOrder: 1",
            "ChargeCard: order 1, total 100",
            "sh ShipOrder: 2",
            "closure: order 2",
            "sh ShipOrder: 3",
            "chain catch: RuntimeException"
        ]
    );
    assert_eq!(app.causes().len(), 1);
}

fn it_counts_in_its_batch(app: &App) {
    app.move_to_sh("ShipOrder", "test $ARG_ORDER_ID != 3");
    let batch = app.queue("closure:1 ship:2 --batch");
    app.drain().exits(0);
    assert_eq!(app.take_journal()[1..], ["sh ShipOrder: 2", "batch then", "batch finally: 0 pending, 0 failed"]);
    assert_eq!(app.batch_counts(&batch), [2, 0, 0]);

    let batch = app.queue("ship:3 ship:1 --batch --allow-failures");
    app.drain().exits(1);
    assert_eq!(
        app.take_journal(),
        ["sh ShipOrder: 3", "batch catch: RuntimeException", "sh ShipOrder: 1", "batch finally: 1 pending, 1 failed"]
    );
    assert_eq!(app.batch_counts(&batch), [2, 1, 1]);
}

fn so_does_one_in_sql(app: &App) {
    let sql = format!("sql = 'update orders set total = total + 1 where id = :order_id'\n{TAKES_ORDER}");
    app.job("ShipOrder", &sql).job("ReconcileOrder", &sql);
    let batch = app.queue("ship:1 ship:1 --batch");
    app.queue("ship:2 encrypted:2 --chain");
    app.queue("unique:3");
    app.drain().exits(0);
    assert_eq!(
        app.take_journal(),
        ["batch then", "batch finally: 0 pending, 0 failed", "ChargeCard: order 2, total 251"]
    );
    assert_eq!(app.column("select total from orders order by id"), ["102", "251", "401"]);
    assert_eq!(app.batch_counts(&batch), [2, 0, 0]);
    app.queue("unique:3");
    assert_eq!(app.waiting().len(), 1);
}

#[test]
#[ignore = "needs PHP"]
fn a_failure_that_cancels_the_apps_batch_still_ends_it() {
    let app = App::new("sqlite");
    app.move_to_sh("ShipOrder", "false");
    let batch = app.queue("ship:1 ship:2 closure:3 --batch");
    app.drain().exits(1);
    assert_eq!(
        app.take_journal(),
        ["sh ShipOrder: 1", "batch catch: RuntimeException", "closure: order 3", "batch finally: 2 pending, 2 failed"]
    );
    assert_eq!(app.batch_counts(&batch), [3, 2, 2]);
}

#[test]
#[ignore = "needs PHP"]
fn its_class_may_be_deleted_while_it_waits() {
    let app = App::new("sqlite");
    app.move_to_sh("RemindBuyer", "true");
    app.queue("discardable:1 closure:2 --chain");
    let batch = app.queue("discardable:3 --batch");
    std::fs::remove_file(app.path("app/Jobs/RemindBuyer.php")).unwrap();
    app.drain().exits(0);
    assert_eq!(app.take_journal().last().unwrap(), "closure: order 2");
    assert_eq!(app.batch_counts(&batch), [1, 0, 0]);
}

#[test]
#[ignore = "needs PHP"]
fn without_php_one_that_needs_it_is_left_and_the_others_run() {
    let app = App::new("sqlite");
    app.move_to_sh("ShipOrder", "true");
    app.queue("ship:1 --batch");
    app.dispatch("ShipOrder order=2");
    app.run_without_php("queue:work --drain").exits(1).says(&["the Laravel app", "stay on the queue"]);
    assert_eq!(app.take_journal(), ["sh ShipOrder: 2"]);
    assert_eq!(app.column("select attempts from jobs"), ["0"]);
}

#[test]
#[ignore = "needs PHP"]
fn one_that_needs_no_php_runs_where_there_is_none() {
    let app = App::new("sqlite");
    app.move_to_sh("ShipOrder", "true").dispatch("ShipOrder order=2");
    assert_eq!(app.run_without_php("queue:work --drain").exits(0).stderr, "");
    assert_eq!(app.take_journal(), ["sh ShipOrder: 2"]);
}

#[test]
#[ignore = "needs PHP"]
fn outside_the_app_one_with_php_callbacks_is_left_with_the_reason() {
    let app = App::new("sqlite");
    app.move_to_sh("ShipOrder", "true");
    app.queue("ship:1 --batch");
    app.queue("ship:2 ship:3 --chain");
    std::fs::remove_file(app.path("artisan")).unwrap();
    app.configure("database = 'database/database.sqlite'");
    app.drain().exits(2).says(&["its batch has PHP callbacks", "its chain has PHP callbacks"]);
    assert_eq!(app.column("select attempts from jobs"), ["0", "0"]);
}
