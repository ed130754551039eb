//! Which part of the dashboard answers a request.

use super::api::Api;
use super::guard::Guard;
use super::query::Query;
use super::reply::Reply;
use super::{actions, assets};
use hyper::{Method, http::request::Parts};

pub fn answer(guard: &Guard, api: &mut Api, request: &Parts) -> Result<Reply, Reply> {
    let path = guard.admit(request)?;
    let query = Query::parse(request.uri.query().unwrap_or_default());
    let unknown = || Reply::refusal(404, "there is no such page");
    if let Some(name) = path.strip_prefix("do/") {
        let action = actions::named(name).ok_or_else(unknown)?;
        guard.admit_change(request)?;
        Ok(Reply::of(api.act(action, &query)))
    } else if !matches!(request.method, Method::GET | Method::HEAD) {
        Err(Reply::refusal(405, "this can only be read: use GET"))
    } else if let Some(name) = path.strip_prefix("api/") {
        Ok(Reply::of(api.read(name, &query).transpose().ok_or_else(unknown)?))
    } else {
        assets::find(path).map(|(kind, text)| Reply { status: 200, kind, body: text.into() }).ok_or_else(unknown)
    }
}
