//! What we read of the app, what we check against it, and what we leave alone.

use crate::support::{App, TAKES_ORDER, on_stacks};

on_stacks!([sqlite, postgres]: we_create_only_tables_of_our_own);

fn we_create_only_tables_of_our_own(app: &App) {
    let tables = || {
        app.column(match app.kind {
            "sqlite" => "select name from sqlite_master where tbl_name not like 'claimtag_%' order by 1",
            _ => {
                "select relname::text from pg_class where relnamespace = 'public'::regnamespace \
                 and relname not like 'claimtag_%' order by 1"
            }
        })
    };
    app.sql("drop table cache").sql("drop table cache_locks");
    app.env("CACHE_DRIVER", "file");
    let before = tables();
    app.job("Note", "run = 'true'\nunique = true\nwithout_overlapping = true");
    app.dispatch("Note --batch notes");
    app.queue("ship");
    app.drain().exits(0);
    app.ok("queue:restart");
    assert_eq!(tables(), before);
}

#[test]
#[ignore = "needs PHP"]
fn a_disagreement_stops_the_worker_before_it_takes_a_job() {
    let app = App::new("sqlite");
    app.queue("ship");
    app.env("RUNTIME_QUEUE_TABLE", "other_jobs");
    for line in ["queue:work", "queue:work --once"] {
        app.run(line).exits(2).says(&["jobs table is `other_jobs`", "claimtag's is `jobs`"]);
    }
    assert_eq!(app.column("select attempts from jobs where reserved_at is null"), ["0"]);
}

#[test]
#[ignore = "needs PHP"]
fn a_worker_does_not_wait_at_a_queue_that_the_app_never_uses() {
    let app = App::new("sqlite");
    app.env("RUNTIME_QUEUE_TABLE", "other_jobs");
    app.run("queue:work").exits(2).says(&["`other_jobs`", "`jobs`"]);
    app.env("RUNTIME_QUEUE_TABLE", "").env("RUNTIME_QUEUE_CONNECTION", "sync");
    app.drain().exits(2).says(&["default queue connection is `sync`", "claimtag's is `database`"]);
}

#[test]
#[ignore = "needs PHP"]
fn saying_the_apps_setting_ends_the_disagreement() {
    let app = App::new("sqlite");
    app.sql("alter table jobs rename to other_jobs");
    app.env("RUNTIME_QUEUE_TABLE", "other_jobs");
    app.queue("ship");
    app.set("[connections.database]\ntable = 'other_jobs'");
    app.drain().exits(0);
    assert_eq!(app.take_journal(), ["ShipOrder: order 1, total 100"]);
}

#[test]
#[ignore = "needs PHP"]
fn cached_configuration_beats_the_env_file_as_it_does_in_the_app() {
    let app = App::new("sqlite");
    app.env("DB_QUEUE", "cached").artisan("config:cache");
    app.env("DB_QUEUE", "edited").queue("ship");
    app.drain().exits(0);
    assert_eq!(app.take_journal(), ["ShipOrder: order 1, total 100"]);
}

#[test]
#[ignore = "needs PHP"]
fn only_the_worker_starts_php() {
    let app = App::new("sqlite");
    app.queue("act:throw:broken");
    app.drain().exits(1);
    app.queue("encrypted:2");
    app.job("ShipOrder", TAKES_ORDER);
    app.run_without_php("dispatch ShipOrder order=1").exits(0);
    app.run_without_php("queue:failed").exits(0).says(&[r"App\Jobs\Act"]);
    app.run_without_php("payload:inspect --redeem").exits(0).says(&["ChargeCard", "250"]);
    assert!(!app.path("php-was-started").exists());
    app.run_without_php("queue:work --drain").exits(2).says(&["stay on the queue"]);
    assert!(app.path("php-was-started").exists());
}

#[test]
#[ignore = "needs PHP"]
fn the_worker_says_when_artisans_restart_cannot_reach_it() {
    let app = App::new("sqlite");
    app.env("CACHE_DRIVER", "array").queue("ship");
    app.drain().exits(0).says(&["cache store (array) is out of reach", "claimtag queue:restart"]);
}
