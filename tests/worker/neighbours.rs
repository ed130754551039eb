//! A slow or untidy `sql` job harms no other job.

use crate::site::{Site, on_stores, wait_until};
use crate::support::{HELD, pause};
use claimtag::core::db::Access;
use rustix::process::Signal;

on_stores!(
    a_neighbour_of_a_slow_statement_ends_in_its_own_time,
    a_second_signal_interrupts_a_statement,
    a_statement_can_be_cancelled,
    a_crash_costs_statements_that_were_undone_nothing,
);

/// Takes far longer than any test waits.
fn endless(site: &Site) -> &'static str {
    match site.kind {
        "postgres" => "select pg_sleep(500)",
        "mysql" => "select count(*) from seq_1_to_100000000000 where seq % 7 = 9",
        _ => "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n",
    }
}

fn runs(site: &Site, count: usize) {
    let is_running = |job: &&serde_json::Value| job["state"] == "running";
    wait_until("the jobs are running", || site.waiting().iter().filter(is_running).count() == count);
}

fn a_neighbour_of_a_slow_statement_ends_in_its_own_time(site: &Site) {
    site.job("Quick", &format!("{HELD}timeout = 3")).dispatch("Quick");
    site.job("Slow", &format!("sql = '{}'\ntimeout = 6", endless(site)));
    let worker = site.start("queue:work -j4 --drain");
    site.logs(1).dispatch("Slow");
    pause(0.5);
    site.go();
    let ran = worker.finish().exits(1);
    assert_eq!(site.errors().len(), 1, "{}", ran.stdout);
    assert!(site.errors()[0].contains(r"App\Jobs\Slow has timed out"), "{}", ran.stdout);
}

fn a_second_signal_interrupts_a_statement(site: &Site) {
    site.job("Slow", &format!("sql = '{}'\ntimeout = 0", endless(site))).dispatch("Slow");
    let worker = site.start("queue:work");
    runs(site, 1);
    pause(0.3);
    worker.signal(Signal::TERM).prints("stopping after the running jobs", 1);
    worker.stop().exits(0).says(&["RELEASED"]);
    assert_eq!((site.errors().len(), &site.waiting()[0]["attempts"]), (0, &0.into()));
}

fn a_statement_can_be_cancelled(site: &Site) {
    // On SQLite the statement holds the lock that the request needs, and the job's timeout must do.
    let timeout = if matches!(site.kind, "sqlite" | "redis") { 2 } else { 0 };
    let uuid = site.job("Slow", &format!("sql = '{}'\ntimeout = {timeout}", endless(site))).dispatch("Slow");
    let worker = site.start("queue:work --drain");
    runs(site, 1);
    site.run(&format!("queue:cancel {uuid}"));
    worker.finish().exits(1);
    assert!(site.errors()[0].contains(if timeout == 0 { "cancelled while it ran" } else { "timed out" }));
}

fn a_crash_costs_statements_that_were_undone_nothing(site: &Site) {
    site.job("Slow", &format!("sql = '{}'\ntimeout = 4", endless(site))).dispatch("Slow");
    let worker = site.start("queue:work");
    runs(site, 1);
    worker.signal(Signal::KILL);
    worker.finish();
    // Where the queue is elsewhere, nobody can tell whether they committed.
    let ran = site.job("Slow", "sql = 'select 1'").run("queue:work --drain");
    assert_eq!(ran.statuses().last(), Some(if site.kind == "redis" { &"FAIL" } else { &"DONE" }));
}

mod on_servers {
    use super::*;

    on_stores!([postgres, mysql]: a_locked_row_holds_up_only_its_own_job, a_limit_of_the_account_fails_only_its_job, nothing_in_the_session_reaches_the_next_job);

    fn a_locked_row_holds_up_only_its_own_job(site: &Site) {
        let job = "sql = 'update orders set total = total + 1 where id = :n'\n[args]\nn = 'int'";
        site.with_orders().job("Add", job).job("Other", "run = 'echo other >> log'");
        let app = site.db();
        app.begin(Access::Write).unwrap();
        app.execute("update orders set total = 0 where id = 1", &[]).unwrap();
        // Enough before it that it comes in a group.
        site.pipe("dispatch Add --from -", format!("n\n{0}1\n{0}", "2\n".repeat(100))).exits(0);
        site.dispatch("Other");
        let worker = site.start("queue:work -j4 --drain");
        site.logs(1);
        wait_until("the others are done", || site.number("select total from orders where id = 2") == 400);
        app.commit().unwrap();
        worker.finish().exits(0);
        assert_eq!(site.column("select total from orders where id < 3 order by id"), ["1", "400"]);
    }

    fn a_limit_of_the_account_fails_only_its_job(site: &Site) {
        let (limit, sleep) = match site.kind {
            "postgres" => {
                (format!("alter database {} set statement_timeout = 500", site.name), "select pg_sleep(5)".into())
            }
            _ => ("select 1".into(), format!("set statement max_statement_time = 0.5 for {}", endless(site))),
        };
        site.job("Slow", &format!("sql = '{sleep}'\ntimeout = 0")).dispatch("Slow");
        site.job("Other", "sql = 'select 1'").dispatch("Other");
        site.sql(&limit);
        assert_eq!(site.run("queue:work --drain").exits(1).statuses(), ["RUNNING", "FAIL", "RUNNING", "DONE"]);
    }

    fn nothing_in_the_session_reaches_the_next_job(site: &Site) {
        let [set, get] = match site.kind {
            "postgres" => ["select set_config('app.who', 'first', false)", "current_setting('app.who', true)"],
            _ => ["set @who = 'first'", "@who"],
        };
        site.sql("create table seen (who varchar(20))");
        site.job("Set", &format!("sql = [\"{set}\", \"insert into seen values ({get})\"]")).dispatch("Set");
        site.job("Get", &format!("sql = \"insert into seen values ({get})\"")).dispatch("Get");
        site.ok("queue:work --drain");
        assert_eq!(site.column("select coalesce(who, '') from seen order by 1"), ["", "first"]);
    }
}
