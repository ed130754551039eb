//! The claim tag: Laravel's `ModelIdentifier`.

use super::php::{Object, Value};
use compact_str::CompactString;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use std::fmt;

pub(super) const CLASS: &str = r"Illuminate\Contracts\Database\ModelIdentifier";

pub type Name = CompactString;

/// A class without its namespace.
pub fn base_name(class: &str) -> &str {
    class.rsplit('\\').next().unwrap_or(class)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tag {
    /// A model's class or morph alias. An empty collection has none.
    pub class: Option<Name>,
    pub ids: Ids,
    pub relations: Vec<Name>,
    pub connection: Option<Name>,
    /// `None` in Laravel 8, whose tags lack the field.
    pub collection_class: Option<Option<Name>>,
    /// It rides in the envelope, since Laravel's tag has no field for it.
    pub witness: Option<Witness>,
}

/// What tells the rows of a tag from later ones that get their keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub columns: Vec<String>,
    /// For each id, a hash of those columns, unless all were null.
    pub hashes: Vec<Option<Name>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Ids {
    One(Key),
    Many(Vec<Key>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Key {
    Int(i64),
    Text(CompactString),
    /// The key of a model that was never saved.
    Null,
}

impl Tag {
    pub fn new(class: &str, ids: Ids, relations: Vec<Name>, connection: &str) -> Self {
        let is_empty = ids.as_slice().is_empty();
        Self {
            class: (!is_empty).then(|| class.into()),
            relations: if is_empty { Vec::new() } else { relations },
            connection: (!is_empty).then(|| connection.into()),
            ids,
            collection_class: Some(None),
            witness: None,
        }
    }

    pub fn from_php(object: &Object) -> Option<Self> {
        if object.class != CLASS {
            return None;
        }
        let name = |value: &Value| value.as_str().map(Name::new);
        Some(Self {
            class: object.get("class").and_then(name),
            ids: match object.get("id")? {
                list @ Value::Array(_) => Ids::Many(list.items().map(Key::from_php).collect::<Option<_>>()?),
                one => Ids::One(Key::from_php(one)?),
            },
            relations: object.get("relations").into_iter().flat_map(Value::items).filter_map(name).collect(),
            connection: object.get("connection").and_then(name),
            collection_class: object.get("collectionClass").map(name),
            witness: None,
        })
    }

    pub fn to_php(&self) -> Value<'_> {
        fn name(name: &Option<Name>) -> Value<'_> {
            name.as_deref().map_or(Value::Null, Value::text)
        }
        let mut object = Object { class: CLASS.into(), properties: Vec::with_capacity(5) };
        object.push("class", name(&self.class));
        let id = match &self.ids {
            Ids::One(key) => key.to_php(),
            Ids::Many(keys) => Value::list(keys.iter().map(Key::to_php)),
        };
        object.push("id", id);
        object.push("relations", Value::list(self.relations.iter().map(|relation| Value::text(relation))));
        object.push("connection", name(&self.connection));
        if let Some(class) = &self.collection_class {
            object.push("collectionClass", name(class));
        }
        Value::Object(object)
    }

    /// Laravel 8 lists a collection's relations but does not reload them.
    pub fn relations_to_load(&self) -> &[Name] {
        if matches!((&self.ids, &self.collection_class), (Ids::Many(_), None)) { &[] } else { &self.relations }
    }

    pub fn model_name(&self) -> &str {
        self.class.as_deref().map_or("collection", base_name)
    }

    /// `Order 5`, or `Order 1, 2, 3 and 97 more`.
    pub fn describe(model: &str, keys: &[Key]) -> String {
        let shown: Vec<_> = keys.iter().take(5).map(Key::to_string).collect();
        match keys.len() - shown.len() {
            0 => format!("{model} {}", shown.join(", ")),
            more => format!("{model} {} and {more} more", shown.join(", ")),
        }
    }
}

impl Serialize for Tag {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("@class", CLASS)?;
        map.serialize_entry("class", &self.class)?;
        map.serialize_entry("id", &self.ids)?;
        map.serialize_entry("relations", &self.relations)?;
        map.serialize_entry("connection", &self.connection)?;
        if let Some(class) = &self.collection_class {
            map.serialize_entry("collectionClass", class)?;
        }
        map.end()
    }
}

impl Ids {
    pub fn as_mut_slice(&mut self) -> &mut [Key] {
        match self {
            Self::One(key) => std::slice::from_mut(key),
            Self::Many(keys) => keys,
        }
    }

    pub fn as_slice(&self) -> &[Key] {
        match self {
            Self::One(key) => std::slice::from_ref(key),
            Self::Many(keys) => keys,
        }
    }
}

impl Key {
    fn from_php(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(Self::Null),
            Value::Int(number) => Some(Self::Int(*number)),
            Value::Float(spelling) => Some(Self::Text(Name::new(spelling))),
            // An object stands here when the app casts its keys, as to Ramsey's lazy UUID, which holds just its text.
            Value::Object(Object { properties, .. }) if properties.len() == 1 => Self::from_php(&properties[0].1),
            Value::Custom { bytes, .. } | Value::String(bytes) => CompactString::from_utf8(bytes).ok().map(Self::Text),
            _ => None,
        }
    }

    fn to_php(&self) -> Value<'_> {
        match self {
            Self::Int(number) => Value::Int(*number),
            Self::Text(text) => Value::text(text),
            Self::Null => Value::Null,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Null => f.write_str("null"),
        }
    }
}
