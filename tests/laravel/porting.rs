//! `make:job` in an app, and rehearsing a port.

use crate::support::App;

#[test]
#[ignore = "needs PHP"]
fn make_job_warns_of_a_job_that_artisan_could_not_run() {
    let app = App::new("sqlite");
    app.ok("make:job Resize").says(&[r"App\Jobs\Resize has no PHP class"]);
    assert!(!app.ok("make:job ShipOrder --model order:Order").stderr.contains("no PHP class"));
    assert!(!app.path("claimtag.toml").exists());
}

#[test]
#[ignore = "needs PHP"]
fn a_port_is_rehearsed_without_consuming_a_job() {
    let app = App::new("sqlite");
    app.queue("ship:2 --tries=3");
    let rows = || app.column("select attempts || payload from jobs");
    let before = rows();
    app.ok("make:job --from 1").says(&["jobs/ShipOrder.toml"]);
    assert!(app.read("jobs/ShipOrder.toml").contains("tries = 3"));
    let rehearsal = app.ok("dispatch ShipOrder order=2 --sync").says(&["order #2"]);
    assert_eq!(rows(), before);
    assert_eq!(app.drain().exits(0).output(), rehearsal.output());
    assert!(app.take_journal().is_empty());
}

#[test]
#[ignore = "needs PHP"]
fn sync_runs_the_php_class_of_a_job_file_with_no_handler() {
    let app = App::new("sqlite");
    app.job("ShipOrder", crate::support::TAKES_ORDER);
    app.ok("dispatch ShipOrder order=2 + ShipOrder order=3 --sync");
    assert_eq!(app.take_journal(), ["ShipOrder: order 2, total 250", "ShipOrder: order 3, total 400"]);
    assert!(app.waiting().is_empty());
}
