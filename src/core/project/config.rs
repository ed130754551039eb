//! `claimtag.toml`.

use super::toml_file::{Span, TomlFile, one_or_list};
use super::{CONFIG_FILE, ROOT_VARIABLE, Supervisor};
use crate::core::rules::Limit;
use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use std::{path::Path, time::Duration};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(super) database: Option<String>,
    /// Goes before the name of every table in the main database.
    pub(super) prefix: Option<String>,
    pub(super) connection: Option<String>,
    pub(super) retry_after: Option<Span>,
    pub(super) databases: IndexMap<String, String>,
    pub(super) connections: IndexMap<String, ConnectionConfig>,
    pub models: IndexMap<String, ModelConfig>,
    pub limiters: IndexMap<String, Limit>,
    pub supervisors: IndexMap<String, Supervisor>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ConnectionConfig {
    pub url: Option<String>,
    pub table: Option<String>,
    pub prefix: Option<String>,
    pub queue: Option<String>,
    pub retry_after: Option<Span>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    pub table: Option<String>,
    #[serde(deserialize_with = "one_or_list")]
    pub key: Vec<String>,
    /// The columns that tell a row from a later one with its key. `false` is read as none.
    #[serde(deserialize_with = "columns_or_false")]
    pub identity: Option<Vec<String>>,
    pub soft_deletes: Option<bool>,
    /// The column that marks a soft delete, where it is not `deleted_at`.
    pub deleted_at: Option<String>,
    pub class: Option<String>,
    pub alias: Option<String>,
    pub database: Option<String>,
    pub relations: IndexMap<String, RelationConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    HasOne,
    HasMany,
    BelongsTo,
    BelongsToMany,
    MorphOne,
    MorphMany,
    MorphTo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RelationConfig {
    has_one: Option<String>,
    has_many: Option<String>,
    belongs_to: Option<String>,
    belongs_to_many: Option<String>,
    morph_one: Option<String>,
    morph_many: Option<String>,
    morph_to: Option<toml::Value>,
    pub foreign_key: Option<String>,
    /// The column of the parent that a has, morph or pivot row points at.
    pub local_key: Option<String>,
    /// The column of the related row that a belongs-to or a pivot row points at.
    pub owner_key: Option<String>,
    #[serde(alias = "pivot")]
    pub pivot_table: Option<String>,
    pub related_key: Option<String>,
    /// The stem of a morph's `_type` and `_id` columns.
    pub name: Option<String>,
    pub type_column: Option<String>,
    pub id_column: Option<String>,
}

fn columns_or_false<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    let columns = match toml::Value::deserialize(deserializer)? {
        toml::Value::Boolean(false) => Some(Vec::new()),
        written => one_or_list(written).ok().filter(|columns| !columns.is_empty()),
    };
    let problem = "`identity` takes columns that never change, as in [\"uuid\"], or false if ids are never reused";
    columns.map(Some).ok_or_else(|| serde::de::Error::custom(problem))
}

impl Config {
    pub fn load(root: &Path) -> Result<Self> {
        if !root.join(CONFIG_FILE).exists() {
            return Ok(Self::default());
        }
        let file = TomlFile::read(root, Path::new(CONFIG_FILE));
        file.and_then(|file| Self::parse(&file)).or_else(|error| Self::last_good(root).ok_or(error))
    }

    /// What lets a supervised worker start while the file is broken.
    fn last_good(root: &Path) -> Option<Self> {
        std::env::var_os(ROOT_VARIABLE).filter(|supervised| supervised == root)?;
        Self::from_text(&std::env::var(Supervisor::LAST_GOOD_VARIABLE).ok()?).ok()
    }

    pub fn from_text(text: &str) -> Result<Self> {
        Self::parse(&TomlFile::new(CONFIG_FILE.into(), text.into()))
    }

    fn parse(file: &TomlFile) -> Result<Self> {
        let config: Self = file.parse()?;
        for (model, settings) in &config.models {
            if let Some((name, _)) = settings.relations.iter().find(|(_, relation)| relation.kinds().count() != 1) {
                let kinds = "has_one, has_many, belongs_to, belongs_to_many, morph_one, morph_many or morph_to";
                let problem = format!("the relation `{name}` needs exactly one of {kinds}");
                return Err(file.error(&["models", model, "relations", name], problem));
            }
        }
        let spans =
            config.connections.iter().map(|(name, it)| (vec!["connections", name, "retry_after"], it.retry_after));
        for (keys, span) in spans.chain([(vec!["retry_after"], config.retry_after)]) {
            if span.is_some_and(|span| span.0 < Duration::from_secs(1)) {
                return Err(file.error(&keys, "`retry_after` must be at least 1 second"));
            }
        }
        for (name, supervisor) in &config.supervisors {
            supervisor.check().map_err(|(key, problem)| file.error(&["supervisors", name, key], problem))?;
        }
        Ok(config)
    }
}

impl RelationKind {
    pub fn name(self) -> &'static str {
        ["has_one", "has_many", "belongs_to", "belongs_to_many", "morph_one", "morph_many", "morph_to"][self as usize]
    }
}

impl RelationConfig {
    fn kinds(&self) -> impl Iterator<Item = (RelationKind, &str)> {
        use RelationKind::*;
        let morph_to = self.morph_to.as_ref().map(|stem| stem.as_str().unwrap_or_default());
        let models = [
            (HasOne, &self.has_one),
            (HasMany, &self.has_many),
            (BelongsTo, &self.belongs_to),
            (BelongsToMany, &self.belongs_to_many),
            (MorphOne, &self.morph_one),
            (MorphMany, &self.morph_many),
        ];
        let given = models.into_iter().filter_map(|(kind, model)| Some((kind, model.as_deref()?)));
        given.chain(morph_to.map(|stem| (MorphTo, stem)))
    }

    /// The kind, and the related model; for `morph_to`, the stem of its columns if one is given.
    pub fn kind(&self) -> (RelationKind, &str) {
        self.kinds().next().expect("checked on loading")
    }
}
