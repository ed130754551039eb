//! The two fields that a payload has only on Redis: `id` and `attempts`.

use crate::core::clock::Seconds;
use crate::core::rules::{DERIVED_IDS, Job};
use bytes::Bytes;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields<'p> {
    #[serde(borrow, deserialize_with = "even_null")]
    id: Option<&'p RawValue>,
    #[serde(borrow, deserialize_with = "even_null")]
    attempts: Option<&'p RawValue>,
    #[serde(borrow, rename = "createdAt")]
    created_at: Option<&'p RawValue>,
    #[serde(borrow, deserialize_with = "even_null")]
    delay: Option<&'p RawValue>,
}

fn even_null<'p, D: Deserializer<'p>>(value: D) -> Result<Option<&'p RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

impl<'p> Fields<'p> {
    fn of(payload: &'p [u8]) -> Option<Self> {
        payload.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(payload).ok())?
    }
}

fn number(value: Option<&RawValue>) -> Option<i64> {
    value?.get().parse::<f64>().ok().map(|number| number.clamp(0.0, u32::MAX.into()) as i64)
}

/// The `id` of a payload as JSON text.
pub fn id_text(payload: &[u8]) -> Option<&str> {
    Fields::of(payload)?.id.map(RawValue::get)
}

pub fn new_id() -> String {
    format!("\"{}\"", uuid::Uuid::new_v4().simple())
}

pub fn derive_id(id: Option<&str>, payload: &[u8]) -> i64 {
    let name = id.filter(|id| *id != "null").map_or(payload, str::as_bytes);
    DERIVED_IDS | (xxh3_64(name) % DERIVED_IDS as u64) as i64
}

pub fn is_dated(payload: &[u8]) -> bool {
    Fields::of(payload).is_some_and(|fields| number(fields.created_at).is_some())
}

/// A ready job. Redis keeps no dates, so they are those that the payload tells.
pub fn read_job(queue: &str, payload: &Bytes, now: Seconds) -> Job {
    let fields = Fields::of(payload).unwrap_or_default();
    let (id, created_at) = (fields.id.map(RawValue::get), number(fields.created_at).unwrap_or(now));
    Job {
        id: derive_id(id, payload),
        queue: queue.into(),
        attempts: number(fields.attempts).unwrap_or(0).min(i32::MAX.into()) as u32,
        available_at: (created_at + number(fields.delay).unwrap_or(0)).min(now),
        created_at,
        payload: payload.clone(),
        ..Job::default()
    }
}

/// Sets both fields and leaves every other byte as it is. What is not a JSON object stays whole.
pub fn stamp(payload: &[u8], id: &str, attempts: u32) -> Vec<u8> {
    let Some(fields) = Fields::of(payload) else { return payload.into() };
    let start = |value: &RawValue| value.get().as_ptr().addr() - payload.as_ptr().addr();
    let close = payload.trim_ascii_end().len() - 1;
    // Laravel puts them before a final `delay`.
    let tail = fields.delay.map(|delay| format!(",\"delay\":{}}}", delay.get()));
    let end = tail.filter(|tail| payload.ends_with(tail.as_bytes())).map_or(close, |tail| payload.len() - tail.len());
    let mut comma = if payload[..close].trim_ascii() == b"{" { "" } else { "," };
    let fields = [("id", fields.id, id), ("attempts", fields.attempts, &attempts.to_string())];
    let mut edits = fields.map(|(key, old, new)| match old {
        Some(old) => (start(old), old.get().len(), new.to_owned()),
        None => (end, 0, format!("{}\"{key}\":{new}", std::mem::replace(&mut comma, ","))),
    });
    edits.sort_by_key(|(at, ..)| *at);
    let (mut stamped, mut copied) = (Vec::with_capacity(payload.len() + 64), 0);
    for (at, length, text) in edits {
        stamped.extend_from_slice(&payload[copied..at]);
        stamped.extend_from_slice(text.as_bytes());
        copied = at + length;
    }
    stamped.extend_from_slice(&payload[copied..]);
    stamped
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_two_fields_change() {
        for (payload, stamped) in [
            ("{}", r#"{"id":"x","attempts":2}"#),
            (r#"{"a":{"id":1},"delay":null}"#, r#"{"a":{"id":1},"id":"x","attempts":2,"delay":null}"#),
            (r#"{"attempts": null, "b":[], "id":7}"#, r#"{"attempts": 2, "b":[], "id":"x"}"#),
            ("[1]", "[1]"),
        ] {
            assert_eq!(super::stamp(payload.as_bytes(), "\"x\"", 2), stamped.as_bytes());
        }
    }
}
