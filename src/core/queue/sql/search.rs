//! Reads jobs in order of id, for commands.

use super::{COLUMNS, SqlQueue, read_job};
use crate::core::db::Param;
use crate::core::queue::tables::all_given;
use crate::core::queue::walk::Walk;
use crate::core::queue::{Cursor, Job, Page, Search};
use anyhow::Result;

impl SqlQueue {
    pub(super) fn each_after(
        &self,
        search: &Search,
        after_id: Option<i64>,
        each: &mut dyn FnMut(Job) -> Result<bool>,
    ) -> Result<()> {
        let contains = self.db.dialect().contains("payload", 4);
        let tests: [(&str, Param); 4] = [
            ("queue = ?1", search.queue.into()),
            ("id = ?2", search.id.into()),
            ("id > ?3", after_id.into()),
            (&contains, search.containing.into()),
        ];
        let select = &format!("select {COLUMNS}, payload, queue from {} where {}", self.jobs.quoted, all_given(&tests));
        let params = &tests.map(|(_, param)| param);
        Walk { select, params, newest_first: false, limit: search.limit, first_page: 2 }
            .run(&self.jobs, &mut |row| each(read_job(row, row.text(6).into())))
    }
}

/// Every job counts towards its page, picked or not, so that no read holds up a writer for long.
pub struct Pages<'c> {
    queue: &'c SqlQueue,
    search: Search<'c>,
    after_id: Option<i64>,
    next: Option<Page>,
}

impl<'c> Pages<'c> {
    pub fn new(queue: &'c SqlQueue, search: Search<'c>) -> Self {
        Self { queue, search, after_id: None, next: Some(Page::first()) }
    }
}

impl Cursor for Pages<'_> {
    fn read(&mut self, pick: &mut dyn FnMut(Job) -> bool) -> Result<bool> {
        let Some(mut page) = self.next.take() else { return Ok(false) };
        self.search.limit = Some(page.limit);
        self.queue.each_after(&self.search, self.after_id, &mut |job| {
            self.after_id = Some(job.id);
            page.add(job.payload.len());
            pick(job);
            Ok(page.has_room())
        })?;
        self.next = page.next();
        Ok(self.next.is_some())
    }
}
