//! Reads any payload and says what is in it, what redeeming it would find, and what might bite. Executes nothing.

mod report;
mod tags;

pub use report::{Inspection, Inspector, Link, TagReport, TagState};

use crate::core::model::conform;
use crate::core::payload::php::{self, Value};
use crate::core::payload::{
    Body, Contents, Context, Data, Envelope, Extras, Fields, Keys, Name, Step, check_size, command, view,
};
use crate::core::rules::Defaults;
use anyhow::{Context as _, Result};

const LARGE_PAYLOAD: usize = 256 << 10;

impl Inspector<'_> {
    /// An envelope, or a bare command, encrypted or not.
    pub fn inspect(&mut self, payload: &[u8]) -> Result<Inspection> {
        check_size(payload.len())?;
        let mut report = Inspection { bytes: payload.len(), ..Inspection::default() };
        let envelope = match payload.trim_ascii_start() {
            [b'{' | b'[', ..] => {
                let envelope = Envelope::parse(payload)?;
                report.envelope = Data::from_json(payload)?.unpack().into_owned();
                envelope
            }
            _ => Envelope::default(),
        };
        let is_bare = report.envelope == Data::Null;
        report.encrypted = envelope.is_encrypted() || is_bare && payload.starts_with(b"ey");
        report.command = match (self.keys, is_bare, report.encrypted) {
            (None, _, true) => None,
            (Some(keys), true, true) => Some(keys.decrypt(payload)?),
            (_, true, _) => Some(payload.to_vec()),
            (keys, false, _) => envelope.command(keys.unwrap_or(&Keys::default()))?.map(Into::into),
        };
        let (mut class, mut contents) = (envelope.class.clone(), Contents::default());
        let mut roots = Vec::new();
        if let Some(bytes) = report.command.take() {
            let problem = if is_bare {
                "this is neither a JSON envelope nor a whole PHP command"
            } else {
                "the command cannot be read"
            };
            let value = command::read_any(&bytes).context(problem)?;
            contents = if matches!(value, Value::Object(_)) {
                Contents::of_command(&bytes)?
            } else {
                Contents { args: vec![("value".into(), view(&value)?)], ..contents }
            };
            contents.add_extras(envelope.extras(self.keys.unwrap_or(&Keys::default()))?)?;
            if let Value::Object(object) = &value {
                class = Name::new(&object.class);
                self.read_command(object, &contents.extras, &mut report)?;
                // Middleware and the like are left out of the arguments, but can hold tags.
                let mut fields = view(&value)?.into_fields();
                fields.retain(|(name, _)| command::is_bookkeeping(name));
                roots.push((vec![Step::Name("command".into())], Data::Map(fields)));
            }
            report.command = Some(bytes.clone());
        } else if !report.encrypted {
            contents = envelope.open(&Keys::default())?;
        }
        let file = self.file(&class, &mut report.warnings);
        if matches!(envelope.body, Body::Plain(_))
            && !is_bare
            && let Err(error) = conform(&mut contents.args, &file, true)
        {
            report.warnings.push(format!("the job would fail: {error:#}"));
        }
        let settings = file.settings(&envelope.options, &Defaults::default(), envelope.created_at.unwrap_or(0));
        report.job = if is_bare { wrapped_class(&class, &contents.args).into() } else { envelope.name().into() };
        (report.tries, report.backoff, report.retry_until) =
            (settings.tries, settings.backoff, envelope.options.retry_until);
        report.timeout = settings.timeout.map(|timeout| timeout.as_secs_f64());
        (report.uuid, report.class, report.batch) =
            (envelope.uuid.clone(), class, contents.batch_id.or(envelope.batch_id.clone()));
        report.delay = envelope.delay;
        report.args = Data::Map(contents.args);
        report.context = Data::Map(Vec::new());
        if !envelope.context.is_empty() {
            let Context { data, hidden } = &envelope.context;
            let group = |name: &str, fields| Context::view(fields).map(|fields| (name.into(), Data::Map(fields)));
            report.context = Data::Map(vec![group("data", data)?, group("hidden", hidden)?]);
            let sizes = data.iter().chain(hidden).map(|(name, value)| name.len() + value.to_plain_text().len());
            report.sizes.insert("(context)".into(), sizes.sum());
        }
        report.sizes.insert("(envelope)".into(), payload.len().saturating_sub(report.sizes.values().sum()));
        self.find_tags(&mut report, &file, &roots);
        if report.bytes > LARGE_PAYLOAD {
            let cost = "every attempt reads and every retry copies: pass ids, not data";
            report.warnings.push(format!("the payload is {} KiB, which {cost}", report.bytes >> 10));
        }
        if !is_bare && report.uuid.is_none() {
            let risk = "claimtag runs it, but artisan would drop it without trace if it failed";
            report.warnings.push(format!("the payload has no uuid: {risk}"));
        }
        Ok(report)
    }

    fn read_command(&self, object: &php::Object, extras: &Extras, report: &mut Inspection) -> Result<()> {
        report.queue = object.get_str("queue").map(Name::new);
        for (key, value) in &object.properties {
            match &*key.as_property().0 {
                "chained" if value.items().next().is_some() => {
                    report.sizes.insert("(chain)".into(), value.to_bytes().len())
                }
                name if command::is_bookkeeping(name) => None,
                name => report.sizes.insert(name.into(), value.to_bytes().len()),
            };
        }
        for (index, bytes) in command::links(object).enumerate() {
            let read = || Ok::<_, anyhow::Error>((command::read(bytes)?, Contents::of_command(bytes)?));
            let (link, mut contents) = read().with_context(|| format!("link {} of the chain", index + 2))?;
            contents.add_extras(extras.links.get(index).cloned().unwrap_or_default())?;
            let (job, queue) = (Name::new(&link.class), link.get_str("queue").map(Name::new));
            report.chained.push(Link { job, queue, args: Data::Map(contents.args) });
        }
        Ok(())
    }
}

/// The class that Laravel would show for a command, which for its wrappers is that of the thing inside.
fn wrapped_class<'c>(class: &'c str, args: &'c Fields) -> &'c str {
    let property = match class {
        r"Illuminate\Mail\SendQueuedMailable" => "mailable",
        r"Illuminate\Notifications\SendQueuedNotifications" => "notification",
        r"Illuminate\Broadcasting\BroadcastEvent" => "event",
        r"Illuminate\Events\CallQueuedListener" => "class",
        _ => return class,
    };
    let value = args.iter().find(|(name, _)| name == property).map(|(_, value)| value.get("@class").unwrap_or(value));
    value.and_then(Data::as_str).unwrap_or(class)
}
