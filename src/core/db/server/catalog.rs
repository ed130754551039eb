//! Reading a server's schema, one round trip for each question.

use crate::core::db::{Column, ColumnKind, Driver, ForeignKey, Table};
use anyhow::Result;

/// An engine's queries.
pub struct Catalog {
    pub table_names: &'static str,
    /// The parts of table `?1`, ordered by the second column:
    /// - `'column'`, position, name, `'integer'`, `'uuid'`, `'binary'` or other text
    /// - `'primary'`, position, column
    /// - `'foreign'`, position, column, the table and the column that it references
    pub table: &'static str,
    /// A row if table `?1` has a usable index `?2`.
    pub index: &'static str,
}

impl Catalog {
    pub fn table(&self, driver: &dyn Driver, name: &str) -> Result<Option<Table>> {
        let mut table = Table { name: name.into(), ..Table::default() };
        driver.query(self.table, &[name.into()], &mut |row| {
            let (column, detail) = (row.text(2), row.text(3));
            match row.text(0).as_str() {
                "column" => table.columns.push(Column { name: column, kind: column_kind(&detail) }),
                "primary" => table.primary_key.push(column),
                _ => table.foreign_keys.push(ForeignKey { column, table: detail, references: Some(row.text(4)) }),
            }
            Ok(true)
        })?;
        Ok(Some(table).filter(|table| !table.columns.is_empty()))
    }
}

fn column_kind(name: &str) -> ColumnKind {
    match name {
        "integer" => ColumnKind::Integer,
        "uuid" => ColumnKind::Uuid,
        "binary" => ColumnKind::Binary,
        _ => ColumnKind::Other,
    }
}
