//! The command: a job's PHP object, in which Laravel keeps its own bookkeeping beside the arguments.

use super::php::{self, Object, Value};
use super::tag;
use anyhow::{Context, Result, bail};

/// Properties that Laravel's traits and workers give a meaning to.
pub fn is_bookkeeping(name: &str) -> bool {
    let is_of_route = matches!(name, "job" | "connection" | "queue" | "messageGroup" | "delay" | "afterCommit");
    let is_of_chain = matches!(name, "chained" | "chainConnection" | "chainQueue" | "chainCatchCallbacks");
    let is_of_batch = matches!(name, "batchId" | "fakeBatch");
    let is_of_tries =
        matches!(name, "tries" | "backoff" | "timeout" | "maxExceptions" | "failOnTimeout" | "retryUntil");
    let is_of_run = matches!(name, "middleware" | "deleteWhenMissingModels" | "shouldBeEncrypted");
    let is_of_duplicates = matches!(name, "deduplicator" | "debounceOwner" | "debounceId")
        || matches!(name, "shouldBeUnique" | "shouldBeUniqueUntilProcessing")
        || matches!(name, "uniqueId" | "uniqueFor" | "uniqueLockOwner");
    is_of_route || is_of_chain || is_of_batch || is_of_tries || is_of_run || is_of_duplicates
}

/// Large arrays stay packed, except for those that we look into: a tag's ids and Laravel's bookkeeping.
pub fn read_any(bytes: &[u8]) -> Result<Value<'_>, php::ReadError> {
    php::read_packing(bytes, |class, key| class != tag::CLASS && !is_bookkeeping(&key.as_property().0))
}

pub fn read(bytes: &[u8]) -> Result<Object<'_>> {
    match read_any(bytes).context("the command cannot be read")? {
        Value::Object(object) => Ok(object),
        _ => bail!("the command is not a PHP object, from byte 0"),
    }
}

/// The serialized links that follow a command.
pub fn links<'c>(command: &'c Object) -> impl Iterator<Item = &'c [u8]> {
    command.get("chained").into_iter().flat_map(Value::items).filter_map(|link| match link {
        Value::String(bytes) => Some(&**bytes),
        _ => None,
    })
}

/// The next link, holding the rest of the chain, as `Queueable::dispatchNextJobInChain` leaves it.
pub fn next_link<'c>(command: &'c Object<'c>) -> Result<Option<Object<'c>>> {
    let mut rest = links(command);
    let Some(first) = rest.next() else { return Ok(None) };
    let mut link = read(first).context("the next link of the chain")?;
    let rest: Vec<_> = rest.map(|link| Value::String(link.into())).collect();
    let own_or_chain =
        |own, chain| link.get(own).filter(|value| value.as_str().is_some()).or(command.get(chain)).cloned();
    let inherited = [
        ("connection", own_or_chain("connection", "chainConnection")),
        ("queue", own_or_chain("queue", "chainQueue")),
        ("chained", (!rest.is_empty()).then(|| Value::list(rest))),
        ("chainConnection", command.get("chainConnection").cloned()),
        ("chainQueue", command.get("chainQueue").cloned()),
        ("chainCatchCallbacks", command.get("chainCatchCallbacks").cloned()),
    ];
    let mut has_references = false;
    for (_, value) in &link.properties {
        value.walk(&mut |value| has_references |= matches!(value, Value::Ref { .. }));
    }
    for (name, value) in inherited {
        // Removing a value would renumber the references after it. A repeated property overrides the first.
        if !has_references {
            link.remove(name);
        }
        if let Some(value) = value.filter(|value| *value != Value::Null) {
            link.push(name, value);
        }
    }
    Ok(Some(link))
}
