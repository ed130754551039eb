//! Locks of ours whose jobs are gone.

use super::findings::{Findings, Level};
use super::jobs::live_and_gone_workers;
use super::tally::{Kind, Tally, several};
use crate::core::coord::cache;
use crate::core::dispatch::locks;
use crate::core::payload::Lock;
use crate::core::store::Store;
use anyhow::Result;
use foldhash::HashSet;

/// Each costs a query to confirm.
const MOST_CHECKED: usize = 1000;

/// `reserved` holds, for each store, the ids of the jobs that were reserved when it was read.
pub fn check(stores: &[Store], reserved: &[HashSet<i64>], findings: &mut Findings) -> Result<()> {
    let suspects = stores.iter().zip(reserved).map(|(store, reserved)| suspects(store, reserved));
    let suspects = suspects.collect::<Result<Vec<_>>>()?;
    let (mut stale, mut seen) = (Tally::default(), HashSet::default());
    for lock in suspects.iter().flatten().filter(|lock| seen.insert(&lock.key)) {
        // Connections can share their locks, so each that has this one must lack its job.
        let mut verdicts = Vec::new();
        for (store, suspects) in stores.iter().zip(&suspects) {
            verdicts.extend((store.locks.holder(&lock.key)? == lock.owner).then(|| suspects.contains(lock)));
        }
        if !verdicts.is_empty() && !verdicts.contains(&false) {
            let kind = if lock.key.starts_with(cache::UNIQUE_PREFIX) { "unique" } else { "overlap" };
            stale.add(kind, || lock.key.clone());
        }
    }
    for Kind { name, count, example } in stale.kinds() {
        let cure = match name {
            "unique" => {
                "dispatch the job with claimtag, which frees such a lock, or delete the key from the cache's locks"
            }
            _ => "wait for it to expire, or delete the key from the cache's locks",
        };
        let at_least = if seen.len() >= MOST_CHECKED { "at least " } else { "" };
        let message = format!("no job owns {at_least}{}, such as `{example}`", several(count, &format!("{name} lock")));
        findings.add(Level::Problem, "stale-lock", message, cure);
    }
    Ok(())
}

fn suspects(store: &Store, reserved: &HashSet<i64>) -> Result<Vec<Lock>> {
    let mut suspects = locks::stale(store, cache::UNIQUE_PREFIX)?;
    suspects.sort_by(|a, b| a.key.cmp(&b.key));
    suspects.truncate(MOST_CHECKED);
    let mut overlaps = Vec::new();
    let any_class = cache::overlap_key("", "");
    for lock in store.locks.locks(any_class.strip_suffix(':').unwrap_or_default())? {
        // Our owners end in `:id`; Laravel's owners say nothing of their job.
        let job = lock.owner.as_deref().and_then(|owner| owner.rsplit_once(':')?.1.parse::<i64>().ok());
        overlaps.extend(job.filter(|id| !reserved.contains(id) && overlaps.len() < MOST_CHECKED).map(|id| (id, lock)));
    }
    let started_since: HashSet<_> =
        live_and_gone_workers(store)?.0.into_iter().flat_map(|it| it.jobs).map(|(id, _)| id).collect();
    suspects.extend(overlaps.into_iter().filter(|(id, _)| !started_since.contains(id)).map(|(_, lock)| lock));
    Ok(suspects)
}
