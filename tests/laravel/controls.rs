//! Restarting, pausing and maintenance mode, through each of the app's cache stores.

use crate::support::{App, on_stacks};

on_stacks!([sqlite, postgres, redis, file_cache]: either_side_restarts_both_workers, either_side_pauses_a_queue);

fn either_side_restarts_both_workers(app: &App) {
    for restart in [&(|| app.artisan("queue:restart")) as &dyn Fn() -> _, &|| app.ok("queue:restart")] {
        app.queue("ship:1");
        app.queue("ship:2 --queue=theirs");
        // A worker that has run a job has read the flag as it was. Artisan's must meet no writer on SQLite.
        let theirs = app.start_artisan("queue:work --queue=theirs --sleep=0.1");
        app.wait_for_journal("order 2");
        let workers = [app.start("queue:work"), theirs];
        app.wait_for_journal("order 1");
        restart();
        workers.into_iter().for_each(|worker| drop(worker.finish().exits(0)));
        app.take_journal();
    }
}

/// Laravel 8 cannot pause, so `app:cache` reads and writes the keys as `QueueManager` does in Laravel 13.
fn either_side_pauses_a_queue(app: &App) {
    let connection = app.project().default_connection().to_owned();
    let one = format!("illuminate:queue:paused:{connection}:default");
    app.queue("ship");
    for (key, target) in [(one.as_str(), "default"), ("illuminate:queues:paused", "--all")] {
        app.ok(&format!("queue:pause {target}"));
        assert_eq!(app.artisan(&format!("app:cache pull {key}")).stdout.trim(), "true");
        app.artisan(&format!("app:cache forever {key}"));
        app.drain().exits(1).says(&["paused"]);
        app.ok(&format!("queue:resume {target}"));
    }
    assert!(app.take_journal().is_empty());
    app.drain().exits(0);
    assert_eq!(app.take_journal(), ["ShipOrder: order 1, total 100"]);
}

#[test]
#[ignore = "needs PHP"]
fn maintenance_mode_holds_jobs_unless_forced() {
    let app = App::new("sqlite");
    app.queue("ship:1 ship:2");
    app.artisan("down");
    app.ok("queue:work --stop-when-empty");
    assert!(app.take_journal().is_empty());
    app.ok("queue:work --once --force");
    assert_eq!(app.take_journal(), ["ShipOrder: order 1, total 100"]);
    let worker = app.start("queue:work");
    app.artisan("up");
    app.wait_for_journal("order 2");
    worker.stop().exits(0);
}

#[test]
#[ignore = "needs PHP"]
fn a_maintenance_flag_that_is_out_of_sight_is_warned_of() {
    let app = App::new("sqlite");
    app.env("APP_MAINTENANCE_DRIVER", "cache").env("APP_MAINTENANCE_STORE", "database");
    assert_eq!(app.drain().exits(0).stderr.matches("artisan down").count(), 0);
    app.env("APP_MAINTENANCE_STORE", "file").drain().exits(0).says(&["set APP_MAINTENANCE_STORE=database"]);
}
