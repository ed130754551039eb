//! Opens payloads as far as they can be read, and says what the rules need to know of them.

use crate::core::dispatch::locks;
use crate::core::model::conform;
use crate::core::payload::{Body, Contents, Data, Envelope, Keys, Tag};
use crate::core::project::{Catalog, JobFile, Lookup, Project};
use crate::core::rules::{Attempt, Job, Membership};
use std::sync::Arc;

pub struct Reader<'p> {
    pub project: &'p Project,
    pub catalog: Catalog,
    pub keys: Keys,
}

pub fn job_name(envelope: Option<&Envelope>) -> &str {
    envelope.map(Envelope::name).filter(|name| !name.is_empty()).unwrap_or("(unreadable payload)")
}

/// The part of an attempt that is the same whoever ends it.
pub fn describe(project: &Project, job: Job, envelope: &Envelope, file: &JobFile, contents: &Contents) -> Attempt {
    Attempt {
        uuid: job.uuid(Some(envelope)),
        // A job in plain JSON names its file, and is shown like any other of that file.
        name: if envelope.name() == file.name { &file.class } else { job_name(Some(envelope)) }.into(),
        is_anonymous: envelope.uuid.is_none(),
        is_undated: envelope.created_at.is_none(),
        links: contents.links,
        batch: contents.batch_id.clone().map(|id| Membership { id, is_ours: false }),
        callback_of: contents.extras.callback_of.clone(),
        unique: locks::unique(project, file, envelope, contents).ok().flatten(),
        job,
        ..Attempt::default()
    }
}

impl<'p> Reader<'p> {
    pub fn new(project: &'p Project) -> Self {
        Self { project, catalog: Catalog::new(project), keys: project.keys() }
    }

    pub fn file(&mut self, envelope: &Envelope) -> Option<Arc<JobFile>> {
        if let Lookup::Found(file) = self.catalog.find(&envelope.class) { Some(file) } else { None }
    }

    pub fn open(&mut self, envelope: &Envelope) -> Contents {
        let unread = |_| Contents { batch_id: envelope.batch_id.clone(), ..Contents::default() };
        let mut contents = envelope.open(&self.keys).unwrap_or_else(unread);
        if let Some(file) = self.file(envelope) {
            let _ = conform(&mut contents.args, &file, matches!(envelope.body, Body::Plain(_)));
        }
        contents
    }

    pub fn tags(&mut self, envelope: &Envelope) -> Vec<Tag> {
        let mut tags = Vec::new();
        Data::Map(self.open(envelope).args).walk(&mut Vec::new(), &mut |_, data| {
            if let Data::Tag(tag) = data {
                tags.push(Tag::clone(tag));
            }
        });
        tags
    }
}
