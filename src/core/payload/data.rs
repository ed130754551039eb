//! JSON-shaped values that can hold claim tags: what payloads are read into and what handlers are given.

use super::php::{ArrayKey, Value, packed};
use super::{Ids, Key, Name, Tag, json};
use anyhow::{Result, anyhow};
use base64::prelude::*;
use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use std::{borrow::Cow, fmt, sync::Arc};

/// The only key of the object that stands for [`Data::Bytes`].
pub(super) const BYTES_KEY: &str = "@base64";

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
    /// Text that is not UTF-8.
    Bytes(Box<[u8]>),
    /// A JSON column or a long number, passed on as it is so that no digit is lost.
    Json(Box<str>),
    /// A list or an object with no tag in it, kept as JSON on one line.
    Packed(Arc<String>),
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

impl Data {
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        Self::from_valid_json(json::parse::<&RawValue>(bytes)?.get())
    }

    /// Each value gets one spelling, so that equal arguments have equal unique keys.
    pub(super) fn from_valid_json(text: &str) -> Result<Self> {
        if !text.starts_with(['[', '{']) {
            return Self::scalar(text);
        }
        let mut packed = String::with_capacity(text.len());
        for token in json::Tokens(text) {
            match token.as_bytes()[0] {
                b'"' if token.contains('\\') => packed += &Self::scalar(token)?.to_json(),
                b'-' | b'0'..=b'9' if !json::is_whole_number(token) => packed += &Self::scalar(token)?.to_json(),
                _ => packed += token,
            }
        }
        Ok(Self::Packed(packed.into()))
    }

    fn scalar(token: &str) -> Result<Self> {
        let exact = || Self::Json(token.into());
        // A float is sure to keep 15 digits.
        let is_kept = |number: &f64| {
            token.len() <= 15 && (number.is_normal() || !token.contains(['e', 'E']))
                || Self::Float(*number).to_json() == token
        };
        Ok(match token.as_bytes()[0] {
            b'n' => Self::Null,
            letter @ (b't' | b'f') => Self::Bool(letter == b't'),
            b'"' if token.contains('\\') => Self::Text(json::string(token)?.into()),
            b'"' => Self::text(&token[1..token.len() - 1]),
            _ if json::is_whole_number(token) => token.parse().map_or_else(|_| exact(), Self::Int),
            _ => token.parse().ok().filter(is_kept).map_or_else(exact, Self::Float),
        })
    }

    /// Reads the outer level of a valid list or object, and leaves the inner ones packed.
    pub(super) fn from_members(text: &str) -> Result<Self> {
        let values = json::members(text).map(|(key, value)| Ok((key, Self::from_valid_json(value)?)));
        let field = |(key, value): (Option<&str>, Self)| Ok((json::string(key.unwrap_or_default())?.into(), value));
        Ok(match text.starts_with('{') {
            true => Self::Map(values.map(|member| member.and_then(field)).collect::<Result<_>>()?),
            false => Self::List(values.map(|member| Ok(member?.1)).collect::<Result<_>>()?),
        })
    }

    /// A packed value as a list or a map. Any other is itself.
    pub fn unpack(&self) -> Cow<'_, Self> {
        match self {
            Self::Packed(text) => Cow::Owned(Self::from_members(text).expect("it was read when it was packed")),
            _ => Cow::Borrowed(self),
        }
    }

    /// The scalars of a packed object, one at a time.
    pub fn packed_scalars(&self) -> impl Iterator<Item = (String, Self)> {
        let text = match self {
            Self::Packed(text) if text.starts_with('{') => text.as_str(),
            _ => "",
        };
        json::members(text)
            .filter(|(_, value)| !value.starts_with(['[', '{']))
            .filter_map(|(key, value)| Some((json::string(key?).ok()?, Self::scalar(value).ok()?)))
    }

    /// What is directly inside under a name or an index that passes `test`. As in PHP, the last of two wins.
    pub fn member(&self, test: impl Fn(&str) -> bool) -> Option<Cow<'_, Self>> {
        let is_index = |index: usize| test(itoa::Buffer::new().format(index));
        match self {
            Self::Shared(data) => data.member(test),
            Self::List(items) => {
                (0..items.len()).find(|index| is_index(*index)).map(|index| Cow::Borrowed(&items[index]))
            }
            Self::Packed(text) => {
                let is_wanted = |(index, (key, _)): &(usize, (Option<&str>, &str))| match key {
                    Some(key) => json::string(key).is_ok_and(|key| test(&key)),
                    None => is_index(*index),
                };
                let (_, (_, value)) = json::members(text).enumerate().filter(is_wanted).last()?;
                Self::from_valid_json(value).ok().map(Cow::Owned)
            }
            _ => self.fields().iter().rfind(|(name, _)| test(name)).map(|(_, value)| Cow::Borrowed(value)),
        }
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
            Self::Bytes(bytes) => bytes.len(),
            Self::Json(text) => text.len(),
            Self::Packed(text) => text.len(),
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
        !matches!(self, Self::Packed(_) | Self::List(_) | Self::Map(_) | Self::Tag(_) | Self::Shared(_))
    }

    /// Whether it is text with NUL in it, or with bytes that are not UTF-8.
    pub fn has_raw_bytes(&self) -> bool {
        matches!(self, Self::Bytes(_)) || self.as_str().is_some_and(|text| text.contains('\0'))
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
            Self::Bytes(bytes) => {
                Value::Array(vec![(ArrayKey::from_text(BYTES_KEY), Value::owned_text(BASE64_STANDARD.encode(bytes)))])
            }
            Self::Json(text) => Value::text(text),
            Self::Packed(text) => packed::from_json(text),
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
            Self::Bytes(bytes) => serializer.collect_map([(BYTES_KEY, BASE64_STANDARD.encode(bytes))]),
            Self::Json(text) => serialize_json(text, serializer),
            Self::Packed(text) => serialize_json(text, serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Map(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (name, value))),
            Self::Tag(tag) => tag.serialize(serializer),
            Self::Shared(data) => data.serialize(serializer),
        }
    }
}

fn serialize_json<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(json) => json.serialize(serializer),
        Err(_) => serializer.serialize_str(text),
    }
}

/// For the values in a job file.
impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(deserializer)?.to_string();
        Self::from_valid_json(&json).map_err(serde::de::Error::custom)
    }
}

impl Ids {
    /// One id may stand for a collection of it.
    pub fn parse(given: &Data, is_collection: bool) -> Result<Self> {
        let key = |id: &Data| Key::from_data(id).ok_or_else(|| anyhow!("`{:.60}` is not an id", id.to_json()));
        if !is_collection {
            return key(given).map(Self::One);
        }
        Ok(Self::Many(match &*given.unpack() {
            Data::List(ids) => ids.iter().map(key).collect::<Result<_>>()?,
            id => vec![key(id)?],
        }))
    }
}

impl Key {
    /// Sixteen bytes are taken for a uuid.
    pub fn from_data(data: &Data) -> Option<Self> {
        match data {
            Data::Int(number) => Some(Self::Int(*number)),
            Data::Float(number) if number.fract() == 0.0 => Some(Self::Int(*number as i64)),
            Data::Text(text) => Some(Self::Text(text.clone())),
            Data::Json(digits) => Some(Self::Text(Name::new(digits))),
            Data::Binary(text) => {
                let uuid = uuid::Uuid::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok()?;
                Some(Self::Text(uuid.to_string().into()))
            }
            _ => None,
        }
    }
}
