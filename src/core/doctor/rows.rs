//! Tags whose rows are gone, and tables in which a tag could find the wrong row.

use super::findings::{Findings, Level};
use super::tally::{Kind, Tally, several};
use crate::core::db::{Access, is_transient};
use crate::core::model::{Claim, Models, Record};
use crate::core::payload::{Contents, Data, Envelope, Ids, Name, Tag};
use crate::core::project::{Argument, Catalog, JobFile, Missing, Project, Trashed};
use anyhow::Result;
use foldhash::HashSet;
use indexmap::IndexMap;
use std::rc::Rc;

const MOST_MODELS: usize = 1000;
/// Each is a whole row in memory.
const TAGS_AT_ONCE: usize = 250;

pub struct Rows {
    models: Models,
    page: Vec<Noted>,
    /// Each class that a tag names, with its database, and how many of its tags have no witness.
    tagged: IndexMap<(Name, Option<Name>), u64>,
    failing: Tally,
    forgiven: Tally,
    unredeemable: Tally,
}

struct Noted {
    job: Name,
    tag: Tag,
    fails_if_missing: bool,
    trashed_is_missing: bool,
}

impl Rows {
    pub fn new(project: &Rc<Project>) -> Self {
        let (page, tagged, failing, forgiven, unredeemable) = Default::default();
        Self { models: Models::new(project.clone(), Access::Read), page, tagged, failing, forgiven, unredeemable }
    }

    /// Keeps a job's tags for the next `look_up`.
    pub fn note(&mut self, envelope: &Envelope, file: Option<&JobFile>, contents: &mut Contents) {
        let discards =
            file.and_then(|it| it.delete_when_missing_models).unwrap_or(envelope.options.delete_when_missing_models);
        for (name, value) in &mut contents.args {
            let argument = file.and_then(|file| file.argument(name)).and_then(Argument::as_model);
            value.each_tag_mut(&mut |data| {
                let Data::Tag(tag) = data else { return };
                let fails_if_missing = match argument.and_then(|argument| argument.missing) {
                    Some(policy) => matches!(policy, Missing::Fail | Missing::Retry),
                    None => matches!(tag.ids, Ids::One(_)) && !discards,
                };
                if let Some(class) = tag.class.as_ref().filter(|_| self.tagged.len() < MOST_MODELS) {
                    *self.tagged.entry((class.clone(), tag.connection.clone())).or_default() +=
                        u64::from(tag.witness.is_none());
                }
                self.page.push(Noted {
                    job: envelope.name().into(),
                    tag: Tag { relations: Vec::new(), ..Tag::clone(tag) },
                    fails_if_missing,
                    trashed_is_missing: argument.is_some_and(|argument| argument.trashed == Trashed::Missing),
                });
            });
        }
    }

    pub fn look_up(&mut self) {
        for chunk in std::mem::take(&mut self.page).chunks(TAGS_AT_ONCE) {
            let claims: Vec<_> = chunk.iter().map(|noted| Claim { tag: &noted.tag, argument: None }).collect();
            for (noted, rows) in chunk.iter().zip(self.models.redeem(&claims)) {
                let is_gone =
                    |row: &Option<Record>| row.as_ref().is_none_or(|row| row.is_trashed && noted.trashed_is_missing);
                match rows.map(|rows| rows.iter().position(is_gone)) {
                    Ok(None) => {}
                    Ok(Some(index)) => {
                        let tally = if noted.fails_if_missing { &mut self.failing } else { &mut self.forgiven };
                        let (model, ids) = (noted.tag.model_name(), noted.tag.ids.as_slice());
                        tally.add(&noted.job, || format!("{model}:{}", ids[index]));
                    }
                    Err(error) => self.unredeemable.add(noted.tag.model_name(), || format!("{error:#}")),
                }
            }
        }
    }

    pub fn check(mut self, project: &Project, findings: &mut Findings) -> Result<()> {
        for (tally, level, fate) in
            [(&self.failing, Level::Problem, "will fail"), (&self.forgiven, Level::Warning, "allows for that")]
        {
            for Kind { name, count, example } in tally.kinds() {
                let tags = several(count, "tag");
                let message = format!("the row of {tags} in {name} is gone, such as {example}; the job {fate}");
                let command = format!("claimtag queue:clear --queue='*' --model {example}");
                let cure = format!("restore the row, or delete its jobs with `{command}`");
                findings.add(level, "missing-row", message, cure);
            }
        }
        // PHP knows its own models, whatever we make of them.
        let level = if project.laravel.is_some() { Level::Warning } else { Level::Problem };
        for Kind { name, count, example } in self.unredeemable.kinds() {
            let message = format!("{} of {name} cannot be redeemed", several(count, "tag"));
            findings.add(level, "unredeemable-tag", message, example);
        }

        for file in Catalog::scanned(project).found() {
            for argument in file.args.iter().filter_map(Argument::as_model) {
                self.tagged.entry((Name::new(&argument.model), None)).or_default();
            }
        }
        let mut refused = HashSet::default();
        for ((class, database), bare) in &self.tagged {
            let Ok(model) = self.models.model(class, database.as_deref()) else { continue };
            let (name, table, tags) = (&model.name, &model.table.name, several(*bare, "tag"));
            match model.identity() {
                Ok(identity) if identity.is_required && *bare > 0 => {
                    let message = format!("{tags} of {name} cannot tell its row from a later one with the same id");
                    let cure = format!(
                        "queue such jobs with `claimtag dispatch`, or give `{table}` ids that are never reused"
                    );
                    findings.add(Level::Warning, "reused-ids", message, cure);
                }
                Err(error) if is_transient(&error) => return Err(error),
                Err(error) if refused.insert(name.clone()) => {
                    let message =
                        format!("a tag of {name} could redeem the wrong row, so `dispatch` refuses to make one");
                    findings.add(Level::Problem, "reused-ids", message, format!("{error:#}"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
