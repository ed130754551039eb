//! Sites with jobs, and a dashboard to ask about them.

pub(crate) use crate::site::{Daemon, Site, on_stores, wait_until};
use claimtag::core::db::Access;
use claimtag::core::rules::NewJob;
use claimtag::core::store::Store;
use claimtag::core::transaction::within;
use serde_json::Value;
use std::io::{Read, Write};
use std::net::TcpStream;

pub const MARKUP: &str = "<b id=markup>&\"bold\"</b>";

impl Site {
    /// `Ship` succeeds, and `Charge` fails until there is a file `mended`.
    pub fn with_job_files(&self) -> &Self {
        let args = "[args]\norder = { model = 'Order' }";
        let charge = "test -e mended || { echo 'second line' >&2; echo \"card $ARG_ORDER_ID declined\" >&2; exit 3; }";
        self.with_orders().job("Ship", &format!("run = ['true']\n{args}"));
        self.job("Charge", &format!("run = '''{charge}'''\n{args}"))
    }

    /// Jobs that have no handler and became ready `age` seconds ago.
    pub fn push(&self, queue: &str, count: usize, age: i64) -> &Self {
        let store = Store::open(&self.project(), None, Access::Create).unwrap();
        let created = store.broker.now() - age.max(0);
        let job = |_| {
            let uuid = uuid::Uuid::new_v4().to_string();
            let payload = serde_json::json!({"uuid": uuid, "job": MARKUP, "data": {}, "createdAt": created});
            NewJob::new(queue, payload.to_string(), created, (-age).max(0))
        };
        let jobs: Vec<_> = (0..count).map(job).collect();
        within(&*store.committer.transactions, || store.broker.push(&jobs, None)).unwrap();
        self
    }

    pub fn list(&self, line: &str) -> Vec<Value> {
        serde_json::from_value(self.ok(&format!("{line} --json")).json()).unwrap()
    }

    pub fn dashboard(&self, flags: &str) -> Dashboard {
        let daemon = self.start(&format!("queue:dashboard {flags}"));
        let url = daemon.prints("/\n", 1).stdout().trim().to_owned();
        let (host, token) = url.strip_prefix("http://").unwrap().trim_end_matches('/').split_once('/').unwrap();
        Dashboard { host: host.into(), token: token.into(), url, daemon }
    }
}

pub fn field<'v>(items: &'v [Value], name: &str) -> Vec<&'v str> {
    items.iter().map(|item| item[name].as_str().unwrap()).collect()
}

pub struct Dashboard {
    pub url: String,
    pub host: String,
    pub token: String,
    pub daemon: Daemon,
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Dashboard {
    /// Sends these headers and no others.
    pub fn send(&self, method: &str, target: &str, headers: &[&str]) -> Answer {
        let (mut stream, mut text) = (TcpStream::connect(&self.host).unwrap(), String::new());
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        write!(stream, "{method} {target} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    /// With the right host and token.
    pub fn ask(&self, method: &str, path: &str, headers: &[&str]) -> Answer {
        let host = format!("Host: {}", self.host);
        self.send(method, &format!("/{}/{path}", self.token), &[&[host.as_str()], headers].concat())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ask("GET", &format!("api/{path}"), &[]).json()
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str) -> String {
        let headers = ["X-Claimtag: 1", &format!("Origin: http://{}", self.host)];
        self.ask("POST", &format!("do/{path}"), &headers).json()["message"].as_str().unwrap().into()
    }
}

impl Answer {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, status: u16, why: &str) {
        assert!(self.status == status && self.body.contains(why), "{} {}", self.status, self.body);
    }
}
