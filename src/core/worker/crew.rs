//! The threads that read jobs' rows and run their statements, so that a slow query holds up only its own slot.

use super::machine::Event;
use super::shared::{Message, Shared, lock};
use super::statements::{Current, Session};
use crate::core::db::{Access, Location};
use crate::core::handler::{Task, Tasks};
use crate::core::model::Models;
use crate::core::payload::Name;
use crate::core::project::Project;
use crate::core::rules::{Key, Outcome, Stop};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A thread that takes longer over an order no longer counts as being at work for the others.
const STALL: Duration = Duration::from_millis(20);
/// How many threads work side by side on a server when none has stalled. Each has a connection.
const MOST_ON_SERVER: usize = 4;

pub struct Crew {
    shared: Arc<Shared>,
    hands: Vec<Hand>,
    /// Each order is of one kind of job.
    waiting: VecDeque<Tasks>,
    most_at_once: usize,
}

struct Hand {
    orders: Sender<Tasks>,
    thread: JoinHandle<()>,
    busy_since: Option<Instant>,
    current: Arc<Current>,
}

impl Crew {
    pub fn new(shared: Arc<Shared>, rows: &Location) -> Self {
        let most_at_once = if matches!(rows, Location::Server(_)) { MOST_ON_SERVER } else { 1 };
        Self { shared, hands: Vec::new(), waiting: VecDeque::new(), most_at_once }
    }

    /// One with a program is run, and any other gets its rows.
    pub fn add(&mut self, task: Box<Task>) {
        let place =
            |task: &Task| (Arc::as_ptr(&task.file), task.program.as_ref().map(|it| (Arc::as_ptr(it), task.slot)));
        match self.waiting.iter_mut().find(|order| place(&order[0]) == place(&task)) {
            Some(order) => order.push(task),
            None => self.waiting.push_back(vec![task]),
        }
    }

    pub fn note_idle(&mut self, index: usize) {
        self.hands[index].busy_since = None;
    }

    pub fn stop(&self, key: Key, why: Stop) {
        lock(&self.shared.stops).entry(key).or_insert(why);
    }

    /// Hands out orders and stops statements. Returns how soon it must be called again, if at all.
    pub fn direct(&mut self) -> std::io::Result<Option<Duration>> {
        while !self.waiting.is_empty() {
            let at_work = self.hands.iter().filter(|hand| hand.busy_since.is_some_and(|since| since.elapsed() < STALL));
            let index = self.hands.iter().position(|hand| hand.busy_since.is_none()).unwrap_or(self.hands.len());
            if at_work.count() >= self.most_at_once || index >= self.shared.options.limits.slots {
                break;
            }
            if index == self.hands.len() {
                let ((orders, heard), shared, current) = (channel(), self.shared.clone(), Arc::<Current>::default());
                let theirs = current.clone();
                let thread = std::thread::Builder::new().spawn(move || serve(index, &shared, &heard, &theirs))?;
                self.hands.push(Hand { orders, thread, busy_since: None, current });
            }
            self.hands[index].busy_since = Some(Instant::now());
            self.waiting.pop_front().map(|order| self.hands[index].orders.send(order));
        }
        // A cancellation that comes between two statements does nothing, so it is repeated.
        let stops = lock(&self.shared.stops).clone();
        for hand in self.hands.iter().filter(|_| !stops.is_empty()) {
            lock(&hand.current)
                .iter()
                .filter(|(key, _)| stops.contains_key(key))
                .for_each(|(_, canceller)| canceller.cancel());
        }
        Ok((!(self.waiting.is_empty() && stops.is_empty())).then_some(STALL))
    }

    /// Closes the connections of those that are not stuck in a query.
    pub fn dismiss(self) {
        for Hand { orders, thread, .. } in self.hands.into_iter().filter(|hand| hand.busy_since.is_none()) {
            drop(orders);
            let _ = thread.join();
        }
    }
}

fn serve(index: usize, shared: &Shared, orders: &Receiver<Tasks>, current: &Current) {
    let project = Rc::new(Project::with(shared.settings.clone()));
    let models = Models::new(project.clone(), Access::Write);
    let mut session = Session::new(shared, &project, &models, current);
    for mut tasks in orders {
        if let Some(program) = tasks[0].program.clone() {
            session.run(tasks, program, shared.options.limits.slots > 1);
            shared.send([Message::Idle(index)]);
            continue;
        }
        models.expire();
        Task::redeem(&mut tasks, &models, shared.options.shows_queries);
        let blocked = tasks.iter().filter(|task| task.error.is_none()).find_map(|task| match &task.verdict {
            Some(Outcome::PutBack { why, .. }) => Some(Message::Blocked(Name::new(&task.file.name), why.clone())),
            _ => None,
        });
        let prepared = |mut task: Box<Task>| (Event::Prepared(task.key, task.verdict.take()), task);
        let prepared = tasks.into_iter().map(prepared).map(|(event, task)| Message::Returned(task, event));
        shared.send([Message::Idle(index)].into_iter().chain(blocked).chain(prepared));
    }
}
