//! JSON-shaped values that can hold claim tags: what payloads are read into and what handlers are given.

use super::php::{ArrayKey, Value};
use super::{MAX_DEPTH, Tag};
use anyhow::{Result, anyhow};
use base64::prelude::*;
use compact_str::{CompactString, ToCompactString};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use std::{borrow::Cow, fmt, sync::Arc};

pub type Name = CompactString;

/// Names and values in order. Searching so few is quicker than hashing them.
pub type Fields = Vec<(Name, Data)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Data {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(CompactString),
    /// Bytes that are not text, in base64.
    Binary(CompactString),
    /// JSON that is passed on as it is, so that its numbers keep their digits.
    Json(Box<str>),
    List(Vec<Data>),
    Map(Fields),
    Tag(Box<Tag>),
    /// A related row that several parents share.
    Shared(Arc<Data>),
}

/// One step of a path into [`Data`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Step {
    Index(i64),
    Name(Name),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

pub(super) fn read_json<'de, S: DeserializeSeed<'de>>(bytes: &'de [u8], seed: S) -> Result<S::Value> {
    // Checking all of it at once is quicker than serde's check of each string.
    let text =
        str::from_utf8(bytes).map_err(|error| anyhow!("the text is not UTF-8 at byte {}", error.valid_up_to()))?;
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    seed.deserialize(&mut reader).and_then(|value| reader.end().map(|()| value)).map_err(|error| {
        let earlier_lines = text.split('\n').take(error.line().saturating_sub(1));
        let offset = earlier_lines.map(|line| line.len() + 1).sum::<usize>() + error.column().saturating_sub(1);
        let text = error.to_string();
        anyhow!("{} at byte {offset}", text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem))
    })
}

impl Data {
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        // An envelope's own two levels do not count against what it carries.
        read_json(bytes, Nesting(MAX_DEPTH + 2))
    }

    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Text(CompactString::new(text))
    }

    pub fn binary(bytes: &[u8]) -> Self {
        Self::Binary(BASE64_STANDARD.encode(bytes).into())
    }

    /// JSON has no infinity, so those are spelled as PHP spells them.
    pub fn float(number: f64) -> Self {
        if number.is_finite() { Self::Float(number) } else { Self::text(number.to_string().to_ascii_uppercase()) }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.fields().iter().rev().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn fields(&self) -> &[(Name, Self)] {
        match self {
            Self::Map(fields) => fields,
            Self::Shared(data) => data.fields(),
            _ => &[],
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let inner = match self {
            Self::Text(text) | Self::Binary(text) => text.len(),
            Self::Json(text) => text.len(),
            Self::List(items) => items.iter().map(Self::bytes).sum(),
            Self::Map(fields) => fields.iter().map(|(name, value)| name.len() + value.bytes()).sum(),
            Self::Shared(data) => data.bytes(),
            _ => 0,
        };
        size_of::<Self>() + inner
    }

    pub fn into_fields(self) -> Fields {
        if let Self::Map(fields) = self { fields } else { Vec::new() }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// PHP is as happy with `"3"` or `3.0` as with `3`.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Float(number) => Some(*number as i64),
            Self::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::List(_) | Self::Map(_) | Self::Tag(_) | Self::Shared(_))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("data is JSON")
    }

    /// As it stands in a variable or an argument: text as it is, null as nothing, the rest as JSON.
    pub fn to_plain_text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Text(text) | Self::Binary(text) => text.as_str().into(),
            _ => self.to_json().into(),
        }
    }

    /// As PHP's `json_decode($json, true)` would hold it.
    pub fn to_php(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Int(number) => Value::Int(*number),
            Self::Float(number) => Value::float(*number),
            Self::Text(text) | Self::Binary(text) => Value::text(text),
            Self::Json(text) => Value::text(text),
            Self::List(items) => Value::list(items.iter().map(Self::to_php)),
            Self::Map(fields) => {
                Value::Array(fields.iter().map(|(key, value)| (ArrayKey::from_text(key), value.to_php())).collect())
            }
            Self::Tag(tag) => tag.to_php(),
            Self::Shared(data) => data.to_php(),
        }
    }

    /// What is directly inside a list or a map. The keys of a PHP array can be numbers.
    pub fn members(&self) -> impl Iterator<Item = (Step, &Self)> {
        let items = if let Self::List(items) = self { &items[..] } else { &[] };
        let is_object = self.fields().first().is_some_and(|(name, _)| name == "@class");
        let step = move |name: &Name| match ArrayKey::from_text(name) {
            ArrayKey::Int(index) if !is_object => Step::Index(index),
            _ => Step::Name(name.clone()),
        };
        (0..).map(Step::Index).zip(items).chain(self.fields().iter().map(move |(name, value)| (step(name), value)))
    }

    /// Visits this value and all inside it, each with its path.
    pub fn walk<'d>(&'d self, path: &mut Vec<Step>, visit: &mut impl FnMut(&[Step], &'d Self)) {
        visit(path, self);
        for (step, member) in self.members() {
            path.push(step);
            member.walk(path, visit);
            path.pop();
        }
    }

    /// Whether this is a whole Eloquent model, serialized with its columns.
    pub fn is_model(&self) -> bool {
        ["@class", "attributes", "original", "exists"].iter().all(|name| self.get(name).is_some())
    }

    /// Visits every place in this value that holds a tag.
    pub fn each_tag_mut<'d>(&'d mut self, visit: &mut impl FnMut(&'d mut Self)) {
        match self {
            Self::Tag(_) => visit(self),
            Self::List(items) => items.iter_mut().for_each(|item| item.each_tag_mut(visit)),
            Self::Map(fields) => fields.iter_mut().for_each(|(_, value)| value.each_tag_mut(visit)),
            _ => {}
        }
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Int(number) => serializer.serialize_i64(*number),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Text(text) | Self::Binary(text) => serializer.serialize_str(text),
            Self::Json(text) => match serde_json::from_str::<&RawValue>(text) {
                Ok(json) => json.serialize(serializer),
                Err(_) => serializer.serialize_str(text),
            },
            Self::List(items) => items.serialize(serializer),
            Self::Map(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (name, value))),
            Self::Tag(tag) => tag.serialize(serializer),
            Self::Shared(data) => data.serialize(serializer),
        }
    }
}

impl<'de> de::Deserialize<'de> for Data {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Nesting(MAX_DEPTH + 1).deserialize(deserializer)
    }
}

/// Reads a value that may hold this many more levels.
#[derive(Clone, Copy)]
struct Nesting(usize);

impl Nesting {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        self.0
            .checked_sub(1)
            .map(Self)
            .ok_or_else(|| E::custom(format!("nesting is deeper than the limit of {MAX_DEPTH}")))
    }
}

impl<'de> DeserializeSeed<'de> for Nesting {
    type Value = Data;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Data, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Nesting {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Data, E> {
        Ok(Data::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Data, E> {
        Ok(Data::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Data, E> {
        Ok(Data::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Data, E> {
        Ok(i64::try_from(number).map_or_else(|_| Data::Json(number.to_compact_string().into()), Data::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Data, E> {
        Ok(Data::float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Data, E> {
        Ok(Data::text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Data, A::Error> {
        let (inner, mut items) = (self.deeper()?, Vec::new());
        while let Some(item) = source.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(Data::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Data, A::Error> {
        let (inner, mut fields) = (self.deeper()?, Vec::new());
        while let Some(name) = source.next_key()? {
            fields.push((name, source.next_value_seed(inner)?));
        }
        Ok(Data::Map(fields))
    }
}
