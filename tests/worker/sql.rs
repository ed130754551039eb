//! `sql` handlers.

use crate::site::{Site, on_stores, wait_until};
use claimtag::core::db::{Access, is_transient};

on_stores!(
    each_job_sees_those_before_it_and_fails_alone,
    a_runaway_statement_is_interrupted,
    a_temporary_table_ends_with_its_job,
    bytes_are_bound_as_bytes,
);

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

fn a_temporary_table_ends_with_its_job(site: &Site) {
    let statements = "['create temporary table orders(id integer check (id <> 2))', 'insert into orders values (:n)']";
    site.with_orders().job("Hide", &format!("sql = {statements}\n[args]\nn = 'int'"));
    site.job("Add", "sql = 'update orders set total = 0 where id = :order_id'\nargs.order.model = 'Order'");
    ["Hide n=1", "Hide n=2", "Hide n=3", "Add order=5"].into_iter().for_each(|job| drop(site.dispatch(job)));
    site.run("queue:work --drain").exits(1);
    assert_eq!((site.number("select total from orders where id = 5"), site.errors().len()), (0, 1));
    let schema = match site.kind {
        "postgres" => "pg_temp.",
        "mysql" => "",
        _ => "temp.",
    };
    site.job("Named", &format!("sql = 'create temporary table {schema}notes (id integer)'"));
    site.dispatch("Named");
    site.dispatch("Named");
    site.ok("queue:work --drain");
}

fn bytes_are_bound_as_bytes(site: &Site) {
    let (kind, bytes) = if site.kind == "postgres" { ("bytea", r"'\x00ff10'") } else { ("blob", "x'00ff10'") };
    site.sql(&format!("create table files (id integer primary key, data {kind})"));
    site.sql(&format!("insert into files values (1, {bytes})"));
    site.set("models.File.identity = false");
    site.job("Copy", "sql = 'insert into files values (2, :file_data)'\nargs.file.model = 'File'");
    site.ok("dispatch Copy file=1 --sync");
    assert_eq!(site.number(&format!("select count(*) from files where data = {bytes}")), 2);
}

#[test]
fn a_job_can_create_a_trigger_that_does_mathematics() {
    let site = Site::new("sqlite");
    let trigger = "create trigger t after delete on orders begin update orders set total = sqrt(total); end";
    site.with_orders().job("Job", &format!("sql = '{trigger}; delete from orders where id = 5'"));
    site.ok("dispatch Job --sync");
    assert_eq!(site.number("select total from orders where id = 4"), 20);
}

#[test]
fn nothing_runs_in_a_transaction_that_sqlite_has_undone() {
    let site = Site::new("sqlite");
    let db = site.with_orders().db();
    db.begin(Access::Write).unwrap();
    db.execute("insert or rollback into orders (id) values (1)", &[]).unwrap_err();
    for result in [db.send("delete from orders", &[]), db.begin(Access::Write), db.commit()] {
        assert!(is_transient(&result.unwrap_err()));
    }
    db.rollback();
    assert_eq!(db.number("select count(*) from orders", &[]).unwrap(), Some(5));
}

#[test]
fn two_names_for_one_file_share_a_transaction() {
    let site = Site::new("sqlite");
    site.job("Job", "sql = 'nonsense'").ok("migrate");
    std::os::unix::fs::symlink(site.path(&site.url), site.path("link.sqlite")).unwrap();
    site.set("[connections.linked]\nurl = 'link.sqlite'").ok("dispatch Job --connection linked --batch b");
    site.run("queue:work linked --drain").exits(1);
    assert_eq!(site.errors().len(), 1);
}

#[test]
fn a_statement_can_change_more_than_its_undo_log_holds_in_memory() {
    let site = Site::new("sqlite");
    site.sql("create table big (n integer check (n <> 3001), note text)").sql(
        "with recursive up(n) as (select 1 union all select n + 1 from up where n < 2000) \
         insert into big select n, hex(zeroblob(500)) from up",
    );
    site.job("Shift", "sql = ['update big set n = n', 'update big set n = n + 1000']");
    ["Shift", "Shift"].into_iter().for_each(|job| drop(site.dispatch(job)));
    assert_eq!(
        site.run("queue:work --drain --max-time 30").exits(1).statuses(),
        ["RUNNING", "DONE", "RUNNING", "FAIL"]
    );
    assert_eq!(site.number("select min(n) from big"), 1001);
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
fn a_column_or_a_whole_row_is_bound() {
    let site = Site::new("sqlite");
    site.with_orders().sql("create table seen (value)").sql("update orders set deleted_at = 'now' where id = 2");
    let run = |parameter: &str| {
        site.job(
            "Job",
            &format!("sql = 'insert into seen values ({parameter})'\n[args]\norder = {{ model = 'Order' }}"),
        );
        site.dispatch("Job order=2");
        site.ok("queue:work --once -v")
    };
    run(":order_total").says(&["Order 2 is trashed"]);
    run(":order").says(&["select * from"]);
    assert_eq!(site.column("select * from seen"), ["200", r#"{"id":2,"customer":"b","total":200,"deleted_at":"now"}"#]);
}

/// Enough of them for the worker to read ahead, and for the WAL to start over.
#[test]
fn a_long_run_of_mixed_payloads_gives_each_job_its_own() {
    let site = Site::new("sqlite");
    site.write(".env", "APP_KEY=base64:MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=");
    site.sql("create table seen (n integer, filler)");
    let job = "sql = 'insert into seen values (:n, zeroblob(8000))'\n[args]\nn = 'int'";
    site.job("Open", job).job("Secret", &format!("encrypted = true\n{job}"));
    site.dispatch_many("Open", 6000);
    site.dispatch_many("Secret", 300);
    site.sql("update jobs set payload = substr(payload, 1, 400) where id % 100 = 7 and id <= 6000");
    site.run("queue:work --drain -q").exits(1);
    let expected = (1..=6000).filter(|n| n % 100 != 7).chain(1..=300);
    assert_eq!(site.column("select n from seen order by rowid"), expected.map(|n| n.to_string()).collect::<Vec<_>>());
    assert_eq!((site.errors().len(), site.column("pragma integrity_check")), (60, vec!["ok".into()]));
    assert!(!site.path("queue.sqlite-wal").exists());
}

#[test]
fn mistakes_in_the_statement_are_named() {
    for (statement, error) in [
        ("select :nothing", "`:nothing` names no argument"),
        ("select 1; commit", "remove `commit`"),
        ("select @total", "`@total` would get no value"),
        ("select ?", "`?` would get no value"),
        ("select ?1", "`?1` would get no value"),
        ("attach \"other.db\" as other", "`attach` would change the connection"),
        ("PRAGMA ignore_check_constraints=1", "`pragma` would change the connection"),
        ("selct 1", "syntax error"),
    ] {
        let site = Site::new("sqlite");
        site.job("Job", &format!("sql = '''{statement}'''")).dispatch("Job");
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
