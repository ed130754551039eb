//! Keeps a worker's history at little cost to it: attempts gather in memory and are written a few times a second.

use super::{Attempt, Ending};
use crate::core::clock::{Seconds, parse_duration};
use crate::core::db::is_transient;
use crate::core::payload::Name;
use crate::core::project::Project;
use crate::core::queue::Store;
use crate::core::queue::books::{History, Retention, Sheet};
use anyhow::{Context, Result};
use std::time::{Duration, Instant};

const AGE_VARIABLE: &str = "CLAIMTAG_HISTORY_AGE";
const SIZE_VARIABLE: &str = "CLAIMTAG_HISTORY_MB";

const WRITE_EVERY: Duration = Duration::from_millis(250);
/// Writes that were not needed are saved up for this long, so that a few quick jobs show before a long one's lull.
const SAVED_UP: Duration = Duration::from_secs(2);
const PRUNE_EVERY: Duration = Duration::from_secs(5);
const SHEET_BYTES: usize = 64 << 10;
/// While the database refuses them, attempts beyond this are only counted.
const MOST_HELD_BYTES: usize = 8 << 20;
/// A success that is quicker than this is listed only while the allowance lasts.
const FAST: Duration = Duration::from_millis(50);
const FULL_ALLOWANCE: f64 = 1000.0;
const ALLOWANCE_PER_SECOND: f64 = 200.0;

pub struct Recorder {
    history: History,
    writer: Option<History>,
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
        let now = Instant::now();
        Ok((!age.is_zero() && megabytes > 0).then(|| Self {
            history: store.history.clone(),
            writer: None,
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

    /// Counts an attempt. If it is also to be listed, `describe` is called with the time.
    pub fn note(
        &mut self,
        queue: &Name,
        ending: Ending,
        wait: Seconds,
        took: Duration,
        describe: impl FnOnce(i64) -> Attempt,
    ) {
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
        tally.finished += i64::from(matches!(ending, Ending::Done | Ending::Discarded | Ending::Failed));
        tally.errors += i64::from(matches!(ending, Ending::Failed | Ending::Retried));
        tally.longest_wait = tally.longest_wait.max(wait);

        let is_routine = ending == Ending::Done && took < FAST;
        if is_routine && self.allowance < 1.0 || self.held_bytes > MOST_HELD_BYTES {
            tally.unlisted += 1;
            return;
        }
        self.allowance -= f64::from(is_routine);
        let before = sheet.attempts.len();
        serde_json::to_writer(&mut sheet.attempts, &describe(self.history.now_ms())).expect("an attempt is JSON");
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
        let writer = match &self.writer {
            Some(writer) => writer,
            None => self.writer.insert(self.history.impatient()?),
        };
        let now = Instant::now();
        let unpruned_bytes = self.unpruned_bytes + self.held_bytes;
        let prunes = now >= self.prune_at || unpruned_bytes > SHEET_BYTES;
        writer.append(&self.sheets, prunes.then_some(self.retention))?;
        if prunes {
            self.prune_at = now + PRUNE_EVERY;
        }
        self.unpruned_bytes = if prunes { 0 } else { unpruned_bytes };
        self.sheets.clear();
        self.held_bytes = 0;
        Ok(())
    }
}
