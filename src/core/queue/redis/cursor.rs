//! Pages for a command that ends some of the jobs that it reads.
//!
//! Redis reaches a place in a list only by walking to it, so each job that is taken from behind many others costs a
//! walk past them all. Those therefore wait behind an open gate until the command has walked every queue.

use super::walk::{MOST_WALKS, Walk};
use super::{Args, RedisQueue, scripts};
use crate::core::queue::{Cursor, Job, Page, Purpose, Search, Settled};
use anyhow::Result;

/// Walking past fewer jobs takes less time than ending one does.
const FAR: usize = 4096;
/// Moving a job aside and back takes about as long as walking past it this many times.
const WORTH_A_MOVE: usize = 500;

pub struct Pages<'c> {
    queue: &'c RedisQueue,
    walk: Walk<'c>,
    walks: usize,
    /// Jobs may have slipped past this walk.
    is_in_doubt: bool,
    next: Option<Page>,
    is_ending: bool,
    may_hide: bool,
    /// In the last page, in this walk and in the one before.
    picked: usize,
    ended: usize,
    ended_before: usize,
}

impl<'c> Pages<'c> {
    pub fn new(queue: &'c RedisQueue, search: Search<'c>, purpose: Purpose) -> Result<Self> {
        Ok(Self {
            queue,
            walk: Walk::new(queue, search)?,
            walks: 1,
            is_in_doubt: false,
            next: Some(Page::first()),
            is_ending: purpose != Purpose::Reading,
            may_hide: purpose == Purpose::Ending { may_hide: true },
            picked: 0,
            ended: 0,
            ended_before: 0,
        })
    }

    fn set_aside(&mut self, name: &str) -> Result<()> {
        while let moved @ 1.. = self.queue.client.run(&scripts::SET_ASIDE, &Args::of((name, self.walk.passed())))? {
            self.walk.step_back(moved);
        }
        Ok(())
    }

    /// Returns the first page of another walk, if jobs may have slipped past this one.
    fn end_walk(&mut self) -> Result<Option<Page>> {
        self.hand_back()?;
        let is_in_doubt = self.walk.start_over()? | std::mem::take(&mut self.is_in_doubt);
        let is_closing_in = self.ended < std::mem::replace(&mut self.ended_before, self.ended);
        let goes_again = self.is_ending && is_in_doubt && (self.walks < MOST_WALKS || is_closing_in);
        (self.walks, self.ended, self.may_hide) = (self.walks + 1, 0, self.may_hide && goes_again);
        // The few that are left then fit one page, which leaves no doubt.
        Ok(goes_again.then(Page::largest))
    }

    /// Also what a command that was killed left aside.
    fn hand_back(&self) -> Result<()> {
        for name in self.walk.queues().iter().filter(|_| self.may_hide) {
            while self.queue.client.run(&scripts::HAND_BACK, &Args::of(name.as_str()))? {}
        }
        Ok(())
    }
}

impl Cursor for Pages<'_> {
    fn read(&mut self, pick: &mut dyn FnMut(Job) -> bool) -> Result<bool> {
        let Some(mut page) = self.next.take().map_or_else(|| self.end_walk(), |page| Ok(Some(page)))? else {
            return Ok(false);
        };
        self.picked = 0;
        self.walk.resume(&mut |job| {
            let bytes = job.payload.len();
            if pick(job) {
                page.add(bytes);
                self.picked += 1;
            }
            Ok(page.has_room())
        })?;
        self.next = page.next();
        Ok(true)
    }

    fn note_settled(&mut self, settled: &Settled) -> Result<()> {
        self.ended += self.picked;
        self.walk.step_back(self.picked);
        // Workers move jobs to keys that have been walked, and forward past a place that is only a number.
        self.is_in_doubt |= !settled.lost.is_empty() || self.next.is_some();
        let is_worth_it = self.may_hide && self.walk.passed() >= FAR && self.ended >= WORTH_A_MOVE;
        self.walk.list_at_hand().filter(|_| is_worth_it).cloned().map_or(Ok(()), |name| self.set_aside(&name))
    }
}

impl Drop for Pages<'_> {
    /// After an error. If this fails too, our workers run the jobs from where they are.
    fn drop(&mut self) {
        let _ = self.hand_back();
    }
}
