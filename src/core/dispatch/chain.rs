//! Gives the next link of a chain its envelope. Its tags stay unredeemed until it runs.

use crate::core::clock::{self, Seconds};
use crate::core::payload::php::Value;
use crate::core::payload::{Context, Draft, Envelope, Extras, Keys, command};
use crate::core::project::{Catalog, JobFile, Lookup};
use crate::core::rules::{NewJob, NextLink};
use anyhow::Result;
use std::sync::Arc;

/// Derived, so that whoever knows the first link's uuid can follow the chain.
pub fn next_uuid(uuid: &str) -> String {
    uuid::Builder::from_random_bytes(xxhash_rust::xxh3::xxh3_128(uuid.as_bytes()).to_be_bytes()).into_uuid().to_string()
}

/// Looks up the next link's job file now, and builds the link when its time has come.
pub fn next_link(
    uuid: &str,
    envelope: &Envelope,
    catalog: &mut Catalog,
    keys: &Keys,
    queue: &str,
) -> Result<Option<NextLink>> {
    let Some(bytes) = envelope.command(keys)? else { return Ok(None) };
    let current = command::read(&bytes)?;
    let Some(link) = command::next_link(&current)? else { return Ok(None) };
    let successor = Successor {
        uuid: next_uuid(uuid),
        file: if let Lookup::Found(file) = catalog.find(&link.class) { file } else { Arc::default() },
        command: Value::Object(link.clone()).to_bytes(),
        extras: envelope.extras(keys)?,
        context: envelope.context.without_unique_lock(),
        is_encrypted: envelope.is_encrypted(),
        keys: keys.clone(),
        default_queue: queue.into(),
    };
    Ok(Some(Box::new(move |now| build(&successor, now))))
}

struct Successor {
    uuid: String,
    file: Arc<JobFile>,
    command: Vec<u8>,
    /// Those of the link before it.
    extras: Extras,
    context: Context,
    is_encrypted: bool,
    keys: Keys,
    default_queue: String,
}

fn build(successor: &Successor, now: Seconds) -> Result<NewJob> {
    let (link, file) = (command::read(&successor.command)?, &successor.file);
    let delay = match link.get("delay") {
        Some(Value::Int(seconds)) => Some((*seconds).clamp(0, i32::MAX as i64 - now)),
        _ => file.delay.map(clock::whole_seconds),
    };
    let Extras { line, links, .. } = successor.extras.clone();
    let mut links = links.into_iter();
    let own = links.next().map(|own| Extras { links: links.collect(), ..own });
    let draft = Draft {
        uuid: &successor.uuid,
        class: &link.class,
        command: &successor.command,
        encrypt_with: (successor.is_encrypted || file.encrypted).then_some(&successor.keys),
        options: &file.options(now + delay.unwrap_or(0)),
        batch_id: link.get_str("batchId"),
        created_at: now,
        delay,
        context: &successor.context,
        extras: &Extras { line, ..own.unwrap_or_default() },
    };
    let queue = link.get_str("queue").or(file.queue.as_deref()).unwrap_or(&successor.default_queue);
    Ok(NewJob::new(queue, draft.to_json()?, now, delay.unwrap_or(0)))
}
