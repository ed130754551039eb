//! Alerts, posted to a mock on loopback.

use crate::site::Ran;
use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

struct Mock(TcpListener);

impl Mock {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn monitor(&self, site: &Site, flags: &str) -> Command {
        let url = format!("http://{}/services/SECRET", self.0.local_addr().unwrap());
        let mut command = site.command(&format!("queue:monitor --webhook {url} {flags}"));
        command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        command
    }

    /// Runs the monitor, and answers its post with `status`.
    fn exchange(&self, site: &Site, status: u16) -> (Ran, serde_json::Value) {
        let monitor = Daemon::start(&mut self.monitor(site, "--max-wait 1m --webhook-timeout 90"));
        let mut client = None;
        wait_until("it posts", || {
            client = self.0.accept().ok();
            client.is_some()
        });
        let (mut stream, _) = client.unwrap();
        stream.set_nonblocking(false).unwrap();
        let mut request = BufReader::new(&stream);
        let head: Vec<_> = (&mut request).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "POST /services/SECRET HTTP/1.1");
        assert!(head.iter().any(|header| header.eq_ignore_ascii_case("Content-Type: application/json")));
        let message = serde_json::Deserializer::from_reader(request).into_iter().next().unwrap().unwrap();
        write!(stream, "HTTP/1.1 {status} Status\r\nContent-Length: 0\r\n\r\n").unwrap();
        (monitor.finish(), message)
    }
}

#[test]
fn an_alert_is_posted_as_plain_text() {
    let (ran, message) = Mock::new().exchange(Site::new("sqlite").push("<!channel> & co", 1, 600), 200);
    ran.exits(1);
    let text = message["text"].as_str().unwrap();
    assert!(text.contains("[database] &lt;!channel&gt; &amp; co: a job has waited 1"), "{text}");
    assert_eq!(message["mrkdwn"], false);
}

#[test]
fn nothing_is_posted_while_all_is_well() {
    let (mock, site) = (Mock::new(), Site::new("sqlite"));
    Daemon::start(&mut mock.monitor(site.push("default", 1, 0), "--max-wait 1h")).finish().exits(0);
    assert!(mock.0.accept().is_err());
}

#[test]
fn a_queue_that_cannot_be_read_is_an_alert() {
    let (ran, message) = Mock::new().exchange(&Site::new("sqlite"), 200);
    ran.exits(2);
    assert!(message["text"].as_str().unwrap().contains("cannot be checked: there is no database"));
}

#[test]
fn a_refusal_is_reported_without_the_url() {
    for status in [302, 404] {
        let (ran, _) = Mock::new().exchange(Site::new("sqlite").push("default", 1, 600), status);
        let ran = ran.exits(2).says(&["ALERT", &format!("not delivered to 127.0.0.1 (it answered {status}")]);
        assert!(!ran.stderr.contains("SECRET"));
    }
}

#[test]
fn a_webhook_that_never_answers_is_given_up() {
    let (mock, site) = (Mock::new(), Site::new("sqlite"));
    let mut monitor = mock.monitor(site.push("default", 1, 600), "--max-wait 1m --webhook-timeout 200ms");
    Daemon::start(&mut monitor).finish().exits(2).says(&["no answer within 200ms"]);
}

#[test]
fn a_bad_url_is_refused_before_there_is_an_alert() {
    let ran = Site::new("sqlite").push("default", 1, 0).run("queue:monitor --webhook SECRET");
    assert!(!ran.exits(2).says(&["the webhook is not a URL"]).stderr.contains("SECRET"));
}
