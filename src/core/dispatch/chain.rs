//! Gives the next link of a chain its envelope. Its tags stay unredeemed until it runs.

use crate::core::clock::{self, Seconds};
use crate::core::payload::php::Value;
use crate::core::payload::{Draft, Envelope, Extras, Keys, command};
use crate::core::project::{Catalog, Connection, JobFile, Lookup};
use crate::core::queue::NewJob;
use anyhow::Result;
use std::rc::Rc;

/// Derived, so that whoever knows the first link's uuid can follow the chain.
pub fn next_uuid(uuid: &str) -> String {
    uuid::Builder::from_random_bytes(xxhash_rust::xxh3::xxh3_128(uuid.as_bytes()).to_be_bytes()).into_uuid().to_string()
}

pub fn next_link(
    uuid: &str,
    envelope: &Envelope,
    catalog: &mut Catalog,
    keys: &Keys,
    connection: &Connection,
    now: Seconds,
) -> Result<Option<NewJob>> {
    let Some(bytes) = envelope.command(keys)? else { return Ok(None) };
    let current = command::read(&bytes)?;
    let Some(link) = command::next_link(&current)? else { return Ok(None) };
    let file = if let Lookup::Found(file) = catalog.find(&link.class) { file } else { Rc::new(JobFile::default()) };
    let delay = match link.get("delay") {
        Some(Value::Int(seconds)) => Some((*seconds).clamp(0, i32::MAX as i64 - now)),
        _ => file.delay.map(clock::whole_seconds),
    };
    let Extras { line, links, .. } = envelope.extras(keys)?;
    let mut links = links.into_iter();
    let draft = Draft {
        uuid: &next_uuid(uuid),
        class: &link.class,
        command: &Value::Object(link.clone()).to_bytes(),
        encrypt_with: (envelope.is_encrypted() || file.encrypted).then_some(keys),
        options: &file.options(now + delay.unwrap_or(0)),
        batch_id: link.get_str("batchId"),
        created_at: now,
        delay,
        context: &envelope.context.without_unique_lock(),
        extras: &Extras {
            line,
            ..links.next().map(|own| Extras { links: links.collect(), ..own }).unwrap_or_default()
        },
    };
    let queue = link.get_str("queue").or(file.queue.as_deref()).unwrap_or(&connection.default_queue);
    Ok(Some(NewJob::new(queue, draft.to_json()?, now, delay.unwrap_or(0))))
}
