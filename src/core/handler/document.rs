//! The document that every handler sees, and its values as variables and as SQL parameters.

use crate::core::ledger::Batch;
use crate::core::model::Redeemed;
use crate::core::payload::{Data, Fields, Key, Name};
use crate::core::project::names;
use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde::ser::{Serialize, SerializeMap, Serializer};
use std::borrow::Cow;

/// Per argument. More would crowd the environment, and cost many times the memory of their keys.
const MOST_VARIABLES: usize = 10_000;

pub struct Document<'a> {
    pub uuid: &'a str,
    pub job: &'a str,
    pub queue: &'a str,
    pub attempt: u32,
    pub batch: Option<&'a Batch>,
    pub context: &'a Fields,
    pub hidden_context: &'a Fields,
    pub args: &'a Fields,
    pub redeemed: &'a Redeemed,
    /// For the `failed` command.
    pub error: Option<&'a str>,
}

struct Object<I>(I);

impl<I: Iterator<Item = (K, V)> + Clone, K: Serialize, V: Serialize> Serialize for Object<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

fn fields(fields: &Fields) -> impl Serialize {
    Object(fields.iter().map(|(name, value)| (name, value)))
}

fn ids(lists: &[(Name, Name, Vec<Key>)]) -> impl Serialize {
    Object(lists.iter().map(|(argument, _, keys)| (argument, keys)))
}

fn batch_fields(batch: &Batch) -> Fields {
    let counts = [("total", batch.state.total), ("pending", batch.state.pending), ("failed", batch.state.failed)];
    let texts = [("id", Data::text(&batch.id)), ("name", Data::text(&batch.name))];
    texts
        .into_iter()
        .chain(counts.map(|(name, count)| (name, Data::Int(count))))
        .map(|(name, value)| (name.into(), value))
        .collect()
}

impl Serialize for Document<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("uuid", self.uuid)?;
        map.serialize_entry("job", self.job)?;
        map.serialize_entry("queue", self.queue)?;
        map.serialize_entry("attempt", &self.attempt)?;
        map.serialize_entry("batch", &self.batch.map(|batch| Data::Map(batch_fields(batch))))?;
        map.serialize_entry("context", &fields(self.context))?;
        if !self.hidden_context.is_empty() {
            map.serialize_entry("hidden_context", &fields(self.hidden_context))?;
        }
        map.serialize_entry("args", &fields(self.args))?;
        map.serialize_entry("trashed", &ids(&self.redeemed.trashed))?;
        map.serialize_entry("missing", &ids(&self.redeemed.missing))?;
        if let Some(error) = self.error {
            map.serialize_entry("error", error)?;
        }
        map.end()
    }
}

impl Document<'_> {
    pub fn write_line(&self, out: &mut Vec<u8>) {
        let start = out.len();
        // Growing would copy a large argument twice.
        out.reserve(self.args.iter().map(|(_, value)| value.bytes()).sum::<usize>() + 512);
        serde_json::to_writer(&mut *out, self).expect("a document is JSON");
        // Node's `readline` ends a line at these two as well.
        if memchr::memmem::find_iter(&out[start..], b"\xE2\x80").any(|at| matches!(out[start + at + 2], 0xA8 | 0xA9)) {
            let line = String::from_utf8(out.split_off(start)).expect("JSON is UTF-8");
            out.extend(line.replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029").bytes());
        }
        out.push(b'\n');
    }

    /// What follows `JOB_` in a variable, or `:job_` in SQL.
    fn job_values(&self) -> Fields {
        let texts = [("UUID", self.uuid), ("NAME", self.job), ("QUEUE", self.queue)];
        let mut values: Fields = texts.into_iter().map(|(name, text)| (name.into(), Data::text(text))).collect();
        values.push(("ATTEMPT".into(), Data::Int(self.attempt.into())));
        match self.batch {
            Some(batch) => values.extend(
                batch_fields(batch)
                    .into_iter()
                    .map(|(name, value)| (format!("BATCH_{}", names::variable(&name)).into(), value)),
            ),
            None => values.push(("BATCH_ID".into(), Data::Null)),
        }
        values.extend(self.error.map(|error| ("ERROR".into(), Data::text(error))));
        values
    }

    /// `JOB_UUID`, `ARG_COUNT`, `ARG_ORDER_TOTAL` and the like.
    pub fn variables(&self) -> Result<Vec<(String, Cow<'_, str>)>> {
        let own = self
            .job_values()
            .into_iter()
            .map(|(name, value)| (format!("JOB_{name}"), value.to_plain_text().into_owned().into()));
        let mut sources: IndexMap<String, (&Name, Option<Cow<str>>)> = IndexMap::new();
        for (name, value) in self.args {
            let stem = format!("ARG_{}", names::variable(name));
            let variable = |key: &str| (!key.starts_with('@')).then(|| format!("{stem}_{}", names::variable(key)));
            let whole = value.is_scalar().then(|| (stem.clone(), value.to_plain_text()));
            let columns = value.fields().iter().filter(|(_, value)| value.is_scalar());
            let columns = columns.filter_map(|(key, value)| Some((variable(key)?, value.to_plain_text())));
            let packed = value.packed_scalars();
            let packed =
                packed.filter_map(|(key, value)| Some((variable(&key)?, value.to_plain_text().into_owned().into())));
            for (variable, text) in whole.into_iter().chain(columns).chain(packed).take(MOST_VARIABLES) {
                match sources.get_mut(&variable) {
                    Some((other, _)) if *other != name => {
                        bail!("the arguments `{other}` and `{name}` would both set {variable}: rename one")
                    }
                    // Two keys of one argument, which only the document can tell apart.
                    Some((_, earlier)) => *earlier = None,
                    None => drop(sources.insert(variable, (name, Some(text)))),
                }
            }
        }
        Ok(own.chain(sources.into_iter().filter_map(|(variable, (_, text))| Some((variable, text?)))).collect())
    }

    /// The value of a SQL parameter, given as `names::variable` spells it.
    pub fn parameter(&self, wanted: &str) -> Option<Cow<'_, Data>> {
        fn after<'w>(wanted: &'w [u8], name: &str) -> Option<&'w [u8]> {
            names::variable_bytes(name).try_fold(wanted, |rest, byte| rest.strip_prefix(&[byte]))
        }
        let argument = self.args.iter().find_map(|(name, value)| match after(wanted.as_bytes(), name)? {
            [] => Some(Cow::Borrowed(value)),
            [b'_', ..] if *value == Data::Null => Some(Cow::Borrowed(value)),
            [b'_', rest @ ..] => value.member(|column| after(rest, column) == Some(&[])),
            _ => None,
        });
        let exact =
            || self.args.iter().find(|(name, _)| after(wanted.as_bytes(), name) == Some(&[])).map(|(_, value)| value);
        match argument {
            // A null row has every column, but must not hide another argument.
            Some(value) if *value == Data::Null => Some(Cow::Borrowed(exact().unwrap_or(&Data::Null))),
            Some(value) => Some(value),
            None => {
                let wanted = wanted.strip_prefix("JOB_")?;
                self.job_values().into_iter().find(|(name, _)| name == wanted).map(|(_, value)| Cow::Owned(value))
            }
        }
    }
}
