//! Pages for a command, which may end some of the jobs that it reads.
//!
//! Redis reaches a place in a list only by walking to it, so each job that is taken from behind many others costs a
//! walk past them all. Those therefore wait behind an open gate until the command has walked every queue.

use super::ticket;
use super::walk::Walk;
use crate::core::broker::interface::{Pages, Search};
use crate::core::clock::Seconds;
use crate::core::redis::{Args, Client, scripts};
use crate::core::rules::Job;
use crate::core::tables::Page;
use anyhow::Result;

/// On a queue that never rests, no walk would be the last.
const MOST_WALKS: usize = 4;
/// Walking past fewer jobs takes less time than ending one does.
const FAR: usize = 4096;
/// Moving a job aside and back takes about as long as walking past it this many times.
const WORTH_A_MOVE: usize = 500;

pub struct Cursor<'c> {
    walk: Walk<'c>,
    walks: usize,
    /// Jobs may have slipped past this walk.
    is_in_doubt: bool,
    next: Option<Page>,
    /// To miss a job that is looked for is worse than to meet it twice.
    is_looking_for_some: bool,
    may_hide: bool,
    /// In this walk and in the one before.
    ended: usize,
    ended_before: usize,
}

impl<'c> Cursor<'c> {
    pub fn new(client: &'c Client, retry_after: Seconds, search: Search<'c>) -> Result<Self> {
        Ok(Self {
            is_looking_for_some: search.id.is_some() || search.containing.is_some(),
            may_hide: search.may_hide,
            walk: Walk::new(client, retry_after, search)?,
            walks: 1,
            is_in_doubt: false,
            next: Some(Page::first()),
            ended: 0,
            ended_before: 0,
        })
    }

    fn set_aside(&mut self, name: &str) -> Result<()> {
        while let moved @ 1.. = self.walk.client.run(&scripts::SET_ASIDE, &Args::of((name, self.walk.passed)))? {
            self.walk.step_back(moved);
        }
        Ok(())
    }

    /// Returns the first page of another walk, if jobs may have slipped past this one.
    fn end_walk(&mut self) -> Result<Option<Page>> {
        self.hand_back()?;
        let is_in_doubt = self.walk.start_over()? | std::mem::take(&mut self.is_in_doubt);
        let is_closing_in = self.ended < std::mem::replace(&mut self.ended_before, self.ended);
        let goes_again = self.is_looking_for_some && is_in_doubt && (self.walks < MOST_WALKS || is_closing_in);
        (self.walks, self.ended, self.may_hide) = (self.walks + 1, 0, self.may_hide && goes_again);
        Ok(goes_again.then(Page::first))
    }

    /// Also what a command that was killed left aside.
    fn hand_back(&self) -> Result<()> {
        for name in self.walk.queues.iter().filter(|_| self.may_hide) {
            while self.walk.client.run(&scripts::HAND_BACK, &Args::of(name.as_str()))? {}
        }
        Ok(())
    }
}

impl Pages for Cursor<'_> {
    fn next(&mut self) -> Result<Option<Vec<Job>>> {
        let Some(mut page) = self.next.take().map_or_else(|| self.end_walk(), |page| Ok(Some(page)))? else {
            return Ok(None);
        };
        let mut jobs = Vec::new();
        self.walk.resume(&mut |job| {
            page.add(job.payload.len());
            jobs.push(Job { lease: ticket::for_seizing(&job), ..job });
            Ok(page.has_room())
        })?;
        self.next = page.next();
        Ok(Some(jobs))
    }

    fn note_ended(&mut self, count: usize, has_lost_any: bool) -> Result<()> {
        (self.ended, self.is_looking_for_some) = (self.ended + count, true);
        self.walk.step_back(count);
        // Workers move jobs to keys that have been walked, and forward past a place that is only a number.
        self.is_in_doubt |= has_lost_any || self.next.is_some();
        let is_worth_it = self.may_hide && self.walk.passed >= FAR && self.ended >= WORTH_A_MOVE;
        self.walk.list_at_hand().filter(|_| is_worth_it).cloned().map_or(Ok(()), |name| self.set_aside(&name))
    }
}

impl Drop for Cursor<'_> {
    /// After an error. If this fails too, our workers run the jobs from where they are.
    fn drop(&mut self) {
        let _ = self.hand_back();
    }
}
