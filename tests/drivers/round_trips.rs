//! How often the driver waits for its server.

use crate::support::{INSERT, Scratch, on_engines, open};
use claimtag::core::db::Access;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{thread, time::Duration};

on_engines!([postgres, pgbouncer, mysql]: a_turn_waits_three_times_and_a_read_twice);

/// Relays one connection. Each answer is delayed, so that it arrives in one piece, and counted. If a slow server splits
/// one all the same, the client has sent nothing between the pieces.
fn slow_relay(server_port: u16, answers: Arc<AtomicUsize>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(("127.0.0.1", server_port)).unwrap());
        let has_asked = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = (&client).read(&mut buffer) {
                    has_asked.store(true, SeqCst);
                    let _ = (&server).write_all(&buffer[..count]);
                }
                server.shutdown(Shutdown::Both)
            });
            let mut buffer = vec![0; 1 << 16];
            while server.peek(&mut [0]).is_ok_and(|count| count > 0) {
                thread::sleep(Duration::from_millis(250));
                let count = (&server).read(&mut buffer).unwrap_or(0);
                answers.fetch_add(has_asked.swap(false, SeqCst).into(), SeqCst);
                let _ = (&client).write_all(&buffer[..count]);
            }
        });
    });
    port
}

fn a_turn_waits_three_times_and_a_read_twice(scratch: &Scratch) {
    let _alone = scratch.alone();
    let (answers, mut url) = (Arc::new(AtomicUsize::new(0)), scratch.url.clone());
    url.set_port(Some(slow_relay(url.port().unwrap(), answers.clone()))).unwrap();
    let db = open(url, Access::Write).unwrap();
    db.serve_worker().unwrap();
    answers.store(0, SeqCst);

    db.begin(Access::Write).unwrap();
    db.limit_time(Some(Duration::from_secs(60))).unwrap();
    db.execute("delete from items where id = ?1", &[1.into()]).unwrap();
    db.limit_time(None).unwrap();
    db.number("select id from items where id > ?1 for update skip locked", &[0.into()]).unwrap();
    db.send(INSERT, &[1.into()]).unwrap();
    db.send(INSERT, &[2.into()]).unwrap();
    db.notify().unwrap();
    db.commit().unwrap();
    assert_eq!(answers.swap(0, SeqCst), 3);

    assert_eq!(db.transaction(Access::Read, || db.number("select count(*) from items", &[])).unwrap(), Some(2));
    assert_eq!(answers.load(SeqCst), 2);
}
