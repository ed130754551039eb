//! Takes and ends jobs, each only if its row is still as its holder knew it.

use super::jobs::{Jobs, reservation};
use crate::core::broker::interface::Change;
use crate::core::db::Param;
use crate::core::rules::{End, Job};
use anyhow::Result;
use foldhash::HashSet;

/// In the open transaction. `held` is a worker's jobs, and `None` for a command. Returns which changes were lost.
pub fn apply(jobs: &Jobs, changes: &[Change], held: Option<&mut Vec<(i64, u32)>>) -> Result<Vec<bool>> {
    // A job that was offered in this transaction is locked already.
    let is_offered = |change: &Change| matches!(change, Change::Take(_) | Change::Pass(..));
    let to_check: Vec<_> = changes.iter().filter(|change| !is_offered(change)).map(|change| change.job().id).collect();
    let (rows, holds) =
        (jobs.find(&to_check, true)?, held.as_ref().map(|held| HashSet::from_iter(held.iter().copied())));
    let is_ours = |change: &Change| {
        let job = change.job();
        // A table without `autoincrement` gives a deleted job's id to the next.
        let row =
            rows.get(&job.id).filter(|row| (reservation(row), row.created_at) == (reservation(job), job.created_at));
        match (change, &holds) {
            _ if is_offered(change) => true,
            (Change::Seize(_), _) => row.is_some_and(|row| row.reserved_at == job.reserved_at),
            (_, Some(holds)) => holds.contains(&reservation(job)) && row.is_some_and(|row| row.reserved_at > Some(0)),
            _ => row.is_some(),
        }
    };
    let lost: Vec<_> = changes.iter().map(|change| !is_ours(change)).collect();

    let (mut counted, mut dated, mut gone, mut released_until) = (Vec::new(), Vec::new(), Vec::new(), None);
    let mut has_freed = false;
    for (change, _) in changes.iter().zip(&lost).filter(|(_, is_lost)| !**is_lost) {
        match change {
            Change::Take(job) if !job.is_spent => counted.push(job.id),
            Change::Take(job) | Change::Seize(job) => dated.push(job.id),
            Change::End(job, end) => {
                has_freed |= **end != End::Remove;
                released_until = released_until.max(end.released_until(jobs.db.now()));
                keep(jobs, job, end)?;
                gone.extend(matches!(end, End::Remove | End::Replace(_) | End::Requeue { .. }).then_some(job.id));
            }
            Change::Pass(..) | Change::Keep(_) => {}
        }
    }
    jobs.delete(&gone)?;
    jobs.update(&counted, "reserved_at = ?2, attempts = attempts + 1", jobs.reservation_date())?;
    jobs.update(&dated, "reserved_at = ?2", jobs.reservation_date())?;
    released_until.map(|until| jobs.note_release(until)).transpose()?;
    if has_freed {
        jobs.db.notify()?;
    }
    if let Some(held) = held {
        let ended = changes.iter().filter(|change| matches!(change, Change::End(..)));
        let ended = HashSet::from_iter(ended.map(|change| reservation(change.job())));
        held.retain(|job| !ended.contains(job));
        held.extend(changes.iter().filter(|it| matches!(it, Change::Take(_))).map(|it| reservation(it.job())));
    }
    Ok(lost)
}

/// Writes the row that is left of a job, if any. Its payload never leaves the database, which might not take it back.
fn keep(jobs: &Jobs, job: &Job, end: &End) -> Result<()> {
    let (table, now, id) = (&jobs.table.quoted, jobs.db.now(), Param::Int(job.id));
    let update = |changes: &str| format!("update {table} set reserved_at = null, {changes} where id = ?1");
    match *end {
        End::Remove => Ok(()),
        End::Replace(ref next) => jobs.insert(std::slice::from_ref(next)),
        End::MoveTo(ref queue) => jobs.db.send(&update("queue = ?2"), &[id, Param::Text(queue)]),
        End::PutBack { delay: ..=0, attempts } => {
            jobs.db.send(&update("attempts = ?2"), &[id, i64::from(attempts).into()])
        }
        End::PutBack { delay, attempts } => jobs
            .db
            .send(&update("attempts = ?2, available_at = ?3"), &[id, i64::from(attempts).into(), (now + delay).into()]),
        End::Requeue { delay, attempts, keep_created_at } => {
            let sql = format!(
                "insert into {table} (queue, payload, attempts, available_at, created_at) \
                 select queue, payload, ?2, ?3, ?4 from {table} where id = ?1"
            );
            let created_at = if keep_created_at { job.created_at } else { now };
            jobs.db.send(&sql, &[id, i64::from(attempts).into(), (now + delay).into(), created_at.into()])
        }
    }
}
