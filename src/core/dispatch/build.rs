//! Builds the payload of a job or a chain, as Laravel's `dispatch` would.

use super::values::{Value as Resolved, Values};
use super::{Call, Plan, locks};
use crate::core::clock::{self, Seconds};
use crate::core::payload::php::{ArrayKey, Object, Value};
use crate::core::payload::{Context, Data, Draft, Extras, Keys, Lock, Name, view};
use crate::core::project::{Argument, ArgumentKind, Project};
use crate::core::rules::NewJob;
use anyhow::{Context as _, Result};

pub struct Builder<'b> {
    pub project: &'b Project,
    pub plan: &'b Plan,
    pub keys: &'b Keys,
    pub default_queue: &'b str,
    pub batch_id: Option<&'b str>,
    pub callback_of: Option<&'b str>,
}

pub struct Built {
    pub uuid: Name,
    pub job: NewJob,
    pub lock: Option<Lock>,
}

/// So many version 4 uuids, for one call to the system.
pub fn uuids(count: usize) -> Result<impl Iterator<Item = Name>> {
    let mut random = vec![[0; 16]; count];
    getrandom::fill(random.as_flattened_mut())?;
    Ok(random.into_iter().map(|bytes| {
        Name::new(uuid::Builder::from_random_bytes(bytes).into_uuid().hyphenated().encode_lower(&mut [0; 36]))
    }))
}

fn to_php<'v>(argument: &'v Argument, data: &'v Data) -> Value<'v> {
    match (&argument.kind, data) {
        (ArgumentKind::Snapshot(snapshot), Data::Map(columns)) => {
            let mut object =
                Object::new(snapshot.class.as_deref().map_or("stdClass", |class| class.trim_start_matches('\\')));
            columns.iter().for_each(|(name, value)| object.push(name, value.to_php()));
            Value::Object(object)
        }
        _ => data.to_php(),
    }
}

impl<'b> Builder<'b> {
    pub fn build(&self, uuid: Name, values: &Values, now: Seconds) -> Result<Built> {
        let (plan, job, route) = (self.plan, self.plan.first(), &self.plan.route);
        let (own, mut rest) = values.values.split_at(job.args.len());
        let (mut command, mut extras) = self.command(&plan.calls[0], own)?;
        extras.line = values.line.filter(|_| self.batch_id.is_some());
        extras.callback_of = self.callback_of.map(Name::new);

        let (mut context, mut lock) = (Context::default(), None);
        if let (Some(key), None, false) = (&job.unique, self.callback_of, plan.is_immediate) {
            let mut args: Vec<_> =
                job.args.iter().zip(own).map(|(argument, value)| (argument.name.clone(), value.data.clone())).collect();
            // A job for a new row is no duplicate of one for the row that had its id.
            if !extras.identity.is_empty() {
                args.push(("@identity".into(), Data::text(serde_json::to_string(&extras.identity)?)));
            }
            // The job's uuid owns the lock, so that a duplicate can say which job is in its way.
            let lock = lock.insert(Lock {
                key: locks::unique_key(self.project, &job.class, &key.id(&args)?),
                owner: Some(uuid.to_string()),
            });
            context.set_unique_lock(locks::store_name(self.project), lock);
        }
        let mut links = Vec::new();
        for call in &plan.calls[1..] {
            let (mut link, link_extras) =
                self.command(call, rest.split_off(..call.job.args.len()).unwrap_or_default())?;
            push_text(&mut link, "queue", call.job.queue.as_deref());
            let delay = call.job.delay.map(|delay| if plan.is_immediate { 0 } else { clock::whole_seconds(delay) });
            push_delay(&mut link, delay);
            links.push(Value::owned_text(Value::Object(link).to_bytes()));
            extras.links.push(link_extras);
        }
        if extras.links.iter().all(|link| *link == Extras::default()) {
            extras.links.clear();
        }

        push_text(&mut command, "connection", route.connection.as_deref());
        push_text(&mut command, "queue", route.queue.as_deref());
        push_text(&mut command, "uniqueLockOwner", lock.as_ref().map(|_| uuid.as_str()));
        push_delay(&mut command, route.delay.map(clock::whole_seconds));
        if !links.is_empty() {
            command.push("chained", Value::list(links));
            push_text(&mut command, "chainConnection", route.connection.as_deref());
            push_text(&mut command, "chainQueue", route.queue.as_deref());
            command.push("chainCatchCallbacks", Value::list([]));
        }
        let delay = plan.delay();
        let draft = Draft {
            uuid: &uuid,
            class: &job.class,
            command: &Value::Object(command).to_bytes(),
            // The links ride inside the first, so one that is secret makes them all so.
            encrypt_with: plan.calls.iter().any(|call| call.job.encrypted).then_some(self.keys),
            options: &job.options(now + delay.unwrap_or(0)),
            batch_id: self.batch_id,
            created_at: now,
            delay,
            context: &context,
            extras: &extras,
        };
        let queue = route.queue.as_deref().or(job.queue.as_deref()).unwrap_or(self.default_queue);
        Ok(Built { job: NewJob::new(queue, draft.to_json()?, now, delay.unwrap_or(0)), uuid, lock })
    }

    fn command<'v>(&'v self, call: &'v Call, values: &'v [Resolved]) -> Result<(Object<'v>, Extras)> {
        let (mut command, mut extras) =
            (Object::new(&call.job.class), Extras { is_awaited: self.plan.is_awaited, ..Extras::default() });
        for (argument, value) in call.job.args.iter().zip(values) {
            let (name, php) = (&argument.name, to_php(argument, &value.data));
            match &value.data {
                Data::Tag(tag) => extras.identity.extend(tag.witness.clone().map(|witness| (name.clone(), witness))),
                given @ (Data::Packed(_) | Data::Json(_))
                    if view(&php).with_context(|| format!("the argument `{name}`"))? != *given =>
                {
                    extras.json.insert(name.clone(), given.to_json());
                }
                _ => {}
            }
            command.properties.push((ArrayKey::property(name, &argument.visibility), php));
            extras.unchanged.extend(value.unchanged.as_deref().map(|hashes| (argument.name.clone(), hashes.clone())));
        }
        push_text(&mut command, "batchId", self.batch_id);
        Ok((command, extras))
    }
}

fn push_text<'a>(command: &mut Object<'a>, name: &'a str, text: Option<&'a str>) {
    text.into_iter().for_each(|text| command.push(name, Value::text(text)));
}

fn push_delay(command: &mut Object, delay: Option<Seconds>) {
    delay.into_iter().for_each(|delay| command.push("delay", Value::Int(delay)));
}
