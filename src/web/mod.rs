//! The dashboard: a page that is embedded in the binary, and the JSON that it asks for.

mod actions;
mod api;
mod assets;
mod guard;
mod job;
mod listings;
mod query;

use crate::core::project::Project;
use anyhow::{Context, Result, anyhow};
use api::Api;
use guard::Guard;
use query::Query;
use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use tiny_http::{Header, Method, Request, Response};

const HEADERS: [(&str, &str); 5] = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("Cache-Control", "no-store"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
];

/// Called for each request, so that no connection stays open between them. A worker that sees another connection to
/// its SQLite file leaves the write lock free most of the time, which more than halves its speed.
pub type FindProject<'p> = &'p dyn Fn() -> Result<Project>;

pub struct Server<'p> {
    http: tiny_http::Server,
    port: u16,
    guard: Guard,
    api: Api<'p>,
}

struct Reply {
    status: u16,
    kind: &'static str,
    body: String,
}

impl Reply {
    fn refusal(status: u16, why: impl Into<String>) -> Self {
        Self { status, kind: "text/plain", body: why.into() }
    }

    fn of(answer: Result<serde_json::Value>) -> Self {
        match answer {
            Ok(json) => Self { status: 200, kind: "application/json", body: json.to_string() },
            Err(error) => Self::refusal(if error.is::<query::Invalid>() { 400 } else { 500 }, format!("{error:#}")),
        }
    }

    fn send(self, request: Request) {
        let kind = format!("{}; charset=utf-8", self.kind);
        let mut response =
            Response::from_data(self.body).with_status_code(self.status).with_chunked_threshold(usize::MAX);
        for (name, value) in HEADERS.into_iter().chain([("Content-Type", kind.as_str())]) {
            response.add_header(Header::from_bytes(name, value).expect("our headers are ASCII"));
        }
        // A browser that has moved on no longer wants it.
        let _ = request.respond(response);
    }
}

impl<'p> Server<'p> {
    pub fn bind(project: FindProject<'p>, port: u16, is_read_only: bool) -> Result<Self> {
        let api = Api::new(project, is_read_only)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map_err(|error| anyhow!("cannot listen on 127.0.0.1:{port} ({error}): choose another --port"))?;
        // Connections inherit this. Otherwise each body would wait 40 ms behind its headers.
        socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
        let port = listener.local_addr()?.port();
        let http = tiny_http::Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
        Ok(Self { http, port, guard: Guard::new(is_read_only)?, api })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.guard.token)
    }

    pub fn run(mut self) -> Result<Infallible> {
        loop {
            let request = self.http.recv().context("the dashboard can take no more connections: start it again")?;
            let reply = self.answer(&request).unwrap_or_else(|refusal| refusal);
            // On a thread, so that a client that stalls holds up nobody else. Without one, the request gets a 500.
            let _ = std::thread::Builder::new().spawn(move || reply.send(request));
        }
    }

    fn answer(&mut self, request: &Request) -> Result<Reply, Reply> {
        let target = self.guard.admit(request)?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (query, unknown) = (Query::parse(query), || Reply::refusal(404, "there is no such page"));
        if let Some(name) = path.strip_prefix("do/") {
            let action = actions::named(name).ok_or_else(unknown)?;
            self.guard.admit_change(request)?;
            Ok(Reply::of(self.api.act(action, &query)))
        } else if !matches!(request.method(), Method::Get | Method::Head) {
            Err(Reply::refusal(405, "this can only be read: use GET"))
        } else if let Some(name) = path.strip_prefix("api/") {
            Ok(Reply::of(self.api.read(name, &query).transpose().ok_or_else(unknown)?))
        } else {
            assets::find(path).map(|(kind, text)| Reply { status: 200, kind, body: text.into() }).ok_or_else(unknown)
        }
    }
}
