//! The filters that every listing shares.

use crate::core::clock::Seconds;
use crate::core::payload::{Envelope, Tag, base_name};
use crate::core::upkeep::Reader;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub job: Option<String>,
    pub queue: Option<String>,
    /// Text in the error, in any case.
    pub error: Option<String>,
    /// `Order:6`, or `Order` for any.
    pub model: Option<String>,
    pub since: Option<Seconds>,
    /// The job and the cause of one [`super::Group`] of failed jobs.
    pub group: Option<(String, String)>,
    /// The id of a batch, whose members and callbacks pass.
    pub batch: Option<String>,
    /// Keeps `model` from matching an encrypted job, which would tell what is in it.
    pub leaves_encrypted_shut: bool,
}

impl Filter {
    pub fn needs_payload(&self) -> bool {
        self.job.is_some() || self.model.is_some() || self.batch.is_some()
    }

    pub fn passes_error(&self, error: &str) -> bool {
        self.error.as_ref().is_none_or(|text| error.to_lowercase().contains(&text.to_lowercase()))
    }

    /// `ShipOrder`, `Billing/Charge` and the whole class all name a job.
    pub fn passes_name(&self, name: &str) -> bool {
        self.job.as_ref().is_none_or(|job| {
            let wanted = job.trim_start_matches('\\').replace('/', "\\");
            let name = name.replace('/', "\\");
            name.strip_suffix(&wanted).is_some_and(|before| before.is_empty() || before.ends_with('\\'))
        })
    }

    pub fn passes_model<K: ToString>(&self, class: &str, ids: &[K]) -> bool {
        self.model.as_ref().is_none_or(|wanted| {
            let (model, id) = wanted.split_once(':').map_or((&**wanted, None), |(model, id)| (model, Some(id)));
            let is_model = if model.contains('\\') && class.contains('\\') {
                class == model
            } else {
                base_name(class).replace('_', "").eq_ignore_ascii_case(&base_name(model).replace('_', ""))
            };
            is_model && id.is_none_or(|id| ids.iter().any(|key| key.to_string() == id))
        })
    }

    pub fn passes_payload(&self, envelope: Option<&Envelope>, reader: &mut Reader) -> bool {
        let Some(envelope) = envelope else { return !self.needs_payload() };
        let is_named = self.passes_name(envelope.name())
            || self.passes_name(&envelope.class)
            || reader.file(envelope).is_some_and(|file| self.passes_name(&file.name) || self.passes_name(&file.class));
        let has_tag = |tag: &Tag| self.passes_model(tag.class.as_deref().unwrap_or_default(), tag.ids.as_slice());
        let may_open = !(self.leaves_encrypted_shut && envelope.is_encrypted());
        let is_of_batch = self.batch.as_ref().is_none_or(|id| {
            let contents = reader.open(envelope);
            contents.batch_id.or(contents.extras.callback_of).is_some_and(|own| own == id)
        });
        is_named && is_of_batch && (self.model.is_none() || may_open && reader.tags(envelope).iter().any(has_tag))
    }
}
