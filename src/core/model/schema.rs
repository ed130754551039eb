//! Finds a model's table, key and soft deletes by Eloquent's conventions, checked against the schema.

use super::Relation;
use super::inflect::{plural, snake, studly};
use crate::core::db::{ColumnKind, Db, Table};
use crate::core::payload::{Data, Key, Name, base_name};
use crate::core::project::names::{suggest, suggest_or_list};
use crate::core::project::{CONFIG_FILE, Config, Database, ModelConfig};
use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub struct Model {
    /// As in `[models.Order]`.
    pub name: String,
    pub class: String,
    /// The name of its database in tags.
    pub database: String,
    pub db: Db,
    pub table: Rc<Table>,
    /// Several columns for a pivot; none where the table has no key that we can tell.
    pub key: Vec<String>,
    pub deleted_at: Option<String>,
    pub(super) settings: ModelConfig,
    pub(super) relations: RefCell<HashMap<Name, Rc<Relation>>>,
}

pub(super) struct Schema {
    pub db: Db,
    pub database: Database,
    checked_in: Cell<u64>,
    version: Cell<Option<i64>>,
    tables: RefCell<HashMap<String, Option<Rc<Table>>>>,
    models: RefCell<HashMap<String, Rc<Model>>>,
}

/// The entry of `[models]` that describes a class, alias or name.
pub(super) fn settings<'c>(class: &str, config: &'c Config) -> Option<(&'c String, &'c ModelConfig)> {
    let is_exact = |(name, it): &(&String, &ModelConfig)| {
        *name == class || it.class.as_deref() == Some(class) || it.alias.as_deref() == Some(class)
    };
    let is_short = |(name, it): &(&String, &ModelConfig)| {
        (it.class.is_none() || !class.contains('\\')) && **name == studly(base_name(class))
    };
    config.models.iter().find(is_exact).or_else(|| config.models.iter().find(is_short))
}

impl Schema {
    pub fn new(db: Db, database: Database) -> Self {
        let (tables, models) = Default::default();
        Self { db, database, checked_in: Cell::new(0), version: Cell::new(None), tables, models }
    }

    pub fn check(&self, round: u64) -> Result<()> {
        if self.checked_in.get() != round {
            let version = Some(self.db.schema_version()?);
            if self.version.replace(version) != version {
                self.forget();
            }
            self.checked_in.set(round);
        }
        Ok(())
    }

    pub fn forget(&self) {
        self.tables.take();
        self.models.take();
    }

    /// A table by its name without the prefix.
    pub fn table(&self, name: &str) -> Result<Option<Rc<Table>>> {
        if let Some(table) = self.tables.borrow().get(name) {
            return Ok(table.clone());
        }
        let table = self.db.table(&format!("{}{name}", self.database.prefix))?.map(Rc::new);
        self.tables.borrow_mut().insert(name.into(), table.clone());
        Ok(table)
    }

    pub fn without_prefix<'n>(&self, table: &'n str) -> &'n str {
        table.strip_prefix(&self.database.prefix).unwrap_or(table)
    }

    /// The table that convention gives to things called `singular`.
    pub fn plural_table(&self, singular: &str) -> Result<Option<Rc<Table>>> {
        // The inflector takes milliseconds to start, longer than all the rest of a dispatch.
        if let Some(table) = self.table(&format!("{singular}s"))?
            && self.table(singular)?.is_none()
        {
            return Ok(Some(table));
        }
        self.table(&plural(singular))
    }

    pub fn model(&self, class: &str, config: &Config) -> Result<Rc<Model>> {
        if let Some(model) = self.models.borrow().get(class) {
            return Ok(model.clone());
        }
        let (name, settings) = match settings(class, config) {
            Some((name, settings)) => (name.clone(), settings.clone()),
            None => (studly(base_name(class)), ModelConfig::default()),
        };
        let table = self.table_of(&name, &settings)?;
        let model = Rc::new(Model {
            class: match (&settings.class, class.contains('\\')) {
                (Some(class), _) => class.clone(),
                (_, true) => class.into(),
                _ if name.contains('\\') => name.clone(),
                _ => format!(r"App\Models\{name}"),
            },
            database: self.database.name.clone(),
            db: self.db.clone(),
            key: key_of(&name, &table, &settings)?,
            deleted_at: deleted_at_of(&name, &table, &settings)?,
            relations: RefCell::default(),
            name,
            table,
            settings,
        });
        self.models.borrow_mut().insert(class.into(), model.clone());
        Ok(model)
    }

    fn table_of(&self, model: &str, settings: &ModelConfig) -> Result<Rc<Table>> {
        let singular = snake(base_name(model));
        let found = match &settings.table {
            Some(table) => self.table(table)?,
            None => match self.plural_table(&singular)? {
                Some(table) => Some(table),
                // Eloquent gives a pivot model the singular.
                None => self.table(&singular)?.filter(|table| {
                    table.column_names().filter(|name| name.ends_with("_id")).count() >= 2 && singular.contains('_')
                }),
            },
        };
        if let Some(table) = found {
            return Ok(table);
        }
        let expected = settings.table.clone().unwrap_or_else(|| plural(&singular));
        let tables = self.db.table_names()?;
        let nearest = suggest(&expected, tables.iter().map(|table| self.without_prefix(table)));
        let (location, lines) = (&self.database.location, lines(model, "table", "..."));
        bail!("the model {model} has no table `{expected}` in {location}: name its table {lines}{nearest}")
    }
}

pub(super) fn section(model: &str) -> String {
    if model.contains('\\') { format!("[models.'{model}']") } else { format!("[models.{model}]") }
}

/// Tells where to write one of a model's settings.
fn lines(model: &str, key: &str, value: &str) -> String {
    format!("in {CONFIG_FILE} with the lines `{}` and `{key} = \"{value}\"`", section(model))
}

pub(super) fn require_column<'n>(table: &Table, column: &'n str) -> Result<&'n str> {
    if !table.has(column) {
        bail!("the table `{}` has no column `{column}`{}", table.name, suggest_or_list(column, table.column_names()));
    }
    Ok(column)
}

fn key_of(model: &str, table: &Table, settings: &ModelConfig) -> Result<Vec<String>> {
    for column in &settings.key {
        require_column(table, column)?;
    }
    Ok(match (&table.primary_key[..], table.has("id")) {
        _ if !settings.key.is_empty() => settings.key.clone(),
        ([primary], true) if primary != "id" => {
            let lines = lines(model, "key", primary);
            bail!("the key of {model} could be `id` or the primary key `{primary}`: say which {lines}")
        }
        (_, true) => vec!["id".into()],
        (primary, false) => primary.to_vec(),
    })
}

fn deleted_at_of(model: &str, table: &Table, settings: &ModelConfig) -> Result<Option<String>> {
    let column = settings.deleted_at.as_deref().unwrap_or("deleted_at");
    let soft_deletes = settings.soft_deletes.unwrap_or(settings.deleted_at.is_some() || table.has(column));
    let found = soft_deletes.then(|| require_column(table, column).map(String::from));
    found.transpose().with_context(|| format!("{model} soft-deletes"))
}

impl Model {
    pub fn single_key(&self) -> Result<&str> {
        match &self.key[..] {
            [key] => Ok(key),
            _ => {
                bail!("the table `{}` has no single key: name one {}", self.table.name, lines(&self.name, "key", "..."))
            }
        }
    }

    /// Whether it is named as Eloquent names the pivot of two of its columns, as `post_tag` is.
    pub(super) fn is_pivot(&self) -> bool {
        let name = snake(base_name(&self.name));
        let links = |(at, _)| [&name[..at], &name[at + 1..]].map(|side| (side, self.table.has(&format!("{side}_id"))));
        self.table.name.ends_with(&name)
            && name.match_indices('_').map(links).any(|sides| matches!(sides, [(a, true), (b, true)] if a < b))
    }

    pub fn has_integer_key(&self) -> bool {
        matches!(&self.key[..], [key] if self.table.column(key).is_some_and(|key| key.kind == ColumnKind::Integer))
    }

    /// A tag can hold only a whole number or text.
    pub fn require_usable_key(&self, column: &str, value: &Data) -> Result<Key> {
        Key::from_data(value).with_context(|| {
            let (table, section, json) = (&self.table.name, section(&self.name), value.to_json());
            let binary = if matches!(value, Data::Binary(_)) { "binary " } else { "" };
            let cure = format!("name a whole number, a uuid or text as the `key` under `{section}` in {CONFIG_FILE}");
            format!("a row of `{table}` has the `{column}` {binary}{json}, which no tag can hold: {cure}")
        })
    }

    pub fn require_column(&self, column: &str) -> Result<()> {
        require_column(&self.table, column).map(drop)
    }

    /// What the type column of a morph may hold for this model: its class, or its alias, or else the usual ones.
    pub(super) fn morph_names(&self) -> Vec<String> {
        let usual = || vec![snake(base_name(&self.name)), self.table.name.clone()];
        let mut names = self.settings.alias.clone().map_or_else(usual, |alias| vec![alias]);
        names.insert(0, self.class.clone());
        names
    }
}
