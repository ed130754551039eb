//! As much of WebDriver as it takes to read and click in Chromium.

use crate::support::{Daemon, wait_until};
use serde_json::{Value, json};
use std::process::Command;

const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    agent: ureq::Agent,
    url: String,
    _driver: Daemon,
}

impl Browser {
    pub fn start() -> Self {
        let driver = Daemon::start(Command::new("chromedriver").arg("--port=0"));
        let said = driver.prints("started successfully", 1).stdout();
        let port = said.trim_end().trim_end_matches('.').rsplit(' ').next().unwrap();
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut browser = Self { agent, url: format!("http://127.0.0.1:{port}/session"), _driver: driver };

        // Chromium refuses to start its sandbox as root.
        let args: Vec<_> =
            FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")).collect();
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.url += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response = self.agent.post(format!("{}{path}", self.url)).send(body.to_string()).unwrap();
        let is_success = response.status().is_success();
        let value = serde_json::from_reader::<_, Value>(response.into_body().into_reader()).unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value) }
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).unwrap();
    }

    fn find(&self, xpath: &str) -> Option<String> {
        let found = self.post("/element", json!({"using": "xpath", "value": xpath})).ok()?;
        Some(found.as_object()?.values().next()?.as_str()?.into())
    }

    pub fn has(&self, xpath: &str) -> bool {
        self.find(xpath).is_some()
    }

    #[track_caller]
    pub fn sees(&self, xpath: &str) {
        wait_until(&format!("the page has {xpath}"), || self.has(xpath));
    }

    /// Tries again if a refresh replaces the element first.
    #[track_caller]
    fn use_element(&self, xpath: &str, command: &str, body: &Value) {
        wait_until(&format!("{xpath} takes a {command}"), || {
            self.find(xpath).is_some_and(|id| self.post(&format!("/element/{id}/{command}"), body.clone()).is_ok())
        });
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.use_element(xpath, "click", &json!({}));
    }

    /// Types `text`, and then Enter.
    #[track_caller]
    pub fn enter(&self, xpath: &str, text: &str) {
        self.use_element(xpath, "value", &json!({"text": format!("{text}\u{e007}")}));
    }

    /// Script errors, failed requests and breaches of the content policy.
    pub fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.url).call();
    }
}
