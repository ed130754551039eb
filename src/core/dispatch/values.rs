//! Checks arguments against the database and turns ids into tags and snapshots, a chunk of jobs per query.

use super::source::{CHUNK_LINES, Line, Source};
use super::{Call, Plan};
use crate::core::model::{Identity, Model, Models, Record, Rows, fingerprint};
use crate::core::payload::{Data, Ids, Key, Name, Tag, Witness};
use crate::core::project::{Argument, ArgumentKind, ScalarType, Shape, Trashed, names};
use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use std::rc::Rc;

/// An argument that is ready for a payload.
#[derive(Clone, Default)]
pub struct Value {
    /// For a snapshot, its columns.
    pub data: Data,
    pub unchanged: Option<Box<IndexMap<Name, String>>>,
}

const FIRST_SNAPSHOTS: usize = 4;
const SNAPSHOT_BYTES: usize = 4 << 20;

/// The arguments of one job or chain, in the order of `Plan::arguments`.
#[derive(Clone)]
pub struct Values {
    pub line: Option<u64>,
    pub values: Vec<Value>,
}

pub struct Resolver<'p> {
    plan: &'p Plan,
    models: &'p Models,
    /// Per argument, once one has needed it.
    lookups: Vec<Option<Rc<Lookup>>>,
    /// For `--each`, whose rows may go while it runs.
    pub skips_missing: bool,
}

struct Lookup {
    model: Rc<Model>,
    shape: Shape,
    relations: Vec<Name>,
    identity: Identity,
}

impl<'p> Resolver<'p> {
    pub fn new(plan: &'p Plan, models: &'p Models) -> Self {
        Self { plan, models, lookups: plan.arguments().map(|_| None).collect(), skips_missing: false }
    }

    /// The values of the next lines, if there are any. A snapshot makes a job as large as a row, whatever the length of
    /// its line, so those are read a few at a time until their size is known.
    pub fn next_chunk(&mut self, source: &mut Source) -> Result<Option<Vec<Values>>> {
        let has_snapshot = self.plan.arguments().any(|(_, it)| matches!(it.kind, ArgumentKind::Snapshot(_)));
        let (mut chunk, mut lines_read, mut bytes) = (None::<Vec<_>>, 0, 1);
        let mut most_lines = if has_snapshot { FIRST_SNAPSHOTS } else { CHUNK_LINES };
        while let Some(lines) = source.next_chunk(most_lines)? {
            lines_read += lines.len();
            let resolved = self.resolve(lines).map_err(|error| source.blame(error))?;
            if !has_snapshot {
                return Ok(Some(resolved));
            }
            bytes += resolved.iter().flat_map(|it| &it.values).map(|value| value.data.bytes()).sum::<usize>();
            chunk.get_or_insert_default().extend(resolved);
            let fitting = SNAPSHOT_BYTES.saturating_sub(bytes) * lines_read / bytes;
            most_lines = fitting.min(lines_read * 8).min(CHUNK_LINES - lines_read);
            if most_lines == 0 {
                break;
            }
        }
        Ok(chunk)
    }

    pub fn resolve(&mut self, mut lines: Vec<Line>) -> Result<Vec<Values>> {
        let count = self.lookups.len();
        let mut resolved: Vec<_> =
            lines.iter().map(|line| Some(Values { line: line.number, values: Vec::with_capacity(count) })).collect();
        for (index, (call, argument)) in self.plan.arguments().enumerate() {
            let place = |line: &Line| match line.number {
                Some(number) => format!("line {number}, column `{}`", argument.name),
                None => format!("the argument `{}`", argument.name),
            };
            let mut column = Vec::with_capacity(lines.len());
            for line in &mut lines {
                let value =
                    line.values.get_mut(index).and_then(Option::take).or_else(|| call.fallback(argument).cloned());
                column.push(value.ok_or_else(|| match line.number {
                    Some(_) => anyhow!("{}: there is no value, and the argument has no default", place(line)),
                    None => {
                        anyhow!("{} needs the argument `{}`: add `{}=...`", call.job.name, argument.name, argument.name)
                    }
                })?);
            }
            let values = match argument.kind {
                ArgumentKind::Scalar(_) => column.into_iter().map(|data| Ok(Value { data, unchanged: None })).collect(),
                _ => self.look_up(index, call, argument, &column)?,
            };
            for ((value, slot), line) in values.into_iter().zip(&mut resolved).zip(&lines) {
                match (value, slot.as_mut()) {
                    (_, None) => {}
                    (Ok(value), Some(slot)) => slot.values.push(value),
                    (Err(_), _) if self.skips_missing && call.fallback(argument).is_none() => *slot = None,
                    (Err(error), _) => return Err(error.context(place(line))),
                }
            }
        }
        Ok(resolved.into_iter().flatten().collect())
    }

    fn look_up(
        &mut self,
        index: usize,
        call: &Call,
        argument: &Argument,
        column: &[Data],
    ) -> Result<Vec<Result<Value>>> {
        let is_collection = argument.as_model().is_some_and(|model| model.is_collection);
        let parse = |data: &Data| (*data != Data::Null).then(|| Ids::parse(data, is_collection)).transpose();
        let mut ids: Vec<_> = column.iter().map(parse).collect();
        let has_point = |key: &Key| matches!(key, Key::Text(text) if text.contains('.'));
        if ids.iter().flatten().flatten().flat_map(Ids::as_slice).any(has_point)
            && self.lookup(index, call, argument).is_ok_and(|lookup| lookup.model.has_integer_key())
        {
            // Spreadsheets and pandas write `15.0`.
            for key in ids.iter_mut().flatten().flatten().flat_map(Ids::as_mut_slice).filter(|key| has_point(key)) {
                if let Ok(Data::Int(number)) = ScalarType::Int.parse(&key.to_string()) {
                    *key = Key::Int(number);
                }
            }
        }
        let wanted: Vec<_> = ids.iter().flatten().flatten().filter(|ids| !ids.as_slice().is_empty()).collect();
        let (lookup, rows) = match wanted.is_empty() {
            true => (None, Vec::new()),
            false => {
                let lookup =
                    self.lookup(index, call, argument).with_context(|| format!("the argument `{}`", argument.name))?;
                let unchanged = argument.as_model().map_or(&[][..], |model| &model.unchanged);
                let needed = [unchanged, &lookup.identity.columns].concat();
                let found = wanted.iter().zip(self.models.find(&lookup.model, &lookup.shape, &needed, &wanted)?);
                let rows = found
                    .map(|(ids, rows)| Ok((lookup.identity.witness(&lookup.model, ids.as_slice(), &rows)?, rows)))
                    .collect::<Result<_>>()?;
                (Some(lookup), rows)
            }
        };
        let mut rows = rows.into_iter();
        let value = |ids: Result<Option<Ids>>| match (ids?, &lookup) {
            (Some(ids), Some(lookup)) if !ids.as_slice().is_empty() => {
                lookup.value(argument, ids, rows.next().unwrap_or_default())
            }
            (Some(ids), _) => Ok(Value { data: Data::Tag(Tag::new("", ids, Vec::new(), "").into()), unchanged: None }),
            (None, _) => Ok(Value::default()),
        };
        Ok(ids.into_iter().map(value).collect())
    }

    fn lookup(&mut self, index: usize, call: &Call, argument: &Argument) -> Result<Rc<Lookup>> {
        if let Some(lookup) = &self.lookups[index] {
            return Ok(lookup.clone());
        }
        let model = self.models.model(argument.model_name().unwrap_or_default(), None)?;
        let (full, shape) = match &argument.kind {
            ArgumentKind::Model(declared) => {
                let flagged =
                    call.with.iter().find(|(name, _)| *name == argument.name).filter(|_| !declared.without_relations);
                let no_columns = Shape { columns: Some(Vec::new()), ..Shape::default() };
                (flagged.map_or(&*declared.shape, |(_, shape)| shape), no_columns)
            }
            ArgumentKind::Snapshot(snapshot) => (&*snapshot.shape, Shape::clone(&snapshot.shape)),
            ArgumentKind::Scalar(_) => bail!("it is not a model"),
        };
        self.models.check_shape(&model, full)?;
        let columns: Vec<_> =
            full.columns.clone().unwrap_or_else(|| model.table.column_names().map(String::from).collect());
        for other in call.job.args.iter().filter(|other| matches!(other.kind, ArgumentKind::Scalar(_))) {
            let variable = names::variable(&other.name);
            let is_single = argument.as_model().is_none_or(|model| !model.is_collection);
            let collides = |column: &&String| names::variable(&format!("{}_{column}", argument.name)) == variable;
            if is_single && let Some(column) = columns.iter().find(collides) {
                let (name, cure) = (&other.name, "rename that argument");
                bail!("its column `{column}` and the argument `{name}` would both set ARG_{variable}: {cure}");
            }
        }
        let identity = if argument.as_model().is_some() { model.identity()? } else { Identity::default() };
        let lookup = Rc::new(Lookup { model, shape, relations: full.relation_names(), identity });
        Ok(self.lookups[index].insert(lookup).clone())
    }
}

impl Lookup {
    fn value(&self, argument: &Argument, mut ids: Ids, (witness, mut rows): (Option<Witness>, Rows)) -> Result<Value> {
        let (model, declared) = (&self.model, argument.as_model());
        for (key, row) in ids.as_mut_slice().iter_mut().zip(&rows) {
            let Some(row) = row else {
                bail!("there is no {} `{key}` in the table `{}`: check the id", model.name, model.table.name)
            };
            let refuses_trashed = declared.is_some_and(|declared| declared.trashed == Trashed::Missing);
            if row.is_trashed && refuses_trashed {
                bail!("{} `{key}` is trashed, which this argument counts as missing: restore it first", model.name);
            }
            // The tag holds the key as the table does: a number for a number, text for text.
            if let [column] = &model.key[..] {
                *key = model.require_usable_key(column, row.get(column))?;
            }
        }
        let Some(declared) = declared else {
            let data = rows.pop().flatten().map(Record::into_data).unwrap_or_default();
            return Ok(Value { data, unchanged: None });
        };
        let hashes =
            || declared.unchanged.iter().map(|column| (Name::new(column), fingerprint(&rows, column))).collect();
        let tag = Tag { witness, ..Tag::new(&model.class, ids, self.relations.clone(), &model.database) };
        let unchanged = (!declared.unchanged.is_empty()).then(|| Box::new(hashes()));
        Ok(Value { data: Data::Tag(tag.into()), unchanged })
    }
}
