//! Works out how a relation joins, from its settings or else from its name, the columns and the foreign keys.

use super::inflect::{singular, snake, studly};
use super::schema::{Schema, require_column, section};
use super::{Link, Model, Models, Relation};
use crate::core::db::{ForeignKey, Table};
use crate::core::payload::base_name;
use crate::core::project::{CONFIG_FILE, RelationConfig, RelationKind, Shape};
use anyhow::{Context, Result, anyhow, bail};
use std::rc::Rc;

impl Models {
    pub fn relation(&self, parent: &Model, name: &str) -> Result<Rc<Relation>> {
        if let Some(relation) = parent.relations.borrow().get(name) {
            return Ok(relation.clone());
        }
        let relation = Rc::new(match parent.settings.relations.get(name) {
            Some(settings) => self
                .configured(parent, name, settings)
                .with_context(|| format!("the relation {}.{name} in {CONFIG_FILE}", parent.name))?,
            None => self.inferred(parent, name)?,
        });
        parent.relations.borrow_mut().insert(name.into(), relation.clone());
        Ok(relation)
    }

    /// Checks every column and relation of a shape against the schema, without reading a row.
    pub fn check_shape(&self, model: &Model, shape: &Shape) -> Result<()> {
        shape.columns.iter().flatten().try_for_each(|column| model.require_column(column))?;
        for (name, inner) in &shape.with {
            let relation = self.relation(model, name)?;
            if relation.kind != RelationKind::MorphTo {
                self.check_shape(&*self.related(model, &relation.model)?, inner)?;
            }
        }
        Ok(())
    }

    fn configured(&self, parent: &Model, name: &str, settings: &RelationConfig) -> Result<Relation> {
        use RelationKind::*;
        let (kind, model) = settings.kind();
        let column = |table: &Table, given: &Option<String>, usual: String| {
            require_column(table, given.as_ref().unwrap_or(&usual)).map(String::from)
        };
        let morph_columns = |table: &Table, stem: &str| -> Result<_> {
            let stem = settings.name.as_deref().unwrap_or(stem);
            let type_column = column(table, &settings.type_column, format!("{stem}_type"))?;
            Ok((type_column, column(table, &settings.id_column, format!("{stem}_id"))?))
        };
        if kind == MorphTo {
            let (type_column, local) =
                morph_columns(&parent.table, &snake(if model.is_empty() { name } else { model }))?;
            let remote = settings.owner_key.clone();
            return Ok(Relation { kind, model: String::new(), local, remote, link: Link::Typed(type_column) });
        }
        let related = self.related(parent, model)?;
        let owner_key =
            settings.owner_key.as_ref().map(|key| require_column(&related.table, key).map(String::from)).transpose()?;
        let local_key = || settings.local_key.clone().map_or_else(|| parent.single_key().map(String::from), Ok);
        let (local, remote, link) = match kind {
            BelongsTo => {
                let usual = format!("{}_{}", snake(name), related.single_key().unwrap_or("id"));
                (column(&parent.table, &settings.foreign_key, usual)?, owner_key, Link::Direct)
            }
            HasOne | HasMany => {
                (local_key()?, Some(column(&related.table, &settings.foreign_key, foreign_key(parent))?), Link::Direct)
            }
            MorphOne | MorphMany => {
                let stem = match &morph_stems(&related.table)[..] {
                    [only] => only.to_string(),
                    _ => "NAME".into(),
                };
                let (type_column, id_column) = morph_columns(&related.table, &stem)?;
                (local_key()?, Some(id_column), Link::Typed(type_column))
            }
            _ => {
                let name = settings.pivot_table.clone().unwrap_or_else(|| pivot_name(&stem(parent), &stem(&related)));
                let pivot = self.schema_of(model, Some(&related.database))?.table(&name)?;
                let pivot = pivot.ok_or_else(|| anyhow!("there is no table `{name}`: set `pivot_table`"))?;
                let to_parent = column(&pivot, &settings.foreign_key, foreign_key(parent))?;
                let (local, to_related) = (local_key()?, column(&pivot, &settings.related_key, foreign_key(&related))?);
                (local, owner_key, pivot_link(&pivot, to_parent, to_related))
            }
        };
        parent.require_column(&local)?;
        Ok(Relation { kind, model: model.into(), local, remote, link })
    }

    fn inferred(&self, parent: &Model, name: &str) -> Result<Relation> {
        let schema = self.schema_of(&parent.class, Some(&parent.database))?;
        let inference = Inference { models: self, schema: &schema, parent, name: snake(name) };
        let mut found = match inference.owner()? {
            Some(relation) => vec![relation],
            None => inference.dependants()?,
        };
        let (model, section) = (&parent.name, section(&parent.name));
        let line = |setting: String| format!("`relations.{name} = {setting}`");
        match found.len() {
            1 => Ok(found.remove(0)),
            0 => bail!(
                "cannot tell what the relation `{name}` of {model} is: under `{section}` in {CONFIG_FILE}, add a line such as {}",
                line("{ belongs_to = \"MODEL\", foreign_key = \"COLUMN\" }".into())
            ),
            _ => bail!(
                "the relation `{name}` of {model} is ambiguous: under `{section}` in {CONFIG_FILE}, add {}",
                found.iter().map(|relation| line(relation.setting())).collect::<Vec<_>>().join(" or ")
            ),
        }
    }
}

struct Inference<'a> {
    models: &'a Models,
    schema: &'a Schema,
    parent: &'a Model,
    /// The relation's, in snake case.
    name: String,
}

impl Inference<'_> {
    fn model_of(&self, table: &str) -> String {
        let table = self.schema.without_prefix(table);
        let configured =
            self.models.project.config.models.iter().find(|(_, settings)| settings.table.as_deref() == Some(table));
        configured.map_or_else(|| studly(&singular(table)), |(name, _)| name.clone())
    }

    /// The table of things called `singular`, by its settings or by convention.
    fn table_of(&self, singular: &str) -> Result<Option<Rc<Table>>> {
        match self.models.project.config.models.get(&studly(singular)).and_then(|settings| settings.table.as_deref()) {
            Some(table) => self.schema.table(table),
            None => self.schema.plural_table(singular),
        }
    }

    /// A relation whose key is a column of the parent.
    fn owner(&self) -> Result<Option<Relation>> {
        let (table, name) = (&self.parent.table, &self.name);
        let relation = |kind, model, local, remote, link| Ok(Some(Relation { kind, model, local, remote, link }));
        let (id, type_column) = (format!("{name}_id"), format!("{name}_type"));
        let is_named = |key: &&ForeignKey| {
            key.column == id
                || Some(key.column.as_str()) == key.references.as_ref().map(|to| format!("{name}_{to}")).as_deref()
        };
        if let Some(key) = table.foreign_keys.iter().find(is_named) {
            let model = self.model_of(&key.table);
            return relation(RelationKind::BelongsTo, model, key.column.clone(), key.references.clone(), Link::Direct);
        }
        if table.has(&id) && table.has(&type_column) {
            return relation(RelationKind::MorphTo, String::new(), id, None, Link::Typed(type_column));
        }
        let model = match self.table_of(name)? {
            Some(_) => self.models.related(self.parent, &studly(name))?,
            None if name == "parent" => self.models.related(self.parent, &self.parent.class)?,
            None => return Ok(None),
        };
        let columns = [format!("{name}_{}", model.single_key().unwrap_or("id")), id];
        match columns.into_iter().find(|column| table.has(column)) {
            Some(column) => relation(RelationKind::BelongsTo, model.class.clone(), column, None, Link::Direct),
            None => Ok(None),
        }
    }

    /// Every reading of the name as rows that point at the parent.
    fn dependants(&self) -> Result<Vec<Relation>> {
        use RelationKind::*;
        let (parent, one) = (self.parent, singular(&self.name));
        let Ok(key) = parent.single_key() else { return Ok(Vec::new()) };
        // A word such as `feedback` does not say whether there is one or many.
        let counts: &[bool] = match (one != self.name, super::inflect::plural(&one) == self.name) {
            (true, _) => &[true],
            (false, true) => &[true, false],
            (false, false) => &[false],
        };
        let mut found = Vec::new();
        let mut add = |kinds: [RelationKind; 2], model: &str, local: &str, remote: &str, link: Link| {
            for &is_many in counts {
                let (kind, remote) = (kinds[usize::from(is_many)], Some(remote.into()));
                found.push(Relation { kind, model: model.into(), local: local.into(), remote, link: link.clone() });
            }
        };
        let (mut pivot_relation, usual_key) = (None, foreign_key(parent));
        for thing in [one.clone(), format!("{}_{one}", stem(parent))] {
            let Some(table) = self.table_of(&thing)? else { continue };
            let model = studly(&thing);
            let declared: Vec<_> = table.foreign_keys.iter().filter(|it| it.table == parent.table.name).collect();
            let usual_is_free = table.has(&usual_key) && table.foreign_keys.iter().all(|it| it.column != usual_key);
            if usual_is_free {
                add([HasOne, HasMany], &model, key, &usual_key, Link::Direct);
            } else {
                let has_usual = declared.iter().any(|it| it.column == usual_key);
                for it in declared.iter().filter(|it| !has_usual || it.column == usual_key) {
                    let local = it.references.as_deref().unwrap_or(key);
                    add([HasOne, HasMany], &model, local, &it.column, Link::Direct);
                }
            }
            for stem in morph_stems(&table) {
                add([MorphOne, MorphMany], &model, key, &format!("{stem}_id"), Link::Typed(format!("{stem}_type")));
            }
            if thing == one
                && counts[0]
                && let Some(pivot) = self.schema.table(&pivot_name(&stem(parent), &one))?
            {
                let to_related = foreign_key(&*self.models.related(parent, &model)?);
                if pivot.has(&usual_key) && pivot.has(&to_related) && usual_key != to_related {
                    let link = pivot_link(&pivot, usual_key.clone(), to_related);
                    pivot_relation =
                        Some(Relation { kind: BelongsToMany, model, local: key.into(), remote: None, link });
                }
            }
        }
        let parent_points_elsewhere =
            parent.table.foreign_keys.iter().any(|it| it.column == "parent_id" && it.table != parent.table.name);
        let has_own_parent = parent.table.has("parent_id") && !parent.table.has("parent_type");
        if self.name == "children" && has_own_parent && !parent_points_elsewhere {
            add([HasOne, HasMany], &parent.class, key, "parent_id", Link::Direct);
        }
        found.extend(pivot_relation);
        Ok(found)
    }
}

fn stem(model: &Model) -> String {
    snake(base_name(&model.class))
}

/// Eloquent's `getForeignKey`.
fn foreign_key(model: &Model) -> String {
    format!("{}_{}", stem(model), model.single_key().unwrap_or("id"))
}

fn pivot_name(a: &str, b: &str) -> String {
    format!("{}_{}", a.min(b), a.max(b))
}

fn pivot_link(pivot: &Table, to_parent: String, to_related: String) -> Link {
    let columns = pivot.column_names().map(Into::into).collect();
    Link::Pivot { table: pivot.name.clone(), columns, to_parent, to_related }
}

/// Each `x` for which the table has `x_type` and an `x_id` that no foreign key ties to one table.
fn morph_stems(table: &Table) -> Vec<&str> {
    let is_free = |id: String| table.has(&id) && table.foreign_keys.iter().all(|key| key.column != id);
    let stems = table.column_names().filter_map(|name| name.strip_suffix("_type"));
    stems.filter(|stem| is_free(format!("{stem}_id"))).collect()
}
