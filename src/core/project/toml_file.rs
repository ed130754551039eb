//! Reads a TOML file so that every mistake is reported with its file and line.

use super::names::suggest_or_list;
use crate::core::clock;
use anyhow::{Context, Result, anyhow, ensure};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use std::{fmt, marker::PhantomData, path::Path, time::Duration};
use toml::de::DeTable;

pub struct TomlFile {
    shown: String,
    text: String,
}

impl TomlFile {
    pub fn read(root: &Path, relative: &Path) -> Result<Self> {
        let shown = relative.display().to_string();
        let bytes = std::fs::read(root.join(relative)).with_context(|| format!("cannot read {shown}"))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "{shown} is not UTF-8: save it as UTF-8");
        // A carriage return inside a multi-line command would become part of a shell word.
        Ok(Self::new(shown, text.replace("\r\n", "\n")))
    }

    pub fn new(shown: String, text: String) -> Self {
        Self { shown, text }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text[..self.text.floor_char_boundary(offset)].matches('\n').count();
            let hint = match self.text.lines().nth(line).unwrap_or_default() {
                text if text.contains(['“', '”', '‘', '’']) => {
                    "; this line has curly quotes: use straight ones"
                }
                text if text.contains('\u{a0}') => "; this line has a no-break space: use an ordinary one",
                _ if error.message().contains("escape") => "; put text with backslashes in single quotes",
                _ => "",
            };
            self.error_at(offset, format!("{}{hint}", reword(error.message())))
        })
    }

    /// An error on the line of the deepest of these nested keys that the file has.
    pub fn error(&self, keys: &[&str], message: impl fmt::Display) -> anyhow::Error {
        let document = DeTable::parse(&self.text).ok();
        let (mut table, mut offset) = (document.as_ref().map(|document| document.get_ref()), 0);
        for wanted in keys {
            let entry = table.and_then(|table| table.iter().find(|(key, _)| key.get_ref() == wanted));
            let Some((key, value)) = entry else { break };
            (table, offset) = (value.get_ref().as_table(), key.span().start);
        }
        self.error_at(offset, message)
    }

    fn error_at(&self, offset: usize, message: impl fmt::Display) -> anyhow::Error {
        let line = 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        anyhow!("{}:{line}: {message}", self.shown)
    }
}

/// Turns serde's list of every field into the nearest one.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let starts = [("unknown field", "key"), ("unknown variant", "value")];
    let what = starts.into_iter().find(|(start, _)| message.starts_with(start));
    match (what, quoted.next()) {
        (Some((_, what)), Some(name)) => format!("unknown {what} `{name}`{}", suggest_or_list(name, quoted)),
        _ => message.trim().replace("expected u32", "expected a whole number, 0 or more").replace('\n', ": "),
    }
}

/// A setting that has a short form, one value, and a long form, a list or a table. Unlike an untagged enum it keeps
/// the error of the form that was written.
pub enum ShortOrLong<S, L> {
    Short(S),
    Long(L),
}

pub type OneOrList<T> = ShortOrLong<T, Vec<T>>;

impl<T> OneOrList<T> {
    pub fn into_list(self) -> Vec<T> {
        match self {
            Self::Short(one) => vec![one],
            Self::Long(list) => list,
        }
    }
}

impl<'de, S: Deserialize<'de>, L: Deserialize<'de>> Deserialize<'de> for ShortOrLong<S, L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms<S, L>(PhantomData<(S, L)>);

        impl<'de, S: Deserialize<'de>, L: Deserialize<'de>> Visitor<'de> for Forms<S, L> {
            type Value = ShortOrLong<S, L>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text, a whole number, a list or a table")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                S::deserialize(text.into_deserializer()).map(ShortOrLong::Short)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
                S::deserialize(number.into_deserializer()).map(ShortOrLong::Short)
            }

            fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Self::Value, E> {
                S::deserialize(flag.into_deserializer()).map(ShortOrLong::Short)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                L::deserialize(SeqAccessDeserializer::new(list)).map(ShortOrLong::Long)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
                L::deserialize(MapAccessDeserializer::new(table)).map(ShortOrLong::Long)
            }
        }

        deserializer.deserialize_any(Forms(PhantomData))
    }
}

/// Whole seconds, or text such as `90s`.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        clock::parse_duration(&text).map(Self).map_err(de::Error::custom)
    }
}

pub(super) fn one_or_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    OneOrList::deserialize(deserializer).map(OneOrList::into_list)
}
