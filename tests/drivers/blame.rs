//! Whose fault an error is: the job's or the server's.

use crate::site::{Site, on_stores};
use crate::support::{Scratch, insert, on_engines, open};
use claimtag::core::db::{Access, Db, is_transient};

on_stores!([postgres, mysql]: a_job_that_raises_an_outage_fails, a_roles_time_limit_ends_no_worker);
on_engines!([postgres, pgbouncer, mysql]: a_users_real_lock_timeout_is_transient);
on_engines!([postgres, mysql]: a_roles_time_limit_is_a_users_fault_but_not_ours, a_users_write_waits_for_a_standby);

fn a_job_that_raises_an_outage_fails(site: &Site) {
    let mut statements = Vec::new();
    if site.kind == "postgres" {
        site.sql(
            "create function fake(code text) returns void language plpgsql
            as $$ begin raise exception 'fake' using errcode = code; end $$",
        );
        let codes = ["08001", "57P01", "53100", "40001", "40P01", "55P03", "25006", "57014"];
        statements.extend(codes.map(|code| format!("select fake('{code}')")));
        site.sql("create table notes (id int)").sql(
            "create function stop_writes() returns text language sql
            as $$ select set_config('transaction_read_only', 'on', true) $$",
        );
        statements.push("select stop_writes(); insert into notes values (1)".into());
    } else {
        site.sql(
            "create procedure fake(code int) signal sqlstate '40001' set mysql_errno = code, message_text = 'fake'",
        );
        statements.extend([2013, 1213, 1205, 1053, 1927, 1021, 1317, 1792].map(|code| format!("call fake({code})")));
    }
    for (index, sql) in statements.iter().enumerate() {
        site.job(&format!("Fake{index}"), &format!("sql = \"{sql}\"")).dispatch(&format!("Fake{index}"));
    }
    site.run("queue:work --drain").exits(1);
    let errors = site.errors();
    assert_eq!(errors.len(), statements.len());
    assert!(errors.iter().all(|error| error.contains("fake") || error.contains("read-only")), "{errors:?}");
}

/// The URL of a new account whose statements may take 300 ms.
fn hurried_url(db: &Db, url: &str, name: &str) -> url::Url {
    let statements = match url.starts_with("postgres") {
        true => [
            format!("create role {name} superuser login password 'secret'"),
            format!("alter role {name} set statement_timeout = 300"),
        ],
        false => [
            format!("create user {name} identified by 'secret' /*M! with max_statement_time 0.3 */"),
            format!("grant all on {name}.* to {name}"),
        ],
    };
    for sql in statements {
        db.execute(&sql, &[]).unwrap();
    }
    let mut url = url::Url::parse(url).unwrap();
    url.set_username(name).and_then(|()| url.set_password(Some("secret"))).unwrap();
    url
}

fn a_roles_time_limit_ends_no_worker(site: &Site) {
    site.job("Greet", "run = ['echo', 'hello']").dispatch("Greet");
    let app = site.db();
    let mut command = site.command("queue:work");
    let url = hurried_url(&app, &site.url, &site.name);
    let worker = crate::site::Daemon::start(command.env("CLAIMTAG_DATABASE", url.as_str()));
    worker.prints("DONE", 1);

    app.begin(Access::Write).unwrap();
    app.execute(if site.kind == "postgres" { "lock table jobs" } else { "lock tables jobs write" }, &[]).unwrap();
    worker.prints(if site.kind == "postgres" { "timeout" } else { "exceeded" }, 1);
    drop(app);
    site.dispatch("Greet");
    worker.prints("DONE", 2);
    worker.stop().exits(0);
}

fn a_roles_time_limit_is_a_users_fault_but_not_ours(scratch: &Scratch) {
    let db = open(hurried_url(&scratch.db, scratch.url.as_str(), &scratch.url.path()[1..]), Access::Write).unwrap();
    insert(&db, 1).unwrap();
    scratch.db.begin(Access::Write).unwrap();
    scratch.run("delete from items");
    if scratch.engine == "mysql" {
        db.execute("set @unused = 0 /*!80000 , max_execution_time = 300 */", &[]).unwrap();
    }
    let blocked = "select * from items for update";
    assert!(is_transient(&db.execute(blocked, &[]).unwrap_err()));
    assert!(!is_transient(&db.transaction(Access::Write, || db.execute_users(blocked, &[])).unwrap_err()));
}

fn a_users_real_lock_timeout_is_transient(scratch: &Scratch) {
    let (db, other) = (&scratch.db, scratch.connect());
    scratch.run(scratch.pick(
        "create procedure clear() language plpgsql
        as $$ begin delete from items; exception when others then raise; end $$",
        "create procedure clear() begin declare exit handler for sqlexception resignal; delete from items; end",
    ));
    db.serve_worker().unwrap();
    insert(db, 1).unwrap();
    other.begin(Access::Write).unwrap();
    other.execute("delete from items", &[]).unwrap();
    for sql in ["delete from items", "call clear()"] {
        assert!(is_transient(&db.transaction(Access::Write, || db.execute_users(sql, &[])).unwrap_err()), "{sql}");
    }
}

fn a_users_write_waits_for_a_standby(scratch: &Scratch) {
    let _alone = scratch.alone();
    let write = |db: &Db| db.transaction(Access::Write, || db.execute_users("insert into items (id) values (1)", &[]));
    scratch.run(scratch.pick("set default_transaction_read_only = on", "set session transaction read only"));
    assert!(!is_transient(&write(&scratch.db).unwrap_err()), "only this session is read-only");
    if scratch.engine == "postgres" {
        let standby = open(format!("{}?options=-cdefault_transaction_read_only=on", scratch.url), Access::Write);
        assert!(is_transient(&write(&standby.unwrap()).unwrap_err()));
    }
}
