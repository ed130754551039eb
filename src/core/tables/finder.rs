//! Finds tables, and creates those that are missing.

use super::definitions::Definition;
use super::table::Table;
use crate::core::db::{Access, Db, Dialect, Location};
use anyhow::{Result, bail};

/// Finds the tables of one database, and creates the missing ones only after all have been checked.
pub struct Finder {
    pub db: Db,
    location: Location,
    prefix: String,
    existing: Vec<String>,
    may_create: bool,
    /// A Laravel app's tables come from its own migrations.
    is_laravel: bool,
    missing: Vec<(&'static Definition, String)>,
}

impl Finder {
    pub fn new(db: Db, location: &Location, prefix: &str, access: Access, is_laravel: bool) -> Result<Self> {
        let existing = db.table_names()?;
        let (location, prefix, may_create) = (location.clone(), prefix.into(), access != Access::Read);
        Ok(Self { db, location, prefix, existing, may_create, is_laravel, missing: Vec::new() })
    }

    pub fn find(&mut self, definition: &'static Definition) -> Result<Table> {
        self.named(definition, &format!("{}{}", self.prefix, definition.name))
    }

    /// One of Laravel's tables if it can be had, else our own of the same shape.
    pub fn find_or_own(&mut self, definition: &'static Definition, name: Option<&str>) -> Result<Table> {
        let usual = format!("{}{}", self.prefix, definition.name);
        let shared = if self.is_laravel { name } else { Some(usual.as_str()) };
        match shared.map(|name| self.named(definition, name)) {
            Some(Ok(table)) if table.exists || !self.is_laravel => Ok(table),
            Some(Err(error)) if crate::core::db::is_transient(&error) => Err(error),
            _ => self.named(definition, &format!("{}claimtag_{}", self.prefix, definition.name)),
        }
    }

    pub fn named(&mut self, definition: &'static Definition, name: &str) -> Result<Table> {
        let is_ours = name.strip_prefix(&self.prefix).is_some_and(|name| name.starts_with("claimtag_"));
        let mut exists = self.existing.iter().any(|existing| existing.eq_ignore_ascii_case(name));
        if exists && !is_ours && !self.has_columns(definition, name) {
            let found = self.db.table(name)?.unwrap_or_default();
            let columns = definition.columns.iter().map(|(column, _)| column.trim_end_matches('?'));
            let lacking: Vec<_> = columns.filter(|column| !found.has(column)).collect();
            if !lacking.is_empty() {
                let cure = match definition.name {
                    "jobs" => {
                        "give the queue another with `table = \"queue_jobs\"` under [connections.database] in claimtag.toml"
                    }
                    _ => "add them, or rename that table",
                };
                let (location, lacking) = (&self.location, lacking.join(", "));
                bail!("the table `{name}` in {location} is not a queue's, as it lacks the columns {lacking}: {cure}");
            }
        } else if !exists && self.may_create && (is_ours || !self.is_laravel) {
            self.missing.push((definition, name.into()));
            exists = true;
        }
        Ok(Table { db: self.db.clone(), name: name.into(), quoted: self.db.dialect().quote(name), exists })
    }

    /// One statement, where describing the table takes several. Any doubt is left to that.
    fn has_columns(&self, definition: &Definition, table: &str) -> bool {
        let quote = |name: &str| self.db.dialect().quote(name.trim_end_matches('?'));
        let columns: Vec<_> = definition.columns.iter().map(|(name, _)| quote(name)).collect();
        let sql = format!("select {} from {} limit 0", columns.join(", "), self.db.dialect().quote(table));
        self.db.query(&sql, &[], &mut |_| Ok(false)).is_ok()
    }

    pub fn create_missing(&mut self) -> Result<()> {
        let (db, dialect) = (&self.db, self.db.dialect());
        let missing = std::mem::take(&mut self.missing);
        let create = || {
            // Another process may have made them meanwhile, and making an index again would block its first insert.
            let existing = db.table_names()?;
            let missing = missing.iter().filter(|(_, name)| !existing.contains(name));
            let mut statements = missing.flat_map(|(definition, name)| definition.statements(name, dialect));
            statements.try_for_each(|sql| db.execute(&sql, &[]).map(drop))
        };
        match dialect {
            _ if missing.is_empty() => Ok(()),
            // MySQL commits each definition by itself.
            Dialect::Mysql => create(),
            _ => db.transaction(Access::Write, || {
                // PostgreSQL's `if not exists` does not hold against another process that is creating the same table.
                if dialect == Dialect::Postgres {
                    db.execute("select pg_advisory_xact_lock(hashtext('claimtag'))", &[])?;
                }
                create()
            }),
        }
    }
}
