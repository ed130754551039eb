//! Servers that die, refuse or only read.

use crate::support::{INSERT, Scratch, insert, on_engines, open, refusal};
use crate::workers::is_woken;
use claimtag::core::db::{Access, is_transient};
use std::time::{Duration, Instant};

on_engines!([postgres, pgbouncer, mysql]: a_kill_in_mid_transaction_applies_nothing);
on_engines!([postgres, mysql]: a_standby_is_waited_for);
on_engines!([postgres]: a_watcher_survives_a_restart);
on_engines!([postgres, mysql]: a_silent_server_is_given_up);

fn a_kill_in_mid_transaction_applies_nothing(scratch: &Scratch) {
    let _alone = scratch.alone();
    let (db, idle) = (&scratch.db, scratch.connect());
    insert(db, 1).unwrap();
    db.begin(Access::Write).unwrap();
    insert(db, 2).unwrap();
    scratch.control_server("--kill");
    let while_down = (scratch.engine != "pgbouncer").then(|| refusal(&scratch.url));
    scratch.control_server("--start");

    if let Some(error) = while_down {
        let shown = format!("{error:?}");
        assert!(is_transient(&error) && shown.contains(scratch.url.path()) && !shown.contains("p%40ss"), "{shown}");
    }
    for result in [insert(db, 3).map(drop), db.send(INSERT, &[4.into()]), db.begin(Access::Write), db.commit()] {
        assert!(is_transient(&result.unwrap_err()));
    }
    db.rollback();
    insert(db, 5).unwrap();
    insert(&idle, 6).unwrap();
    assert_eq!(scratch.ids(), [1, 5, 6]);
}

fn a_standby_is_waited_for(scratch: &Scratch) {
    let db = &scratch.db;
    let read_only = scratch.pick("set default_transaction_read_only = on", "set session transaction read only");
    scratch.run(read_only);
    let error = db.transaction(Access::Write, || insert(db, 1)).unwrap_err();
    assert!(is_transient(&error) && error.to_string().contains("primary"), "{error}");
    insert(db, 2).unwrap();
}

fn a_watcher_survives_a_restart(scratch: &Scratch) {
    let _alone = scratch.alone();
    let watch = scratch.db.watch().unwrap();
    scratch.control_server("--kill");
    scratch.control_server("--start");
    assert!(is_woken(&*watch, Duration::from_secs(10)));
    scratch.db.notify().unwrap();
    assert!(is_woken(&*watch, Duration::from_secs(10)));
}

fn a_silent_server_is_given_up(scratch: &Scratch) {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("{}://{}/shop?connect_timeout=1", scratch.engine, silent.local_addr().unwrap());
    let start = Instant::now();
    assert!(open(url, Access::Read).is_err_and(|error| is_transient(&error)));
    assert!(start.elapsed() < Duration::from_secs(5));
}
