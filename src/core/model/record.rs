//! A row as it was read, and the forms of its keys.

use crate::core::db::Cell;
use crate::core::payload::{Data, Fields, Key};
use compact_str::ToCompactString;
use serde::Serialize;
use uuid::Uuid;

#[derive(Clone, Debug, Serialize)]
pub struct Query {
    pub sql: String,
    pub bindings: Vec<Data>,
}

/// A row, and the columns that were read only to find, link or check it.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub fields: Fields,
    pub(super) hidden: Fields,
    pub is_trashed: bool,
    /// For a pivot, where it stood among the rows that the database returned.
    pub(super) position: Option<usize>,
}

/// For each id of a tag, its row if there is one.
pub type Rows = Vec<Option<Record>>;

/// As Laravel restores a collection: in the order of its ids, but pivots once each and in the database's order.
pub fn in_order(mut rows: Rows) -> Rows {
    let position = |row: &Option<Record>| row.as_ref().and_then(|row| row.position);
    if rows.iter().any(|row| position(row).is_some()) {
        rows.sort_by_key(|row| position(row).unwrap_or(usize::MAX));
        rows.dedup_by(|a, b| position(a).is_some() && position(a) == position(b));
    }
    rows
}

impl Record {
    pub fn into_data(self) -> Data {
        Data::Map(self.fields)
    }

    /// A column, even one that a relation of the same name has replaced.
    pub fn get(&self, column: &str) -> &Data {
        self.hidden.iter().chain(&self.fields).find(|(name, _)| name == column).map_or(&Data::Null, |(_, value)| value)
    }

    pub fn key(&self, column: &str) -> Option<Key> {
        Key::from_data(self.get(column)).map(canonical)
    }
}

/// One form for `7` and `"7"`, which a database may hold on the two sides of a relation. `"007"` stays itself.
pub(super) fn canonical(key: Key) -> Key {
    let Key::Text(text) = &key else { return key };
    let number = text.parse::<i64>().ok().filter(|number| itoa::Buffer::new().format(*number) == text.as_str());
    number.map_or(key, Key::Int)
}

pub(super) fn as_uuid(key: &Key) -> Option<Uuid> {
    match key {
        Key::Text(text) if matches!(text.len(), 32 | 36) => Uuid::try_parse(text).ok(),
        _ => None,
    }
}

/// One form for a uuid with or without dashes, in either case.
pub(super) fn any_spelling(key: Key) -> Key {
    as_uuid(&key).map_or(key, |uuid| Key::Text(uuid.to_compact_string()))
}

pub(super) fn to_data(cell: Cell) -> Data {
    match cell {
        Cell::Null => Data::Null,
        Cell::Bool(flag) => Data::Bool(flag),
        Cell::Int(number) => Data::Int(number),
        Cell::Float(number) => Data::float(number),
        Cell::Text(bytes) => str::from_utf8(&bytes).map_or_else(|_| Data::Bytes((*bytes).into()), Data::text),
        Cell::Blob(bytes) => Data::binary(&bytes),
        Cell::Json(text) => Data::Json(text.into()),
    }
}
