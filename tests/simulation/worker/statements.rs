//! Stands in for `core::worker::statements`: `sql` jobs whose statements commit with their ends.

use super::{Task, Worker};
use crate::stores::Connections;
use crate::workload::Stay;
use crate::world::World;
use anyhow::Result;
use claimtag::core::broker::{Holder, Want};
use claimtag::core::commit::Ended;
use claimtag::core::rules::{Decision, Outcome, Report};
use claimtag::core::worker::machine::Event;
use std::rc::Rc;
use std::time::Duration;

pub fn run(world: &Rc<World>, worker: &Rc<Worker>) {
    let stores = Connections::open(world, &worker.process);
    while let Some(first) = worker.statements.receive(world) {
        let mut group = Vec::new();
        for task in [first].into_iter().chain(std::iter::from_fn(|| worker.statements.try_receive())) {
            let stay = Stay::of(&task.attempt.job.payload);
            match world.next_mishap(stay) {
                Some(outcome) => {
                    world.note_outcome(stay, &outcome);
                    worker.inbox.send(Event::Ended { key: task.key, outcome, is_counted_by_php: false });
                }
                None => group.push(task),
            }
        }
        while !group.is_empty() {
            if transact(worker, &stores, &mut group).is_err() {
                group.drain(..).for_each(|task| worker.inbox.send(Event::Unstarted(task.key)));
            }
            stores.committer.transactions.rollback();
        }
    }
}

/// Takes from the group the jobs that it is done with.
fn transact(worker: &Worker, Connections { committer, ledger, .. }: &Connections, group: &mut Vec<Task>) -> Result<()> {
    let committed = |task: Task, decision| {
        Event::Committed(task.key, Report { attempt: task.attempt, decision, took: Duration::ZERO })
    };
    committer.transactions.begin()?;
    for Stay { job, round } in group.iter().map(|task| Stay::of(&task.attempt.job.payload)) {
        ledger.change_books("statements", |books| books.tallies[job].statements[round] += 1)?;
    }
    let endings = Vec::from_iter(group.iter().map(|it| it.attempt.end(Outcome::Done, false, committer.broker.now())));
    let Ended { exchanged, recorded } = committer.end(Holder::Worker(&worker.record), &endings, &Want::default())?;
    if let Some(index) = exchanged.lost.iter().position(|is_lost| *is_lost) {
        worker.inbox.send(committed(group.remove(index), None));
    } else if committer.transactions.commit().is_ok() {
        committer.finish(recorded);
        group.drain(..).for_each(|task| worker.inbox.send(committed(task, Some(Decision::Done))));
    } else {
        group.drain(..).for_each(|task| worker.inbox.send(Event::InDoubt(task.key, Decision::Done)));
    }
    Ok(())
}
