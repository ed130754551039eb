//! No request ends the dashboard.

use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

#[test]
fn malformed_requests_are_answered_or_dropped() {
    let site = Site::new("sqlite");
    let dashboard = site.push("default", 1, 0).dashboard("");
    let qualities: Vec<_> =
        (0..60).map(|n| if n % 3 == 1 { "x;q=NaN".into() } else { format!("x;q=0.{}", n * 37 % 100) }).collect();
    assert_eq!(dashboard.ask("GET", "api/jobs", &[&format!("TE: {}", qualities.join(", "))]).status, 200);

    let long = format!("GET / HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(1 << 20));
    let requests: [&[u8]; 5] = [
        b"\xff\xfe\0\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: \xff\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: 9999999999999999\r\n\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffffff\r\n",
        long.as_bytes(),
    ];
    let _stalled = TcpStream::connect(&dashboard.host).unwrap();
    for request in requests {
        let mut stream = TcpStream::connect(&dashboard.host).unwrap();
        let _ = stream.write_all(request).and_then(|()| stream.shutdown(Shutdown::Write));
        let _ = stream.read_to_end(&mut Vec::new());
        assert_eq!(dashboard.items("jobs").len(), 1);
    }
    assert!(!dashboard.daemon.stderr().contains("takes its place"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_address_outlives_a_crash_but_not_the_command() {
    let site = Site::new("sqlite");
    let dashboard = site.push("default", 1, 0).dashboard("--read-only");
    assert_eq!(dashboard.items("jobs").len(), 1);
    let child = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", dashboard.daemon.child.id())).unwrap();
    kill_process(Pid::from_raw(child.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    dashboard.daemon.prints("another takes its place", 1);
    assert_eq!(dashboard.get("site")["read_only"], true);

    let host = dashboard.host.clone();
    dashboard.daemon.signal(Signal::KILL);
    wait_until("the port is closed", || TcpStream::connect(&host).is_err());
}
