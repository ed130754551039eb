//! Runs `sql` jobs. Where their queue is in the same database, several share a transaction with their ends.
//!
//! A savepoint per job would cost more than most jobs do. So a job that fails undoes the whole transaction, and those
//! before it are run again without it.

use super::machine::Event;
use super::shared::{Message, Shared, lock};
use crate::core::broker::{Holder, Want};
use crate::core::commit::Ended;
use crate::core::db::{Access, Canceller, Db, Interrupted, Transient, Unanswered, is_transient};
use crate::core::handler::{Program, Task, Tasks, warden};
use crate::core::model::Models;
use crate::core::payload::{Keys, Name};
use crate::core::project::Project;
use crate::core::rules::{Ending, Key, Outcome, Report, exception};
use crate::core::store::Store;
use anyhow::Result;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// For how long a job may keep others of its group waiting. One that needs longer is run again by itself.
const LONGEST_IN_COMPANY: Duration = Duration::from_millis(50);
/// For how long jobs wait for a busy or absent database before they go back to their queue.
const PATIENCE: Duration = Duration::from_secs(1);

/// The job whose statements a thread is running, and what stops them.
pub type Current = Mutex<Option<(Key, Canceller)>>;

pub struct Session<'s> {
    shared: &'s Shared,
    project: &'s Project,
    models: &'s Models,
    current: &'s Current,
    keys: Keys,
    store: Option<Store>,
}

/// Jobs of one kind, oldest first.
struct Group {
    tasks: VecDeque<Box<Task>>,
    program: Arc<Program>,
    /// How many of the first have rows in place of their tags.
    redeemed: usize,
    /// How many more transactions take one job each, to find the one that a commit objects to.
    singly: usize,
    slow: Option<Key>,
    progressed: Instant,
}

impl<'s> Session<'s> {
    pub fn new(shared: &'s Shared, project: &'s Project, models: &'s Models, current: &'s Current) -> Self {
        Self { shared, project, models, current, keys: project.keys(), store: None }
    }

    /// Sends each task back to the main thread, with what came of it.
    pub fn run(&mut self, tasks: Tasks, program: Arc<Program>, is_contended: bool) {
        let (tasks, progressed) = (tasks.into(), Instant::now());
        let mut group = Group { tasks, program, redeemed: 0, singly: 0, slow: None, progressed };
        while let Some(first) = group.tasks.front_mut() {
            let may_stop = first.verdict != Some(Outcome::Done);
            let stopped = lock(&self.shared.stops).get(&first.key).filter(|_| may_stop).map(|why| why.outcome());
            if let Some(outcome) = stopped.or(first.verdict.take()) {
                // Those behind it may be about to be cancelled with their batch.
                let may_cancel = first.batch.as_ref().is_some_and(|batch| !batch.state.allow_failures);
                self.shared.send(group.take(1).map(|task| ended(task, outcome.clone())));
                self.shared.send(group.take(if may_cancel { usize::MAX } else { 0 }).map(unstarted));
                continue;
            }
            if group.slow == Some(first.key) {
                self.shared.send(group.tasks.split_off(1).into_iter().map(unstarted));
            }
            match self.transact(&mut group, is_contended) {
                Ok(()) => {}
                Err(error) if !is_transient(&error) => group.tasks[0].verdict = Some(failed(&error)),
                Err(_) if group.progressed.elapsed() < PATIENCE => std::thread::sleep(group.progressed.elapsed() / 8),
                // The queue is in the same trouble, and the worker will say so.
                Err(_) if group.program.is_atomic => self.shared.send(group.take(usize::MAX).map(unstarted)),
                Err(error) => {
                    self.shared.send([Message::Blocked(Name::new(&group.tasks[0].file.name), format!("{error:#}"))]);
                    group.tasks[0].verdict = Some(Outcome::put_back(format!("{error:#}")));
                }
            }
        }
    }

    /// One transaction. Unless it fails, it ends some jobs or finds out what to do differently.
    fn transact(&mut self, group: &mut Group, is_contended: bool) -> Result<()> {
        let db = self.project.open(&self.project.main_database()?.location, Access::Write)?;
        if group.program.is_atomic && self.store.is_none() {
            self.store = Some(self.shared.open_store(self.project)?);
        }
        db.serve_worker()?;
        let redeemed = std::mem::take(&mut group.redeemed);
        group.tasks.iter_mut().take(redeemed).try_for_each(|task| task.unredeem(&self.keys))?;
        let window = db.write_window(is_contended);
        std::thread::sleep(window.opens_in);
        self.models.expire();
        db.begin(Access::Write)?;
        let result = match self.run_some(&db, group, Instant::now() + window.length) {
            Ok(Some(took)) if group.program.is_atomic => self.commit_with_ends(&db, group, took),
            Ok(Some(_)) => self.commit_apart(&db, group),
            other => other.map(drop),
        };
        db.rollback();
        if group.program.statements.may_change_session() {
            // A connection that cannot be reset is dropped.
            let _ = db.reset_session();
        }
        result
    }

    /// Returns how long each job took, unless the transaction must be undone.
    fn run_some(&self, db: &Db, group: &mut Group, deadline: Instant) -> Result<Option<Vec<Duration>>> {
        let (mut took, has_company) = (Vec::new(), group.tasks.len() > 1);
        let limit = if group.singly > 0 { 1 } else { usize::MAX };
        for (index, task) in group.tasks.iter_mut().take(limit).enumerate() {
            let started = Instant::now();
            let is_apart = task.verdict.is_some()
                || group.slow == Some(task.key)
                || lock(&self.shared.stops).contains_key(&task.key);
            if index > 0 && (started >= deadline || is_apart) {
                break;
            }
            group.redeemed += 1;
            Task::redeem(std::slice::from_mut(task), self.models, self.shared.options.shows_queries);
            let (own, shorter) = (task.attempt.settings.timeout, has_company.then_some(LONGEST_IN_COMPANY));
            let timeout = own.into_iter().chain(shorter).min();
            let result = match task.verdict.take() {
                Some(Outcome::PutBack { why, .. }) => Err(Transient(why).into()),
                Some(outcome) => Ok(outcome),
                None => {
                    *lock(self.current) = Some((task.key, db.canceller()));
                    let result = group.program.statements.run(db, &task.document(), timeout);
                    *lock(self.current) = None;
                    result.map(|()| Outcome::Done)
                }
            };
            task.verdict = match result {
                Ok(Outcome::Done) => {
                    took.push(started.elapsed());
                    continue;
                }
                Ok(outcome) => Some(outcome),
                Err(error) if error.is::<Interrupted>() && timeout != own => group.slow.replace(task.key).and(None),
                Err(error) if error.is::<Interrupted>() => Some(Outcome::TimedOut(task.timed_out())),
                // Most likely a row that the app has locked, which must not hold up the jobs behind this one.
                Err(error)
                    if is_transient(&error) && group.program.is_atomic && group.progressed.elapsed() >= PATIENCE =>
                {
                    Some(Outcome::PutBack { after: 1, why: format!("{error:#}") })
                }
                Err(error) if is_transient(&error) => return Err(error),
                Err(error) => Some(failed(&error)),
            };
            return Ok(None);
        }
        Ok(Some(took))
    }

    fn commit_with_ends(&self, db: &Db, group: &mut Group, took: Vec<Duration>) -> Result<()> {
        let (committer, count) = (&self.store.as_ref().expect("opened for such a group").committer, took.len());
        let (record, now) = (lock(&self.shared.record).clone(), db.now());
        let endings: Vec<_> =
            group.tasks.iter().take(count).map(|task| task.attempt.end(Outcome::Done, false, now)).collect();
        // On MySQL, a change of schema commits the transaction.
        let begun = if db.in_transaction() { Ok(()) } else { db.begin(Access::Write) };
        let ended = begun.and_then(|()| committer.end(Holder::Worker(&record), &endings, &Want::default()));
        let report = |task: Box<Task>, decision, took| {
            let event = Event::Committed(task.key, Report { attempt: task.attempt.clone(), decision, took });
            Message::Returned(task, event)
        };
        let error = match ended {
            Ok(Ended { exchanged, .. }) if let Some(index) = exchanged.lost.iter().position(|is_lost| *is_lost) => {
                group.redeemed -= 1;
                self.shared.send(group.tasks.remove(index).map(|task| report(task, None, took[index])));
                return Ok(());
            }
            Ok(Ended { recorded, .. }) => match db.commit() {
                Ok(()) => {
                    committer.finish(recorded);
                    let ends = group.take(count).zip(endings).zip(took);
                    self.shared.send(ends.map(|((task, ending), took)| report(task, Some(ending.decision), took)));
                    return Ok(());
                }
                Err(error) if error.is::<Unanswered>() => {
                    let in_doubt =
                        |(task, ending): (Box<Task>, Ending)| (Event::InDoubt(task.key, ending.decision), task);
                    self.shared.send(
                        group
                            .take(count)
                            .zip(endings)
                            .map(in_doubt)
                            .map(|(event, task)| Message::Returned(task, event)),
                    );
                    return Ok(());
                }
                Err(error) => error,
            },
            Err(error) => error,
        };
        // A deferred constraint, say.
        if count > 1 && !is_transient(&error) {
            group.singly = count;
            return Ok(());
        }
        Err(error)
    }

    fn commit_apart(&self, db: &Db, group: &mut Group) -> Result<()> {
        group.tasks[0].verdict = Some(if warden::now() >= self.shared.lease.load(SeqCst) {
            Outcome::put_back("its reservation ran out before its statements could commit")
        } else if let Err(error) = if db.in_transaction() { db.commit().and_then(|()| db.flush()) } else { Ok(()) } {
            // They may have committed, so only a new attempt may repeat them.
            if is_transient(&error) { Outcome::put_back(format!("{error:#}")) } else { failed(&error) }
        } else {
            Outcome::Done
        });
        Ok(())
    }
}

impl Group {
    /// The first so many, which are done with.
    fn take(&mut self, count: usize) -> impl Iterator<Item = Box<Task>> {
        let count = count.min(self.tasks.len());
        (self.redeemed, self.singly) = (self.redeemed.saturating_sub(count), self.singly.saturating_sub(count));
        self.progressed = Instant::now();
        self.tasks.drain(..count)
    }
}

fn ended(task: Box<Task>, outcome: Outcome) -> Message {
    let event = Event::Ended { key: task.key, outcome, is_counted_by_php: false };
    Message::Returned(task, event)
}

fn unstarted(task: Box<Task>) -> Message {
    let event = Event::Unstarted(task.key);
    Message::Returned(task, event)
}

fn failed(error: &anyhow::Error) -> Outcome {
    Outcome::Error(format!("{}: {error:#}", exception::HANDLER))
}
