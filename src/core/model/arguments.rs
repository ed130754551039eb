//! Turns a job's arguments into what its handler sees: defaults filled in, and tags replaced by rows.

use super::{Claim, Models, Record, Rows, in_order};
use crate::core::payload::{Data, Extras, Fields, Ids, Key, Name, Tag};
use crate::core::project::{Argument, ArgumentKind, JobFile, Missing, ModelArgument, Trashed};
use anyhow::{Context, Result, bail};
use xxhash_rust::xxh3::Xxh3Default;

/// One job whose tags are to be redeemed in place.
pub struct Wanted<'a> {
    pub job: &'a JobFile,
    pub args: &'a mut Fields,
    pub context: &'a mut Fields,
    pub extras: &'a Extras,
    pub delete_when_missing: bool,
    /// Hand over whatever is there, for the `failed` command.
    pub is_lenient: bool,
}

/// What redeeming found besides rows: per argument, a model's name and ids.
#[derive(Debug, Default)]
pub struct Redeemed {
    pub trashed: Vec<(Name, Name, Vec<Key>)>,
    pub missing: Vec<(Name, Name, Vec<Key>)>,
}

/// Why a job cannot be handed over.
#[derive(Debug)]
pub enum Refusal {
    Missing { class: String, rows: String, is_trashed: bool, policy: Missing },
    Changed(String),
    Error(anyhow::Error),
}

/// Fills in defaults and, where a payload gives a bare id for a model, makes it a tag. `is_plain` says that the
/// payload is plain JSON, whose values are held to the declared types.
pub fn conform(args: &mut Fields, job: &JobFile, is_plain: bool) -> Result<()> {
    for argument in &job.args {
        let name = &argument.name;
        let (index, is_typed) = match (args.iter().position(|(given, _)| given == name), &argument.default) {
            (Some(index), _) => (index, is_plain),
            (None, Some(default)) => {
                args.push((name.clone(), default.clone()));
                (args.len() - 1, false)
            }
            (None, None) => {
                bail!("the payload lacks the argument `{name}`: give it a `default` in {}", JobFile::path_of(&job.name))
            }
        };
        conform_value(&mut args[index].1, argument, is_typed).with_context(|| format!("the argument `{name}`"))?;
    }
    Ok(())
}

fn conform_value(value: &mut Data, argument: &Argument, is_typed: bool) -> Result<()> {
    match (&argument.kind, &*value) {
        (_, Data::Null) if is_typed && argument.default != Some(Data::Null) => match &argument.default {
            Some(default) => {
                *value = default.clone();
                conform_value(value, argument, false)?;
            }
            None if argument.as_model().is_some() => bail!("null is not an id: set `optional = true` to allow it"),
            None => {}
        },
        (_, Data::Null | Data::Tag(_)) => {}
        (ArgumentKind::Scalar(scalar), _) if is_typed => *value = scalar.accept(std::mem::take(value))?,
        (ArgumentKind::Snapshot(_), given) if is_typed && given.is_scalar() => {
            bail!("a snapshot is taken at dispatch: give an object of its columns, not an id")
        }
        (ArgumentKind::Model(_), Data::Map(_)) if !is_typed => {}
        (ArgumentKind::Model(model), given) => {
            let ids = Ids::parse(given, model.is_collection)?;
            *value = Data::Tag(Tag { connection: None, ..Tag::new(&model.model, ids, Vec::new(), "") }.into());
        }
        _ => {}
    }
    Ok(())
}

/// A hash of a column over these rows, so that a payload can detect a change without holding the value.
pub fn fingerprint(rows: &[Option<Record>], column: &str) -> String {
    let mut hash = Xxh3Default::new();
    for row in rows {
        hash.update(row.as_ref().map(|row| row.get(column).to_json()).unwrap_or_default().as_bytes());
        hash.update(b"\n");
    }
    format!("{:016x}", hash.digest())
}

/// Where a tag stands in a job.
struct Place<'a> {
    job: usize,
    name: &'a Name,
    argument: Option<&'a ModelArgument>,
    extras: &'a Extras,
    delete_when_missing: bool,
    is_lenient: bool,
    is_context: bool,
    value: &'a mut Data,
}

impl Place<'_> {
    fn claim(&self) -> Option<Claim<'_>> {
        let Data::Tag(tag) = &*self.value else { return None };
        Some(Claim { tag, argument: self.argument })
    }
}

impl Models {
    pub fn redeem_jobs(&self, jobs: &mut [Wanted]) -> Vec<Result<Redeemed, Refusal>> {
        let mut results: Vec<_> = jobs.iter().map(|_| Ok(Redeemed::default())).collect();
        let mut places = Vec::with_capacity(jobs.len());
        for (index, job) in jobs.iter_mut().enumerate() {
            let Wanted { extras, delete_when_missing, is_lenient, .. } = *job;
            let context = job.context.iter_mut().map(|field| (field, true));
            let fields = job.args.iter_mut().map(|field| (field, false)).chain(context);
            for ((name, value), is_context) in fields {
                let is_own_tag = !is_context && matches!(value, Data::Tag(_));
                let argument = job.job.argument(name).and_then(Argument::as_model).filter(|_| is_own_tag);
                let name = &*name;
                value.each_tag_mut(&mut |value| {
                    places.push(Place {
                        job: index,
                        name,
                        argument,
                        extras,
                        delete_when_missing,
                        is_lenient,
                        is_context,
                        value,
                    })
                });
            }
        }
        let claims: Vec<_> = places.iter().filter_map(Place::claim).collect();
        let found = self.redeem(&claims);
        for (place, rows) in places.into_iter().zip(found) {
            let Place { extras, delete_when_missing, is_lenient, .. } = place;
            let Ok(redeemed) = &mut results[place.job] else { continue };
            let Data::Tag(tag) = std::mem::take(place.value) else { continue };
            let policy = match (place.argument.and_then(|argument| argument.missing), &tag.ids) {
                _ if is_lenient || place.is_context => Missing::Null,
                (Some(policy), _) => policy,
                (None, Ids::Many(_)) => Missing::Skip,
                (None, Ids::One(_)) if delete_when_missing => Missing::Discard,
                (None, Ids::One(_)) => Missing::Fail,
            };
            let outcome = rows.map_err(Refusal::Error).and_then(|mut rows| {
                self.sort_out(&place, &tag, &mut rows, policy, redeemed)?;
                if !is_lenient {
                    check_unchanged(&place, &tag, &rows, extras)?;
                }
                Ok(rows)
            });
            match outcome {
                Ok(rows) => *place.value = to_value(&tag, rows, policy),
                Err(_) if is_lenient => {}
                Err(refusal) => results[place.job] = Err(refusal),
            }
        }
        results
    }

    /// Notes the trashed and the missing, and refuses the job if the policy says so.
    fn sort_out(
        &self,
        place: &Place,
        tag: &Tag,
        rows: &mut Rows,
        policy: Missing,
        redeemed: &mut Redeemed,
    ) -> Result<(), Refusal> {
        let (mut trashed, mut missing, mut is_trashed) = (Vec::new(), Vec::new(), false);
        for (key, row) in tag.ids.as_slice().iter().zip(rows) {
            if row.as_ref().is_some_and(|row| row.is_trashed) {
                match place.argument.map(|argument| argument.trashed).unwrap_or_default() {
                    Trashed::Restore => trashed.push(key.clone()),
                    Trashed::Missing => (*row, is_trashed) = (None, true),
                }
            }
            if row.is_none() {
                missing.push(key.clone());
            }
        }
        if trashed.is_empty() && missing.is_empty() || place.is_context {
            return Ok(());
        }
        let model =
            self.model(tag.class.as_deref().unwrap_or_default(), tag.connection.as_deref()).map_err(Refusal::Error)?;
        if !missing.is_empty() && !matches!(policy, Missing::Null | Missing::Skip) {
            let (class, rows) = (model.class.clone(), Tag::describe(&model.name, &missing));
            return Err(Refusal::Missing { class, rows, is_trashed, policy });
        }
        for (list, keys) in [(&mut redeemed.trashed, trashed), (&mut redeemed.missing, missing)] {
            match list.iter_mut().find(|(name, ..)| name == place.name) {
                Some((.., known)) => known.extend(keys),
                None if !keys.is_empty() => list.push((place.name.clone(), Name::new(&model.name), keys)),
                None => {}
            }
        }
        Ok(())
    }
}

fn check_unchanged(place: &Place, tag: &Tag, rows: &Rows, extras: &Extras) -> Result<(), Refusal> {
    if rows.iter().all(Option::is_none) {
        return Ok(());
    }
    for column in place.argument.iter().flat_map(|argument| &argument.unchanged) {
        let what = Tag::describe(tag.model_name(), tag.ids.as_slice());
        let cure = "only `claimtag dispatch` records it, so dispatch the job again or remove it from `unchanged`";
        let problem = match extras.unchanged.get(place.name).and_then(|columns| columns.get(column.as_str())) {
            Some(then) if *then == fingerprint(rows, column) => continue,
            Some(_) => format!("the column `{column}` of {what} has changed since the job was dispatched"),
            None => format!("the payload does not say what the column `{column}` of {what} was at dispatch: {cure}"),
        };
        return Err(Refusal::Changed(problem));
    }
    Ok(())
}

fn to_value(tag: &Tag, rows: Rows, policy: Missing) -> Data {
    let rows = in_order(rows).into_iter().filter(|row| row.is_some() || policy != Missing::Skip);
    let mut values = rows.map(|row| row.map_or(Data::Null, Record::into_data));
    match tag.ids {
        Ids::One(_) => values.next().unwrap_or_default(),
        Ids::Many(_) => Data::List(values.collect()),
    }
}
