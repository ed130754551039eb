//! `sql` handlers that reach beyond their own job.

use crate::site::{Site, on_stores};
use claimtag::core::db::Dialect;
use claimtag::core::handler::Statements;

on_stores!([sqlite, postgres, mysql]:
    what_would_last_fails_the_job_at_once,
    unusual_statements_work,
    temporary_objects_end_with_their_job_however_they_are_made,
    a_statement_that_ends_the_transaction_anyway_runs_once,
);

fn job(site: &Site, name: &str, sql: &str, rest: &str) {
    site.job(name, &format!("sql = {}\n{rest}", serde_json::json!(sql)));
}

fn what_would_last_fails_the_job_at_once(site: &Site) {
    let (ends, lasts) = ("inside a transaction already: remove `", "` would change the connection for every other job");
    let mut cases = vec![("commit/* */", ends), ("select 1;ROLLBACK--\t", ends), ("savepoint/**/a", ends)];
    cases.extend_from_slice(&match site.kind {
        "sqlite" => vec![
            ("end/**/transaction", ends),
            ("create table t (a); end", ends),
            ("attach'nonsense/' || 'x' as x", lasts),
            ("pragma/**/query_only = 1", lasts),
            ("explain pragma main.foreign_keys = 0", lasts),
        ],
        "postgres" => vec![
            ("/* /* nested; */ select */ commit", ends),
            ("prepare transaction 'x'", ends),
            ("create table t (a int); commit; end", ends),
            ("set/**/search_path = x", lasts),
        ],
        _ => vec![
            ("/*! commit */", ends),
            ("/*M!100100 commit */", ends),
            ("/*!999999 select */ /*!40000 commit */", ends),
            ("select 1--1; commit", ends),
            ("set statement max_statement_time = 9 for commit", ends),
            ("xa start 'x'", ends),
            ("set @a = abs(1), /* and */ session sql_mode = ''", lasts),
            ("set @a = 1 /*!, @@sql_mode = '' */", lasts),
            ("use`mysql`", lasts),
        ],
    });
    for (index, (statement, _)) in cases.iter().enumerate() {
        job(site, &format!("Job{index}"), statement, "tries = 3\nbackoff = 600");
        site.dispatch(&format!("Job{index}"));
    }
    site.run("queue:work --drain --max-time 20").exits(1);
    let errors = site.errors();
    assert_eq!(errors.len(), cases.len(), "{errors:?}");
    for (error, (statement, message)) in errors.iter().zip(cases) {
        assert!(error.contains(message), "{statement}: {error}");
    }
}

fn unusual_statements_work(site: &Site) {
    let statements = match site.kind {
        "sqlite" => {
            "pragma main.optimize; pragma defer_foreign_keys = on;
            create trigger t after delete on orders begin
                select case when 1 then 2 end; update orders set total = 7 where id = 2;
            end; delete from orders where customer = 'a' or customer = '; commit'"
        }
        "postgres" => {
            "set constraints all deferred; do $$ begin perform 1; end $$;
            create function seven() returns int language sql begin atomic select case when true then 7 end; end;
            create rule r as on delete to orders do also (select 1; update orders set total = seven() where id = 2);
            delete from orders /* /* ; */ commit; */ where id = 1"
        }
        _ => {
            "set @a = least(7, 8), # note\n @`b` = \", c\"; do sleep(0);
            create procedure p() named: begin
                if @a then begin update low_priority ignore orders set total = @a where id = 2; end; end if;
            end named; /*! call p() */"
        }
    };
    job(site.with_orders(), "Job", statements, "");
    site.dispatch("Job");
    site.ok("queue:work --drain --max-time 20");
    assert_eq!(site.number("select total from orders where id = 2"), 7);
}

fn temporary_objects_end_with_their_job_however_they_are_made(site: &Site) {
    let statements = match site.kind {
        "sqlite" => {
            "create table temp.orders (total); create virtual table temp.words using fts5(word);
            create temp trigger t before update on main.orders begin select raise(abort, 'still here'); end"
        }
        "postgres" => "select 1 as total into temp orders; create local temporary view v as select 1",
        _ => "create /*! temporary */ table if not exists`orders`(total int)",
    };
    job(site.with_orders(), "Hide", statements, "");
    job(site, "Clear", "update orders set total = 0", "");
    ["Hide", "Hide", "Clear"].into_iter().for_each(|job| drop(site.dispatch(job)));
    site.ok("queue:work --drain --max-time 20");
    assert_eq!(site.number("select sum(total) from orders"), 0);
}

fn a_statement_that_ends_the_transaction_anyway_runs_once(site: &Site) {
    site.with_orders();
    let statements = if site.kind == "sqlite" {
        vec!["insert or rollback into orders (id) values (1)"]
    } else if site.kind == "postgres" {
        site.sql("create procedure p() language plpgsql as $$ begin commit; end $$");
        vec!["call p()", "do $$ begin commit; end $$"]
    } else {
        site.sql("create procedure p() commit").sql("create procedure q() begin commit; start transaction; end");
        vec![
            "call p()",
            "call q()",
            "create table t (a int)",
            "create table u (a int); select nonsense",
            "lock tables orders write",
        ]
    };
    job(site, "Fail", "select nonsense", "");
    job(site, "Add", "update orders set total = total + 1 where id = 1", "");
    for (index, statement) in statements.iter().enumerate() {
        job(site, &format!("Job{index}"), statement, "");
        ["Fail", &format!("Job{index}")].into_iter().for_each(|job| drop(site.dispatch(job)));
    }
    site.dispatch("Add");
    site.run("queue:work --drain --max-time 20").exits(1);
    assert_eq!((site.waiting().len(), site.number("select total from orders where id = 1")), (0, 101));
}

#[test]
fn an_error_that_a_statement_raises_is_not_waited_out() {
    let site = Site::new("sqlite");
    site.sql("create table t (a)").sql("create table ids (id integer primary key autoincrement)");
    site.sql("create trigger r before insert on t begin select raise(rollback, 'database is locked'); end");
    site.sql("insert into ids values (9223372036854775807)");
    site.sql("create table texts (word)").sql("insert into texts values ('a')");
    site.sql("create virtual table words using fts5(word, content = texts)");
    let cases = [
        ("insert into t values (1)", "database is locked"),
        ("select zeroblob(2000000000)", "too big"),
        ("vacuum into 'nowhere/copy'", "transaction"),
        ("insert into ids values (null)", "`ids` has used its highest id"),
        ("insert into words (words, rank) values ('integrity-check', 1)", "virtual table disagrees"),
    ];
    for (statement, error) in cases {
        job(&site, "Job", statement, "");
        site.dispatch("Job");
        site.run("queue:work --drain --max-time 20").exits(1).says(&["FAIL", error]);
    }
    assert_eq!(site.errors().len(), cases.len());
}

#[test]
fn only_plain_statements_are_sure_to_leave_the_session_alone() {
    let may_change = |dialect, sql: &str| Statements::new(&[sql.into()], dialect).unwrap().may_change_session();
    for dialect in [Dialect::Sqlite, Dialect::Postgres, Dialect::Mysql] {
        for sql in [
            "update orders set note = '@a set_config(' where id in (:order_id, 2) -- @b",
            "insert into shop.seen (n, at) values (coalesce(:n, 0), now()); delete from orders",
        ] {
            assert!(!may_change(dialect, sql), "{sql}");
        }
        assert!(may_change(dialect, "select 1; create temporary table t (a int)"));
    }
    for sql in ["set @a = 1", "select 1 into @a", "update t set a = @'b' := 1", "call p()", "select get_lock('a', 0)"] {
        assert!(may_change(Dialect::Mysql, sql), "{sql}");
    }
    for sql in
        ["select set_config('a.b', 'c', false)", "do $$ $$", "select 1 into temp t", "select app.now()", "listen a"]
    {
        assert!(may_change(Dialect::Postgres, sql), "{sql}");
    }
}
