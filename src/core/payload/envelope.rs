//! Reads the JSON envelope around a job.

use super::php::{self, Value};
use super::view::{view, view_properties};
use super::{Data, Fields, Keys, Name, Witness, check_size, command, json};
use crate::core::clock::Seconds;
use anyhow::{Context as _, Result, bail};
use compact_str::CompactString;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::borrow::Cow;

const NOT_JSON: &str = "the payload is not JSON";
pub(super) const HANDLER: &str = r"Illuminate\Queue\CallQueuedHandler@call";
pub(super) const CONTEXT_KEY: &str = "illuminate:log:context";
pub(super) const UNIQUE_KEYS: [&str; 3] =
    ["laravel_unique_job_cache_store", "laravel_unique_job_key", "laravel_unique_job_lock_owner"];

#[derive(Debug, Default)]
pub struct Envelope {
    pub uuid: Option<CompactString>,
    display_name: Option<Name>,
    /// The command's class, or the name of a job in plain JSON.
    pub class: Name,
    pub body: Body,
    pub options: Options,
    pub batch_id: Option<CompactString>,
    pub created_at: Option<Seconds>,
    pub delay: Option<Seconds>,
    pub context: Context,
    extras: Data,
}

#[derive(Debug)]
pub enum Body {
    /// A serialized PHP object, perhaps encrypted.
    Command(CompactString),
    Plain(Data),
}

impl Default for Body {
    fn default() -> Self {
        Self::Plain(Data::Null)
    }
}

/// The settings that ride in an envelope.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub tries: Option<u32>,
    pub max_exceptions: Option<u32>,
    pub fail_on_timeout: bool,
    pub backoff: Option<Vec<Seconds>>,
    pub timeout: Option<Seconds>,
    pub retry_until: Option<Seconds>,
    pub delete_when_missing_models: bool,
}

/// Laravel's Context, each value still serialized.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub data: Fields,
    pub hidden: Fields,
}

/// A lock under its name in Laravel's cache, before any prefix.
#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub key: String,
    /// `None` frees the lock whoever holds it, for payloads from before Laravel recorded owners.
    pub owner: Option<String>,
}

/// What we carry that Laravel has no field for, under the key `claimtag`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    /// Per argument and column, a hash of the value at dispatch.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub unchanged: IndexMap<Name, IndexMap<Name, String>>,
    /// Per argument, what tells its rows from later ones with the same keys.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub identity: IndexMap<Name, Witness>,
    /// The text of each `json` argument that PHP's arrays and numbers cannot hold exactly.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub json: IndexMap<Name, String>,
    /// The line of the `--from` file that a member of a batch came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The batch that the job is a callback of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback_of: Option<CompactString>,
    /// `dispatch --wait` is watching for its end.
    #[serde(rename = "awaited", skip_serializing_if = "std::ops::Not::not")]
    pub is_awaited: bool,
    /// The extras of the links that follow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Extras>,
}

/// What is inside an envelope, once it is decrypted and read.
#[derive(Debug, Default)]
pub struct Contents {
    pub args: Fields,
    /// How many links of a chain follow.
    pub links: usize,
    pub has_catch_callbacks: bool,
    /// Laravel 8 keeps this in the command alone.
    pub batch_id: Option<CompactString>,
    pub unique_owner: Option<String>,
    pub extras: Extras,
}

type Raw<'a> = Option<&'a RawValue>;

/// Any value may stand under any key, as PHP would take it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written<'a> {
    #[serde(borrow)]
    uuid: Raw<'a>,
    display_name: Raw<'a>,
    job: Raw<'a>,
    max_tries: Raw<'a>,
    max_exceptions: Raw<'a>,
    fail_on_timeout: Raw<'a>,
    backoff: Raw<'a>,
    timeout: Raw<'a>,
    retry_until: Raw<'a>,
    delete_when_missing_models: Raw<'a>,
    data: Raw<'a>,
    created_at: Raw<'a>,
    #[serde(rename = "illuminate:log:context")]
    context: Raw<'a>,
    delay: Raw<'a>,
    claimtag: Raw<'a>,
}

fn read(raw: Raw) -> Result<Data> {
    raw.map_or(Ok(Data::Null), |raw| Data::from_valid_json(raw.get())).context(NOT_JSON)
}

/// An object as a map, read straight from the payload so that a large value is copied once.
fn read_fields(raw: Raw) -> Result<Data> {
    match raw.map(RawValue::get) {
        Some(text) if text.starts_with('{') => Data::from_members(text).context(NOT_JSON),
        _ => read(raw),
    }
}

fn into_text(data: Data) -> Option<CompactString> {
    if let Data::Text(text) = data { Some(text).filter(|text| !text.is_empty()) } else { None }
}

impl Envelope {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        check_size(bytes.len())?;
        if !bytes.trim_ascii_start().starts_with(b"{") {
            json::parse::<Raw>(bytes).context(NOT_JSON)?;
            bail!("the payload is not a JSON object, from byte 0");
        }
        let written: Written = json::parse(bytes).context(NOT_JSON)?;
        let count = |raw| read(raw).map(|value| value.as_int().and_then(|number| u32::try_from(number).ok()));
        let seconds = |raw| count(raw).map(|count| count.map(Seconds::from));
        let context = read_fields(written.context)?;
        let group = |name| context.get(name).map(|group| group.unpack().into_owned().into_fields()).unwrap_or_default();
        let mut envelope = Self {
            options: Options {
                tries: count(written.max_tries)?,
                max_exceptions: count(written.max_exceptions)?,
                fail_on_timeout: read(written.fail_on_timeout)? == Data::Bool(true),
                backoff: backoff(&read(written.backoff)?.unpack()),
                timeout: seconds(written.timeout)?,
                retry_until: seconds(written.retry_until)?,
                delete_when_missing_models: read(written.delete_when_missing_models)? == Data::Bool(true),
            },
            created_at: seconds(written.created_at)?,
            delay: seconds(written.delay)?,
            context: Context { data: group("data"), hidden: group("hidden") },
            // The limit is that of `failed_jobs.uuid`.
            uuid: into_text(read(written.uuid)?).filter(|uuid| uuid.len() <= 255 && !uuid.contains('\0')),
            display_name: into_text(read(written.display_name)?),
            extras: read(written.claimtag)?,
            ..Self::default()
        };
        let Some(job) = into_text(read(written.job)?) else { bail!("the payload names no `job`") };
        let data = read_fields(written.data)?;
        if job == HANDLER {
            envelope.take_command(data)?;
        } else {
            envelope.class = job.split('@').next().unwrap_or_default().into();
            envelope.body = Body::Plain(data);
        }
        Ok(envelope)
    }

    fn take_command(&mut self, data: Data) -> Result<()> {
        let (mut command, mut class) = (None, None);
        for (name, value) in data.into_fields() {
            match name.as_str() {
                "command" => command = into_text(value),
                "commandName" => class = into_text(value),
                "batchId" => self.batch_id = into_text(value),
                _ => {}
            }
        }
        let Some(command) = command else { bail!("the payload has no `data.command`") };
        // PHP goes by the class in the command, which only encryption hides.
        let written = command.strip_prefix("O:").and_then(|rest| rest.split('"').nth(1));
        self.class = written.map(Name::new).or(class).or_else(|| self.display_name.clone()).unwrap_or_default();
        self.body = Body::Command(command);
        Ok(())
    }

    /// The name to show: for a mailable, notification, listener or broadcast, its own class and not the wrapper's.
    pub fn name(&self) -> &str {
        self.display_name.as_deref().unwrap_or(&self.class)
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(&self.body, Body::Command(command) if !command.starts_with("O:"))
    }

    /// The serialized command, decrypted if need be. A job in plain JSON has none.
    pub fn command(&self, keys: &Keys) -> Result<Option<Cow<'_, [u8]>>> {
        Ok(match &self.body {
            Body::Command(command) if self.is_encrypted() => Some(keys.decrypt(command.as_bytes())?.into()),
            Body::Command(command) => Some(command.as_bytes().into()),
            Body::Plain(_) => None,
        })
    }

    pub fn extras(&self, keys: &Keys) -> Result<Extras> {
        let json: Cow<[u8]> = match &self.extras {
            Data::Null => return Ok(Extras::default()),
            Data::Text(encrypted) => keys.decrypt(encrypted.as_bytes())?.into(),
            Data::Packed(text) => text.as_bytes().into(),
            other => other.to_json().into_bytes().into(),
        };
        serde_json::from_slice(&json).context("the payload's `claimtag` key cannot be read")
    }

    pub fn open(&self, keys: &Keys) -> Result<Contents> {
        let mut contents = match (&self.body, self.command(keys)?) {
            (_, Some(command)) => Contents::of_command(&command)?,
            (Body::Plain(Data::Map(fields)), _) => Contents { args: fields.clone(), ..Contents::default() },
            (Body::Plain(Data::Packed(list)), _) if **list == "[]" => Contents::default(),
            (Body::Plain(data), _) if *data != Data::Null && data.as_str() != Some("") => {
                Contents { args: vec![("data".into(), data.clone())], ..Contents::default() }
            }
            _ => Contents::default(),
        };
        contents.add_extras(self.extras(keys)?)?;
        contents.batch_id = contents.batch_id.or_else(|| self.batch_id.clone());
        Ok(contents)
    }
}

impl Contents {
    pub fn of_command(bytes: &[u8]) -> Result<Self> {
        let command = command::read(bytes)?;
        Ok(Self {
            links: command::links(&command).count(),
            has_catch_callbacks: command.get("chainCatchCallbacks").is_some_and(|list| list.items().next().is_some()),
            batch_id: command.get_str("batchId").map(Into::into),
            unique_owner: command.get_str("uniqueLockOwner").map(Into::into),
            extras: Extras::default(),
            args: view_properties(&Value::Object(command), |name| !command::is_bookkeeping(name))?,
        })
    }

    /// Gives the arguments what the command could not carry.
    pub fn add_extras(&mut self, mut extras: Extras) -> Result<()> {
        for (name, value) in &mut self.args {
            if let Some(text) = extras.json.swap_remove(name) {
                *value = Data::from_json(text.as_bytes()).context("the payload's `claimtag` key cannot be read")?;
            } else if let Data::Tag(tag) = value {
                tag.witness = extras.identity.swap_remove(name);
            }
        }
        self.extras = extras;
        Ok(())
    }
}

impl Context {
    pub fn is_empty(&self) -> bool {
        self.data.is_empty() && self.hidden.is_empty()
    }

    /// The values of `data` or `hidden`, unserialized.
    pub fn view(group: &Fields) -> Result<Fields> {
        let read = |(name, value): &(Name, Data)| -> Result<_> {
            let Some(text) = value.as_str() else { return Ok((name.clone(), value.clone())) };
            let value =
                php::read(text.as_bytes()).with_context(|| format!("the Context value `{name}` cannot be read"))?;
            Ok((name.clone(), view(&value)?))
        };
        group.iter().map(read).collect()
    }

    /// Laravel repeats a job's unique lock here, so that a worker can free it without the job's class.
    pub fn unique_lock(&self) -> Option<Lock> {
        Some(Lock { key: self.hidden_text(UNIQUE_KEYS[1])?, owner: self.hidden_text(UNIQUE_KEYS[2]) })
    }

    /// The name of the cache store that holds that lock.
    pub fn unique_store(&self) -> Option<String> {
        self.hidden_text(UNIQUE_KEYS[0])
    }

    fn hidden_text(&self, name: &str) -> Option<String> {
        let (_, value) = self.hidden.iter().find(|(key, _)| key == name)?;
        php::read(value.as_str()?.as_bytes()).ok()?.as_str().filter(|text| !text.is_empty()).map(String::from)
    }

    pub fn set_unique_lock(&mut self, store: &str, lock: &Lock) {
        for (name, text) in UNIQUE_KEYS.into_iter().zip([store, &lock.key, lock.owner.as_deref().unwrap_or_default()]) {
            self.hidden.push((name.into(), Data::text(String::from_utf8_lossy(&Value::text(text).to_bytes()))));
        }
    }

    pub fn without_unique_lock(&self) -> Self {
        let hidden = self.hidden.iter().filter(|(name, _)| !UNIQUE_KEYS.contains(&name.as_str()));
        Self { data: self.data.clone(), hidden: hidden.cloned().collect() }
    }
}

fn backoff(value: &Data) -> Option<Vec<Seconds>> {
    let seconds = |number: Option<i64>| number.unwrap_or(0).clamp(0, i32::MAX.into());
    match value {
        Data::Null => None,
        Data::List(items) => Some(items.iter().map(|item| seconds(item.as_int())).collect()),
        _ => Some(value.to_plain_text().split(',').map(|part| seconds(part.trim().parse().ok())).collect()),
    }
}
