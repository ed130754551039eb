//! Reads rows with their relations: one query per relation and level, however many parents.

use super::filter::{Filter, Values, kind_of};
use super::record::{any_spelling, canonical, to_data};
use super::{Link, Model, Models, Query, Record, Relation};
use crate::core::db::{Dialect, Param, Row};
use crate::core::payload::{Data, Key, Name};
use crate::core::project::{RelationKind, Shape};
use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use std::sync::Arc;

/// `earlier` is a row of the same query, whose names are cheaper to copy than to read.
fn read_record(model: &Model, row: &dyn Row, earlier: Option<&Record>) -> Record {
    let name = |index: usize| earlier.map_or_else(|| Name::new(row.name(index)), |it| it.fields[index].0.clone());
    let fields = (0..row.width()).map(|index| (name(index), to_data(row.cell(index)))).collect();
    let record = Record { fields, ..Record::default() };
    Record { is_trashed: model.deleted_at.as_ref().is_some_and(|column| *record.get(column) != Data::Null), ..record }
}

/// How to read the rows of one relation, beyond its shape.
#[derive(Default)]
struct Join<'a> {
    pivot: Option<(&'a Link, &'a str)>,
    /// The column that `limit` counts within, where there are several parents.
    partition: Option<String>,
    is_relation: bool,
}

impl Models {
    /// The rows that pass `filter`, with `needed` columns readable whatever the shape.
    pub(super) fn load(&self, model: &Model, shape: &Shape, needed: &[&str], filter: Filter) -> Result<Vec<Record>> {
        self.load_joined(model, shape, needed, filter, Join::default())
    }

    fn note_query(&self, sql: &str, bindings: impl FnOnce() -> Vec<Data>) {
        if let Some(log) = &mut *self.log.borrow_mut() {
            log.push(Query { sql: sql.into(), bindings: bindings() });
        }
    }

    fn load_joined(
        &self,
        model: &Model,
        shape: &Shape,
        needed: &[&str],
        filter: Filter,
        join: Join,
    ) -> Result<Vec<Record>> {
        let relations = shape.with.keys().map(|name| self.relation(model, name)).collect::<Result<Vec<_>>>()?;
        if filter.matches_nothing {
            return Ok(Vec::new());
        }
        let mut columns: Option<Vec<&str>> =
            shape.columns.as_ref().map(|columns| columns.iter().map(String::as_str).collect());
        if let Some(columns) = &mut columns {
            let links = relations.iter().flat_map(|relation| match &relation.link {
                Link::Typed(column) if relation.kind == RelationKind::MorphTo => vec![relation.local.as_str(), column],
                _ => vec![relation.local.as_str()],
            });
            for column in needed.iter().copied().chain(model.deleted_at.as_deref()).chain(links) {
                if !columns.contains(&column) {
                    columns.push(column);
                }
            }
            columns.iter().try_for_each(|column| model.require_column(column))?;
        }
        let sql = select(model, shape, columns.as_deref(), &filter, &join);
        let mut records = self.fetch(model, &sql, &filter.values)?;
        let pivot_columns = if let Some((Link::Pivot { columns, .. }, _)) = join.pivot { &columns[..] } else { &[] };
        for record in &mut records {
            record.fields.truncate(record.fields.len() - usize::from(join.partition.is_some()));
            let pivot = record.fields.split_off(record.fields.len() - pivot_columns.len());
            if let Some(shown) = &shape.columns {
                record.hidden = record.fields.split_off(shown.len());
            }
            if join.pivot.is_some() {
                let fields = pivot_columns.iter().map(Name::new).zip(pivot.into_iter().map(|(_, value)| value));
                record.fields.push(("pivot".into(), Data::Map(fields.collect())));
            }
        }
        for ((name, inner), relation) in shape.with.iter().zip(&relations) {
            let values = self.values_of(model, relation, inner, &records);
            let values = values.with_context(|| format!("the relation {}.{name}", model.name))?;
            for (record, value) in records.iter_mut().zip(values) {
                if let Some(column) = record.fields.iter().position(|(column, _)| column == name) {
                    record.hidden.push(record.fields.remove(column));
                }
                record.fields.push((name.clone(), value));
            }
        }
        Ok(records)
    }

    fn fetch(&self, model: &Model, sql: &str, values: &[Values]) -> Result<Vec<Record>> {
        let texts: Vec<_> = values.iter().map(Values::texts).collect();
        let params = values.iter().zip(&texts).map(|(values, texts)| match (values, &texts[..]) {
            (Values::Ints(list), _) if list.len() == 1 => Param::Int(list[0]),
            (Values::Ints(list), _) => Param::Ints(list),
            (_, [one]) => Param::Text(one),
            (_, list) => Param::Texts(list),
        });
        let mut records: Vec<Record> = Vec::new();
        model.db.query(sql, &Vec::from_iter(params), &mut |row| {
            records.push(read_record(model, row, records.first()));
            Ok(true)
        })?;
        self.note_query(sql, || values.iter().flat_map(Values::to_data).collect());
        Ok(records)
    }

    /// The relation's value for each of `parents`.
    fn values_of(&self, model: &Model, relation: &Relation, shape: &Shape, parents: &[Record]) -> Result<Vec<Data>> {
        let class_of = |parent: &Record| match &relation.link {
            Link::Typed(column) if relation.kind == RelationKind::MorphTo => {
                parent.get(column).as_str().filter(|class| !class.is_empty()).map(Name::new)
            }
            _ => Some(Name::new(&relation.model)),
        };
        let local = &relation.local;
        let is_binary =
            |it: &Record| matches!(it.get(local), Data::Binary(_) | Data::Bytes(_)) && it.key(local).is_none();
        ensure!(!parents.iter().any(is_binary), "`{local}` is binary: link the tables by a number, a uuid or text");
        let links: Vec<_> = parents.iter().map(|parent| class_of(parent).zip(parent.key(&relation.local))).collect();
        let mut wanted: IndexMap<&Name, Vec<Key>> = IndexMap::new();
        let mut seen = HashSet::default();
        for (class, key) in links.iter().flatten().filter(|link| seen.insert(*link)) {
            wanted.entry(class).or_default().push(key.clone());
        }
        let mut found = HashMap::default();
        for (class, keys) in wanted {
            let related = self.related(model, class)?;
            let rows = self.load_related(model, &related, relation, shape, &keys)?;
            let value =
                |mut rows: Vec<Data>| Arc::new(if relation.is_many() { Data::List(rows) } else { rows.swap_remove(0) });
            found.extend(rows.into_iter().map(|(key, rows)| ((class.clone(), key), value(rows))));
        }
        let absent = if relation.is_many() { Data::List(Vec::new()) } else { Data::Null };
        let rows = links.into_iter().map(|link| link.and_then(|(class, key)| found.get(&(class, any_spelling(key)))));
        Ok(rows.map(|rows| rows.map_or(absent.clone(), |rows| Data::Shared(rows.clone()))).collect())
    }

    fn load_related(
        &self,
        parent: &Model,
        related: &Model,
        relation: &Relation,
        shape: &Shape,
        keys: &[Key],
    ) -> Result<HashMap<Key, Vec<Data>>> {
        let dialect = related.db.dialect();
        let remote = relation.remote.as_deref().map_or_else(|| related.single_key(), Ok)?;
        let (mut filter, mut join) = (Filter::new(dialect), Join { is_relation: true, ..Join::default() });
        let link = match &relation.link {
            Link::Pivot { to_parent, .. } => {
                let link = dialect.quote(&format!("pivot_{to_parent}"));
                filter.test(link.clone(), kind_of(&parent.table, &relation.local), keys);
                join.pivot = Some((&relation.link, remote));
                link
            }
            _ => {
                filter.is_in(&related.table, remote, keys);
                dialect.quote(remote)
            }
        };
        if let (Link::Typed(column), false) = (&relation.link, relation.kind == RelationKind::MorphTo) {
            let names: Vec<_> = parent.morph_names().iter().map(|name| Key::Text(name.into())).collect();
            filter.is_in(&related.table, column, &names);
        }
        filter.not_trashed(related);
        shape.filter.iter().for_each(|test| filter.sql(test));
        join.partition = (shape.limit.is_some() && keys.len() > 1).then_some(link);

        let mut rows: HashMap<Key, Vec<Data>> = HashMap::default();
        for record in self.load_joined(related, shape, &[remote], filter, join)? {
            let key = match (&relation.link, keys) {
                // The database's own comparison may ignore case.
                (_, [only]) => Some(only.clone()),
                (Link::Pivot { to_parent, .. }, _) => {
                    record.get("pivot").get(to_parent).and_then(Key::from_data).map(canonical)
                }
                _ => record.key(remote),
            };
            rows.entry(key.map_or(Key::Null, any_spelling)).or_default().push(Data::Map(record.fields));
        }
        Ok(rows)
    }
}

fn select(model: &Model, shape: &Shape, columns: Option<&[&str]>, filter: &Filter, join: &Join) -> String {
    let dialect = model.db.dialect();
    let quote = |name: &str| dialect.quote(name);
    let mut from = quote(&model.table.name);
    let mut list = match columns {
        Some(columns) => columns.iter().map(|column| quote(column)).collect::<Vec<_>>().join(", "),
        None if join.pivot.is_some() || join.partition.is_some() => format!("{from}.*"),
        None => "*".into(),
    };
    if let Some((Link::Pivot { table, columns, to_related, .. }, remote)) = join.pivot {
        // Renamed first, so that a bare name in `where` or `order_by` always means the related table's column.
        let renamed = |column: &str| quote(&format!("pivot_{column}"));
        let pivot: Vec<_> = columns.iter().map(|column| format!("{} as {}", quote(column), renamed(column))).collect();
        let (pivot, table, test) =
            (pivot.join(", "), quote(table), format!("{} = {}", renamed(to_related), quote(remote)));
        from += &format!(" join (select {pivot} from {table}) as claimtag_pivot on {test}");
        list += ", claimtag_pivot.*";
    }
    // Left to itself, only SQLite returns rows in the order in which they were made.
    let needs_order = join.is_relation && (shape.limit.is_some() || dialect != Dialect::Sqlite);
    let terms = shape.order_by.iter().cloned().chain(model.key.iter().filter(|_| needs_order).map(|key| quote(key)));
    let terms = terms.collect::<Vec<_>>().join(", ");
    let order = if terms.is_empty() { String::new() } else { format!(" order by {terms}") };
    let filter = filter.to_sql();
    match (shape.limit, &join.partition) {
        (Some(limit), Some(parent)) => format!(
            "select * from (select {list}, row_number() over (partition by {parent}{order}) as claimtag_rank from {from}{filter}) as ranked \
             where claimtag_rank <= {limit} order by claimtag_rank"
        ),
        (Some(limit), None) => format!("select {list} from {from}{filter}{order} limit {limit}"),
        (None, _) => format!("select {list} from {from}{filter}{order}"),
    }
}
