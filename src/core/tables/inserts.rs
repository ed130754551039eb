//! Inserts many rows with few statements.

use super::table::Table;
use crate::core::db::Param;
use anyhow::Result;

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
}
