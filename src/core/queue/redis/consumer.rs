//! A worker's turn: one script settles the last jobs and reserves the next. Another follows only if some are not taken.

use super::offers::{Offers, Unwanted};
use super::settle::{Ending, Reply, Ticket, Waiting};
use super::swap::Swaps;
use super::watch::Watcher;
use super::{Args, RedisQueue, scripts, stamp};
use crate::core::db::Watch;
use crate::core::payload::Name;
use crate::core::queue::{Consumer, End, Hold, Intake, Outlook, Queue, Settled, Settlement, Unconfirmed, WorkerRecord};
use anyhow::Result;
use foldhash::{HashMap, HashSet};
use std::time::Instant;

/// How often a turn may reserve anew in place of jobs that were held, before the worker gets to look up.
const MOST_ROUNDS: usize = 8;
const MOST_POPPED: usize = 1024;
/// Nothing signals that another worker has ended a job, or has taken the one that blocks a list.
const POLL_MS: i64 = 250;
const PATIENT_POLL_MS: i64 = 50;

pub struct RedisConsumer {
    queue: RedisQueue,
    worker: WorkerRecord,
    record: String,
    patient: bool,
    held: HashMap<i64, Ticket>,
    /// The number of the last call, which lets the server refuse one that arrives after we gave it up.
    calls: u64,
    /// What a turn settled before it failed. The worker will bring the same settlements again.
    settled: Settled,
    ended: HashSet<i64>,
    unconfirmed: Option<Pending>,
    /// The server may have reserved jobs for us that are not in `held`.
    has_strays: bool,
    unwanted: Unwanted,
    /// Gates to open in the next turn; an empty name is all of them.
    to_open: Vec<Name>,
    is_stale: bool,
    has_more: bool,
    outlooks: HashMap<Name, Outlook>,
    served: HashSet<Name>,
    swaps: Swaps,
    watcher: Watcher,
}

/// A call whose answer was lost.
struct Pending {
    number: u64,
    ending: Ending,
    reserved: HashMap<i64, Ticket>,
}

impl RedisConsumer {
    pub fn new(queue: RedisQueue, worker: WorkerRecord, patient: bool) -> Result<Self> {
        Ok(Self {
            record: serde_json::to_string(&worker)?,
            watcher: Watcher::new(&queue.client.location),
            queue,
            worker,
            patient,
            held: HashMap::default(),
            calls: 0,
            settled: Settled::default(),
            ended: HashSet::default(),
            unconfirmed: None,
            has_strays: false,
            unwanted: Unwanted::default(),
            to_open: Vec::new(),
            is_stale: false,
            has_more: false,
            outlooks: HashMap::default(),
            served: HashSet::default(),
            swaps: Swaps::default(),
        })
    }

    /// Runs steps that end the jobs of `ending`. `reserved` is what the worker takes on if they do run.
    fn call(&mut self, steps: Args, ending: Ending, reserved: &HashMap<i64, Ticket>) -> Result<Reply> {
        self.call_by(ending, reserved, |this| this.run_steps(steps))
    }

    fn run_steps(&mut self, steps: Args) -> Result<Reply> {
        self.queue.run_steps(&self.worker.id, self.calls, &self.record, steps)
    }

    fn call_by(
        &mut self,
        ending: Ending,
        reserved: &HashMap<i64, Ticket>,
        run: impl FnOnce(&mut Self) -> Result<Reply>,
    ) -> Result<Reply> {
        self.queue.client.connect()?;
        self.calls += 1;
        match run(self) {
            Ok(reply) => {
                self.note_ended(ending, &reply.0);
                Ok(reply)
            }
            Err(error) if !self.queue.client.is_connected() && !ending.ids.is_empty() => {
                self.unconfirmed = Some(Pending { number: self.calls, ending, reserved: reserved.clone() });
                Err(Unconfirmed(format!("{error:#}")).into())
            }
            Err(error) => Err(error),
        }
    }

    fn note_ended(&mut self, ending: Ending, lost: &[usize]) {
        self.ended.extend(ending.ids.iter().filter(|id| self.held.remove(id).is_some()));
        self.queue.conclude(ending, lost, &mut self.settled);
    }

    fn hand_over(&mut self, reserved: HashMap<i64, Ticket>) -> Settled {
        self.held.extend(reserved);
        self.ended.clear();
        std::mem::take(&mut self.settled)
    }

    /// The lost jobs of call `number` if it ran, and every ticket and copy that the server has under our name.
    #[expect(clippy::type_complexity, reason = "the script's answer, as it comes")]
    fn fence(&mut self, number: u64) -> Result<(Option<String>, Vec<(String, Vec<u8>)>)> {
        self.calls += 1;
        self.queue.client.run(&scripts::FENCE, &Args::of((&self.worker.id, number, self.calls)))
    }

    /// Returns the jobs that a failed turn reserved, at no cost in attempts.
    fn return_strays(&mut self) -> Result<()> {
        if !self.has_strays {
            return Ok(());
        }
        let known: HashSet<_> = self.held.values().map(|ticket| ticket.text.clone()).collect();
        let mut strays = self.fence(0)?.1;
        strays.retain(|(text, _)| !known.contains(text));
        strays.sort_by_cached_key(|(text, _)| -> Vec<u64> {
            text.split(['.', ' ']).take(2).filter_map(|number| number.parse().ok()).collect()
        });
        let mut steps = Args::default();
        for (text, copy) in strays.into_iter().rev() {
            let ticket = Ticket::new(text, &copy);
            let payload = ticket.restamp(&copy, stamp::attempts(&copy).saturating_sub(1));
            steps.add(("return", ticket.text, payload, "", 0, "lpush"));
        }
        self.call(steps, Ending::default(), &HashMap::default())?;
        self.has_strays = false;
        Ok(())
    }

    /// The steps that come before any job is reserved.
    fn opening_steps(&mut self, settlements: &[Settlement], queues: &[Name]) -> Result<(Args, Ending)> {
        let (mut steps, mut ends) = (Args::default(), Vec::new());
        for settlement @ Settlement { job, .. } in settlements {
            match self.held.get(&job.id) {
                Some(ticket) => ends.push((settlement, ticket.clone())),
                None if self.ended.insert(job.id) => self.settled.lost.push(job.id),
                None => {}
            }
        }
        let ending = self.queue.end_reserved(&self.worker.id, &ends, &mut steps)?;
        for gate in self.to_open.drain(..) {
            queues.iter().for_each(|queue| steps.add(("open", queue.as_str(), gate.as_str())));
        }
        Ok((steps, ending))
    }

    /// The ticket of the one job to end, if nothing else is to be done but to take one more from the first queue.
    fn to_swap(&self, settlements: &[Settlement], queues: &[Name], intake: &dyn Intake) -> Option<Ticket> {
        let ([Settlement { job, end: End::Remove, next: None, unlock, batch: None, .. }], [first, ..]) =
            (settlements, queues)
        else {
            return None;
        };
        let is_plain = unlock.is_empty() && self.to_open.is_empty() && intake.room() == 1 && self.swaps.are_allowed();
        self.held.get(&job.id).filter(|ticket| is_plain && ticket.queue() == first).cloned()
    }

    fn play(&mut self, settlements: &[Settlement], queues: &[Name], intake: &mut dyn Intake) -> Result<Settled> {
        let mut to_swap = self.to_swap(settlements, queues, intake);
        let (mut steps, mut ending) = self.opening_steps(settlements, queues)?;
        let (mut offers, mut waiting) = (Offers::default(), Vec::new());
        let names: Vec<_> = queues.iter().map(Name::as_str).collect();
        for round in 1.. {
            let unwanted: Vec<_> = self.unwanted.values().collect();
            steps.add(("reserve", intake.room().min(MOST_POPPED), self.patient, unwanted.len(), unwanted, &names));
            let popped;
            (_, popped, waiting) = self.call_by(std::mem::take(&mut ending), &offers.reserved, |this| {
                if let Some(ended) = to_swap.take()
                    && let Some(reply) = this.swaps.run(&this.queue, (&this.worker.id, this.calls), &ended, intake)?
                {
                    return Ok(reply);
                }
                let (began, reply) = (Instant::now(), this.run_steps(steps)?);
                this.swaps.allow_from((this.unwanted.is_empty() && reply.2.is_empty()).then_some(began));
                Ok(reply)
            })?;
            steps = offers.make(&self.queue, popped, &self.held, &mut self.unwanted, intake)?;
            offers.sideline(&self.queue, intake, &mut steps)?;
            if steps.is_empty() && offers.finished.is_empty() {
                break;
            }
            if round == MOST_ROUNDS || offers.is_full || offers.has_twin || !offers.finished.is_empty() {
                // Finished jobs end in the last call, so that no later error can disown them.
                let ticket = |it: &Settlement| offers.finished.get(&it.job.id).cloned();
                let ends: Vec<_> = intake.finished().iter().filter_map(|it| Some((it, ticket(it)?))).collect();
                let ending = self.queue.end_reserved(&self.worker.id, &ends, &mut steps)?;
                self.call(steps, ending, &offers.reserved)?;
                waiting.clear();
                break;
            }
        }
        let settled = self.hand_over(offers.reserved);
        if offers.has_twin {
            waiting = vec![(None, 0, true, false, true); queues.len()];
        }
        self.note_waiting(queues, waiting);
        Ok(settled)
    }

    fn note_waiting(&mut self, queues: &[Name], waiting: Vec<Waiting>) {
        self.has_more = waiting.len() < queues.len();
        let mut watched = Vec::new();
        for (name, (wake_at, reserved, is_waiting, has_later_jobs, is_blocked)) in queues.iter().zip(waiting) {
            let runs_elsewhere = reserved > self.held.values().filter(|ticket| ticket.queue() == name).count();
            let pause = if self.patient && runs_elsewhere { PATIENT_POLL_MS } else { POLL_MS };
            let poll_at = (runs_elsewhere || is_blocked).then(|| self.queue.now_ms() + pause);
            let (wake_at, is_unfinished) = (wake_at.into_iter().chain(poll_at).min(), is_waiting || runs_elsewhere);
            self.outlooks.insert(name.clone(), Outlook { has_more: false, wake_at, is_unfinished, has_later_jobs });
            watched.extend((!is_blocked).then(|| self.queue.key(name, ":notify")));
        }
        if !self.has_more {
            self.watcher.arm(watched);
        }
    }
}

impl Consumer for RedisConsumer {
    fn turn(&mut self, settlements: &[Settlement], queues: &[Name], intake: &mut dyn Intake) -> Result<Settled> {
        self.return_strays()?;
        if std::mem::take(&mut self.is_stale) {
            self.unwanted.clear();
            self.to_open = vec![Name::default()];
            intake.start_over();
        }
        self.served.extend(queues.iter().cloned());
        self.play(settlements, queues, intake).inspect_err(|_| {
            (self.has_strays, self.is_stale, self.has_more) = (true, true, true);
            if self.unconfirmed.is_none() && self.queue.client.is_connected() {
                // The next turn tries again.
                let _ = self.return_strays();
            }
        })
    }

    fn confirm(&mut self) -> Result<Option<Settled>> {
        let Some(number) = self.unconfirmed.as_ref().map(|pending| pending.number) else { return Ok(None) };
        let lost = self.fence(number)?.0;
        Ok(self.unconfirmed.take().zip(lost).map(|(pending, lost)| {
            let lost: Vec<_> = lost.split(' ').filter_map(|place| place.parse().ok()).collect();
            self.note_ended(pending.ending, &lost);
            self.hand_over(pending.reserved)
        }))
    }

    fn outlook(&self, queues: &[Name]) -> Outlook {
        let outlooks = || queues.iter().filter_map(|name| self.outlooks.get(name));
        Outlook {
            has_more: self.has_more,
            wake_at: outlooks().filter_map(|it| it.wake_at).min(),
            is_unfinished: outlooks().any(|it| it.is_unfinished),
            has_later_jobs: outlooks().any(|it| it.has_later_jobs),
        }
    }

    fn reconsider(&mut self, hold: &Hold) {
        match hold {
            Hold::NoHandler => self.unwanted.clear(),
            Hold::Gate { name, .. } if !self.to_open.contains(name) => self.to_open.push(name.clone()),
            Hold::Gate { .. } => {}
        }
    }

    fn look_again(&mut self) {
        self.is_stale = true;
    }

    fn is_thorough(&self) -> bool {
        true
    }

    fn announce(&mut self, queues: &[Name]) -> Result<()> {
        self.worker.queues = queues.join(",");
        self.record = serde_json::to_string(&self.worker)?;
        self.queue.client.run(&scripts::ANNOUNCE, &Args::of((&self.worker.id, &self.record)))
    }

    fn retire(&mut self) -> Result<()> {
        if self.unconfirmed.is_none() {
            self.return_strays()?;
            let args = Args::of((&self.worker.id, self.served.iter().map(Name::as_str).collect::<Vec<_>>()));
            while self.queue.client.run(&scripts::RETIRE, &args)? {}
        }
        Ok(())
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        self.watcher.start()
    }
}
