//! Reads a long table in order of id, a page at a time, so that a slow reader keeps no read open.

use super::page::Page;
use super::plans;
use super::table::Table;
use crate::core::db::{Dialect, Param, Row};
use anyhow::Result;

/// Up to this size, a page may be a look-up that another index answers.
const LOOK_UP: usize = 16;

pub struct Walk {
    /// Its first column is `id`, and it ends in a `where` clause.
    select: String,
    newest_first: bool,
    last_id: Option<i64>,
    next: Option<Page>,
}

impl Walk {
    pub fn new(select: String, newest_first: bool) -> Self {
        Self { select, newest_first, last_id: None, next: Some(Page::first()) }
    }

    /// The next page, where `read` makes an item of a row and says how many bytes that has.
    pub fn next<T>(
        &mut self,
        table: &Table,
        params: &[Param],
        read: impl Fn(&dyn Row) -> (T, usize),
    ) -> Result<Option<Vec<T>>> {
        let Some(mut page) = self.next.take() else { return Ok(None) };
        let (order, beyond) = if self.newest_first { ("id desc", '<') } else { ("id", '>') };
        let params = [params, &[self.last_id.into()]].concat();
        let rest = self.last_id.map(|_| format!(" and id {beyond} ?{}", params.len())).unwrap_or_default();
        let (sql, mut items) = (format!("{}{rest} order by {order} limit {}", self.select, page.limit), Vec::new());
        // PostgreSQL might otherwise sort all that is left of the table for every page.
        let walks_key = table.db.dialect() == Dialect::Postgres && page.limit > LOOK_UP;
        let mut query = || {
            table.query(&sql, &params, &mut |row| {
                let (item, bytes) = read(row);
                self.last_id = Some(row.int(0));
                items.push(item);
                page.add(bytes);
                Ok(page.has_room())
            })
        };
        if walks_key { plans::by_key(&table.db, query) } else { query() }?;
        self.next = page.next();
        Ok(Some(items))
    }
}
