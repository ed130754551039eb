//! Keeps a worker's history at little cost to it: attempts gather in memory and are written a few times a second.

use crate::core::clock::{Seconds, parse_duration};
use crate::core::db::is_transient;
use crate::core::ledger::{History, Retention, Sheet};
use crate::core::payload::Name;
use crate::core::project::Project;
use crate::core::rules::{Attempt, Decision, Report};
use crate::core::store::Store;
use anyhow::{Context, Result};
use compact_str::format_compact;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const AGE_VARIABLE: &str = "CLAIMTAG_HISTORY_AGE";
const SIZE_VARIABLE: &str = "CLAIMTAG_HISTORY_MB";

const WRITE_EVERY: Duration = Duration::from_millis(250);
/// Writes that were not needed are saved up for this long, so that a few quick jobs show before a long one's lull.
const SAVED_UP: Duration = Duration::from_secs(2);
const PRUNE_EVERY: Duration = Duration::from_secs(5);
const LONGEST_ERROR: usize = 500;
const SHEET_BYTES: usize = 64 << 10;
/// While the database refuses them, attempts beyond this are only counted.
const MOST_HELD_BYTES: usize = 8 << 20;
/// A success that is quicker than this is listed only while the allowance lasts.
const FAST: Duration = Duration::from_millis(50);
const FULL_ALLOWANCE: f64 = 1000.0;
const ALLOWANCE_PER_SECOND: f64 = 200.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryOutcome {
    Done,
    Discarded,
    /// For good.
    Failed,
    /// It failed, and another attempt follows.
    Retried,
    Released,
    PutBack,
    /// Its worker no longer held it, and changed nothing.
    Lost,
    /// Its worker died or stopped responding, as the next one found.
    Crashed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub ended_at_ms: i64,
    pub uuid: Name,
    pub job: Name,
    pub attempt: u32,
    pub outcome: EntryOutcome,
    /// From when it was ready to when it started.
    pub wait_seconds: Seconds,
    pub duration_ms: f64,
    /// The first line of the error, or why it was discarded or put back.
    pub error: Option<String>,
    /// Its tagged rows, such as `Order:6`.
    pub models: Vec<Name>,
}

pub struct Recorder {
    history: History,
    retention: Retention,
    connection: Name,
    sheets: Vec<Sheet>,
    held_bytes: usize,
    unpruned_bytes: usize,
    allowance: f64,
    refilled_at: Instant,
    write_at: Instant,
    prune_at: Instant,
    has_warned: bool,
}

impl Recorder {
    /// `None` where history is turned off.
    pub fn new(project: &Project, store: &Store) -> Result<Option<Self>> {
        let setting = |name| project.env.get(name).filter(|text| !text.is_empty());
        let age = parse_duration(setting(AGE_VARIABLE).as_deref().unwrap_or("7d")).context(AGE_VARIABLE)?;
        let megabytes: u32 = setting(SIZE_VARIABLE)
            .map_or(Some(32), |text| text.parse().ok())
            .with_context(|| format!("{SIZE_VARIABLE} is not a size: write whole megabytes, such as 32"))?;
        if age.is_zero() || megabytes == 0 {
            return Ok(None);
        }
        let now = Instant::now();
        Ok(Some(Self {
            history: store.history_for_worker(project)?,
            retention: Retention { age, bytes: i64::from(megabytes) << 20 },
            connection: Name::new(&store.connection.name),
            sheets: Vec::new(),
            held_bytes: 0,
            unpruned_bytes: 0,
            allowance: FULL_ALLOWANCE,
            refilled_at: now,
            write_at: now - SAVED_UP,
            prune_at: now,
            has_warned: false,
        }))
    }

    /// `now_ms` is the broker's time.
    pub fn note(&mut self, Report { attempt, decision, took }: &Report, now_ms: i64) {
        let (outcome, error) = match decision {
            None => (EntryOutcome::Lost, None),
            Some(Decision::Done) => (EntryOutcome::Done, None),
            Some(Decision::Cleared) => (EntryOutcome::Discarded, None),
            Some(Decision::Discard(why)) => (EntryOutcome::Discarded, Some(why)),
            Some(Decision::Fail(error)) => (EntryOutcome::Failed, Some(error)),
            Some(Decision::Retry { error: Some(error), .. }) => (EntryOutcome::Retried, Some(error)),
            Some(Decision::Retry { error: None, .. } | Decision::Release { .. }) => (EntryOutcome::Released, None),
            Some(Decision::PutBack { why, .. }) => (EntryOutcome::PutBack, Some(why)),
        };
        let wait = ((now_ms - took.as_millis() as i64) / 1000).saturating_sub(attempt.job.available_at).max(0);
        self.add(attempt, outcome, error.map(String::as_str), wait, *took);
    }

    /// For the attempt before this one.
    pub fn note_crash(&mut self, attempt: &Attempt) {
        self.add(attempt, EntryOutcome::Crashed, Some("its worker died or stopped responding"), 0, Duration::ZERO);
    }

    fn add(&mut self, attempt: &Attempt, outcome: EntryOutcome, error: Option<&str>, wait: Seconds, took: Duration) {
        let queue = &attempt.job.queue;
        let has_room = |sheet: &Sheet| sheet.queue == *queue && sheet.attempts.len() < SHEET_BYTES;
        let sheet = match self.sheets.iter().rposition(has_room) {
            Some(index) => &mut self.sheets[index],
            None => self.sheets.push_mut(Sheet {
                connection: self.connection.clone(),
                queue: queue.clone(),
                ..Sheet::default()
            }),
        };
        let tally = &mut sheet.tally;
        tally.finished +=
            i64::from(matches!(outcome, EntryOutcome::Done | EntryOutcome::Discarded | EntryOutcome::Failed));
        tally.errors += i64::from(matches!(outcome, EntryOutcome::Failed | EntryOutcome::Retried));
        tally.longest_wait = tally.longest_wait.max(wait);

        let is_routine = outcome == EntryOutcome::Done && took < FAST;
        if is_routine && self.allowance < 1.0 || self.held_bytes > MOST_HELD_BYTES {
            tally.unlisted += 1;
            return;
        }
        self.allowance -= f64::from(is_routine);
        let before = sheet.attempts.len();
        let entry = Entry {
            ended_at_ms: self.history.now_ms(),
            uuid: attempt.uuid.clone(),
            job: attempt.name.clone(),
            attempt: attempt.job.attempts - u32::from(outcome == EntryOutcome::Crashed),
            outcome,
            wait_seconds: wait,
            duration_ms: took.as_micros() as f64 / 1000.0,
            error: error
                .map(|it| it[..it.floor_char_boundary(LONGEST_ERROR)].lines().next().unwrap_or_default().into()),
            models: attempt.rows.iter().map(|(model, id)| format_compact!("{model}:{id}")).collect(),
        };
        serde_json::to_writer(&mut sheet.attempts, &entry).expect("an attempt is JSON");
        sheet.attempts.push(b'\n');
        self.held_bytes += sheet.attempts.len() - before;
    }

    /// To be called outside any transaction. Trouble with the database only puts the write off.
    pub fn write_if_due(&mut self) {
        let now = Instant::now();
        if now < self.write_at {
            return;
        }
        let earned = (now - std::mem::replace(&mut self.refilled_at, now)).as_secs_f64() * ALLOWANCE_PER_SECOND;
        self.allowance = (self.allowance + earned).min(FULL_ALLOWANCE);
        if self.sheets.is_empty() {
            return;
        }
        self.write_at = self.write_at.max(now - SAVED_UP) + WRITE_EVERY;
        if let Err(error) = self.write() {
            // Failed tries may take a twentieth of the worker's time.
            self.write_at = now + WRITE_EVERY + now.elapsed() * 20;
            if !is_transient(&error) && !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!("cannot write the history, though jobs run as usual: {error:#}");
            }
        }
    }

    /// Writes what is left, unless the database stays busy.
    pub fn finish(mut self) {
        let deadline = Instant::now() + Duration::from_secs(1);
        while !self.sheets.is_empty() {
            match self.write() {
                Ok(()) => {}
                Err(error) if is_transient(&error) && Instant::now() < deadline => std::thread::sleep(FAST),
                Err(error) => return tracing::warn!("the last attempts are missing from the history: {error:#}"),
            }
        }
    }

    fn write(&mut self) -> Result<()> {
        let now = Instant::now();
        let unpruned_bytes = self.unpruned_bytes + self.held_bytes;
        let prunes = now >= self.prune_at || unpruned_bytes > SHEET_BYTES;
        self.history.append(&self.sheets, prunes.then_some(self.retention))?;
        if prunes {
            self.prune_at = now + PRUNE_EVERY;
        }
        self.unpruned_bytes = if prunes { 0 } else { unpruned_bytes };
        self.sheets.clear();
        self.held_bytes = 0;
        Ok(())
    }
}
