//! Rows as both servers send them: every column as text.

use super::reader::Reader;
use crate::core::db::{Cell, Row};
use anyhow::Result;
use std::{io, ops::Range};

/// Turns the text of a column into a cell.
pub type Decode = for<'a> fn(&'a [u8]) -> Cell<'a>;

/// Reads what precedes each value, and gives `None` for a null.
type ReadLength = fn(&mut Reader) -> io::Result<Option<usize>>;
type Each<'a> = &'a mut dyn FnMut(&dyn Row) -> Result<bool>;

pub struct Field {
    pub name: String,
    pub decode: Decode,
}

/// Hands rows to a caller. Once that has had enough, the rest are read and dropped, which keeps the transaction.
pub struct Rows<'a> {
    each: Option<Each<'a>>,
    pub fields: Vec<Field>,
    spans: Vec<Option<Range<usize>>>,
    outcome: Result<()>,
}

impl<'a> Rows<'a> {
    pub fn to(each: Each<'a>) -> Self {
        Self { each: Some(each), ..Self::unwanted() }
    }

    pub fn unwanted() -> Self {
        Self { each: None, fields: Vec::new(), spans: Vec::new(), outcome: Ok(()) }
    }

    pub fn are_wanted(&self) -> bool {
        self.each.is_some()
    }

    pub fn deliver(&mut self, bytes: &[u8], read_length: ReadLength) -> io::Result<()> {
        let Some(each) = &mut self.each else { return Ok(()) };
        let mut reader = Reader(bytes);
        self.spans.clear();
        for _ in &self.fields {
            let length = read_length(&mut reader)?;
            let start = bytes.len() - reader.0.len();
            reader.bytes(length.unwrap_or(0))?;
            self.spans.push(length.map(|length| start..start + length));
        }
        let wants_more = each(&TextRow { fields: &self.fields, spans: &self.spans, bytes });
        if !matches!(wants_more, Ok(true)) {
            (self.each, self.outcome) = (None, wants_more.map(drop));
        }
        Ok(())
    }

    /// The caller's own error, if it had one.
    pub fn finish(self) -> Result<()> {
        self.outcome
    }
}

/// A caller that wants all the rows, and cannot fail.
pub fn every(mut read: impl FnMut(&dyn Row)) -> impl FnMut(&dyn Row) -> Result<bool> {
    move |row| {
        read(row);
        Ok(true)
    }
}

struct TextRow<'a> {
    fields: &'a [Field],
    spans: &'a [Option<Range<usize>>],
    bytes: &'a [u8],
}

impl Row for TextRow<'_> {
    fn width(&self) -> usize {
        self.fields.len()
    }

    fn name(&self, index: usize) -> &str {
        &self.fields[index].name
    }

    fn cell(&self, index: usize) -> Cell<'_> {
        let span = self.spans.get(index).cloned().flatten();
        span.map_or(Cell::Null, |span| (self.fields[index].decode)(&self.bytes[span]))
    }
}

pub fn text(bytes: &[u8]) -> Cell<'_> {
    Cell::Text(bytes.into())
}

pub fn integer(bytes: &[u8]) -> Cell<'_> {
    match str::from_utf8(bytes).ok().and_then(|digits| digits.parse().ok()) {
        Some(number) => wide_integer(number),
        None => text(bytes),
    }
}

pub fn wide_integer(number: i128) -> Cell<'static> {
    i64::try_from(number).map_or_else(|_| Cell::Json(number.to_string().into()), Cell::Int)
}

/// NaN and the infinities stay text, since JSON has no such numbers.
pub fn float(bytes: &[u8]) -> Cell<'_> {
    let number = str::from_utf8(bytes).ok().and_then(|digits| digits.parse::<f64>().ok());
    number.filter(|number| number.is_finite()).map_or(text(bytes), Cell::Float)
}

pub fn json(bytes: &[u8]) -> Cell<'_> {
    // MariaDB's JSON is only text with a check, which can be switched off.
    match str::from_utf8(bytes).ok().filter(|json| serde_json::from_str::<serde::de::IgnoredAny>(json).is_ok()) {
        // Valid JSON breaks lines only between its tokens.
        Some(json) if json.contains(['\n', '\r']) => Cell::Json(json.replace(['\n', '\r'], " ").into()),
        Some(json) => Cell::Json(json.into()),
        None => text(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_that_the_server_left_out_is_null() {
        assert_eq!(TextRow { fields: &[], spans: &[], bytes: b"" }.cell(0), Cell::Null);
    }
}
