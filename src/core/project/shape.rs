//! Which columns and related rows to read for a model.

use super::names::suggest_or_list;
use super::toml_file::OneOrList;
use crate::core::payload::{MAX_DEPTH, Name};
use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub columns: Option<Vec<String>>,
    /// SQL from the job file, like `order_by`.
    pub filter: Option<String>,
    pub order_by: Option<String>,
    /// Per parent row.
    pub limit: Option<u32>,
    pub with: IndexMap<Name, Shape>,
}

impl Shape {
    /// The shape of a relation such as `items.product`, added if need be.
    pub fn relation(&mut self, path: &str) -> Result<&mut Self> {
        let limit = MAX_DEPTH / 4;
        ensure!(path.split('.').count() <= limit, "a relation is nested deeper than the limit of {limit}");
        Ok(path.split('.').fold(self, |shape, name| shape.with.entry(name.trim().into()).or_default()))
    }

    /// Every level by its dotted name, as a tag lists them.
    pub fn relation_names(&self) -> Vec<Name> {
        let mut names = Vec::new();
        for (name, shape) in &self.with {
            names.push(name.clone());
            names.extend(shape.relation_names().iter().map(|inner| Name::from(format!("{name}.{inner}"))));
        }
        names
    }

    fn merge(&mut self, other: Self) {
        self.columns = other.columns.or(self.columns.take());
        self.filter = other.filter.or(self.filter.take());
        self.order_by = other.order_by.or(self.order_by.take());
        self.limit = other.limit.or(self.limit);
        for (name, shape) in other.with {
            self.with.entry(name).or_default().merge(shape);
        }
    }
}

/// The value of `with`: a name, a list of names, or a table of names and shapes.
#[derive(Default)]
pub struct With(pub Shape);

impl<'de> Deserialize<'de> for With {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader { names_only: true }).map(Self)
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader { names_only: false })
    }
}

struct Reader {
    names_only: bool,
}

impl<'de> Visitor<'de> for Reader {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (names, shape) = ("a list of relations, or a table of them", "a table such as { limit = 5 }");
        f.write_str(if self.names_only { names } else { shape })
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Shape, E> {
        let is_allowed = flag && !self.names_only;
        is_allowed.then(Shape::default).ok_or_else(|| E::invalid_type(de::Unexpected::Bool(flag), &self))
    }

    /// Also takes Eloquent's `posts:id,title`.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Shape, E> {
        if !self.names_only {
            return Err(E::invalid_type(de::Unexpected::Str(text), &self));
        }
        let (path, columns) = text.split_once(':').map_or((text, None), |(path, columns)| (path, Some(columns)));
        let mut shape = Shape::default();
        shape.relation(path).map_err(E::custom)?.columns =
            columns.map(|list| list.split(',').map(|name| name.trim().into()).collect());
        Ok(shape)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Shape, A::Error> {
        if !self.names_only {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        }
        let mut shape = Shape::default();
        while let Some(With(relation)) = list.next_element()? {
            shape.merge(relation);
        }
        Ok(shape)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Shape, A::Error> {
        const KEYS: [&str; 5] = ["columns", "where", "order_by", "limit", "with"];
        let mut shape = Shape::default();
        while let Some(key) = table.next_key::<String>()? {
            match (self.names_only, key.as_str()) {
                (false, "columns") => shape.columns = Some(table.next_value()?),
                (false, "where") => shape.filter = Some(table.next_value()?),
                (false, "order_by") => {
                    shape.order_by = Some(table.next_value::<OneOrList<String>>()?.into_list().join(", "))
                }
                (false, "limit") => shape.limit = Some(table.next_value()?),
                (false, "with") => shape.merge(table.next_value::<With>()?.0),
                (true, _) => shape.relation(&key).map_err(de::Error::custom)?.merge(table.next_value()?),
                // A table under any other key is a relation of this one.
                (false, _) => match table.next_value::<toml::Value>()? {
                    inner @ toml::Value::Table(_) => {
                        let inner =
                            inner.try_into().map_err(|error: toml::de::Error| de::Error::custom(error.message()))?;
                        shape.relation(&key).map_err(de::Error::custom)?.merge(inner);
                    }
                    _ => return Err(de::Error::custom(format!("unknown key `{key}`{}", suggest_or_list(&key, KEYS)))),
                },
            }
        }
        Ok(shape)
    }
}
