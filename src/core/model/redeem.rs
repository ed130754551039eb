//! Redeems tags for rows.

use super::filter::Filter;
use super::identity::drop_successors;
use super::record::{any_spelling, as_uuid, canonical, to_data};
use super::{Model, Models, Record, Rows};
use crate::core::db::{Access, Db, Dialect, Transient, is_transient};
use crate::core::payload::{Ids, Key, Tag};
use crate::core::project::{ModelArgument, Shape};
use anyhow::{Context, Result, anyhow, bail};
use foldhash::HashMap;
use std::borrow::Cow;

/// SQLite refuses an expression that is a thousand terms deep.
const PIVOTS_AT_ONCE: usize = 900;

/// A tag, and what the job file says of the argument that holds it.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub tag: &'a Tag,
    pub argument: Option<&'a ModelArgument>,
}

impl Claim<'_> {
    fn reads_like(&self, other: &Self) -> bool {
        let (a, b) = (self.tag, other.tag);
        (&a.class, &a.connection, a.relations_to_load()) == (&b.class, &b.connection, b.relations_to_load())
            && self.identity() == other.identity()
            && self.argument.map(std::ptr::from_ref) == other.argument.map(std::ptr::from_ref)
    }

    fn identity(&self) -> &[String] {
        self.tag.witness.as_ref().map_or(&[], |witness| &witness.columns)
    }

    fn shape(&self) -> Result<Cow<'_, Shape>> {
        let mut shape = self.argument.map_or_else(Cow::default, |argument| Cow::Borrowed(&*argument.shape));
        if !self.argument.is_some_and(|argument| argument.without_relations) {
            for path in self.tag.relations_to_load() {
                shape.to_mut().relation(path)?;
            }
        }
        Ok(shape)
    }
}

impl Models {
    /// Redeems all of `claims` in one view of each database. Those that read alike share their queries.
    pub fn redeem(&self, claims: &[Claim]) -> Vec<Result<Rows>> {
        let mut views: Vec<Db> = Vec::new();
        let results = match claims {
            [claim] => {
                vec![self.redeem_group(*claim, &[claim.tag], true, &mut views).map(|mut rows| rows.swap_remove(0))]
            }
            _ => self.redeem_in_groups(claims, &mut views),
        };
        views.iter().for_each(|db| db.rollback());
        results
    }

    fn redeem_in_groups(&self, claims: &[Claim], views: &mut Vec<Db>) -> Vec<Result<Rows>> {
        let mut results: Vec<Option<Result<Rows>>> = claims.iter().map(|_| None).collect();
        for first in 0..claims.len() {
            if results[first].is_some() {
                continue;
            }
            let group: Vec<_> = (first..claims.len())
                .filter(|&index| results[index].is_none() && claims[index].reads_like(&claims[first]))
                .collect();
            let wanted: Vec<_> = group.iter().map(|&index| claims[index].tag).collect();
            match self.redeem_group(claims[first], &wanted, group.len() == claims.len(), views) {
                Ok(rows) => group.iter().zip(rows).for_each(|(&index, rows)| results[index] = Some(Ok(rows))),
                Err(error) => {
                    let text = format!("{error:#}");
                    let copy = || if is_transient(&error) { Transient(text.clone()).into() } else { anyhow!("{text}") };
                    group.iter().for_each(|&index| results[index] = Some(Err(copy())));
                }
            }
        }
        results.into_iter().flatten().collect()
    }

    fn redeem_group(&self, claim: Claim, tags: &[&Tag], is_only: bool, views: &mut Vec<Db>) -> Result<Vec<Rows>> {
        self.read_group(claim, tags, is_only, views).inspect_err(|_| {
            // An error may have spoiled the transaction, or have come from a schema that has since changed.
            views.drain(..).for_each(|db| db.rollback());
            self.schemas.borrow().iter().for_each(|(_, schema)| schema.forget());
        })
    }

    fn read_group(&self, claim: Claim, tags: &[&Tag], is_only_group: bool, views: &mut Vec<Db>) -> Result<Vec<Rows>> {
        let wanted: Vec<_> = tags.iter().map(|tag| &tag.ids).collect();
        if wanted.iter().all(|ids| ids.as_slice().is_empty()) {
            return Ok(vec![Vec::new(); wanted.len()]);
        }
        let Some(class) = &claim.tag.class else { bail!("a tag has ids but names no model") };
        let (shape, connection) = (claim.shape()?, claim.tag.connection.as_deref());
        let db = &self.schema_of(class, connection)?.db;
        // One query is its own view; but on SQLite a transaction also saves taking the read lock twice.
        let needs_no_view = is_only_group && shape.with.is_empty() && db.dialect() != Dialect::Sqlite;
        if !db.in_transaction() && !needs_no_view {
            db.begin(Access::Read)?;
            views.push(db.clone());
        }
        let model = self.model(class, connection)?;
        // `identity = false` also frees the jobs that are already queued, as after a change to those columns.
        let identity = if model.settings.identity.as_ref().is_some_and(Vec::is_empty) { &[] } else { claim.identity() };
        let unchanged = claim.argument.map_or(&[][..], |argument| &argument.unchanged);
        let mut found = self.find(&model, &shape, &[unchanged, identity].concat(), &wanted)?;
        if !identity.is_empty() {
            identity.iter().try_for_each(|column| model.require_column(column))?;
            tags.iter().zip(&mut found).for_each(|(tag, rows)| drop_successors(tag, rows));
        }
        Ok(found)
    }

    /// The rows of each of `wanted`, soft-deleted or not, with the `needed` columns readable.
    pub fn find(&self, model: &Model, shape: &Shape, needed: &[String], wanted: &[&Ids]) -> Result<Vec<Rows>> {
        // A pivot that Laravel loaded without its `id` column goes by its two links, even if the table has one.
        let names_pivots =
            |ids: &&Ids| model.key.len() != 1 || ids.as_slice().iter().any(|id| pivot_id(model, id).is_some());
        if wanted.iter().any(names_pivots) {
            let rows_of = |ids: &&Ids| match names_pivots(ids) {
                true => self.find_pivots(model, shape, needed, ids.as_slice()),
                false => Ok(self.find(model, shape, needed, &[ids])?.swap_remove(0)),
            };
            return wanted.iter().map(rows_of).collect();
        }
        let key_column = model.single_key()?;
        let needed: Vec<_> = needed.iter().map(String::as_str).chain([key_column]).collect();
        let load = |keys: &[Key]| {
            let mut filter = Filter::new(model.db.dialect());
            filter.is_in(&model.table, key_column, keys);
            self.load(model, shape, &needed, filter)
        };
        // The database may match text that differs in case, so only it can say that a row is missing.
        let load_one = |key: &Key| -> Result<Rows> {
            let key = canonical(key.clone());
            let records = load(std::slice::from_ref(&key))?;
            Ok(vec![records.into_iter().min_by_key(|record| record.key(key_column).as_ref() != Some(&key))])
        };
        if let [Ids::One(key)] = wanted {
            return Ok(vec![load_one(key)?]);
        }
        let mut keys: Vec<_> = wanted.iter().flat_map(|ids| ids.as_slice()).cloned().map(canonical).collect();
        let mut uses: HashMap<Key, usize> = HashMap::default();
        keys.retain(|key| *uses.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1) == 1);
        let (mut found, mut spelled_otherwise, is_pivot) = (HashMap::default(), HashMap::default(), model.is_pivot());
        for (position, mut record) in load(&keys)?.into_iter().enumerate() {
            record.position = is_pivot.then_some(position);
            let Some(key) = record.key(key_column) else { continue };
            if as_uuid(&key).is_some() {
                spelled_otherwise.insert(any_spelling(key.clone()), key.clone());
            }
            found.insert(key, record);
        }
        let mut take = |key: &Key| {
            let key = canonical(key.clone());
            let left = uses.get_mut(&key)?;
            *left -= 1;
            match found.get(&key) {
                // The last to ask takes the row, unless another spelling may still ask for it.
                Some(_) if *left == 0 && spelled_otherwise.is_empty() => found.remove(&key),
                record => record.or_else(|| found.get(spelled_otherwise.get(&any_spelling(key))?)).cloned(),
            }
        };
        let rows_of = |ids: &&Ids| match (ids, ids.as_slice().iter().map(&mut take).collect::<Rows>()) {
            (Ids::One(key @ Key::Text(_)), rows) if rows[0].is_none() => load_one(key),
            (_, rows) => Ok(rows),
        };
        wanted.iter().map(rows_of).collect()
    }

    fn find_pivots(&self, model: &Model, shape: &Shape, needed: &[String], ids: &[Key]) -> Result<Rows> {
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for id in ids {
            match pivot_id(model, id) {
                Some((names, keys)) if values.is_empty() || names == columns => {
                    columns = names;
                    values.push(keys);
                }
                _ => {
                    let problem = format!("`{id}` is not a pivot's id, which reads like `post_id:2:tag_id:2`");
                    model.single_key().context(problem.clone())?;
                    bail!(problem)
                }
            }
        }
        let needed: Vec<_> = needed.iter().map(String::as_str).chain(columns.iter().copied()).collect();
        let mut found = HashMap::default();
        for chunk in values.chunks(PIVOTS_AT_ONCE) {
            let mut filter = Filter::new(model.db.dialect());
            filter.is_one_of(&model.table, &columns, chunk);
            for record in self.load(model, shape, &needed, filter)? {
                let id: Vec<_> =
                    columns.iter().map(|column| record.key(column).map_or(Key::Null, any_spelling)).collect();
                let position = Some(found.len());
                found.entry(id).or_insert(Record { position, ..record });
            }
        }
        Ok(values.into_iter().map(|id| found.get(&Vec::from_iter(id.into_iter().map(any_spelling))).cloned()).collect())
    }

    /// Streams the ids of the rows that are not soft-deleted and pass `test`, in the key's order.
    pub fn each_id(&self, model: &Model, test: Option<&str>, mut each: impl FnMut(Key) -> Result<()>) -> Result<()> {
        let dialect = model.db.dialect();
        if model.key.is_empty() {
            model.single_key()?;
        }
        let mut filter = Filter::new(dialect);
        filter.not_trashed(model);
        test.iter().for_each(|test| filter.sql(test));
        let key = model.key.iter().map(|column| dialect.quote(column)).collect::<Vec<_>>().join(", ");
        let sql = format!("select {key} from {}{} order by {key}", dialect.quote(&model.table.name), filter.to_sql());
        model.db.query(&sql, &[], &mut |row| {
            let key_at =
                |(index, column): (usize, &String)| model.require_usable_key(column, &to_data(row.cell(index)));
            let id = match &model.key.iter().enumerate().map(key_at).collect::<Result<Vec<_>>>()?[..] {
                [key] => key.to_string(),
                keys => {
                    Vec::from_iter(model.key.iter().zip(keys).map(|(column, key)| format!("{column}:{key}"))).join(":")
                }
            };
            each(Key::Text(id.into())).map(|()| true)
        })
    }
}

/// The columns and values of an id such as `post_id:2:tag_id:2`.
fn pivot_id<'k>(model: &Model, id: &'k Key) -> Option<(Vec<&'k str>, Vec<Key>)> {
    let Key::Text(text) = id else { return None };
    let parts: Vec<_> = text.split(':').collect();
    let (pairs @ [_, _, ..], []) = parts.as_chunks() else { return None };
    let pair = |[column, value]: &[&'k str; 2]| {
        model.table.has(column).then(|| (*column, canonical(Key::Text((*value).into()))))
    };
    pairs.iter().map(pair).collect()
}
