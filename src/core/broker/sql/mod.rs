//! Laravel's `jobs` table, written once for SQLite, PostgreSQL and MySQL.

mod changes;
mod frontier;
mod jobs;
mod roster;
mod scan;

use super::interface::*;
use crate::core::clock::Seconds;
use crate::core::coord::{Cache, Roster};
use crate::core::db::{Access, Dialect, Param, Watch};
use crate::core::payload::Name;
use crate::core::rules::{Job, NewJob};
use crate::core::tables::{Table, Walk, all_given};
use anyhow::{Result, ensure};
use jobs::Jobs;
pub use jobs::missing_indexes;
use roster::{Holdings, SqlRoster};
use scan::Scanner;
use std::{cell::RefCell, rc::Rc, time::Duration};

/// For this long, a push cannot be repeated under its key.
const PUSH_MEMORY: Seconds = 30 * 86_400;

pub struct SqlBroker {
    jobs: Jobs,
    roster: SqlRoster,
    /// The keys of pushes that must happen once. Only a queue whose ledger is elsewhere has it.
    pushes: Option<Table>,
    scanner: RefCell<Scanner>,
    /// The worker's jobs as the last exchange left them, if it had its row locked.
    holdings: RefCell<Option<Holdings>>,
}

impl SqlBroker {
    /// `notes` keeps what `--drain` must know and no row tells.
    pub fn new(
        jobs: Table,
        workers: Table,
        pushes: Option<Table>,
        retry_after: Duration,
        notes: Rc<dyn Cache>,
    ) -> Self {
        let jobs = Jobs::new(jobs, retry_after, notes);
        let (roster, scanner) = (SqlRoster { workers, jobs: jobs.clone() }, Scanner::new(&jobs).into());
        Self { jobs, roster, pushes, scanner, holdings: None.into() }
    }

    pub fn roster(&self) -> Rc<dyn Roster> {
        Rc::new(self.roster.clone())
    }

    fn change(&self, holder: Holder, changes: &[Change], known: Option<Holdings>) -> Result<Vec<bool>> {
        let Holder::Worker(worker) = holder else { return changes::apply(&self.jobs, changes, None) };
        // Only a take is sure to be in the transaction of the last exchange.
        let known = known.filter(|_| changes.iter().any(|change| matches!(change, Change::Take(_))));
        let mut held = known.map_or_else(|| self.roster.lock_holdings(worker), Ok)?;
        let lost = changes::apply(&self.jobs, changes, Some(&mut held))?;
        self.roster.write_holdings(worker, self.holdings.borrow_mut().insert(held))?;
        Ok(lost)
    }
}

impl Broker for SqlBroker {
    fn capabilities(&self) -> Capabilities {
        let lull = Duration::from_secs(self.jobs.lull as u64);
        Capabilities { exchanges_in_transactions: true, lull, reserved_endings: &[] }
    }

    fn now_ms(&self) -> i64 {
        self.jobs.db.now_ms()
    }

    fn push(&self, jobs: &[NewJob], once: Option<Once>) -> Result<()> {
        let is_first = self.pushes.as_ref().zip(once).map_or(Ok(true), |(pushes, once)| note_push(pushes, once))?;
        if is_first { self.jobs.insert(jobs) } else { Ok(()) }
    }

    fn exchange(&self, holder: Holder, changes: &[Change], want: &Want) -> Result<Exchanged> {
        let known = self.holdings.take();
        let lost = match changes.iter().all(|change| matches!(change, Change::Pass(..))) {
            true => {
                // An offer locks rows, and everybody else locks a worker's own row before those of its jobs.
                if let (Holder::Worker(worker), true) = (holder, want.count > 0 && self.jobs.db.in_transaction()) {
                    self.holdings.replace(Some(self.roster.lock_holdings(worker)?));
                }
                vec![false; changes.len()]
            }
            false => self.jobs.db.transaction(Access::Write, || self.change(holder, changes, known))?,
        };
        let mut scanner = self.scanner.borrow_mut();
        scanner.note(changes, want, self.now_ms());
        let (offered, outlook) = scanner.offer(&self.jobs, &self.roster, want)?;
        if offered.is_empty() {
            self.holdings.take();
        }
        Ok(Exchanged { lost, offered, outlook })
    }

    fn renew(&self, worker: &str) -> Result<Vec<Name>> {
        self.roster.renew(worker)
    }

    fn pages<'p>(&'p self, search: Search<'p>) -> Result<Box<dyn Pages + 'p>> {
        let Jobs { table, db, columns, .. } = &self.jobs;
        let (is_of_queue, contains) = (table.equals("queue", 1), db.dialect().contains("payload", 3));
        let (queue, id, containing) = (search.queue.into(), search.id.into(), search.containing.into());
        let tests = [(&*is_of_queue, queue), ("id = ?2", id), (&contains, containing)];
        let select = format!("select {columns}, payload, queue from {} where {}", table.quoted, all_given(&tests));
        Ok(Box::new(TablePages { table, walk: Walk::new(select, false), params: tests.map(|(_, param)| param) }))
    }

    fn count(&self, queue: &str, depth: Depth) -> Result<Counts> {
        let Jobs { table, reserved_at, available_at, is_free, .. } = &self.jobs;
        let front = if depth == Depth::Front { format!(" and {is_free} order by id limit 100") } else { String::new() };
        let sql = format!(
            "select count(*), count(held), count(case when held is null then free end), min(free) from \
             (select {reserved_at} as held, case when {is_free} then {available_at} end as free from {} where {}{front}) jobs",
            table.quoted,
            table.equals("queue", 1)
        );
        let counts = table.rows(&sql, &self.jobs.params(queue, table.db.now()), |row| {
            let ([size, running, ready], oldest_ready_since) =
                ([0, 1, 2].map(|at| row.int(at) as u64), row.cell(3).as_int());
            Counts { ready, delayed: size - running - ready, running, oldest_ready_since, is_wait_unknown: false }
        });
        Ok(counts?.pop().unwrap_or_default())
    }

    fn queues(&self) -> Result<Vec<Name>> {
        let (table, name) = (&self.jobs.table, |row: &dyn crate::core::db::Row| Name::from(row.text(0)));
        if table.db.dialect() == Dialect::Mysql {
            let sql = format!("select distinct {} from {} order by 1", table.exactly("queue"), table.quoted);
            return table.rows(&sql, &[], name);
        }
        // A hop per queue along Laravel's index, where `distinct` would read all of it.
        let (sql, mut names) =
            (format!("select min(queue) from {} where queue > ?1", table.quoted), Vec::<Name>::new());
        loop {
            match table.rows(&sql, &[names.last().map_or("", Name::as_str).into()], name)?.pop() {
                Some(name) if !name.is_empty() && names.last() != Some(&name) => names.push(name),
                _ => return Ok(names),
            }
        }
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        self.jobs.db.watch()
    }
}

/// Returns whether it is the first under its key.
fn note_push(pushes: &Table, Once { key, sender }: Once) -> Result<bool> {
    let (Table { db, quoted, .. }, now) = (pushes, pushes.db.now());
    // Now and then is enough, and by key, so as not to wait for a dispatch that is under way.
    if fastrand::u8(..100) == 0 {
        let sql = format!("select id from {quoted} where pushed_at < ?1 limit 1000");
        let old = db.rows(&sql, &[(now - PUSH_MEMORY).into()], |row| row.text(0))?;
        pushes.delete_listed("id", Param::Texts(&Vec::from_iter(old.iter().map(String::as_str))))?;
    }
    let insert = db.dialect().insert_if_new(&format!("{quoted} (id, sender, pushed_at) values (?1, ?2, ?3)"));
    if db.execute(&insert, &[key.into(), sender.into(), now.into()])? > 0 {
        return Ok(true);
    }
    let first = db.row(&format!("select sender from {quoted} where id = ?1"), &[key.into()], |row| row.text(0))?;
    ensure!(first.as_deref() == Some(sender), Repeated);
    Ok(false)
}

struct TablePages<'p> {
    table: &'p Table,
    walk: Walk,
    params: [Param<'p>; 3],
}

impl Pages for TablePages<'_> {
    fn next(&mut self) -> Result<Option<Vec<Job>>> {
        self.walk.next(self.table, &self.params, |row| {
            let job = jobs::read(row, row.text(6).into());
            let bytes = job.payload.len();
            (job, bytes)
        })
    }
}
