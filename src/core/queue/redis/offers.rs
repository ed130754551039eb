//! Offers the jobs that a turn has popped, and adds the steps that return those not taken.

use super::settle::{Popped, Ticket};
use super::walk::{PAGE_BYTES, next_page_size};
use super::{Args, RedisQueue, stamp};
use crate::core::queue::{Answer, Hold, Intake, Queue};
use anyhow::Result;
use foldhash::HashMap;

/// All workers heed a gate's time, so a wrong one must not last.
const LONGEST_CLOSURE_MS: i64 = 60_000;
const MOST_SIDELINED: usize = 256;

/// The head of a list that this worker leaves to others, by queue and gate.
pub type Unwanted = HashMap<(String, String), String>;

#[derive(Default)]
pub struct Offers {
    pub reserved: HashMap<i64, Ticket>,
    pub finished: HashMap<i64, Ticket>,
    /// The intake turned a job down for want of room.
    pub is_full: bool,
    /// A job had the id of one that the worker holds, and must wait for it.
    pub has_twin: bool,
    /// A queue whose list had a gated job at its head.
    gated: Option<String>,
}

fn sha1(payload: &[u8]) -> String {
    sha1_smol::Sha1::from(payload).digest().to_string()
}

fn opening(until: i64, now_ms: i64) -> i64 {
    until.clamp(now_ms + 2, now_ms + LONGEST_CLOSURE_MS)
}

impl Offers {
    pub fn make(
        &mut self,
        queue: &RedisQueue,
        popped: Vec<Popped>,
        held: &HashMap<i64, Ticket>,
        unwanted: &mut Unwanted,
        intake: &mut dyn Intake,
    ) -> Result<Args> {
        let (mut steps, mut to_heads) = (Args::default(), Vec::new());
        for (text, gate, payload, copy) in popped {
            let mut ticket = Ticket { text, payload_id: None };
            let (mut job, payload_id) = stamp::read_job(ticket.queue(), &payload, queue.now());
            (job.id, ticket.payload_id) = match &copy {
                Some(copy) => (stamp::job_id(copy), stamp::id_text(copy).map(Into::into)),
                None => (job.id, payload_id.map(Into::into)),
            };
            let id = job.id;
            self.is_full |= intake.room() == 0;
            self.has_twin |= [held, &self.reserved, &self.finished].iter().any(|jobs| jobs.contains_key(&id));
            if self.is_full || self.has_twin {
                to_heads.push((ticket.text, payload, gate, 0));
                continue;
            }
            job.reserved_at = ticket.crashed_at();
            match intake.offer(job)? {
                Answer::Reserve => drop(self.reserved.insert(id, ticket)),
                Answer::Finished => drop(self.finished.insert(id, ticket)),
                Answer::Full => {
                    self.is_full = true;
                    to_heads.push((ticket.text, payload, gate, 0));
                }
                Answer::Held(Hold::NoHandler) => {
                    let list = (ticket.queue().to_owned(), gate.clone());
                    let is_head = !to_heads.iter().any(|(_, earlier, ..)| unwanted.get(&list) == Some(&sha1(earlier)));
                    if is_head {
                        unwanted.insert(list, sha1(&payload));
                    }
                    to_heads.push((ticket.text, payload, gate, 0));
                }
                Answer::Held(Hold::Gate { name, until }) if name == gate => {
                    to_heads.push((ticket.text, payload, gate, opening(until, queue.now_ms())));
                }
                Answer::Held(Hold::Gate { name, until }) => {
                    steps.add((
                        "return",
                        &ticket.text,
                        &payload,
                        name.as_str(),
                        opening(until, queue.now_ms()),
                        "rpush",
                    ));
                    self.gated = Some(ticket.queue().into());
                }
            }
        }
        if !to_heads.is_empty() {
            self.gated = None;
        }
        to_heads.into_iter().rev().for_each(|job| steps.add(("return", job, "lpush")));
        Ok(steps)
    }

    /// One gated job is often the first of a long run, which can be moved aside without being reserved.
    pub fn sideline(&mut self, queue: &RedisQueue, intake: &mut dyn Intake, steps: &mut Args) -> Result<()> {
        let Some(name) = self.gated.take() else { return Ok(()) };
        let (mut first, mut size, mut bytes) = (0, 1, 0);
        while first < MOST_SIDELINED && bytes < PAGE_BYTES {
            let page: Vec<Vec<u8>> = queue.client.command("LRANGE", (queue.key(&name, ""), first, first + size - 1))?;
            for payload in &page {
                let (job, _) = stamp::read_job(&name, payload, queue.now());
                let Some(Hold::Gate { name: gate, until }) = intake.objection(&job)? else { return Ok(()) };
                steps.add(("sideline", &name, sha1(payload), gate.as_str(), opening(until, queue.now_ms())));
                bytes += payload.len();
            }
            let Some(largest) = page.iter().map(Vec::len).max().filter(|_| page.len() == size) else { break };
            (first, size) = (first + size, next_page_size(size, largest).min(MOST_SIDELINED - first - size));
        }
        Ok(())
    }
}
