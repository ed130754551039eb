//! The text protocol's values as cells.

use super::packets::string;
use crate::core::db::Cell;
use crate::core::db::server::reader::{Reader, lossy};
use crate::core::db::server::rows::{Decode, Field, float, integer, json, text, wide_integer};
use std::io;

// From `enum_field_types`.
const TINY: u8 = 1;
const SHORT: u8 = 2;
const LONG: u8 = 3;
const FLOAT: u8 = 4;
const DOUBLE: u8 = 5;
const LONGLONG: u8 = 8;
const INT24: u8 = 9;
const YEAR: u8 = 13;
const VARCHAR: u8 = 15;
const BIT: u8 = 16;
const VECTOR: u8 = 242;
const JSON: u8 = 245;
/// From here on: the blobs and strings, then geometry.
const TINY_BLOB: u8 = 249;
const BINARY_CHARSET: u16 = 63;
/// The key of the format among MariaDB's extended metadata.
const FORMAT: u8 = 1;

/// Reads a column definition.
pub fn field(packet: &[u8], has_extended_metadata: bool) -> io::Result<Field> {
    let mut reader = Reader(packet);
    // The catalog, the schema, and the table under two names.
    for _ in 0..4 {
        string(&mut reader)?;
    }
    let (name, _original_name) = (lossy(string(&mut reader)?), string(&mut reader)?);
    let mut metadata = Reader(if has_extended_metadata { string(&mut reader)? } else { &[] });
    let mut is_json = false;
    while !metadata.0.is_empty() {
        is_json |= (metadata.byte()?, string(&mut metadata)?) == (FORMAT, b"json");
    }
    let (_rest_length, charset) = (reader.byte()?, u16::from_le_bytes(reader.array()?));
    let width = u32::from_le_bytes(reader.array()?);
    let decode: Decode = match reader.byte()? {
        kind if is_json || kind == JSON => json,
        TINY if width == 1 => boolean,
        TINY | SHORT | LONG | LONGLONG | INT24 | YEAR => integer,
        FLOAT | DOUBLE => float,
        BIT if width == 1 => |bytes| Cell::Bool(matches!(bytes, [1 | b'1'])),
        BIT => |bytes| wide_integer(bytes.iter().fold(0, |number, byte| number << 8 | i128::from(*byte))),
        VARCHAR | VECTOR | TINY_BLOB.. if charset == BINARY_CHARSET => |bytes| Cell::Blob(bytes.into()),
        _ => text,
    };
    Ok(Field { name, decode })
}

/// `boolean` is only a name for `tinyint(1)`, which can hold other numbers too.
fn boolean(bytes: &[u8]) -> Cell<'_> {
    match bytes {
        b"0" | b"1" => Cell::Bool(bytes == b"1"),
        _ => integer(bytes),
    }
}
