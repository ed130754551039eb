//! Walks queues in id order, offering their ready jobs and noting why the others wait.

use super::frontier::{Frontier, Reason, Stretch};
use super::jobs::{self, BEYOND_SECONDS, Jobs};
use super::roster::SqlRoster;
use crate::core::broker::interface::{Change, Hold, Outlook, Want};
use crate::core::coord::Roster;
use crate::core::db::{Dialect, Param};
use crate::core::payload::Name;
use crate::core::rules::{End, Job, State};
use crate::core::tables::plans::{self, Costs};
use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

const LARGEST_PAGE: usize = 1024;
const MOST_BYTES: usize = 4 << 20;
/// How many jobs a transaction passes over before it leaves the rest to a walk that holds no lock.
const PASSES_UNDER_LOCK: usize = 256;
/// Passing over a job takes about as long as reading this much of its payload, or as this much of a jump.
const BYTES_PER_PASS: usize = 4096;
const TIME_PER_PASS: Duration = Duration::from_micros(5);

/// What lasts from one walk to the next.
pub struct Scanner {
    frontiers: HashMap<Name, Frontier>,
    /// The queue and the id of each job of the last offer.
    offered: Vec<(Name, i64)>,
    /// When the frontiers were last forgotten, and how many jobs have been passed over since.
    fresh_since: Instant,
    passed: usize,
    has_more: bool,
    has_indexes: Option<bool>,
    /// The queues whose last page was full.
    flowing: HashSet<Name>,
    /// By queue, and by whether the look is from its start.
    costs: HashMap<(Name, bool), Costs>,
    /// A server sends all that it is asked for, so a page asks for no more jobs than the last one showed to fit.
    fitting: usize,
    can_miss_jobs: bool,
}

struct Scan<'s> {
    scanner: &'s mut Scanner,
    jobs: &'s Jobs,
    roster: &'s SqlRoster,
    want: &'s Want<'s>,
    /// Fixed for the walk, so that what it parks is not due again before it ends.
    now_ms: i64,
    offered: Vec<Job>,
    bytes: usize,
    passed: usize,
    owned: Option<HashSet<(i64, u32)>>,
    released_until: Option<i64>,
}

impl Scanner {
    pub fn new(jobs: &Jobs) -> Self {
        Self {
            frontiers: HashMap::default(),
            offered: Vec::new(),
            fresh_since: Instant::now(),
            passed: 0,
            has_more: false,
            has_indexes: None,
            flowing: HashSet::default(),
            costs: HashMap::default(),
            fitting: 16,
            // On a server, a job with a low id can commit after one with a higher, or be locked as we pass.
            can_miss_jobs: jobs.db.dialect() != Dialect::Sqlite,
        }
    }

    /// Notes which rows are still there, behind the frontier, after these changes.
    pub fn note(&mut self, changes: &[Change], want: &Want, now_ms: i64) {
        let answered = HashSet::from_iter(changes.iter().map(|change| change.job().id));
        let mut unanswered = HashMap::default();
        for (queue, id) in self.offered.drain(..).filter(|(_, id)| !answered.contains(id)) {
            let first = *unanswered.entry(queue.clone()).or_insert(id);
            self.frontiers.entry(queue).or_default().park(Reason::Unfinished(first), id, id, 0);
        }
        for change in changes {
            let (id, frontier) = (change.job().id, self.frontiers.entry(change.job().queue.clone()).or_default());
            match change {
                Change::Pass(job, hold) => {
                    self.passed += 1 + job.payload.len() / BYTES_PER_PASS;
                    let (reason, until) = match hold {
                        Hold::NoHandler => (Reason::NoHandler, i64::MAX),
                        Hold::Gate { name, until } => {
                            (Reason::Gate(name.clone()), now_ms.saturating_add(1).max(*until))
                        }
                    };
                    frontier.park(reason.clone(), id, id, until);
                    frontier.set_wake_time(&reason, until);
                }
                Change::End(_, End::PutBack { .. }) => frontier.park(Reason::Unfinished(id), id, id, 0),
                Change::End(..) => frontier.set_wake_time(&Reason::Reserved(Reason::block(id)), 0),
                _ => {}
            }
        }
        for gate in want.opened {
            self.frontiers.values_mut().for_each(|frontier| frontier.set_wake_time(&Reason::Gate(gate.clone()), 0));
        }
        // Anybody may edit a row that we have passed, so we start over now and then, at a small share of our time.
        let patience = match self.can_miss_jobs && !self.has_more {
            true => Duration::from_micros(50) * self.passed.saturating_sub(256) as u32,
            false => (Duration::from_micros(500) * self.passed as u32).max(Duration::from_secs(1)),
        };
        let is_within_turn = changes.iter().any(|change| matches!(change, Change::Take(_) | Change::Pass(..)));
        if want.is_afresh || !is_within_turn && self.fresh_since.elapsed() >= patience {
            self.frontiers.clear();
            (self.fresh_since, self.passed) = (Instant::now(), 0);
        }
    }

    pub fn offer(&mut self, jobs: &Jobs, roster: &SqlRoster, want: &Want) -> Result<(Vec<Job>, Outlook)> {
        if want.queues.is_empty() {
            return Ok(Default::default());
        }
        let (mut frontiers, now_ms, offered) = (std::mem::take(&mut self.frontiers), jobs.db.now_ms(), Vec::new());
        let mut scan = Scan {
            scanner: self,
            jobs,
            roster,
            want,
            now_ms,
            offered,
            bytes: 0,
            passed: 0,
            owned: None,
            released_until: None,
        };
        let mut outlook = Outlook::default();
        for name in want.queues {
            let frontier = frontiers.entry(name.clone()).or_default();
            outlook.has_more = outlook.has_more || scan.walk(name, frontier)?;
            outlook.wake_at = outlook.wake_at.into_iter().chain(frontier.wake_at()).min();
            outlook.is_unfinished |= frontier.reasons().any(|it| !matches!(it, Reason::Later(_) | Reason::NoHandler));
            outlook.has_later_jobs |= frontier.reasons().any(|it| matches!(it, Reason::Later(_) | Reason::Retry(_)));
        }
        let Scan { offered, passed, .. } = scan;
        (self.frontiers, self.has_more, self.passed) = (frontiers, outlook.has_more, self.passed + passed);
        self.offered = offered.iter().map(|job| (job.queue.clone(), job.id)).collect();
        Ok((offered, outlook))
    }
}

impl Scan<'_> {
    /// Returns whether the queue may have more that is ready.
    fn walk(&mut self, name: &Name, frontier: &mut Frontier) -> Result<bool> {
        loop {
            let mut stretch = frontier.take(self.now_ms);
            let has_more = self.walk_stretch(name, frontier, &mut stretch)?;
            let is_end = stretch.reason.is_none();
            frontier.leave(stretch);
            if has_more || is_end {
                // Jobs that are on offer would be met again.
                if !has_more && self.offered.is_empty() {
                    frontier.rewind();
                }
                return Ok(has_more);
            }
        }
    }

    /// Moves `stretch.first` past every job that it deals with. Returns whether it stopped short of the end.
    fn walk_stretch(&mut self, name: &Name, frontier: &mut Frontier, stretch: &mut Stretch) -> Result<bool> {
        // A run of jobs that are not ready is skimmed without payloads, in pages that may be as long as they like.
        let mut skimming = None;
        loop {
            let (room, is_locked) = (self.want.count - self.offered.len(), self.jobs.db.in_transaction());
            if room == 0 || self.bytes >= MOST_BYTES || is_locked && self.passed >= PASSES_UNDER_LOCK {
                return Ok(true);
            }
            let size = skimming.unwrap_or(room.min(self.scanner.fitting));
            let (page, is_last) = self.page(name, stretch, size, skimming.is_none())?;
            let (mut has_met_ready, mut is_all_later) = (false, page.len() == LARGEST_PAGE);
            for job in page {
                let id = job.id;
                match self.reason_to_wait(&job)? {
                    Some((reason, until)) => {
                        is_all_later &= matches!(reason, Reason::Later(_));
                        self.passed += 1;
                        frontier.park(reason, id, id, until.max(self.now_ms + 1));
                    }
                    None if skimming.is_some() => {
                        has_met_ready = true;
                        break;
                    }
                    None => has_met_ready = self.add_offer(job).map(|()| true)?,
                }
                stretch.first = id + 1;
            }
            if is_last && !(has_met_ready && skimming.is_some()) {
                stretch.first = stretch.reason.as_ref().map_or(stretch.first, |_| i64::MAX);
                return Ok(false);
            }
            if is_all_later && !has_met_ready && !is_locked {
                self.jump(name, frontier, stretch)?;
            }
            skimming = (!has_met_ready).then(|| skimming.map_or(64, |size: usize| (size * 4).min(LARGEST_PAGE)));
        }
    }

    /// The next jobs of a stretch, and whether they are its last. With `is_offering`, the ready ones have payloads.
    fn page(&mut self, name: &Name, stretch: &Stretch, size: usize, is_offering: bool) -> Result<(Vec<Job>, bool)> {
        let (Jobs { db, table, columns, is_free, .. }, scanner) = (self.jobs, &mut *self.scanner);
        let (dialect, is_postgres) = (db.dialect(), db.dialect() == Dialect::Postgres);
        // Each limit is a statement to prepare, so there are few.
        let size = if size > 16 { 1 << size.ilog2() } else { size };
        let may_be_empty = is_postgres && stretch.reason.is_none() && !scanner.flowing.contains(name);
        let costs = match may_be_empty.then(|| scanner.costs.entry((name.clone(), stretch.first == 0))) {
            Some(Entry::Vacant(entry)) if stretch.first == 0 => Some(entry.insert(Costs::guess(table, name)?)),
            entry => entry.map(Entry::or_default),
        };
        let walks_key = is_postgres && costs.as_ref().is_none_or(|costs| costs.favour_key());
        let sql = format!(
            "select {columns}, {} from {} where {} and id >= ?4 and id <= {} order by id limit {size}{}{}",
            if is_offering { format!("case when {is_free} then payload end") } else { "null".into() },
            table.quoted,
            table.equals("queue", 1),
            // PostgreSQL would give the bound the type of an older table's `id`, which the end of the queue overflows.
            if is_postgres { "cast(?5 as bigint)" } else { "?5" },
            if is_offering && db.in_transaction() { dialect.skip_locked() } else { "" },
            if walks_key { " /* by key */" } else { "" },
        );
        let params =
            [&self.jobs.params(name, self.now_ms / 1000)[..], &[stretch.first.into(), stretch.last.into()]].concat();
        let (mut page, mut bytes, started) = (Vec::new(), 0, Instant::now());
        let mut read = || {
            db.query(&sql, &params, &mut |row| {
                bytes += page.push_mut(jobs::read(row, name.clone())).payload.len();
                Ok(bytes < MOST_BYTES)
            })
        };
        if walks_key { plans::by_key(db, read) } else { read() }?;
        costs.into_iter().for_each(|costs| costs.note(walks_key, started.elapsed()));
        let ready = page.iter().filter(|job| !job.payload.is_empty()).count();
        if let Some(fitting) = (MOST_BYTES * ready).checked_div(bytes) {
            scanner.fitting = fitting.min(scanner.fitting * 4).clamp(1, LARGEST_PAGE);
        }
        let is_last = page.len() < size && bytes < MOST_BYTES;
        if stretch.reason.is_none() && is_last == scanner.flowing.contains(name) {
            _ = if is_last { scanner.flowing.remove(name) } else { scanner.flowing.insert(name.clone()) };
        }
        Ok((page, is_last))
    }

    /// Why the job cannot be offered, and when to look at it again.
    fn reason_to_wait(&mut self, job: &Job) -> Result<Option<(Reason, i64)>> {
        let block = Reason::block(job.id);
        let running = (Reason::Reserved(block), self.now_ms + if self.want.is_patient { 50 } else { 1000 });
        Ok(match job.state(self.now_ms / 1000, self.jobs.retry_after) {
            State::Ready => None,
            State::Running => Some(running),
            State::Expired => self.has_owner(job)?.then_some(running),
            State::Delayed => {
                let reason = if self.is_retry(job)? { Reason::Retry(block) } else { Reason::Later(block) };
                Some((reason, job.available_at.saturating_mul(1000)))
            }
        })
    }

    fn add_offer(&mut self, mut job: Job) -> Result<()> {
        // Stretches can overlap.
        if self.offered.iter().rev().any(|earlier| earlier.id == job.id) {
            return Ok(());
        }
        job.is_spent = matches!(job.attempts, 127 | 255 | 32_767 | 65_535) && !self.can_count(&job)?;
        job.attempts += 1;
        job.lease = jobs::lease(jobs::reservation(&job));
        self.bytes += self.offered.push_mut(job).payload.len();
        Ok(())
    }

    /// A job of one of our workers is free only once that worker has been reaped, however old its reservation.
    fn has_owner(&mut self, job: &Job) -> Result<bool> {
        if job.reserved_at > Some(0) && self.owned.is_none() {
            self.owned = Some(self.roster.workers()?.into_iter().flat_map(|worker| worker.jobs).collect());
        }
        Ok(job.reserved_at > Some(0)
            && self.owned.as_ref().is_some_and(|owned| owned.contains(&jobs::reservation(job))))
    }

    fn is_retry(&mut self, job: &Job) -> Result<bool> {
        if job.attempts == 0 && self.want.is_patient && self.released_until.is_none() {
            self.released_until = Some(self.jobs.released_until()?);
        }
        Ok(job.attempts > 0 || self.released_until.is_some_and(|until| job.available_at <= until))
    }

    /// Older apps have a narrow `attempts`, and a row at its limit would fail every claim that included it.
    fn can_count(&self, job: &Job) -> Result<bool> {
        let (db, mut fits) = (&self.jobs.db, !self.jobs.db.in_transaction());
        let sql = format!("update {} set attempts = attempts + 1 where id = ?1", self.jobs.table.quoted);
        if !fits {
            let _undone: Result<()> = db.savepoint(|| {
                fits = db.execute(&sql, &[job.id.into()])? > 0;
                bail!("only a trial")
            })?;
        }
        Ok(fits)
    }

    /// With the indexes of `migrate`, skips straight to the first job whose time has come.
    fn jump(&mut self, name: &Name, frontier: &mut Frontier, stretch: &mut Stretch) -> Result<()> {
        let (Jobs { db, table, .. }, now) = (self.jobs, self.now_ms / 1000);
        if self.scanner.has_indexes.is_none() {
            self.scanner.has_indexes = Some(jobs::missing_indexes(table)?.is_empty());
        }
        if self.scanner.has_indexes != Some(true) || self.want.is_patient {
            return Ok(());
        }
        let table = &table.quoted;
        // Each part must be answered by an index alone, and MySQL's one index holds every job.
        let (ready, timed) = match db.dialect() {
            Dialect::Mysql => ("null".into(), "queue = ?1"),
            _ => (
                format!("(select min(id) from {table} where queue = ?1 and available_at <= created_at and id >= ?2)"),
                "queue = ?1 and available_at > created_at",
            ),
        };
        // `id + 0` keeps the planner from walking the primary key in search of the minimum.
        let first = |test: &str| format!("(select min(id + 0) from {table} where {timed} and {test} and id + 0 >= ?2)");
        let sql = format!(
            "select {ready}, {}, {}, (select max(id) + 1 from {table}), \
             (select min(available_at) from {table} where {timed} and available_at > ?3)",
            first("available_at <= ?3"),
            first(&format!("available_at >= {BEYOND_SECONDS}")),
        );
        let started = Instant::now();
        let found = db.row(&sql, &[Param::Text(name), stretch.first.into(), now.into()], |row| {
            [0, 1, 2, 3, 4].map(|index| row.cell(index).as_int())
        })?;
        // Else a slow jump would be due again as soon as it ended.
        self.passed += started.elapsed().div_duration_f32(TIME_PER_PASS) as usize;
        if let Some([targets @ .., Some(wake_at)]) = found
            && let Some(target) = targets.into_iter().flatten().min().filter(|target| *target > stretch.first)
        {
            let reason = Reason::Later(Reason::block(stretch.first));
            frontier.park(reason, stretch.first, target - 1, wake_at.saturating_mul(1000));
            stretch.first = target;
        }
        Ok(())
    }
}
