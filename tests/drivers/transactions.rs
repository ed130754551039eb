//! What a transaction sees, keeps and loses.

use crate::support::{INSERT, Scratch, insert, on_engines, open};
use claimtag::core::db::{Access, is_transient};
use std::sync::Barrier;

on_engines!([postgres, pgbouncer, mysql]:
    a_read_sees_one_snapshot_and_a_write_sees_commits,
    a_failed_savepoint_undoes_nothing_else,
    a_failed_send_loses_the_transaction,
    many_sends_all_arrive,
    readers_write_nothing,
    a_deadlock_is_transient,
);
on_engines!([postgres, pgbouncer]: an_aborted_transaction_does_not_commit, a_copy_without_input_fails);
on_engines!([mysql]: a_change_of_schema_ends_the_transaction);

fn a_read_sees_one_snapshot_and_a_write_sees_commits(scratch: &Scratch) {
    let (db, other) = (&scratch.db, scratch.connect());
    let count = || db.number("select count(*) from items", &[]).unwrap().unwrap();
    for (id, access, seen) in [(1, Access::Read, 0), (2, Access::Write, 1), (3, Access::Read, 0)] {
        db.begin(access).unwrap();
        let before = count();
        insert(&other, id).unwrap();
        assert_eq!(count() - before, seen);
        db.commit().unwrap();
    }
}

fn a_failed_savepoint_undoes_nothing_else(scratch: &Scratch) {
    let db = &scratch.db;
    db.begin(Access::Write).unwrap();
    db.send(INSERT, &[1.into()]).unwrap();
    assert!(db.savepoint(|| insert(db, 2).and_then(|_| insert(db, 1))).unwrap().is_err());
    assert!(db.savepoint(|| db.execute("nonsense ?1", &[1.into()])).unwrap().is_err());
    db.savepoint(|| insert(db, 3)).unwrap().unwrap();
    db.commit().unwrap();
    assert_eq!(scratch.ids(), [1, 3]);
}

fn a_failed_send_loses_the_transaction(scratch: &Scratch) {
    let db = &scratch.db;
    db.begin(Access::Write).unwrap();
    for id in [1, 1, 2] {
        db.send(INSERT, &[id.into()]).unwrap();
    }
    assert!(db.commit().unwrap_err().to_string().contains("duplicate"));
    assert!(insert(db, 3).is_err() && db.commit().is_err());
    db.rollback();
    insert(db, 4).unwrap();
    assert_eq!(scratch.ids(), [4]);
}

fn many_sends_all_arrive(scratch: &Scratch) {
    let db = &scratch.db;
    db.transaction(Access::Write, || (0..5000).try_for_each(|id| db.send(INSERT, &[id.into()]))).unwrap();
    assert_eq!(scratch.ids().len(), 5000);
}

fn readers_write_nothing(scratch: &Scratch) {
    let reader = open(&scratch.url, Access::Read).unwrap();
    assert!(!is_transient(&insert(&reader, 1).unwrap_err()));
    assert!(reader.transaction(Access::Write, || insert(&reader, 1)).is_err());
    assert!(reader.execute("create table more (id int)", &[]).is_err());
    // A pooler gives the same server process to the next client.
    insert(&scratch.db, 2).unwrap();
    assert_eq!(scratch.ids(), [2]);
}

fn a_deadlock_is_transient(scratch: &Scratch) {
    scratch.run("insert into items (id) values (1), (2)");
    let (url, both_hold_one) = (&scratch.url, Barrier::new(2));
    let cross = |first: i64, second: i64| {
        let db = open(url, Access::Write).unwrap();
        let delete = |id: i64| db.execute("delete from items where id = ?1", &[id.into()]);
        db.transaction(Access::Write, || {
            delete(first)?;
            both_hold_one.wait();
            db.savepoint(|| delete(second))
        })
        .err()
    };
    let errors = std::thread::scope(|scope| {
        [scope.spawn(|| cross(1, 2)), scope.spawn(|| cross(2, 1))].map(|thread| thread.join().unwrap())
    });
    assert_eq!(errors.iter().flatten().map(is_transient).collect::<Vec<_>>(), [true]);
}

fn an_aborted_transaction_does_not_commit(scratch: &Scratch) {
    let db = &scratch.db;
    db.begin(Access::Write).unwrap();
    insert(db, 1).unwrap();
    insert(db, 1).unwrap_err();
    assert!(db.in_transaction());
    db.commit().unwrap_err();
    db.rollback();
    assert!(scratch.ids().is_empty());
}

fn a_copy_without_input_fails(scratch: &Scratch) {
    assert!(!is_transient(&scratch.db.execute("copy items from stdin", &[]).unwrap_err()));
    insert(&scratch.db, 1).unwrap();
}

fn a_change_of_schema_ends_the_transaction(scratch: &Scratch) {
    let db = &scratch.db;
    db.begin(Access::Write).unwrap();
    db.savepoint(|| db.execute("truncate items", &[])).unwrap().unwrap();
    assert!(!db.in_transaction());
    db.commit().unwrap();
}
