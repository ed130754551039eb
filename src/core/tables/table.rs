//! One table, and statements on it that every dialect needs.

use crate::core::db::{Db, Dialect, Param, Row};
use anyhow::{Result, bail};

/// Rows per insert: enough to spread the cost of a statement, few enough to keep it prepared.
const AT_ONCE: usize = 50;
/// Larger rows go one at a time, to stay under the server's packet limit.
const SMALL_ROW: usize = 16 << 10;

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

    /// Inserts in the open transaction, without waiting for the server.
    pub fn send_rows<const N: usize>(&self, columns: &str, rows: &[[Param; N]]) -> Result<()> {
        let is_bulk = |chunk: &[[Param; N]]| chunk.len() == AT_ONCE && chunk.iter().all(|row| is_small(row));
        let (mut sql, mut size) = (String::new(), 0);
        for chunk in rows.chunks(AT_ONCE).flat_map(|chunk| chunk.chunks(if is_bulk(chunk) { AT_ONCE } else { 1 })) {
            if std::mem::replace(&mut size, chunk.len()) != size {
                let numbers: Vec<_> = (1..=size * N).map(|number| format!("?{number}")).collect();
                let values: Vec<_> = numbers.chunks(N).map(|row| row.join(", ")).collect();
                sql = format!("insert into {} ({columns}) values ({})", self.quoted, values.join("), ("));
            }
            self.db.send(&sql, chunk.as_flattened())?;
        }
        Ok(())
    }

    /// Deletes the rows whose `key` is in the list, and counts them.
    pub fn delete_listed(&self, key: &str, list: Param) -> Result<u64> {
        if matches!(list, Param::Ints([]) | Param::Texts([])) {
            return Ok(0);
        }
        self.db.execute(&format!("delete from {} where {}", self.quoted, self.db.dialect().is_in(key, 1)), &[list])
    }
}

fn is_small(row: &[Param]) -> bool {
    let size = |value: &Param| match value {
        Param::Text(text) => text.len(),
        Param::RawText(bytes) => bytes.len(),
        _ => 0,
    };
    row.iter().map(size).sum::<usize>() < SMALL_ROW
}

/// Joins the tests whose parameters are not null.
pub fn all_given(tests: &[(&str, Param)]) -> String {
    let given = tests.iter().filter(|(_, param)| !matches!(param, Param::Null)).map(|(test, _)| *test);
    ["1 = 1"].into_iter().chain(given).collect::<Vec<_>>().join(" and ")
}
