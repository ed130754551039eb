//! One visit to the broker: commit the ends of the last jobs and take the next, in one transaction where it has them.

use super::gates::{GateSettings, Gates, lock_gate};
use super::machine::{Bookkeeper, PendingEnd, Reservation, Room, Style, Turn, Turned};
use crate::core::broker::{Change, Exchanged, Hold, Holder, Outlook, Want};
use crate::core::commit::{Committer, Ended};
use crate::core::coord::Limiters;
use crate::core::db::is_transient;
use crate::core::payload::Name;
use crate::core::rules::{Ending, Job, Key, Report, WorkerRecord};
use crate::core::transaction::within;
use anyhow::Result;
use std::time::Duration;

/// How many jobs a turn passes over in a transaction, and outside one, before the worker gets to look up.
const MOST_PASSES: [usize; 2] = [256, 4096];
/// For a job that was there a moment ago, and that somebody else is deciding on.
const CONTESTED_MS: i64 = 20;

/// Reads a job, and says whether this worker can run it.
pub trait Examiner {
    /// All else that running it takes.
    type Task;

    fn examine(&mut self, job: Job) -> Result<Examined<Self::Task>>;
}

pub enum Examined<T> {
    /// The reservation has yet to get its slot.
    Runnable(Reservation, GateSettings, T),
    NoHandler,
    /// Its handler is not ready, and the jobs behind it must wait too.
    NotYet,
}

pub struct Visit<'v> {
    pub committer: &'v Committer,
    pub limiters: &'v dyn Limiters,
    pub worker: &'v WorkerRecord,
    /// In order of priority.
    pub queues: &'v [Name],
    pub retry_after: Duration,
    pub is_patient: bool,
}

pub struct Visited<T> {
    pub turned: Turned,
    /// Those of `turned.reserved`.
    pub tasks: Vec<T>,
    pub cancelled_batches: Vec<Name>,
}

struct Intake<'i, E: Examiner> {
    visit: &'i Visit<'i>,
    examiner: &'i mut E,
    troubled: &'i [Name],
    gates: Gates<'i>,
    room: Room,
    taken: Vec<(Reservation, E::Task)>,
    /// The jobs whose verdict is from a receipt.
    recorded: Vec<Key>,
    is_full: bool,
}

enum Answer {
    Take,
    Pass(Hold),
    Stop,
}

impl Visit<'_> {
    pub fn run<E: Examiner>(&self, turn: &Turn, examiner: &mut E) -> Visited<E::Task> {
        let gates = Gates {
            locks: &*self.committer.locks,
            limiters: self.limiters,
            retry_after: self.retry_after,
            are_locks_apart: self.committer.are_locks_apart,
            holders: Default::default(),
            throttled_until: Default::default(),
        };
        let room = turn.room.clone().unwrap_or_default();
        let mut intake = Intake {
            visit: self,
            examiner,
            troubled: &turn.troubled,
            gates,
            room,
            taken: Vec::new(),
            recorded: Vec::new(),
            is_full: false,
        };
        let mut visited = Visited { turned: Turned::default(), tasks: Vec::new(), cancelled_batches: Vec::new() };
        let result = self.exchange(turn, &mut intake, &mut visited);
        let is_locked_out = |(it, _): &mut (Reservation, _)| {
            result.is_ok() && it.verdict.is_none() && !intake.gates.lock_reserved(&it.attempt).unwrap_or(false)
        };
        visited.turned.strays = intake.taken.extract_if(.., is_locked_out).map(|(it, _)| it).collect();
        // A job that may not be ours can be given no end but the one that the ledger has.
        for (reservation, _) in intake.taken.iter_mut().filter(|_| result.is_err()) {
            reservation.verdict.take_if(|_| !intake.recorded.contains(&reservation.key));
        }
        let (reservations, tasks) = intake.taken.into_iter().unzip();
        match result {
            Ok(()) => {
                (visited.turned.reserved, visited.tasks, visited.turned.is_full) = (reservations, tasks, intake.is_full)
            }
            Err(error) if is_transient(&error) || turn.ends.is_empty() => {
                (visited.turned.strays, visited.turned.error) = (reservations, Some(error))
            }
            Err(error) => {
                // The machine must start afresh, as after any turn that was undone.
                let undone = || crate::core::db::Transient(format!("{error:#}")).into();
                let result = turn.ends.iter().try_for_each(|end| self.end_alone(end, &mut visited));
                (visited.turned.strays, visited.turned.error) =
                    (reservations, Some(result.err().unwrap_or_else(undone)));
            }
        }
        visited.turned.store_now_ms = self.committer.broker.now_ms();
        visited
    }

    fn exchange<E: Examiner>(&self, turn: &Turn, intake: &mut Intake<E>, visited: &mut Visited<E::Task>) -> Result<()> {
        let (Committer { broker, transactions, .. }, holder) = (self.committer, Holder::Worker(self.worker));
        let opened: Vec<_> = turn.freed_locks.iter().map(|key| lock_gate(key)).collect();
        let count = turn.room.as_ref().map_or(0, |room| room.count().max(1));
        let mut want = Want {
            count,
            queues: self.queues,
            is_afresh: turn.is_afresh,
            opened: &opened,
            is_patient: self.is_patient,
        };
        // Looking first keeps an idle worker, and a long walk past waiting jobs, off the write lock.
        let looks_first = turn.ends.is_empty() && !turn.expects_jobs && broker.capabilities().exchanges_in_transactions;
        if turn.ends.is_empty() && count == 0 {
            return Ok(());
        } else if looks_first {
            let has_found;
            (visited.turned.outlook, has_found) = intake.answer(broker.exchange(holder, &[], &want)?, false)?;
            if !has_found {
                return Ok(());
            }
            want = Want { is_afresh: false, opened: &[], ..want };
        }
        let endings: Vec<_> = turn.ends.iter().map(|end| end.ending.clone()).collect();
        let (lost, recorded, outlook) = within(&**transactions, || {
            let Ended { mut exchanged, recorded } = self.committer.end(holder, &endings, &want)?;
            Ok((std::mem::take(&mut exchanged.lost), recorded, intake.answer(exchanged, true)?.0))
        })?;
        // A ready job that another transaction has locked may yet be let go.
        let is_contested = looks_first && intake.taken.is_empty() && !outlook.has_more;
        visited.turned.outlook = if is_contested { self.contested(outlook) } else { outlook };
        visited.turned.outlook.has_more |= recorded.pushes_later();
        visited.turned.reports =
            turn.ends.iter().zip(lost).map(|(end, is_lost)| report(end, &end.ending, is_lost)).collect();
        visited.cancelled_batches = self.committer.finish(recorded);
        Ok(())
    }

    fn contested(&self, outlook: Outlook) -> Outlook {
        Outlook {
            has_more: false,
            is_unfinished: true,
            wake_at: Some(self.committer.broker.now_ms() + CONTESTED_MS),
            ..outlook
        }
    }

    /// After a store has refused something: one job's end must not keep the others from theirs, nor block the queue.
    fn end_alone<T>(&self, end: &PendingEnd, visited: &mut Visited<T>) -> Result<()> {
        let end =
            &PendingEnd { if_gone: end.if_gone.clone().or_else(|| Some(end.ending.decision.clone())), ..end.clone() };
        let mut commit = |ending: &Ending| {
            let (committer, endings) = (self.committer, std::slice::from_ref(ending));
            let ended = within(&*committer.transactions, || {
                committer.end(Holder::Worker(self.worker), endings, &Want::default())
            })?;
            visited.turned.reports.push(report(end, ending, ended.exchanged.lost[0]));
            visited.cancelled_batches.extend(committer.finish(ended.recorded));
            Ok(())
        };
        let unless_transient = |error: anyhow::Error| if is_transient(&error) { Err(error) } else { Ok(error) };
        commit(&end.ending)
            .or_else(|error| unless_transient(error).and_then(|_| commit(&end.ending.with_plain_error())))
            .or_else(|error| {
                unless_transient(error).and_then(|refusal| commit(&end.ending.set_aside(&format!("{refusal:#}"))))
            })
    }
}

fn report(end: &PendingEnd, ending: &Ending, is_lost: bool) -> Report {
    let decision = if is_lost { end.if_gone.clone() } else { Some(ending.decision.clone()) };
    Report { attempt: ending.attempt.clone(), decision, took: end.took.unwrap_or_default() }
}

impl<E: Examiner> Intake<'_, E> {
    /// Answers offers until there is no room or no job. Without `may_take`, it stops at the first job that it would
    /// take, and returns whether there is one.
    fn answer(&mut self, mut exchanged: Exchanged, may_take: bool) -> Result<(Outlook, bool)> {
        let (visit, mut passes) = (self.visit, 0);
        let broker = &visit.committer.broker;
        let most_passes = MOST_PASSES[usize::from(!(may_take && broker.capabilities().exchanges_in_transactions))];
        while !exchanged.offered.is_empty() {
            let (mut answers, mut has_found, first_taken) = (Vec::new(), false, self.taken.len());
            for job in &exchanged.offered {
                match self.consider(job.clone(), may_take)? {
                    Answer::Stop => break,
                    Answer::Take if !may_take => has_found = true,
                    answer => answers.push(answer),
                }
                if has_found {
                    break;
                }
            }
            let mut taken = self.taken[first_taken..].iter();
            let change = |(answer, job)| match answer {
                Answer::Pass(hold) => Change::Pass(job, hold),
                _ => Change::Take(&taken.next().expect("one for each").0.attempt.job),
            };
            let changes: Vec<_> = answers.into_iter().zip(&exchanged.offered).map(change).collect();
            let passed = changes.len() - (self.taken.len() - first_taken);
            passes += passed;
            let is_done = changes.len() < exchanged.offered.len() || passes >= most_passes;
            let count = match self.room.count().max(usize::from(self.taken.is_empty())) {
                0 => 0,
                _ if is_done => 0,
                count => count.max(4 * passed).min(1024),
            };
            let want = Want { count, queues: visit.queues, is_patient: visit.is_patient, ..Want::default() };
            let next = broker.exchange(Holder::Worker(visit.worker), &changes, &want)?;
            let takes = changes.iter().zip(&next.lost).filter(|(change, _)| matches!(change, Change::Take(_)));
            let mut lost =
                Vec::from_iter(std::iter::repeat_n(false, first_taken).chain(takes.map(|(_, is_lost)| *is_lost)))
                    .into_iter();
            let before = self.taken.len();
            self.taken.retain(|_| lost.next() == Some(false));
            if self.taken.len() < before {
                return Ok((visit.contested(next.outlook), false));
            } else if count == 0 {
                return Ok((Outlook { has_more: true, ..next.outlook }, has_found));
            }
            exchanged = next;
        }
        Ok((exchanged.outlook, false))
    }

    fn consider(&mut self, job: Job, may_take: bool) -> Result<Answer> {
        let (committer, is_abandoned) = (self.visit.committer, job.reserved_at.is_some());
        let (mut reservation, settings, task) = match self.examiner.examine(job)? {
            Examined::Runnable(reservation, ..) if self.troubled.contains(&reservation.kind) => {
                return Ok(Answer::Pass(Hold::NoHandler));
            }
            Examined::Runnable(reservation, settings, task) => (reservation, settings, task),
            Examined::NoHandler => return Ok(Answer::Pass(Hold::NoHandler)),
            Examined::NotYet => return Ok(Answer::Stop),
        };
        let (attempt, now_ms) = (reservation.attempt.clone(), committer.broker.now_ms());
        if is_abandoned && may_take {
            match committer.recorded_outcome(&attempt) {
                Ok(None) => {}
                Ok(outcome) => {
                    reservation.verdict = outcome;
                    self.recorded.push(reservation.key);
                    if reservation.bookkeeper != Bookkeeper::Worker {
                        reservation.bookkeeper = Bookkeeper::DoneByPhp;
                    }
                }
                Err(error) if !is_transient(&error) => return Err(error),
                Err(_) => return Ok(Answer::Pass(Hold::Gate { name: "ledger".into(), until: now_ms + 1000 })),
            }
        }
        if reservation.verdict.is_some() {
            let needs_process = matches!(reservation.bookkeeper, Bookkeeper::Php | Bookkeeper::PhpHandler);
            reservation.style = if needs_process { Style::Process(1) } else { Style::Unrun };
        }
        let slot = self.room.find(&reservation.kind, reservation.style);
        // A job that could not start anyway must not keep out those behind it.
        if reservation.verdict.is_none()
            && let Some(hold) = self.gates.hold(&attempt, &settings, may_take && slot.is_some(), now_ms)?
        {
            return Ok(Answer::Pass(hold));
        }
        let Some(slot) = slot else {
            self.is_full = true;
            return Ok(Answer::Stop);
        };
        if may_take {
            if reservation.verdict.is_some() {
                self.gates.free_leftover(&attempt)?;
            }
            self.room.take(slot, &reservation.kind, reservation.style, attempt.job.payload.len());
            self.taken.push((Reservation { slot, ..reservation }, task));
        }
        Ok(Answer::Take)
    }
}
