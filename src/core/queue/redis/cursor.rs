//! Pages for a command that ends some of the jobs that it reads.
//!
//! Redis reaches a place in a list only by walking to it, so each job that is taken from behind many others costs a
//! walk past them all. Those therefore wait behind an open gate until the command has walked every queue.

use super::walk::Walk;
use super::{Args, RedisQueue, scripts};
use crate::core::queue::{Cursor, Job, Page, Search, Settled};
use anyhow::Result;

const GATE: &str = "aside";
/// Walking past fewer jobs takes less time than ending one does.
const FAR: usize = 4096;
/// Moving a job aside and back takes about as long as walking past it this many times.
const WORTH_A_MOVE: usize = 500;
/// Beside a busy producer, every further walk would find more.
const MOST_WALKS: usize = 4;

pub struct Pages<'c> {
    queue: &'c RedisQueue,
    walk: Walk<'c>,
    walks: usize,
    /// Jobs may have slipped past this walk.
    is_in_doubt: bool,
    next: Option<Page>,
    may_hide: bool,
    /// In the last page, and in all.
    picked: usize,
    ended: usize,
}

impl<'c> Pages<'c> {
    pub fn new(queue: &'c RedisQueue, search: Search<'c>, may_hide: bool) -> Result<Self> {
        let (walk, next) = (Walk::new(queue, search)?, Some(Page::first()));
        Ok(Self { queue, walk, walks: 1, is_in_doubt: false, next, may_hide, picked: 0, ended: 0 })
    }

    fn set_aside(&mut self, name: &str) -> Result<()> {
        while let moved @ 1.. =
            self.queue.client.run(&scripts::SET_ASIDE, &Args::of((name, GATE, self.walk.passed())))?
        {
            self.walk.step_back(moved);
        }
        Ok(())
    }

    /// Also what a command that was killed left aside.
    fn hand_back(&self) -> Result<()> {
        for name in self.walk.queues().iter().filter(|_| self.may_hide) {
            while self.queue.client.run(&scripts::HAND_BACK, &Args::of((name.as_str(), GATE)))? {}
        }
        Ok(())
    }
}

impl Cursor for Pages<'_> {
    fn read(&mut self, pick: &mut dyn FnMut(Job) -> bool) -> Result<bool> {
        if self.next.is_none() {
            self.hand_back()?;
            if !std::mem::take(&mut self.is_in_doubt) || self.walks == MOST_WALKS {
                self.may_hide = false;
                return Ok(false);
            }
            self.walks += 1;
            self.walk.start_over();
        }
        let mut page = self.next.take().unwrap_or_else(Page::first);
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
        // A worker may take a job and put it back elsewhere, or move jobs forward past a place that is only a number.
        self.is_in_doubt |= !settled.lost.is_empty() || self.walk.passed() > 0;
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
