//! Inserts many rows with few statements.

use super::tables::Table;
use crate::core::db::{Dialect, Param};
use anyhow::{Result, ensure};

/// Rows per insert: enough to spread the cost of a statement, few enough to keep it prepared.
const AT_ONCE: usize = 50;
/// Larger rows go one at a time, to stay under the server's packet limit.
const SMALL_ROW: usize = 16 << 10;

fn is_small(row: &[Param]) -> bool {
    let size = |value: &Param| match value {
        Param::Text(text) => text.len(),
        Param::RawText(bytes) => bytes.len(),
        _ => 0,
    };
    row.iter().map(size).sum::<usize>() < SMALL_ROW
}

impl Table {
    /// Inserts in the open transaction, without waiting for the server.
    pub(super) fn send_rows<const N: usize>(&self, columns: &str, rows: &[[Param; N]]) -> Result<()> {
        self.in_statements(columns, rows, |rest| format!("insert into {rest}"), |sql, values| self.db.send(sql, values))
    }

    /// Inserts every row and returns true, or none. That is if a key is taken, or if one at a time would be as quick.
    pub(super) fn insert_all_or_none<const N: usize>(&self, columns: &str, rows: &[[Param; N]]) -> Result<bool> {
        let (db, dialect, mut count) = (&self.db, self.db.dialect(), 0);
        if dialect == Dialect::Sqlite || rows.len() < AT_ONCE || !rows.iter().all(|row| is_small(row)) {
            return Ok(false);
        }
        let inserted = db.savepoint(|| {
            let run = |sql: &str, values: &[Param]| db.execute(sql, values).map(|inserted| count += inserted);
            self.in_statements(columns, rows, |rest| dialect.insert_if_new(rest), run)?;
            ensure!(count == rows.len() as u64, "a key is taken");
            Ok(())
        });
        Ok(inserted?.is_ok())
    }

    /// `statement` completes `table (columns) values (...)`.
    fn in_statements<const N: usize>(
        &self,
        columns: &str,
        rows: &[[Param; N]],
        statement: impl Fn(&str) -> String,
        mut run: impl FnMut(&str, &[Param]) -> Result<()>,
    ) -> Result<()> {
        let is_bulk = |chunk: &[[Param; N]]| chunk.len() == AT_ONCE && chunk.iter().all(|row| is_small(row));
        let (mut sql, mut size) = (String::new(), 0);
        for chunk in rows.chunks(AT_ONCE).flat_map(|chunk| chunk.chunks(if is_bulk(chunk) { AT_ONCE } else { 1 })) {
            if std::mem::replace(&mut size, chunk.len()) != size {
                let numbers: Vec<_> = (1..=size * N).map(|number| format!("?{number}")).collect();
                let values: Vec<_> = numbers.chunks(N).map(|row| row.join(", ")).collect();
                sql = statement(&format!("{} ({columns}) values ({})", self.quoted, values.join("), (")));
            }
            run(&sql, chunk.as_flattened())?;
        }
        Ok(())
    }
}
