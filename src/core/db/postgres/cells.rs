//! PostgreSQL's text output as cells.

use crate::core::db::Cell;
use crate::core::db::server::reader::{Reader, lossy};
use crate::core::db::server::rows::{Decode, Field, float, integer, json, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use postgres_protocol::Oid;
use std::io;

// The built-in types have fixed numbers, in `pg_type.dat`.
pub const BOOL: Oid = 16;
pub const BYTEA: Oid = 17;
pub const INT8: Oid = 20;
const INT2: Oid = 21;
const INT4: Oid = 23;
pub const TEXT: Oid = 25;
const OID: Oid = 26;
const JSON: Oid = 114;
const FLOAT4: Oid = 700;
const FLOAT8: Oid = 701;
pub const NUMERIC: Oid = 1700;
const JSONB: Oid = 3802;

/// The type of the elements of each array type.
pub type ArrayTypes = foldhash::HashMap<Oid, Oid>;

/// Reads a RowDescription message. A type after `newest` may be an array, which only a new connection would know.
pub fn fields(body: &[u8], arrays: &ArrayTypes, newest: Oid) -> io::Result<Vec<Field>> {
    let mut reader = Reader(body);
    (0..u16::from_be_bytes(reader.array()?))
        .map(|_| {
            let name = lossy(reader.until_nul()?);
            let (_origin, oid, _layout) = (reader.bytes(6)?, Oid::from_be_bytes(reader.array()?), reader.bytes(8)?);
            if oid > newest {
                return Err(io::Error::other(format!("the type of `{name}` has only just been created")));
            }
            let decode = arrays.get(&oid).map_or_else(|| decoders(oid).0, |element| decoders(*element).1);
            Ok(Field { name, decode })
        })
        .collect()
}

/// What precedes each value of a DataRow message.
pub fn value_length(reader: &mut Reader) -> io::Result<Option<usize>> {
    Ok(i32::from_be_bytes(reader.array()?).try_into().ok())
}

/// For a value of the type, and for an array of them.
fn decoders(oid: Oid) -> (Decode, Decode) {
    match oid {
        BOOL => (boolean, |bytes| array(bytes, boolean)),
        BYTEA => (binary, |bytes| array(bytes, binary)),
        INT2 | INT4 | INT8 | OID => (integer, |bytes| array(bytes, integer)),
        FLOAT4 | FLOAT8 => (float, |bytes| array(bytes, float)),
        JSON | JSONB => (json, |bytes| array(bytes, json)),
        _ => (text, |bytes| array(bytes, text)),
    }
}

fn boolean(bytes: &[u8]) -> Cell<'_> {
    Cell::Bool(bytes == b"t")
}

fn binary(bytes: &[u8]) -> Cell<'_> {
    let decoded = bytes.strip_prefix(br"\x").and_then(|digits| hex::decode(digits).ok());
    Cell::Blob(decoded.unwrap_or_else(|| unescape(bytes)).into())
}

/// The form of `bytea_output = escape`.
fn unescape(mut rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [b'\\', a @ b'0'..=b'3', b, c, ..] => ((a & 3) << 6 | (b & 7) << 3 | c & 7, 4),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [byte, ..] => (byte, 1),
            [] => return bytes,
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// Turns `{{1,NULL},{"a b",c}}` into JSON. Bounds, as in `[0:1]={1,2}`, are dropped.
fn array(bytes: &[u8], element: Decode) -> Cell<'_> {
    let Some(start) = memchr::memchr(b'{', bytes) else { return text(bytes) };
    let (mut rest, mut output) = (bytes[start..].iter().copied().peekable(), String::new());
    while let Some(first) = rest.next() {
        let mut value = Vec::new();
        match first {
            b'{' => output.push('['),
            b'}' => output.push(']'),
            b',' => output.push(','),
            b'"' => {
                while let Some(byte) = rest.next().filter(|byte| *byte != b'"') {
                    value.extend(if byte == b'\\' { rest.next() } else { Some(byte) });
                }
                output += &to_json(element(&value));
            }
            _ => {
                value.push(first);
                value.extend(std::iter::from_fn(|| rest.next_if(|byte| !b",}".contains(byte))));
                output += &to_json(if value == b"NULL" { Cell::Null } else { element(&value) });
            }
        }
    }
    Cell::Json(output.into())
}

fn to_json(cell: Cell) -> String {
    let value: serde_json::Value = match cell {
        Cell::Json(json) => return json.into_owned(),
        Cell::Null => serde_json::Value::Null,
        Cell::Bool(flag) => flag.into(),
        Cell::Int(number) => number.into(),
        Cell::Float(number) => number.into(),
        Cell::Text(bytes) => lossy(&bytes).into(),
        Cell::Blob(bytes) => BASE64_STANDARD.encode(bytes).into(),
    };
    value.to_string()
}
