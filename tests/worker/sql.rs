//! `sql` handlers.

use crate::site::{Site, on_stores, wait_until};

on_stores!(each_job_sees_those_before_it_and_fails_alone, a_runaway_statement_is_interrupted);

fn each_job_sees_those_before_it_and_fails_alone(site: &Site) {
    site.with_orders().sql("create table seen (n integer primary key, total integer, note varchar(99), uuid varchar(36), check (n % 10 <> 0))");
    let statements = r#"["update orders set total = :order_total + 1 where id = :order_id", "insert into seen values (:n, :order_total, :note, :job_uuid) -- :not_one"]"#;
    site.job("Add", &format!("sql = {statements}\n[args]\norder = {{ model = 'Order' }}\nn = 'int'\nnote = 'string'"));
    site.dispatch_many(r#"Add order=1 "note=it's :n; drop""#, 200);
    assert_eq!(site.run("queue:work --drain").exits(1).stdout.matches("DONE").count(), 180);
    assert_eq!((site.number("select total from orders where id = 1"), site.errors().len()), (280, 20));
    assert_eq!(
        (site.number("select count(distinct total) from seen"), site.number("select count(distinct uuid) from seen")),
        (180, 180)
    );
    assert_eq!(site.column("select distinct note from seen"), ["it's :n; drop"]);
}

fn a_runaway_statement_is_interrupted(site: &Site) {
    let endless = match site.kind {
        "postgres" => "(select 1 from pg_sleep(600))",
        "mysql" => "sleep(600)",
        _ => "(with recursive up(n) as (select 1 union all select n + 1 from up) select max(n) from up)",
    };
    site.with_orders().job("Runaway", &format!("sql = 'update orders set total = {endless}'\ntimeout = '300ms'"));
    site.job("Add", "sql = 'update orders set total = total + 1 where id = 1'");
    ["Add", "Runaway", "Add"].into_iter().for_each(|job| drop(site.dispatch(job)));
    assert_eq!(
        site.run("queue:work --drain").exits(1).says(&["has timed out"]).statuses(),
        ["RUNNING", "DONE", "RUNNING", "FAIL", "RUNNING", "DONE"]
    );
    assert_eq!(site.number("select sum(total) from orders"), 1502);
}

#[test]
fn a_job_that_spoils_the_commit_or_the_transaction_fails_alone() {
    for (statement, error) in [
        ("insert into children values (case :n when 3 then 99 else 1 end)", "FOREIGN KEY"),
        ("insert or rollback into children values (case :n when 3 then null else 1 end)", "NOT NULL"),
    ] {
        let site = Site::new("sqlite");
        site.with_orders()
            .sql("create table children (parent integer not null references orders deferrable initially deferred)");
        site.job("Add", &format!("sql = '{statement}'\n[args]\nn = 'int'")).dispatch_many("Add", 6);
        site.run("queue:work --drain").exits(1).says(&[error]);
        assert_eq!((site.number("select count(*) from children"), site.errors().len()), (5, 1));
    }
}

#[test]
fn mistakes_in_the_statement_are_named() {
    for (statement, error) in [
        ("select :nothing", "`:nothing` names no argument"),
        ("select 1; commit", "remove `commit`"),
        ("selct 1", "syntax error"),
    ] {
        let site = Site::new("sqlite");
        site.job("Job", &format!("sql = '{statement}'")).dispatch("Job");
        site.run("queue:work --drain").exits(1).says(&[error]);
    }
}

#[test]
fn the_apps_writers_get_in_between_groups() {
    let site = Site::new("sqlite");
    site.with_orders().sql("create table marks (left_then integer)");
    let slow = "(with recursive up(n) as (select 1 union all select n + 1 from up limit 300) select max(n) from up)";
    site.job("Add", &format!("sql = 'update orders set total = total + {slow} where id = 1'\n[args]\nn = 'int'"))
        .dispatch_many("Add", 20_000);
    let (app, _worker) = (site.sqlite(), site.start("queue:work --drain -q"));
    wait_until("it has begun", || site.number("select count(*) from jobs") < 20_000);
    for _ in 0..20 {
        app.execute("insert into marks select count(*) from jobs", []).unwrap();
        crate::support::pause(0.005);
    }
    assert!(site.number("select min(left_then) from marks") > 0);
}
