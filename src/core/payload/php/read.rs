//! Reads the PHP format in one pass, borrowing its strings. Nothing is allocated on the word of a declared length.

use super::{ArrayKey, Object, Value};
use crate::core::payload::MAX_DEPTH;

/// A smaller array costs little as entries.
const PACKED_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub struct ReadError {
    pub offset: usize,
    pub problem: String,
}

impl_error!(ReadError, |error| format!("{} at byte {}", error.problem, error.offset));

type Result<T> = std::result::Result<T, Box<ReadError>>;

/// Whether a property of a class may be left packed.
type MayPack = fn(&str, &ArrayKey) -> bool;

pub fn read(bytes: &[u8]) -> std::result::Result<Value<'_>, ReadError> {
    Reader::new(bytes, 0).whole().map_err(|error| *error)
}

/// Like [`read`], leaving large arrays of plain values as [`Value::Packed`].
pub fn read_packing(bytes: &[u8], may_pack: MayPack) -> std::result::Result<Value<'_>, ReadError> {
    let mut reader = Reader { may_pack, ..Reader::new(bytes, 0) };
    let value = reader.whole().map_err(|error| *error)?;
    // References count the values inside arrays, and may point at them.
    if reader.has_packed && reader.has_references { read(bytes) } else { Ok(value) }
}

#[derive(Clone)]
pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    slots: usize,
    depth: usize,
    may_pack: MayPack,
    has_packed: bool,
    has_references: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], depth: usize) -> Self {
        Self { bytes, at: 0, slots: 0, depth, may_pack: |_, _| false, has_packed: false, has_references: false }
    }

    fn whole(&mut self) -> Result<Value<'a>> {
        let value = self.value()?;
        if self.at < self.bytes.len() { self.fail("extra data after the value") } else { Ok(value) }
    }

    #[cold]
    fn fail<T>(&self, problem: impl Into<String>) -> Result<T> {
        let problem = if self.at < self.bytes.len() { problem.into() } else { "the data ends early".into() };
        Err(Box::new(ReadError { offset: self.at, problem }))
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.bytes.get(self.at) != Some(&byte) {
            return self.fail(format!("expected `{}`", byte as char));
        }
        self.at += 1;
        Ok(())
    }

    /// The letter that names a type, and its colon.
    fn kind(&mut self) -> Result<u8> {
        let Some(&kind @ (b'N' | b'b' | b'i' | b'd' | b's' | b'a' | b'O' | b'E' | b'C' | b'r' | b'R')) =
            self.bytes.get(self.at)
        else {
            return self.fail("expected a PHP value");
        };
        self.at += 1;
        self.expect(if kind == b'N' { b';' } else { b':' })?;
        Ok(kind)
    }

    fn integer(&mut self, end: u8) -> Result<i64> {
        let sign = self.bytes.get(self.at).filter(|byte| matches!(byte, b'-' | b'+'));
        self.at += usize::from(sign.is_some());
        let (start, mut number) = (self.at, 0i64);
        while let Some(digit @ b'0'..=b'9') = self.bytes.get(self.at) {
            let digit = i64::from(digit - b'0') * if sign == Some(&b'-') { -1 } else { 1 };
            let Some(next) = number.checked_mul(10).and_then(|tens| tens.checked_add(digit)) else {
                return self.fail("a number is beyond 64 bits");
            };
            number = next;
            self.at += 1;
        }
        if self.at == start {
            return self.fail("expected a number");
        }
        self.expect(end).map(|()| number)
    }

    fn length(&mut self) -> Result<usize> {
        let start = self.at;
        let length = self.integer(b':')?;
        match usize::try_from(length) {
            Ok(length) if length <= self.bytes.len() - self.at => Ok(length),
            _ => {
                self.at = start;
                self.fail(format!("the declared length {length} runs past the end of the data"))
            }
        }
    }

    /// `5:"bytes"`, between the given brackets.
    fn counted(&mut self, open: u8, close: u8) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.expect(open)?;
        let start = self.at;
        self.at = self.bytes.len().min(start + length);
        self.expect(close)?;
        Ok(&self.bytes[start..start + length])
    }

    fn string(&mut self, end: u8) -> Result<&'a [u8]> {
        let bytes = self.counted(b'"', b'"')?;
        self.expect(end).map(|()| bytes)
    }

    fn name(&mut self, end: u8) -> Result<&'a str> {
        let start = self.at;
        match str::from_utf8(self.string(end)?) {
            Ok(name) if !name.is_empty() => Ok(name),
            _ => {
                self.at = start;
                self.fail("a class name is empty or not UTF-8")
            }
        }
    }

    pub fn value(&mut self) -> Result<Value<'a>> {
        let kind = self.kind()?;
        let earlier = self.slots;
        self.slots += usize::from(kind != b'R');
        Ok(match kind {
            b'N' => Value::Null,
            b'i' => Value::Int(self.integer(b';')?),
            b's' => Value::String(self.string(b';')?.into()),
            b'a' => Value::Array(self.entries(None)?),
            b'O' => {
                let class = self.name(b':')?;
                Value::Object(Object { class: class.into(), properties: self.entries(Some(class))? })
            }
            b'C' => self.custom()?,
            _ => self.rare_scalar(kind, earlier)?,
        })
    }

    fn rare_scalar(&mut self, kind: u8, earlier_slots: usize) -> Result<Value<'a>> {
        let start = self.at;
        let (value, problem) = match kind {
            b'b' => {
                let number = self.integer(b';')?;
                (matches!(number, 0 | 1).then_some(Value::Bool(number == 1)), "expected 0 or 1")
            }
            b'd' => {
                self.at += memchr::memchr(b';', &self.bytes[start..]).unwrap_or(self.bytes.len() - start);
                let spelling =
                    str::from_utf8(&self.bytes[start..self.at]).ok().filter(|text| text.parse::<f64>().is_ok());
                self.expect(b';')?;
                (spelling.map(|text| Value::Float(text.into())), "expected a float")
            }
            b'E' => {
                let parts = self.name(b';')?.split_once(':');
                let value = parts.map(|(class, case)| Value::Enum { class: class.into(), case: case.into() });
                (value, "an enum lacks its case")
            }
            _ => {
                self.has_references = true;
                let slot = usize::try_from(self.integer(b';')?).ok().filter(|slot| (1..=earlier_slots).contains(slot));
                let value = slot.map(|slot| Value::Ref { variable: kind == b'R', slot });
                (value, "a back-reference points at no earlier value")
            }
        };
        if value.is_none() {
            self.at = start;
        }
        value.map_or_else(|| self.fail(problem), Ok)
    }

    fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return self.fail(format!("nesting is deeper than the limit of {MAX_DEPTH}"));
        }
        Ok(())
    }

    /// The count and the brace that start an array's entries or an object's properties.
    fn open(&mut self) -> Result<usize> {
        self.descend()?;
        let count = self.length()?;
        self.expect(b'{').map(|()| count)
    }

    pub fn close(&mut self) -> Result<()> {
        self.depth -= 1;
        self.expect(b'}')
    }

    /// Enters the next value if it is an array, and returns its count.
    pub fn open_array(&mut self) -> Result<Option<usize>> {
        if self.bytes.get(self.at) != Some(&b'a') {
            return Ok(None);
        }
        self.kind()?;
        self.slots += 1;
        self.open().map(Some)
    }

    fn entries(&mut self, class: Option<&str>) -> Result<Vec<(ArrayKey<'a>, Value<'a>)>> {
        let count = self.open()?;
        let mut entries = Vec::with_capacity(count.min(16));
        for _ in 0..count {
            let key = self.key()?;
            let value = class.and_then(|class| self.packed(class, &key)).map_or_else(|| self.value(), Ok)?;
            entries.push((key, value));
        }
        self.close().map(|()| entries)
    }

    fn packed(&mut self, class: &str, key: &ArrayKey) -> Option<Value<'a>> {
        let rest = &self.bytes[self.at..];
        if rest.len() < PACKED_BYTES || rest[0] != b'a' || !(self.may_pack)(class, key) {
            return None;
        }
        let mut ahead = self.clone();
        ahead.skip_plain(&mut Vec::new()).ok()?;
        let bytes = Some(&rest[..ahead.at - self.at]).filter(|bytes| bytes.len() >= PACKED_BYTES)?;
        *self = Self { has_packed: true, ..ahead };
        Some(Value::Packed(bytes.into()))
    }

    /// Passes over a value that JSON can hold as it is, noting for each array in it whether it is a list.
    pub fn skip_plain(&mut self, are_lists: &mut Vec<bool>) -> Result<()> {
        let Some(count) = self.open_array()? else {
            let is_plain = matches!(self.bytes.get(self.at), Some(b'N' | b'b' | b'i' | b'd' | b's'))
                && !matches!(self.value()?, Value::String(bytes) if str::from_utf8(&bytes).is_err());
            return if is_plain { Ok(()) } else { self.fail("expected a plain value") };
        };
        let own = are_lists.len();
        are_lists.push(true);
        for index in 0..count {
            match self.key()? {
                ArrayKey::String(key) if str::from_utf8(&key).is_err() => return self.fail("a key is not UTF-8"),
                key => are_lists[own] &= key == ArrayKey::Int(index as i64),
            }
            self.skip_plain(are_lists)?;
        }
        self.close()
    }

    pub fn key(&mut self) -> Result<ArrayKey<'a>> {
        match self.kind()? {
            b'i' => Ok(ArrayKey::Int(self.integer(b';')?)),
            b's' => Ok(ArrayKey::String(self.string(b';')?.into())),
            _ => {
                self.at -= 2;
                self.fail("a key is neither an integer nor a string")
            }
        }
    }

    fn custom(&mut self) -> Result<Value<'a>> {
        self.descend()?;
        let class = self.name(b':')?.into();
        let bytes = self.counted(b'{', b'}')?;
        let mut inner = Reader { bytes, at: 0, ..self.clone() };
        let nested = inner.whole().ok().map(Box::new);
        if nested.is_some() {
            *self = Reader { bytes: self.bytes, at: self.at, ..inner };
        }
        self.depth -= 1;
        Ok(Value::Custom { class, bytes: bytes.into(), nested })
    }
}
