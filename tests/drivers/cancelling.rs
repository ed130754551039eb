//! Stopping a statement from another thread.

use crate::support::{Scratch, insert, on_engines};
use claimtag::core::db::{Access, Db, Interrupted, Location};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{thread, time::Duration};

on_engines!([postgres, pgbouncer, mysql]: a_cancelled_statement_is_interrupted);
on_engines!([postgres]: a_statement_that_ignores_requests_loses_its_connection);

/// Runs a statement that only `cancel` can end.
fn assert_cancelled(db: &Db, endless: &str) {
    let (canceller, has_ended) = (db.canceller(), AtomicBool::new(false));
    let result = thread::scope(|scope| {
        scope.spawn(|| {
            while !has_ended.load(SeqCst) {
                thread::sleep(Duration::from_millis(100));
                canceller.cancel();
            }
        });
        let result = db.execute_users(endless, &[]);
        has_ended.store(true, SeqCst);
        result
    });
    assert!(result.as_ref().is_err_and(|error| error.is::<Interrupted>()), "{result:?}");
}

fn a_cancelled_statement_is_interrupted(scratch: &Scratch) {
    let (db, sleep) = (&scratch.db, scratch.pick("pg_sleep", "sleep"));
    db.begin(Access::Write).unwrap();
    insert(db, 1).unwrap();
    db.execute("savepoint before_sleep", &[]).unwrap();
    assert_cancelled(db, &format!("select {sleep}(600)"));
    db.execute("rollback to savepoint before_sleep", &[]).unwrap();
    db.canceller().cancel();
    scratch.run(&format!("select {sleep}(0.3)"));
    db.commit().unwrap();
    assert_eq!(scratch.ids(), [1]);
}

fn a_statement_that_ignores_requests_loses_its_connection(scratch: &Scratch) {
    // The server signals a backend twice for each request, and the second can arrive in the first one's handler.
    let stubborn = "do $$ begin for n in 1..40 loop begin
        begin perform pg_sleep(1); exception when query_canceled then perform pg_sleep(0.02); end;
        exception when query_canceled then null; end; end loop; end $$";
    scratch.db.begin(Access::Write).unwrap();
    assert_cancelled(&scratch.db, stubborn);
    assert!(!scratch.db.in_transaction());
    scratch.db.rollback();
    insert(&scratch.db, 1).unwrap();
}

#[test]
fn sqlite_is_interrupted_too() {
    let db = Db::open(&Location::Memory, Access::Write).unwrap();
    assert_cancelled(&db, "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n");
    assert_eq!(db.number("select 1", &[]).unwrap(), Some(1));
}
