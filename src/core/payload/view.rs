//! Turns a PHP value into the [`Data`] that handlers and the inspector see.

use super::data::BYTES_KEY;
use super::php::{ArrayKey, Object, Value, Visibility, packed};
use super::{Data, Fields, MAX_DEPTH, Name, Tag};
use crate::core::clock;
use anyhow::{Result, bail, ensure};
use base64::prelude::*;
use compact_str::{ToCompactString, format_compact};
use foldhash::HashSet;

/// What back-references may add, in bytes of memory: this much, and a few times the value's own size.
const REPEAT_ALLOWANCE: usize = 8 << 20;
const NODE_BYTES: usize = size_of::<(Name, Data)>();

pub fn view(root: &Value) -> Result<Data> {
    Viewer::new(root).value(root)
}

/// The properties of `root`, an object, for whose bare names `keep` is true.
pub(super) fn view_properties(root: &Value, keep: impl Fn(&str) -> bool) -> Result<Fields> {
    Viewer::new(root).properties(root, keep)
}

struct Viewer<'v, 'a> {
    root: &'v Value<'a>,
    /// Filled at the first back-reference.
    slots: Vec<&'v Value<'a>>,
    /// The arrays and objects that we are inside, each with the key that we took.
    open: Vec<(&'v Value<'a>, &'v ArrayKey<'a>)>,
    repeating: bool,
    allowance: usize,
}

fn weight(value: &Value) -> usize {
    let key_bytes = |(key, _): &(ArrayKey, Value)| if let ArrayKey::String(bytes) = key { bytes.len() } else { 0 };
    NODE_BYTES
        + match value {
            Value::String(bytes) => bytes.len(),
            Value::Custom { class, bytes, .. } => class.len() + bytes.len(),
            Value::Enum { class, case } => class.len() + case.len(),
            Value::Array(entries) => entries.iter().map(key_bytes).sum(),
            Value::Object(object) => object.class.len() + object.properties.iter().map(key_bytes).sum::<usize>(),
            _ => 0,
        }
}

fn key_name(key: &ArrayKey) -> Name {
    match key {
        ArrayKey::Int(index) => index.to_compact_string(),
        ArrayKey::String(bytes) => {
            Name::from_utf8(bytes).unwrap_or_else(|_| format_compact!("{BYTES_KEY}:{}", BASE64_STANDARD.encode(bytes)))
        }
    }
}

impl<'v, 'a> Viewer<'v, 'a> {
    fn new(root: &'v Value<'a>) -> Self {
        Self { root, slots: Vec::new(), open: Vec::new(), repeating: false, allowance: REPEAT_ALLOWANCE }
    }

    fn value(&mut self, value: &'v Value<'a>) -> Result<Data> {
        if self.repeating {
            self.spend(weight(value))?;
        }
        let class = |class: &str| (Name::const_new("@class"), Data::text(class));
        Ok(match value {
            Value::Null => Data::Null,
            Value::Bool(flag) => Data::Bool(*flag),
            Value::Int(number) => Data::Int(*number),
            Value::Float(spelling) => Data::float(spelling.parse()?),
            Value::String(bytes) => text_or_binary(bytes),
            Value::Array(entries) if let Some(bytes) = snapshot_bytes(entries) => Data::Bytes(bytes.into()),
            Value::Array(entries) => self.array(value, entries)?,
            Value::Packed(bytes) => Data::Packed(packed::to_json(bytes)?.into()),
            Value::Object(object) => match (Tag::from_php(object), date(object)) {
                (Some(tag), _) => {
                    if self.repeating {
                        let mut bytes = 0;
                        value.walk(&mut |part| bytes += weight(part));
                        self.spend(bytes)?;
                    }
                    Data::Tag(tag.into())
                }
                (_, Some(date)) => Data::text(date),
                _ => Data::Map([class(&object.class)].into_iter().chain(self.properties(value, |_| true)?).collect()),
            },
            Value::Enum { class: name, case } => Data::Map(vec![class(name), ("@case".into(), Data::text(case))]),
            Value::Custom { class: name, bytes, .. } => {
                Data::Map(vec![class(name), ("@data".into(), text_or_binary(bytes))])
            }
            Value::Ref { slot, .. } => self.repeat(*slot)?,
        })
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        ensure!(bytes <= self.allowance, "back-references multiply the payload past the limit of four times its size");
        self.allowance -= bytes;
        Ok(())
    }

    fn child(&mut self, parent: &'v Value<'a>, (key, value): &'v (ArrayKey<'a>, Value<'a>)) -> Result<Data> {
        ensure!(self.open.len() < MAX_DEPTH, "back-references nest the payload deeper than the limit of {MAX_DEPTH}");
        self.open.push((parent, key));
        let data = self.value(value);
        self.open.pop();
        data
    }

    fn array(&mut self, array: &'v Value<'a>, entries: &'v [(ArrayKey<'a>, Value<'a>)]) -> Result<Data> {
        // `collect` would add several frames to each level of a deep recursion.
        let mut items = Vec::with_capacity(entries.len());
        for entry in entries {
            items.push(self.child(array, entry)?);
        }
        Ok(match (0..).zip(entries).all(|(index, (key, _))| *key == ArrayKey::Int(index)) {
            true => Data::List(items),
            false => Data::Map(entries.iter().map(|(key, _)| key_name(key)).zip(items).collect()),
        })
    }

    fn properties(&mut self, value: &'v Value<'a>, keep: impl Fn(&str) -> bool) -> Result<Fields> {
        let Value::Object(object) = value else { return Ok(Vec::new()) };
        let mut fields = Vec::new();
        let mut own_names: Option<HashSet<_>> = None;
        let is_inherited =
            |visibility: &Visibility| matches!(visibility, Visibility::Private { owner } if *owner != object.class);
        for entry in &object.properties {
            let (name, visibility) = entry.0.as_property();
            if !keep(&name) {
                continue;
            }
            // A parent's private property can share its name with another, and must not hide it.
            let is_shadowed = is_inherited(&visibility) && {
                let all = object.properties.iter().map(|(key, _)| key.as_property());
                let names = own_names
                    .get_or_insert_with(|| all.filter(|(_, it)| !is_inherited(it)).map(|(name, _)| name).collect());
                !names.insert(name.clone())
            };
            let name = match visibility {
                Visibility::Private { owner } if is_shadowed => format_compact!("{owner}::{name}"),
                _ => Name::new(name),
            };
            fields.push((name, self.child(value, entry)?));
        }
        Ok(fields)
    }

    fn repeat(&mut self, slot: usize) -> Result<Data> {
        if self.slots.is_empty() {
            self.root.walk(&mut |value| {
                self.allowance += 4 * weight(value);
                match value {
                    Value::Ref { variable: true, .. } => {}
                    // Pointing straight at the target keeps a long chain of references linear.
                    Value::Ref { slot, .. } => self.slots.push(self.slots.get(slot - 1).copied().unwrap_or(value)),
                    _ => self.slots.push(value),
                }
            });
        }
        let Some(&target) = self.slots.get(slot - 1).filter(|target| !matches!(target, Value::Ref { .. })) else {
            bail!("a back-reference points at no earlier value")
        };
        if let Some(depth) = self.open.iter().position(|(open, _)| std::ptr::eq(*open, target)) {
            let path: Vec<_> = self.open[..depth].iter().map(|(_, key)| Data::text(key.as_property().0)).collect();
            self.spend(path.iter().map(|step| NODE_BYTES + step.to_plain_text().len()).sum())?;
            return Ok(Data::Map(vec![("@ref".into(), Data::List(path))]));
        }
        let was_repeating = std::mem::replace(&mut self.repeating, true);
        let data = self.value(target);
        self.repeating = was_repeating;
        data
    }
}

fn text_or_binary(bytes: &[u8]) -> Data {
    str::from_utf8(bytes).map_or_else(|_| Data::binary(bytes), Data::text)
}

/// What `Data::to_php` makes of text that is not UTF-8, which no envelope can hold.
fn snapshot_bytes(entries: &[(ArrayKey, Value)]) -> Option<Vec<u8>> {
    match entries {
        [(ArrayKey::String(key), Value::String(text))] if **key == *BYTES_KEY.as_bytes() => {
            BASE64_STANDARD.decode(text).ok().filter(|bytes| str::from_utf8(bytes).is_err())
        }
        _ => None,
    }
}

fn date(object: &Object) -> Option<String> {
    object.get("timezone_type")?;
    clock::php_date_to_rfc3339(object.get_str("date")?, object.get_str("timezone")?)
}
