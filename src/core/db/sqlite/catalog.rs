//! Reading SQLite's schema.

use crate::core::db::{Column, ColumnKind, Dialect, Driver, ForeignKey, Table};
use anyhow::Result;

pub const TABLE_NAMES: &str = "select name from sqlite_schema where type in ('table', 'view')";
pub const INDEX: &str = "select 1 from sqlite_schema where type = 'index' and tbl_name = ?1 and name = ?2";

pub fn table(sqlite: &dyn Driver, name: &str) -> Result<Option<Table>> {
    // A pragma answers from the schema as this connection last read it; a query brings that up to date.
    sqlite.rows("select 1 from sqlite_schema limit 1", &[], |_| ())?;
    let quoted = Dialect::Sqlite.quote(name);
    let mut table = Table { name: name.into(), ..Table::default() };
    let mut key = Vec::new();
    sqlite.rows(&format!("pragma table_xinfo({quoted})"), &[], |row| {
        let kind = match row.text(2).to_ascii_lowercase() {
            declared if declared.contains("int") => ColumnKind::Integer,
            declared if matches!(declared.as_str(), "" | "any" | "blob") => ColumnKind::Untyped,
            _ => ColumnKind::Other,
        };
        table.columns.push(Column { name: row.text(1), kind });
        if row.int(5) > 0 {
            key.push((row.int(5), row.text(1)));
        }
    })?;
    if table.columns.is_empty() {
        return Ok(None);
    }
    key.sort();
    table.primary_key = key.into_iter().map(|(_, column)| column).collect();

    let parts = sqlite.rows(&format!("pragma foreign_key_list({quoted})"), &[], |row| {
        let references = Some(row.text(4)).filter(|column| !column.is_empty());
        (row.int(0), ForeignKey { column: row.text(3), table: row.text(2), references })
    })?;
    table.foreign_keys =
        parts.chunk_by(|a, b| a.0 == b.0).filter(|key| key.len() == 1).map(|key| key[0].1.clone()).collect();
    Ok(Some(table))
}
