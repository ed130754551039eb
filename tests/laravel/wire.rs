//! Each side runs what the other queued, and retries what the other failed.

use crate::support::{App, TAKES_ORDER, on_stacks};

on_stacks!([sqlite, postgres, redis]: both_workers_run_what_we_dispatch, each_side_retries_the_others_failures);

fn both_workers_run_what_we_dispatch(app: &App) {
    app.job("ShipOrder", TAKES_ORDER).job("ChargeCard", &format!("encrypted = true\n{TAKES_ORDER}"));
    app.job("Act", "tries = 2\n[args]\naction = 'string'\ndetail = { type = 'string', default = '' }");
    for work in [&(|| app.drain_with_artisan()) as &dyn Fn(), &|| drop(app.drain().exits(0))] {
        app.dispatch("ChargeCard order=1 + ShipOrder order=2");
        app.dispatch("Act action=flaky");
        let batch = app.dispatch("ShipOrder order=3 --batch orders");
        work();
        assert_eq!(
            app.take_journal(),
            [
                "ChargeCard: order 1, total 100",
                "flaky: attempt 1",
                "ShipOrder: order 3, total 400",
                "ShipOrder: order 2, total 250",
                "flaky: attempt 2"
            ]
        );
        assert_eq!(app.batch_counts(&batch), [1, 0, 0]);
    }
}

fn each_side_retries_the_others_failures(app: &App) {
    let attempt = ["throw: attempt 1", "failed Act: RuntimeException"];
    app.queue("act:throw:no");
    app.drain().exits(1);
    assert_eq!(app.take_journal(), attempt);
    let uuids = app.column("select uuid from failed_jobs");
    app.artisan("queue:failed").says(&[&uuids[0], r"App\Jobs\Act"]);

    app.artisan("queue:retry all");
    app.drain_with_artisan();
    assert_eq!(app.take_journal(), attempt);
    app.ok("queue:retry all");
    app.drain_with_artisan();
    assert_eq!(app.take_journal(), attempt);
    app.artisan("queue:retry all");
    app.drain().exits(1);
    assert_eq!(app.take_journal(), attempt);
    assert_eq!(app.column("select uuid from failed_jobs"), uuids);
}

#[test]
#[ignore = "needs PHP"]
fn php_jobs_in_a_batch_of_ours_count_once_and_earn_its_callbacks() {
    let app = App::new("sqlite");
    app.job("ShipOrder", TAKES_ORDER).job("Report", "run = 'echo report >> storage/journal.log'");
    let batch = app.dispatch("ShipOrder --each order --batch orders --then Report");
    app.drain().exits(0);
    assert_eq!(app.take_journal()[2..], ["ShipOrder: order 3, total 400", "report"]);
    assert_eq!(app.batch_counts(&batch), [3, 0, 0]);
}

#[test]
#[ignore = "needs PHP"]
fn a_retried_member_of_the_apps_batch_counts_once() {
    let app = App::new("sqlite");
    app.move_to_sh("ShipOrder", "test -e fixed");
    let batch = app.queue("ship:1 closure --batch --allow-failures");
    app.drain().exits(1);
    assert_eq!(app.batch_counts(&batch), [2, 1, 1]);
    app.take_journal();
    app.write("fixed", "").ok(&format!("queue:retry-batch {batch}"));
    app.drain().exits(0);
    assert_eq!(app.batch_counts(&batch), [2, 0, 1]);
    assert_eq!(app.take_journal()[..2], ["sh ShipOrder: 1", "batch then"]);
}
