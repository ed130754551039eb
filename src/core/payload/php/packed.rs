//! Turns an array of plain values into JSON and back, text to text.

use super::read::Reader;
use super::write::spell_float;
use super::{ArrayKey, Value};
use crate::core::payload::json;
use anyhow::{Result, bail};
use std::io::Write;

/// `bytes` are those of a [`Value::Packed`].
pub fn to_json(bytes: &[u8]) -> Result<String> {
    let (mut are_lists, mut out) = (Vec::new(), Vec::new());
    // An argument stands one level down, inside its command.
    Reader::new(bytes, 1).skip_plain(&mut are_lists)?;
    write_json(&mut Reader::new(bytes, 1), &mut are_lists.into_iter(), &mut out)?;
    Ok(String::from_utf8(out)?)
}

fn write_json(reader: &mut Reader, are_lists: &mut impl Iterator<Item = bool>, out: &mut Vec<u8>) -> Result<()> {
    let Some(count) = reader.open_array()? else {
        match reader.value()? {
            Value::Null => out.extend(b"null"),
            Value::Bool(flag) => serde_json::to_writer(out, &flag)?,
            Value::Int(number) => serde_json::to_writer(out, &number)?,
            Value::Float(spelling) => match spelling.parse::<f64>()? {
                number if number.is_finite() => serde_json::to_writer(out, &number)?,
                number => serde_json::to_writer(out, &spell_float(number))?,
            },
            Value::String(bytes) => serde_json::to_writer(out, str::from_utf8(&bytes)?)?,
            _ => bail!("a packed array holds an object"),
        }
        return Ok(());
    };
    let is_list = are_lists.next() == Some(true);
    out.push(if is_list { b'[' } else { b'{' });
    for index in 0..count {
        out.extend((index > 0).then_some(b','));
        match reader.key()? {
            _ if is_list => {}
            ArrayKey::Int(key) => write!(out, "\"{key}\":")?,
            ArrayKey::String(key) => write!(out, "{}:", serde_json::to_string(str::from_utf8(&key)?)?)?,
        }
        write_json(reader, are_lists, out)?;
    }
    out.push(if is_list { b']' } else { b'}' });
    Ok(reader.close()?)
}

/// As `json_decode($json, true, flags: JSON_BIGINT_AS_STRING)` would hold valid JSON.
pub fn from_json(text: &str) -> Value<'static> {
    match text.as_bytes() {
        [b'[' | b'{', ..] => {
            let mut out = Vec::new();
            write_php(text, &mut out);
            Value::Packed(out.into())
        }
        [b'"', ..] => Value::owned_text(json::string(text).unwrap_or_default()),
        [letter @ (b't' | b'f'), ..] => Value::Bool(*letter == b't'),
        _ if json::is_whole_number(text) => text.parse().map_or_else(|_| Value::owned_text(text), Value::Int),
        _ => text.parse().map_or(Value::Null, Value::float),
    }
}

fn write_php(text: &str, out: &mut Vec<u8>) {
    if !text.starts_with(['[', '{']) {
        return from_json(text).write(out);
    }
    out.extend(format!("a:{}:{{", json::members(text).count()).bytes());
    for (index, (key, value)) in (0..).zip(json::members(text)) {
        match key {
            Some(key) => ArrayKey::from_text(&json::string(key).unwrap_or_default()).write(out),
            None => ArrayKey::Int(index).write(out),
        }
        write_php(value, out);
    }
    out.push(b'}');
}
