//! The overlap lock and the limiter that a job must pass before it is taken.

use crate::core::broker::Hold;
use crate::core::clock::{self, Seconds};
use crate::core::coord::cache::FOREVER;
use crate::core::coord::{Cache, Limiters};
use crate::core::payload::{Lock, Name};
use crate::core::rules::{Attempt, Limit, attempt_of_owner};
use anyhow::Result;
use compact_str::format_compact;
use foldhash::HashMap;
use std::time::Duration;

/// How soon to look again at a lock that another worker holds.
const LOCK_POLL_MS: i64 = 100;

/// What a job file asks for besides an overlap lock.
#[derive(Clone, Default)]
pub struct GateSettings {
    pub rate_limit: Option<(String, Limit)>,
    /// Its unique lock could expire while it runs.
    pub extends_unique: bool,
}

/// For one turn.
pub struct Gates<'g> {
    pub locks: &'g dyn Cache,
    pub limiters: &'g dyn Limiters,
    pub retry_after: Duration,
    /// No transaction covers both a lock and its job, so `lock_reserved` takes it once the job is ours. Otherwise two
    /// workers that were offered one job would share its lock, and a crash could leave a lock that no job accounts for.
    pub are_locks_apart: bool,
    /// The locks and limiters found closed, so that the jobs behind each cost one query between them.
    pub holders: HashMap<String, String>,
    pub throttled_until: HashMap<String, i64>,
}

pub fn lock_gate(key: &str) -> Name {
    format_compact!("lock:{key}")
}

impl Gates<'_> {
    /// What holds the job. With `pass`, one that nothing holds goes through.
    pub fn hold(
        &mut self,
        attempt: &Attempt,
        settings: &GateSettings,
        pass: bool,
        now_ms: i64,
    ) -> Result<Option<Hold>> {
        let locks_now = pass && !self.are_locks_apart;
        if let Some(lock) = &attempt.overlap
            && !self.is_lock_free(attempt, lock, locks_now)?
        {
            return Ok(Some(Hold::Gate { name: lock_gate(&lock.key), until: now_ms + LOCK_POLL_MS }));
        }
        if let Some((name, limit)) = &settings.rate_limit {
            let known = self.throttled_until.get(name).copied().filter(|until| *until > now_ms);
            if let Some(until) =
                known.map_or_else(|| self.limiters.throttle(name, limit, pass), |until| Ok(Some(until)))?
            {
                self.throttled_until.insert(name.clone(), until);
                attempt.overlap.iter().filter(|_| locks_now).try_for_each(|lock| self.locks.unlock(lock))?;
                return Ok(Some(Hold::Gate { name: format_compact!("limiter:{name}"), until }));
            }
        }
        match &attempt.unique {
            Some(lock) if pass && attempt.has_left_unique => self.locks.unlock(lock)?,
            Some(lock) if pass && settings.extends_unique => self.locks.extend(lock, self.lifetime(attempt))?,
            _ => {}
        }
        self.holders.extend(attempt.overlap.clone().filter(|_| pass).and_then(|lock| Some((lock.key, lock.owner?))));
        Ok(None)
    }

    /// Returns whether a job that went through `hold`, and is now reserved, may run.
    pub fn lock_reserved(&self, attempt: &Attempt) -> Result<bool> {
        let lock = attempt.overlap.as_ref().filter(|_| self.are_locks_apart);
        lock.map_or(Ok(true), |lock| Ok(self.lock(attempt, lock)?.is_none()))
    }

    /// Frees what the attempts before this one left locked when they crashed.
    pub fn free_leftover(&mut self, attempt: &Attempt) -> Result<()> {
        let Some(lock) = &attempt.overlap else { return Ok(()) };
        self.holders.remove(&lock.key);
        let is_earlier = |holder: &String| attempt_of(holder, attempt).is_some_and(|it| it < attempt.job.attempts);
        match self.locks.holder(&lock.key)?.filter(is_earlier) {
            owner @ Some(_) => self.locks.unlock(&Lock { key: lock.key.clone(), owner }),
            None => Ok(()),
        }
    }

    /// With `take`, takes it if it is.
    fn is_lock_free(&mut self, attempt: &Attempt, lock: &Lock, take: bool) -> Result<bool> {
        let is_another = |holder: &String| attempt_of(holder, attempt).is_none();
        let holder = match self.holders.get(&lock.key).filter(|holder| is_another(holder)) {
            Some(holder) => Some(holder.clone()),
            None if take => self.lock(attempt, lock)?,
            None => self.locks.holder(&lock.key)?.filter(is_another),
        };
        Ok(holder.map(|holder| self.holders.insert(lock.key.clone(), holder)).is_none())
    }

    /// For a job that nobody else can have. Returns who is in the way.
    fn lock(&self, attempt: &Attempt, lock: &Lock) -> Result<Option<String>> {
        let take = || self.locks.lock(&lock.key, lock.owner.as_deref().unwrap_or_default(), self.lifetime(attempt));
        match take()? {
            Some(holder) if attempt_of(&holder, attempt).is_some_and(|number| number <= attempt.job.attempts) => {
                self.locks.unlock(&Lock { key: lock.key.clone(), owner: Some(holder) }).and_then(|()| take())
            }
            holder => Ok(holder),
        }
    }

    /// No handler outlives its timeout, so a lock that lasts a little longer needs no renewing.
    fn lifetime(&self, attempt: &Attempt) -> Seconds {
        attempt.settings.timeout.map_or(FOREVER, |timeout| clock::whole_seconds(timeout + self.retry_after) + 10)
    }
}

fn attempt_of(owner: &str, attempt: &Attempt) -> Option<u32> {
    attempt_of_owner(owner, &attempt.uuid, &attempt.job)
}
