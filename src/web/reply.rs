//! An answer to a request.

use super::query::Invalid;
use anyhow::Result;
use hyper::Response;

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

pub struct Reply {
    pub status: u16,
    pub kind: &'static str,
    pub body: String,
}

impl Reply {
    pub fn refusal(status: u16, why: impl Into<String>) -> Self {
        Self { status, kind: "text/plain", body: why.into() }
    }

    pub fn of(answer: Result<serde_json::Value>) -> Self {
        match answer {
            Ok(json) => Self { status: 200, kind: "application/json", body: json.to_string() },
            Err(error) => Self::refusal(if error.is::<Invalid>() { 400 } else { 500 }, format!("{error:#}")),
        }
    }

    pub fn into_response(self) -> Result<Response<String>> {
        let mut response =
            Response::builder().status(self.status).header("Content-Type", format!("{}; charset=utf-8", self.kind));
        for (name, value) in HEADERS {
            response = response.header(name, value);
        }
        Ok(response.body(self.body)?)
    }
}
