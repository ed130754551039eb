//! When to visit the store, with what, and when to stop.

use super::jobs::{Jobs, Now};
use super::messages::*;
use super::pace::Pace;
use super::room::Style;
use super::summary::Summary;
use super::troubles::Troubles;
use crate::core::db::is_transient;
use crate::core::rules::{Decision, Key, Report, Stop};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// For flags, job files and dead workers, even with no room for a job.
const TURN_EVERY: Duration = Duration::from_millis(250);
/// A lock is usually free again in less, which is not worth a line.
const QUIET_WAIT: Duration = Duration::from_secs(3);
/// A quicker job ends before anybody could cancel it.
const CANCELLABLE_AFTER: Duration = Duration::from_millis(20);

pub struct Machine {
    limits: Limits,
    /// For how long after its only job has started the worker makes no write that can wait.
    lull: Duration,
    jobs: Jobs,
    commands: FailedCommands,
    turns: Turns,
    pace: Pace,
    troubles: Troubles,
    stopping: Stopping,
    is_held: bool,
    resting_until: Duration,
    /// The store's time in milliseconds, and when it was that.
    store_clock: (i64, Duration),
    pub summary: Summary,
}

#[derive(Default)]
struct FailedCommands {
    waiting: VecDeque<Key>,
    /// Each with its slot and when it started.
    running: BTreeMap<Key, (usize, Duration)>,
    ended: Vec<Key>,
}

#[derive(Default)]
struct Turns {
    under_way: Option<UnderWay>,
    /// What the next one will carry, besides ends and room.
    next: Turn,
    due_at: Duration,
    not_before: Duration,
    is_full: bool,
    /// A thorough look has taken no job, and has more to pass over.
    is_amid_thorough: bool,
    empty_since: Option<Duration>,
    blocked_since: Option<Duration>,
    has_said_blocked: bool,
}

struct UnderWay {
    began: Duration,
    lease_since: Duration,
    ends: Vec<PendingEnd>,
    has_room: bool,
    is_thorough: bool,
}

#[derive(Default)]
struct Stopping {
    deadline: Option<Duration>,
    signals: u32,
    has_begun: bool,
    /// The summary says whether work is left.
    has_taken_stock: bool,
    error: Option<anyhow::Error>,
}

impl Machine {
    pub fn new(limits: Limits, lease_length: Duration, lull: Duration, now: Duration) -> Self {
        Self {
            jobs: Jobs::new(limits.slots, lease_length),
            commands: FailedCommands::default(),
            turns: Turns { next: Turn { is_thorough: true, ..Turn::default() }, ..Turns::default() },
            pace: Pace::default(),
            troubles: Troubles::default(),
            stopping: Stopping {
                deadline: limits.max_time.map(|max| now + max),
                has_taken_stock: limits.until != Until::Drained,
                ..Stopping::default()
            },
            is_held: false,
            resting_until: now,
            store_clock: (0, now),
            summary: Summary::default(),
            lull: if limits.slots == 1 { lull } else { Duration::ZERO },
            limits,
        }
    }

    pub fn step(&mut self, event: Event, monotonic: Duration) -> Vec<Action> {
        if let Event::Turned(turned) = &event {
            self.store_clock = (turned.store_now_ms, monotonic);
        }
        let now = Now { monotonic, store: self.store_now_ms(monotonic) / 1000 };
        if matches!(event, Event::Ended { .. } | Event::Committed(..)) {
            (self.turns.is_full, self.resting_until) = (false, monotonic + self.limits.rest);
        }
        match event {
            Event::Tick => self.tick(monotonic),
            Event::Signalled(count) => self.obey(count, now),
            Event::Held(is_held) => self.is_held = is_held,
            Event::StoreChanged(is_early) => self.pace.hear(is_early, monotonic),
            Event::Turned(turned) => self.turned(turned, now),
            Event::Prepared(key, outcome) => self.jobs.prepared(key, outcome, now),
            Event::Sent(kind, bytes) => self.jobs.room.note_size(&kind, bytes),
            Event::Ended { key, outcome, is_counted_by_php } => self.jobs.ended(key, outcome, is_counted_by_php, now),
            Event::Unstarted(key) => self.jobs.unstarted(key, now),
            Event::InDoubt(key, decision) => self.jobs.in_doubt(key, decision, now),
            Event::Committed(key, report) => {
                self.jobs.committed(key, now);
                self.report(key, Some(report));
                self.pace.next_look = monotonic;
            }
            Event::FailedCommandEnded(key, has_run) => {
                self.commands.running.remove(&key).into_iter().for_each(|(slot, _)| self.jobs.room.leave(slot));
                self.commands.ended.extend(has_run.then_some(key));
            }
            Event::Trouble(kind, is_lasting) => {
                self.troubles.add(kind, monotonic, is_lasting && self.limits.until != Until::Stopped)
            }
            Event::Renewed { began, leases } => self.jobs.renewed(began, leases, now),
            Event::Fatal(error) => drop(self.stopping.error.get_or_insert(error)),
        }
        std::mem::take(&mut self.jobs.actions)
    }

    /// The latest time for the next tick.
    pub fn wake_at(&self, now: Duration) -> Duration {
        let others = [self.stopping.deadline, Some(self.resting_until), Some(self.pace.deaf_until)];
        let turn = if self.turns.under_way.is_some() { now + TURN_EVERY } else { self.next_turn_at(now) };
        others.into_iter().flatten().filter(|at| *at > now).fold(turn, Duration::min)
    }

    /// Whether a change in the store is worth hearing of.
    pub fn is_listening(&self, now: Duration) -> bool {
        self.turns.under_way.is_none()
            && self.wants_jobs(now)
            && now >= self.pace.deaf_until
            && now < self.pace.next_look
    }

    pub fn has_jobs(&self) -> bool {
        self.jobs.running().next().is_some()
    }

    /// Whether it may have reservations to renew.
    pub fn is_holding(&self) -> bool {
        !self.jobs.is_empty() || self.turns.under_way.as_ref().is_some_and(|turn| turn.has_room)
    }

    fn store_now_ms(&self, now: Duration) -> i64 {
        self.store_clock.0 + (now - self.store_clock.1).as_millis() as i64
    }

    fn budget(&self) -> usize {
        let left = self.limits.max_jobs.map_or(usize::MAX, |max| max.saturating_sub(self.summary.attempts) as usize);
        if self.limits.rest.is_zero() { left } else { left.min(1) }
    }

    fn wants_jobs(&self, now: Duration) -> bool {
        let is_waiting = self.is_held || self.turns.is_full || now < self.resting_until;
        let owes_command = !self.commands.waiting.is_empty() || self.jobs.owes_failed_command();
        !(self.stopping.has_begun || is_waiting || owes_command) && self.jobs.room.has_any() && self.budget() > 0
    }

    fn is_idle(&self) -> bool {
        let FailedCommands { waiting, running, ended } = &self.commands;
        self.jobs.is_empty() && waiting.is_empty() && running.is_empty() && ended.is_empty()
    }

    fn next_turn_at(&self, now: Duration) -> Duration {
        let at = match self.turns.due_at {
            _ if self.jobs.has_ends() || !self.commands.ended.is_empty() => now,
            due_at if self.wants_jobs(now) => due_at.min(self.pace.next_look),
            due_at => due_at,
        };
        at.max(self.turns.not_before)
    }

    fn obey(&mut self, signals: u32, now: Now) {
        if signals > self.stopping.signals.max(1) {
            // They stay in the outbox for the next worker.
            self.commands.waiting.clear();
            self.jobs.actions.extend(self.commands.running.keys().map(|key| Action::Stop(*key, Stop::Shutdown)));
            self.jobs.stop_where(Stop::Shutdown, |_| true, now);
        }
        self.stopping.signals = signals;
    }

    fn tick(&mut self, now: Duration) {
        let is_spent = self.budget() == 0 && self.jobs.is_empty() || self.stopping.deadline.is_some_and(|at| now >= at);
        self.stopping.has_begun |= is_spent || self.stopping.signals > 0 || self.stopping.error.is_some();
        let waiting_since = self.turns.under_way.as_ref().map(|turn| turn.began + QUIET_WAIT);
        let is_stuck = self.turns.blocked_since.is_some() || waiting_since.is_some_and(|since| now >= since);
        if self.stopping.signals > 1 && is_stuck && !self.has_jobs() {
            let left = "the ends of some jobs could not be recorded; the next worker will treat them as crashed";
            return self.jobs.actions.push(Action::Exit((!self.jobs.is_empty()).then(|| anyhow::anyhow!(left))));
        }
        if self.turns.under_way.is_some() {
            return;
        }
        // In a lull, no end may be left to commit.
        while (self.lull.is_zero() || !self.jobs.has_ends() && self.commands.ended.is_empty())
            && let Some(slot) = self.jobs.room.free_slot()
            && let Some(key) = self.commands.waiting.pop_front()
        {
            self.jobs.room.take(slot, &"".into(), Style::Process(1), 0);
            self.commands.running.insert(key, (slot, now));
            self.jobs.actions.push(Action::StartFailedCommand { key, slot });
        }
        if self.stopping.has_begun && self.is_idle() {
            if std::mem::replace(&mut self.stopping.has_taken_stock, true) || self.stopping.error.is_some() {
                return self.jobs.actions.push(Action::Exit(self.stopping.error.take()));
            }
            // With no budget, a turn only finds out whether a job is ready.
            self.turns.next.is_afresh = true;
            self.begin_turn(Some(0), now);
        } else if self.next_turn_at(now) <= now {
            self.begin_turn(self.wants_jobs(now).then(|| self.budget()), now);
        }
    }

    fn begin_turn(&mut self, budget: Option<usize>, now: Duration) {
        let mut starts =
            self.jobs.running().map(|(_, at)| at).chain(self.commands.running.values().map(|(_, at)| Some(*at)));
        let only_start = starts.next().filter(|_| starts.next().is_none());
        drop(starts);
        let running = self.jobs.running().filter(|(_, started)| started.is_none_or(|at| now >= at + CANCELLABLE_AFTER));
        let mut turn = Turn {
            may_write: only_start.is_none_or(|at| now >= at.unwrap_or(now) + self.lull),
            running: running.map(|(uuid, _)| uuid.clone()).collect(),
            room: budget.map(|budget| self.jobs.room.with_budget(budget)),
            ends: self.jobs.take_ends(now),
            commands_run: std::mem::take(&mut self.commands.ended),
            ..std::mem::take(&mut self.turns.next)
        };
        turn.is_afresh |= self.troubles.expire(now) || turn.is_thorough;
        turn.troubled = self.troubles.held();
        turn.freed_locks
            .extend(turn.ends.iter().filter_map(|end| Some(end.ending.attempt.overlap.as_ref()?.key.clone())));
        if budget.is_none() {
            (self.turns.next.is_afresh, self.turns.next.freed_locks) =
                (turn.is_afresh, std::mem::take(&mut turn.freed_locks));
        }
        let (has_room, is_thorough) = (budget.is_some(), turn.is_thorough && self.jobs.is_empty());
        let lease_since = if has_room { self.jobs.cover(now) } else { now };
        self.turns.under_way =
            Some(UnderWay { began: now, lease_since, ends: turn.ends.clone(), has_room, is_thorough });
        self.turns.due_at = now + TURN_EVERY;
        self.jobs.actions.push(Action::Turn(turn));
    }

    fn report(&mut self, key: Key, report: Option<Report>) {
        report.iter().for_each(|report| self.summary.count(report));
        let has_run = report.as_ref().is_some_and(|it| !matches!(it.decision, None | Some(Decision::PutBack { .. })));
        self.turns
            .next
            .freed_locks
            .extend(report.iter().filter_map(|it| Some(it.attempt.overlap.as_ref()?.key.clone())));
        self.summary.attempts -= u64::from(report.is_none());
        self.jobs.remove(key, report).filter(|_| has_run).into_iter().for_each(|kind| self.troubles.clear(&kind));
    }

    fn turned(&mut self, mut turned: Turned, now: Now) {
        let Some(mut turn) = self.turns.under_way.take() else { return };
        let unanswered = turn.ends.split_off(turned.reports.len());
        for (end, report) in turn.ends.iter().zip(turned.reports.drain(..)) {
            self.report(end.key, end.took.map(|_| report));
        }
        let has_taken = !turned.reserved.is_empty();
        self.summary.attempts += (turned.reserved.len() + turned.strays.len()) as u64;
        turned.reserved.drain(..).for_each(|reservation| self.jobs.admit(reservation, turn.lease_since, now));
        turned.strays.drain(..).for_each(|reservation| self.jobs.give_back(reservation, now));
        self.jobs.room.close_groups();
        self.commands.waiting.extend(turned.failed_commands.iter().filter(|_| self.stopping.signals < 2));
        self.jobs.stop_where(Stop::Cancelled, |reservation| turned.cancelled.contains(&reservation.attempt.uuid), now);
        self.stopping.has_begun |= turned.must_restart;

        match turned.error.take() {
            Some(error) => self.failed(error, unanswered, now.monotonic),
            None => {
                self.turns.blocked_since = None;
                self.jobs
                    .actions
                    .extend(std::mem::take(&mut self.turns.has_said_blocked).then_some(Action::Waiting(None)));
                self.plan_next_look(&turn, &turned, has_taken, now.monotonic);
            }
        }
    }

    fn failed(&mut self, error: anyhow::Error, ends: Vec<PendingEnd>, now: Duration) {
        (self.turns.next.is_afresh, self.summary.is_unfinished, self.pace.next_look) = (true, true, now);
        if !is_transient(&error) {
            // What is still reserved is recovered as after a crash.
            ends.into_iter().for_each(|end| self.report(end.key, None));
            self.stopping.error.get_or_insert(error);
            return;
        }
        self.jobs.retry_ends(ends);
        let waited = now - *self.turns.blocked_since.get_or_insert(now);
        if waited >= QUIET_WAIT && !std::mem::replace(&mut self.turns.has_said_blocked, true) {
            self.jobs.actions.push(Action::Waiting(Some(format!("{error:#}"))));
        }
        self.turns.not_before = now + (waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(200));
    }

    fn plan_next_look(&mut self, turn: &UnderWay, turned: &Turned, has_taken: bool, now: Duration) {
        let outlook = turned.outlook;
        if has_taken {
            self.pace.found_jobs();
            self.turns.empty_since = None;
        }
        self.turns.next.expects_jobs = has_taken && outlook.has_more;
        // A job that ended during the turn has made room that the turn did not know of.
        self.turns.is_full = turned.is_full && self.jobs.room.free_slot().is_none();
        if !turn.has_room {
            return self.pace.next_look = now;
        }
        self.summary.is_unfinished =
            outlook.has_more || outlook.is_unfinished || turned.has_chores_left || self.troubles.will_end();
        self.summary.has_later_jobs = outlook.has_later_jobs;
        let is_thorough = (std::mem::take(&mut self.turns.is_amid_thorough) || turn.is_thorough) && !has_taken;
        if outlook.has_more {
            self.turns.is_amid_thorough = is_thorough;
            return self.pace.next_look = now;
        }
        let empty_for = self.is_idle().then(|| now - *self.turns.empty_since.get_or_insert(now));
        let is_over = match self.limits.until {
            Until::Stopped => false,
            Until::Empty(patience) => empty_for >= Some(patience) && !turned.has_chores_left,
            Until::Drained => empty_for.is_some() && !self.summary.is_unfinished,
        };
        if !is_over {
            let due_in = outlook.wake_at.map(|at| Duration::from_millis((at - self.store_now_ms(now)).max(0) as u64));
            self.pace.found_none(now, due_in, self.limits.sleep);
        } else if is_thorough {
            (self.stopping.has_begun, self.stopping.has_taken_stock) = (true, true);
        } else {
            // A queue that a job file has just named, or a dead worker's job, may yet turn up.
            (self.turns.next.is_thorough, self.pace.next_look) = (true, now);
        }
    }
}
