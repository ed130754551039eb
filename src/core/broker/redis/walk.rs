//! Reads queues a page at a time. A job that moves to another key meanwhile may be missed or met twice.

use super::stamp;
use crate::core::broker::interface::Search;
use crate::core::clock::Seconds;
use crate::core::payload::Name;
use crate::core::redis::{Args, Client, scripts};
use crate::core::rules::Job;
use anyhow::Result;
use bytes::Bytes;
use std::collections::BTreeSet;

const LARGEST_PAGE: usize = 512;
const PAGE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Reserved,
    List,
    Delayed,
}

/// One of Laravel's keys for a queue.
pub fn key(client: &Client, queue: &str, suffix: &str) -> String {
    format!("{}queues:{queue}{suffix}", client.prefix)
}

pub fn occupied_queues(client: &Client) -> Result<Vec<Name>> {
    let mut names = BTreeSet::new();
    for start in ["queues:", "claimtag:gates:"] {
        client.scan(start, |rest| {
            if !rest.ends_with(":notify") {
                let name = rest.strip_suffix(":delayed").or(rest.strip_suffix(":reserved")).unwrap_or(rest);
                names.insert(name.to_owned());
            }
            Ok(())
        })?;
    }
    let occupied: Vec<String> = client.run(&scripts::OCCUPIED, &Args::of(&names))?;
    Ok(occupied.into_iter().map(Name::from).collect())
}

/// Where a search has got to.
pub struct Walk<'w> {
    pub client: &'w Client,
    retry_after: Seconds,
    search: Search<'w>,
    pub queues: Vec<Name>,
    /// How many of them have been begun, the last of those, and what is left of its keys, last first.
    begun: usize,
    name: Name,
    keys: Vec<(Place, String)>,
    /// How many jobs of the key at hand have been passed, and the last of them if it is likely to be there still.
    pub passed: usize,
    last_seen: Option<Bytes>,
    /// The count of `lua/moves.lua` when it began.
    moves: Option<u64>,
}

impl<'w> Walk<'w> {
    pub fn new(client: &'w Client, retry_after: Seconds, search: Search<'w>) -> Result<Self> {
        let queues = search.queue.map_or_else(|| occupied_queues(client), |name| Ok(vec![name.into()]))?;
        let moves = client.run(&scripts::MOVES, &Args::default())?;
        let (name, keys) = (Name::default(), Vec::new());
        Ok(Self { client, retry_after, search, queues, begun: 0, name, keys, passed: 0, last_seen: None, moves })
    }

    /// Only once it has come to its end. Returns whether any command moved jobs to or from a gate meanwhile.
    pub fn start_over(&mut self) -> Result<bool> {
        let moves = self.client.run(&scripts::MOVES, &Args::default())?;
        self.begun = 0;
        Ok(std::mem::replace(&mut self.moves, moves) != moves)
    }

    /// Some jobs that it has passed are gone.
    pub fn step_back(&mut self, count: usize) {
        (self.passed, self.last_seen) = (self.passed.saturating_sub(count), None);
    }

    /// The queue in whose ready list it stands.
    pub fn list_at_hand(&self) -> Option<&Name> {
        self.keys.last().filter(|(_, at_hand)| *at_hand == key(self.client, &self.name, "")).map(|_| &self.name)
    }

    /// Goes on until `each` returns false, and returns whether it did.
    pub fn resume(&mut self, each: &mut dyn FnMut(Job) -> Result<bool>) -> Result<bool> {
        while !self.keys.is_empty() || self.begin_next_queue()? {
            if self.read_key(each)? {
                return Ok(true);
            }
            self.keys.pop();
            self.step_back(usize::MAX);
        }
        Ok(false)
    }

    fn begin_next_queue(&mut self) -> Result<bool> {
        let Some(name) = self.queues.get(self.begun).cloned() else { return Ok(false) };
        let lists: Vec<String> = self.client.run(&scripts::LISTS, &Args::of(name.as_str()))?;
        self.keys.push((Place::Delayed, key(self.client, &name, ":delayed")));
        self.keys.extend(lists.into_iter().rev().map(|list| (Place::List, list)));
        self.keys.push((Place::Reserved, key(self.client, &name, ":reserved")));
        (self.name, self.begun) = (name, self.begun + 1);
        Ok(true)
    }

    /// Returns whether `each` stopped it.
    fn read_key(&mut self, each: &mut dyn FnMut(Job) -> Result<bool>) -> Result<bool> {
        let (client, mut size) = (self.client, 2);
        let Some((place, key)) = self.keys.last() else { return Ok(false) };
        let text = self.search.containing.map(memchr::memmem::Finder::new);
        // Pages overlap by one job. Workers take from the front, so if that job is not here it has moved forward.
        let mut first = self.passed - usize::from(self.last_seen.is_some());
        loop {
            let range = (key, first, first + size - 1);
            let page: Vec<(Vec<u8>, f64)> = if *place == Place::List {
                let payloads: Vec<Vec<u8>> = client.command("LRANGE", range)?;
                payloads.into_iter().map(|payload| (payload, 0.0)).collect()
            } else {
                client.command("ZRANGE", (range, "WITHSCORES"))?
            };
            let (count, largest) = (page.len(), page.iter().map(|(payload, _)| payload.len()).max().unwrap_or(0));
            let seen = match self.last_seen.as_ref().map(|last| page.iter().position(|(payload, _)| payload == last)) {
                Some(None) if first > 0 => {
                    size = next_page_size(size, largest).max(size);
                    first = first.saturating_sub(size - 1);
                    continue;
                }
                position => position.flatten().map_or(0, |at| at + 1),
            };
            for (at, (payload, score)) in page.into_iter().enumerate().skip(seen) {
                self.passed = first + at + 1;
                let payload = self.last_seen.insert(payload.into());
                if text.as_ref().is_some_and(|text| text.find(payload).is_none()) {
                    continue;
                }
                let mut job = stamp::read_job(&self.name, payload, client.now_ms() / 1000);
                match place {
                    Place::Reserved => job.reserved_at = Some((score as i64).saturating_sub(self.retry_after)),
                    Place::Delayed => job.available_at = score as i64,
                    Place::List => {}
                }
                if self.search.id.is_none_or(|id| id == job.id) && !each(job)? {
                    return Ok(true);
                }
            }
            if count < size {
                return Ok(false);
            }
            (first, size) = (first + count - 1, next_page_size(size, largest).max(2));
        }
    }
}

/// Pages grow while their payloads are small.
fn next_page_size(size: usize, largest_payload: usize) -> usize {
    (size * 8).min(PAGE_BYTES / largest_payload.max(1)).clamp(1, LARGEST_PAGE)
}
