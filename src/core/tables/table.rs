//! One table, and statements on it that every dialect needs.

use crate::core::db::{Db, Dialect, Param, Row};
use anyhow::{Result, bail};

/// A table that may not exist, in which case reading it finds nothing.
#[derive(Clone)]
pub struct Table {
    pub db: Db,
    pub name: String,
    pub quoted: String,
    pub exists: bool,
}

impl Table {
    pub fn query(&self, sql: &str, params: &[Param], each: &mut dyn FnMut(&dyn Row) -> Result<bool>) -> Result<()> {
        if self.exists { self.db.query(sql, params, each) } else { Ok(()) }
    }

    pub fn rows<T>(&self, sql: &str, params: &[Param], read: impl FnMut(&dyn Row) -> T) -> Result<Vec<T>> {
        if self.exists { self.db.rows(sql, params, read) } else { Ok(Vec::new()) }
    }

    pub fn require(&self) -> Result<&Self> {
        if !self.exists {
            bail!("the app's database has no `{}` table: create it with artisan's migrations", self.name);
        }
        Ok(self)
    }

    /// Tests `column` against parameter `number`. MySQL's collations ignore case, accents and trailing spaces.
    pub fn equals(&self, column: &str, number: usize) -> String {
        match self.db.dialect() {
            Dialect::Mysql => format!("{column} = ?{number} and cast({column} as binary) = cast(?{number} as binary)"),
            _ => format!("{column} = ?{number}"),
        }
    }

    /// `column` in a form that groups as exactly as `equals` compares.
    pub fn exactly(&self, column: &str) -> String {
        if self.db.dialect() == Dialect::Mysql { format!("cast({column} as binary)") } else { column.into() }
    }

    /// Deletes the rows whose `key` is in the list, and counts them.
    pub fn delete_listed(&self, key: &str, list: Param) -> Result<u64> {
        if matches!(list, Param::Ints([]) | Param::Texts([])) {
            return Ok(0);
        }
        self.db.execute(&format!("delete from {} where {}", self.quoted, self.db.dialect().is_in(key, 1)), &[list])
    }
}

/// Joins the tests whose parameters are not null.
pub fn all_given(tests: &[(&str, Param)]) -> String {
    let given = tests.iter().filter(|(_, param)| !matches!(param, Param::Null)).map(|(test, _)| *test);
    ["1 = 1"].into_iter().chain(given).collect::<Vec<_>>().join(" and ")
}
