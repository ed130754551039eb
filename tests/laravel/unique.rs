//! One unique lock for both sides, in each of the app's cache stores.

use crate::support::{App, TAKES_ORDER, on_stacks};

on_stacks!([sqlite, postgres, redis, redis_cache, file_cache]:
    each_side_honours_and_frees_the_others_lock,
    a_moved_job_frees_the_lock_of_its_class,
    a_dispatch_that_fails_gives_its_locks_back,
);

fn describe(app: &App) {
    app.job("ReconcileOrder", &format!("unique = '{{order}}'\n{TAKES_ORDER}"));
}

fn each_side_honours_and_frees_the_others_lock(app: &App) {
    describe(app);
    for work in [&(|| app.drain_with_artisan()) as &dyn Fn(), &|| drop(app.drain().exits(0)), &|| ()] {
        app.dispatch("ReconcileOrder order=1");
        app.queue("unique:1 unique:2");
        app.ok("dispatch ReconcileOrder order=2").says(&["duplicate"]);
        assert_eq!(app.waiting().len(), 2);
        work();
    }
    assert_eq!(app.take_journal().len(), 4);
}

fn a_moved_job_frees_the_lock_of_its_class(app: &App) {
    app.move_to_sh("ReconcileOrder", "test $ARG_ORDER_ID = 1");
    app.queue("unique:1 unique:2 unique:3");
    app.sql("delete from orders where id = 3");
    app.drain().exits(1);
    assert_eq!(app.take_journal(), ["sh ReconcileOrder: 1", "sh ReconcileOrder: 2"]);
    app.sql("insert into orders (id, customer_id, total) values (3, 1, 400)");
    app.queue("unique:1 unique:2 unique:3");
    assert_eq!(app.waiting().len(), 3);
}

fn a_dispatch_that_fails_gives_its_locks_back(app: &App) {
    describe(app);
    // The batch is recorded after the locks are taken.
    app.sql("alter table job_batches add column required integer check (required is not null)");
    app.run("dispatch ReconcileOrder order=1 --batch refused").exits(2);
    assert!(app.waiting().is_empty());
    app.queue("unique:1");
    assert_eq!(app.waiting().len(), 1);
}

/// Since Laravel 11, a job that a unique job dispatches inherits the hidden Context that names its parent's lock.
#[test]
#[ignore = "needs PHP"]
fn a_moved_job_leaves_the_lock_of_the_job_that_dispatched_it() {
    let app = App::new("sqlite");
    describe(&app);
    app.move_to_sh("ShipOrder", "true").dispatch("ReconcileOrder order=1 --queue=later");
    let payload = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let parent = payload(&app.column("select payload from jobs")[0]);
    let mut child = payload(&app.ok("dispatch ShipOrder order=2 --dry-run").stdout);
    child["illuminate:log:context"] = parent["illuminate:log:context"].clone();
    let insert =
        "insert into jobs (queue, payload, attempts, available_at, created_at) values ('default', ?1, 0, 0, 0)";
    app.db().execute(insert, &[child.to_string().as_str().into()]).unwrap();
    app.drain().exits(0);
    assert_eq!(app.take_journal(), ["sh ShipOrder: 2"]);
    assert_eq!(app.number("select count(*) from cache_locks"), 1);
}

#[test]
#[ignore = "needs PHP"]
fn a_moved_job_frees_a_lock_in_a_store_that_is_not_the_default() {
    let app = App::new("sqlite");
    app.env("UNIQUE_VIA", "file").move_to_sh("ReconcileOrder", "true");
    for _ in 0..2 {
        app.queue("unique:1 unique:1");
        app.drain().exits(0);
        assert_eq!(app.take_journal(), ["sh ReconcileOrder: 1"]);
    }
}
