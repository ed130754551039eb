//! What a user's statements leave behind.

use crate::support::{Scratch, insert, on_engines, open, text};
use claimtag::core::db::{Access, Db};

on_engines!([postgres, pgbouncer]: a_reset_clears_a_postgres_session);
on_engines!([mysql]: a_reset_clears_a_mysql_session);

/// Runs the statements in a transaction that is committed or else rolled back, and resets the session.
fn soil_and_reset(db: &Db, statements: &[&str], commits: bool) {
    db.begin(Access::Write).unwrap();
    for sql in statements {
        db.execute_users(sql, &[]).unwrap();
    }
    if commits {
        db.commit().unwrap()
    } else {
        db.rollback()
    }
    db.reset_session().unwrap();
}

fn a_reset_clears_a_postgres_session(scratch: &Scratch) {
    let db = open(format!("{}?options=-cwork_mem=5MB", scratch.url), Access::Write).unwrap();
    db.serve_worker().unwrap();
    let statements = [
        "select set_config('app.user', 'bob', false), set_config('work_mem', '9MB', false), pg_advisory_lock(1)",
        "create temporary table items (id int)",
        "listen news",
        "prepare mine as select 1",
        "set role pg_monitor",
    ];
    let state = "select concat_ws(' ', current_user, current_setting('work_mem'), current_setting('lock_timeout'),
        nullif(current_setting('app.user', true), ''), left(current_setting('DateStyle'), 3),
        (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
        (select count(*) from pg_listening_channels()), (select count(*) from pg_prepared_statements where from_sql))";
    let pid = text(&db, "select pg_backend_pid()");
    for (id, commits) in [(1, true), (2, false), (3, true)] {
        soil_and_reset(&db, &statements, commits);
        // Within a transaction, a statement that the server has lost could not be prepared again.
        db.transaction(Access::Write, || insert(&db, id).and_then(|_| insert(&db, -id))).unwrap();
        assert_eq!(text(&db, state), "claimtag 5MB 1s ISO 0 0 0");
    }
    assert_eq!(scratch.ids(), [-3, -2, -1, 1, 2, 3]);
    assert!(scratch.engine == "pgbouncer" || text(&db, "select pg_backend_pid()") == pid);
}

fn a_reset_clears_a_mysql_session(scratch: &Scratch) {
    let db = &scratch.db;
    db.serve_worker().unwrap();
    let role = &scratch.url.path()[1..];
    scratch.run(&format!("create role {role}"));
    scratch.run(&format!("grant {role} to current_user"));
    let state = "select concat_ws(' ', connection_id(), current_role(), @name, is_used_lock(database()), database(), @@sql_mode,
        @@collation_connection, @@innodb_lock_wait_timeout)";
    let clean = text(db, state);
    let statements = [
        "set @name = 'bob', sql_mode = '', innodb_lock_wait_timeout = 9",
        "do get_lock(database(), 0)",
        "create temporary table items (id int)",
        "prepare mine from 'select 1'",
        "use information_schema",
        &format!("set role {role}"),
    ];
    for (id, commits) in [(1, true), (2, false)] {
        soil_and_reset(db, &statements, commits);
        assert_eq!(text(db, state), clean);
        assert!(db.execute("execute mine", &[]).is_err());
        insert(db, id).unwrap();
    }
    assert_eq!(scratch.ids(), [1, 2]);
}
