//! Alerts, posted to a mock on loopback.

use crate::site::Ran;
use crate::support::*;
use std::process::Command;
use std::time::Duration;
use tiny_http::{Response, Server};

struct Mock(Server);

impl Mock {
    fn new() -> Self {
        Self(Server::http("127.0.0.1:0").unwrap())
    }

    fn monitor(&self, site: &Site, flags: &str) -> Command {
        let url = format!("http://{}/services/SECRET", self.0.server_addr());
        let mut command = site.command(&format!("queue:monitor --webhook {url} {flags}"));
        command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        command
    }

    /// Runs the monitor, and answers its post with `status`.
    fn exchange(&self, site: &Site, status: u16) -> (Ran, serde_json::Value) {
        let monitor = Daemon::start(&mut self.monitor(site, "--max-wait 1m --webhook-timeout 90"));
        let mut request = self.0.recv_timeout(Duration::from_secs(90)).unwrap().expect("a post");
        assert_eq!((request.method().as_str(), request.url()), ("POST", "/services/SECRET"));
        assert!(request.headers().iter().any(|it| it.field.equiv("Content-Type") && it.value == "application/json"));
        let message = serde_json::from_reader(request.as_reader()).unwrap();
        request.respond(Response::empty(status)).unwrap();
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
    assert!(mock.0.try_recv().unwrap().is_none());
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
