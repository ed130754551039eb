//! Walks one queue in id order, offering its ready jobs and noting why the others wait.

use super::frontier::{Frontier, Reason, Stretch};
use super::holdings::Holdings;
use super::shortcuts::{SMALLEST_PEEK, Shortcuts};
use super::{COLUMNS, SqlQueue, read_job};
use crate::core::db::{Dialect, Param};
use crate::core::payload::Name;
use crate::core::queue::plans::{self, Costs};
use crate::core::queue::{Answer, Hold, Intake, Job};
use anyhow::{Result, bail};
use foldhash::{HashMap, HashSet};
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

const LARGEST_PAGE: usize = 1024;
const LARGEST_PAGE_BYTES: usize = 4 << 20;
/// Until a page has shown how large the jobs are.
const FIRST_FITTING: usize = 16;
/// Passing over a job takes longer by what it has beyond this size.
const USUAL_BYTES: usize = 4096;
/// How many jobs a turn passes over before it commits and leaves the rest to a walk that holds no lock.
const PASSES_UNDER_LOCK: usize = 256;
/// A jump counts as the jobs that could be passed in its time. Else a slow one would be due again as soon as it ended.
const TIME_TO_PASS_A_JOB: Duration = Duration::from_micros(5);

/// What lasts from one walk to the next.
pub struct Scanner {
    reading: String,
    locking: String,
    /// Whether to tell a retry from a job dispatched for later, at the price of looking at each.
    patient: bool,
    has_indexes: Option<bool>,
    /// The queues whose last page was full.
    flowing: HashSet<Name>,
    /// By queue, and by whether the look is from its start.
    costs: HashMap<(Name, bool), Costs>,
    /// A server sends all that it is asked for, so a page asks for no more jobs than the last one showed to fit.
    fitting: usize,
    pub shortcuts: Shortcuts,
}

pub struct Scan<'a, 'h> {
    queue: &'a SqlQueue,
    scanner: &'a mut Scanner,
    intake: &'a mut dyn Intake,
    /// False outside a transaction, where the walk only finds the first job worth one.
    pub is_locked: bool,
    /// What reserves jobs that were read without a lock. `None` forbids that.
    pub holdings: Option<&'a mut Holdings<'h>>,
    /// Jobs that this worker holds or has taken in this turn.
    ours: HashSet<i64>,
    reserved: Vec<(i64, u32)>,
    passed: Passed,
    released_until: Option<i64>,
}

pub struct Found {
    /// The id and the new attempt of each job to reserve.
    pub reserved: Vec<(i64, u32)>,
    pub passed: Passed,
    pub has_more: bool,
}

/// What a walk went past.
#[derive(Clone, Copy, Default)]
pub struct Passed {
    pub jobs: usize,
    /// Beyond `USUAL_BYTES` each.
    pub bytes: usize,
}

impl Passed {
    pub fn add(&mut self, other: Self) {
        (self.jobs, self.bytes) = (self.jobs + other.jobs, self.bytes + other.bytes);
    }
}

#[derive(PartialEq)]
enum Stop {
    /// Nothing more is ready in this queue.
    Empty,
    /// There is more, so queues of lower priority must wait.
    More,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Locked,
    Unlocked,
    /// Unlocked, without payloads, and only as far as the first ready job. It may be as long as it likes.
    Skimming,
}

enum Step {
    Next,
    Park(Reason, i64),
    Stop,
}

impl Scanner {
    pub fn new(queue: &SqlQueue, patient: bool) -> Self {
        // PostgreSQL would give the bound the type of an older table's `id`, which the end of the queue overflows.
        let last = if queue.db.dialect() == Dialect::Postgres { "cast(?3 as bigint)" } else { "?3" };
        let reading = format!(
            "select {COLUMNS}, case when reserved_at is null and available_at <= ?4 or reserved_at <= ?5 then payload end \
             from {} where queue = ?1 and id >= ?2 and id <= {last} order by id limit ",
            queue.jobs.quoted
        );
        Self {
            locking: queue.db.dialect().skip_locked().into(),
            reading,
            patient,
            has_indexes: None,
            flowing: HashSet::default(),
            costs: HashMap::default(),
            fitting: FIRST_FITTING,
            shortcuts: Shortcuts::new(queue.db.dialect()),
        }
    }

    fn note_sizes(&mut self, page: &[Job], bytes: usize) {
        self.shortcuts.note(page);
        let ready = page.iter().filter(|job| !job.payload.is_empty()).count();
        if let Some(fitting) = (LARGEST_PAGE_BYTES * ready).checked_div(bytes) {
            self.fitting = fitting.min(self.fitting * 4).clamp(1, LARGEST_PAGE);
        }
    }
}

impl<'a> Scan<'a, '_> {
    pub fn new(queue: &'a SqlQueue, scanner: &'a mut Scanner, intake: &'a mut dyn Intake, ours: HashSet<i64>) -> Self {
        let (reserved, passed, released_until) = (Vec::new(), Passed::default(), None);
        Self { queue, scanner, intake, is_locked: false, holdings: None, ours, reserved, passed, released_until }
    }

    pub fn run(mut self, queues: &[Name], frontiers: &mut HashMap<Name, Frontier>) -> Result<Found> {
        let mut has_more = false;
        for name in queues {
            has_more = self.walk(name, frontiers.entry(name.clone()).or_default())? == Stop::More;
            if has_more {
                break;
            }
        }
        Ok(Found { reserved: self.reserved, passed: self.passed, has_more })
    }

    fn walk(&mut self, name: &Name, frontier: &mut Frontier) -> Result<Stop> {
        // Fixed for the walk, so that what it parks is not due again before it ends.
        let now = self.queue.db.now_ms();
        loop {
            let mut stretch = frontier.take(now);
            let stop = self.walk_stretch(name, frontier, &mut stretch, now);
            let is_end = stretch.reason.is_none();
            frontier.leave(stretch);
            match stop? {
                Stop::Empty if !is_end => {}
                stop => return Ok(stop),
            }
        }
    }

    /// Moves `stretch.first` past every job that it deals with.
    fn walk_stretch(&mut self, name: &Name, frontier: &mut Frontier, stretch: &mut Stretch, now: i64) -> Result<Stop> {
        let mut size = if self.is_locked { self.intake.room().min(LARGEST_PAGE) } else { 1 };
        let mut reading = if self.is_locked { Reading::Locked } else { Reading::Unlocked };
        loop {
            let has_passed_many = self.passed.jobs >= PASSES_UNDER_LOCK || self.passed.bytes >= LARGEST_PAGE_BYTES;
            if self.intake.room() == 0 || self.is_locked && has_passed_many {
                return Ok(Stop::More);
            }
            let (page, is_last) = match (self.peek(name, stretch, size, now / 1000)?, &mut self.holdings) {
                (Some(page), Some(holdings)) => holdings.reserve_early(&page).map(|()| (page, false))?,
                (_, holdings) => {
                    holdings.as_deref_mut().map_or(Ok(()), Holdings::delete_ended)?;
                    self.page(name, stretch, size, now / 1000, reading)?
                }
            };
            let is_all_later = page.len() == LARGEST_PAGE && page.iter().all(|job| job.available_at > now / 1000);
            let has_met_ready = match reading {
                Reading::Skimming => page.len() < size,
                _ => page.iter().any(|job| !job.payload.is_empty()),
            };
            self.intake.foresee(&page);
            for job in page {
                let (id, bytes) = (job.id, job.payload.len());
                match self.consider(job, now)? {
                    Step::Next => {}
                    Step::Stop => return Ok(Stop::More),
                    Step::Park(reason @ Reason::Gate(_), until) if stretch.reason.as_ref() == Some(&reason) => {
                        frontier.park(reason, id, stretch.last, until.max(now + 1));
                        stretch.first = i64::MAX;
                        return Ok(Stop::Empty);
                    }
                    Step::Park(reason, until) => {
                        self.passed.add(Passed { jobs: 1, bytes: bytes.saturating_sub(USUAL_BYTES) });
                        frontier.park(reason, id, id, until.max(now + 1));
                    }
                }
                stretch.first = id + 1;
            }
            if is_last {
                stretch.first = stretch.reason.as_ref().map_or(stretch.first, |_| i64::MAX);
                return Ok(Stop::Empty);
            }
            // Pages are short among large jobs, and only a walk without a lock can skim.
            if self.is_locked && !has_met_ready && self.scanner.fitting < FIRST_FITTING {
                return Ok(Stop::More);
            }
            if is_all_later && !self.is_locked {
                self.jump(name, frontier, stretch, now / 1000)?;
            }
            size =
                (size * 4).min(if self.is_locked { self.intake.room().clamp(64, LARGEST_PAGE) } else { LARGEST_PAGE });
            if !self.is_locked {
                reading =
                    if has_met_ready || size <= self.scanner.fitting { Reading::Unlocked } else { Reading::Skimming };
            }
        }
    }

    fn peek(&mut self, name: &Name, stretch: &Stretch, size: usize, now: i64) -> Result<Option<Vec<Job>>> {
        if self.holdings.is_none() || stretch.reason.is_some() {
            return Ok(None);
        }
        let jobs = self.scanner.shortcuts.take(name, stretch.first, size);
        if jobs.is_some()
            || !self.scanner.flowing.contains(name)
            || !self.scanner.shortcuts.is_worth_a_peek(self.queue)?
        {
            return Ok(jobs);
        }
        let (mut page, _) = self.page(name, stretch, size.max(SMALLEST_PEEK), now, Reading::Unlocked)?;
        page.retain(|job| !self.ours.contains(&job.id));
        self.scanner.shortcuts.keep(name, stretch.first, page, now);
        Ok(self.scanner.shortcuts.take(name, stretch.first, size))
    }

    /// The next jobs of a stretch, with payloads for those that are ready, and whether they are its last.
    fn page(
        &mut self,
        name: &Name,
        stretch: &Stretch,
        size: usize,
        now: i64,
        reading: Reading,
    ) -> Result<(Vec<Job>, bool)> {
        let (db, scanner) = (&self.queue.db, &mut *self.scanner);
        // SQLite would plan afresh for each bound limit, so it gets a few fixed sizes. A server gets one round trip.
        let is_sqlite = db.dialect() == Dialect::Sqlite;
        let size = if reading == Reading::Skimming { size } else { size.min(scanner.fitting) };
        let size = if size > 16 && is_sqlite { 1 << size.ilog2() } else { size };
        let is_postgres = db.dialect() == Dialect::Postgres;
        let may_be_empty = is_postgres && stretch.reason.is_none() && !scanner.flowing.contains(name);
        let costs = match may_be_empty.then(|| scanner.costs.entry((name.clone(), stretch.first == 0))) {
            Some(Entry::Vacant(entry)) if stretch.first == 0 => {
                Some(entry.insert(Costs::guess(&self.queue.jobs, name)?))
            }
            entry => entry.map(Entry::or_default),
        };
        let walks_key = is_postgres && costs.as_ref().is_none_or(|costs| costs.favour_key());
        let (locking, plan) = (
            if reading == Reading::Locked { &*scanner.locking } else { "" },
            if walks_key { " /* by key */" } else { "" },
        );
        let mut digits = itoa::Buffer::new();
        let sql =
            [scanner.reading.as_str(), if is_sqlite { digits.format(size) } else { "?6" }, locking, plan].concat();
        let lapsed = now - self.queue.retry_after;
        let [due_by, lapsed_by] = if reading == Reading::Skimming { [-1; 2] } else { [now, lapsed] };
        let params = [
            Param::Text(name),
            stretch.first.into(),
            stretch.last.into(),
            due_by.into(),
            lapsed_by.into(),
            Param::Int(size as i64),
        ];
        let (mut page, mut bytes) = (Vec::with_capacity(size), 0);
        let mut read = || {
            db.query(&sql, &params, &mut |row| {
                bytes += page.push_mut(read_job(row, name.clone())).payload.len();
                Ok(bytes < LARGEST_PAGE_BYTES)
            })
        };
        let started = Instant::now();
        if walks_key {
            plans::by_key(db, read)?
        } else {
            read()?
        }
        costs.into_iter().for_each(|costs| costs.note(walks_key, started.elapsed()));
        let mut is_last = page.len() < size && bytes < LARGEST_PAGE_BYTES;
        let is_ready = |job: &Job| job.reserved_at.map_or(job.available_at <= now, |since| since <= lapsed);
        if reading != Reading::Skimming {
            scanner.note_sizes(&page, bytes);
        } else if let Some(ready) = page.iter().position(is_ready) {
            page.truncate(ready);
            is_last = false;
        }
        if stretch.reason.is_none() && is_last == scanner.flowing.contains(name) {
            _ = if is_last { scanner.flowing.remove(name) } else { scanner.flowing.insert(name.clone()) };
        }
        Ok((page, is_last))
    }

    fn consider(&mut self, mut job: Job, now: i64) -> Result<Step> {
        let (id, block) = (job.id, Reason::block(job.id));
        if self.ours.contains(&id) {
            return Ok(Step::Next);
        }
        match job.reserved_at {
            Some(since) if since > now / 1000 - self.queue.retry_after || since > 0 && self.has_owner(&job)? => {
                return Ok(Step::Park(Reason::Reserved(block), now + if self.scanner.patient { 50 } else { 1000 }));
            }
            None if job.available_at > now / 1000 => {
                let reason = if self.is_retry(&job)? { Reason::Retry(block) } else { Reason::Later(block) };
                return Ok(Step::Park(reason, job.available_at.saturating_mul(1000)));
            }
            _ => {}
        }
        let attempt = job.attempts + 1;
        let answer = match self.is_locked {
            true => {
                job.is_spent = matches!(job.attempts, 127 | 255 | 32_767 | 65_535) && !self.can_count(&job)?;
                self.intake.offer(job)?
            }
            false => self.intake.objection(&job)?.map_or(Answer::Full, Answer::Held),
        };
        Ok(match answer {
            Answer::Full => Step::Stop,
            Answer::Held(Hold::NoHandler) => Step::Park(Reason::NoHandler, i64::MAX),
            Answer::Held(Hold::Gate { name, until }) => Step::Park(Reason::Gate(name), until),
            taken => {
                self.reserved.extend(matches!(taken, Answer::Reserve).then_some((id, attempt)));
                self.ours.insert(id);
                Step::Next
            }
        })
    }

    /// A job of one of our workers is free only once that worker has been reaped, however old its reservation.
    fn has_owner(&self, job: &Job) -> Result<bool> {
        Ok(self.queue.read_workers(None)?.iter().any(|worker| worker.jobs.contains(&(job.id, job.attempts))))
    }

    fn is_retry(&mut self, job: &Job) -> Result<bool> {
        if job.attempts == 0 && self.scanner.patient && self.released_until.is_none() {
            self.released_until = Some(self.queue.released_until()?);
        }
        Ok(job.attempts > 0 || self.released_until.is_some_and(|until| job.available_at <= until))
    }

    /// Older apps have a narrow `attempts`, and a row at its limit would fail every claim that included it.
    fn can_count(&self, job: &Job) -> Result<bool> {
        let (db, mut fits) = (&self.queue.db, false);
        let sql = format!("update {} set attempts = attempts + 1 where id = ?1", self.queue.jobs.quoted);
        let _undone: Result<()> = db.savepoint(|| {
            fits = db.execute(&sql, &[job.id.into()])? > 0;
            bail!("only a trial")
        })?;
        Ok(fits)
    }

    /// With the indexes of `migrate`, skips straight to the first job whose time has come.
    fn jump(&mut self, name: &Name, frontier: &mut Frontier, stretch: &mut Stretch, now: i64) -> Result<()> {
        let SqlQueue { db, jobs, .. } = self.queue;
        if self.scanner.has_indexes.is_none() {
            let found = self
                .queue
                .claim_indexes()
                .iter()
                .map(|(index, _)| db.has_index(&jobs.name, index))
                .collect::<Result<Vec<_>>>()?;
            self.scanner.has_indexes = Some(!self.scanner.patient && !found.contains(&false));
        }
        if self.scanner.has_indexes != Some(true) {
            return Ok(());
        }
        let table = &jobs.quoted;
        // Each part must be answered by an index alone, and MySQL's one index holds every job.
        let (ready, timed) = match db.dialect() {
            Dialect::Mysql => ("null".into(), "queue = ?1"),
            _ => (
                format!("(select min(id) from {table} where queue = ?1 and available_at <= created_at and id >= ?2)"),
                "queue = ?1 and available_at > created_at",
            ),
        };
        // `id + 0` keeps the planner from walking the primary key in search of the minimum.
        let sql = format!(
            "select {ready}, (select min(id + 0) from {table} where {timed} and available_at <= ?3 and id + 0 >= ?2), \
             (select max(id) + 1 from {table}), (select min(available_at) from {table} where {timed} and available_at > ?3)"
        );
        let started = Instant::now();
        let found = db.row(&sql, &[Param::Text(name), stretch.first.into(), now.into()], |row| {
            [0, 1, 2, 3].map(|index| row.cell(index).as_int())
        })?;
        self.passed.jobs += started.elapsed().div_duration_f32(TIME_TO_PASS_A_JOB) as usize;
        if let Some([ready, due, end, Some(wake_at)]) = found
            && let Some(target) = [ready, due, end].into_iter().flatten().min().filter(|target| *target > stretch.first)
        {
            frontier.park(
                Reason::Later(Reason::block(stretch.first)),
                stretch.first,
                target - 1,
                wake_at.saturating_mul(1000),
            );
            stretch.first = target;
        }
        Ok(())
    }
}
