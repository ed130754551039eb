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
        // No handler outlives its timeout, so a lock that lasts a little longer needs no renewing.
        let lifetime =
            attempt.settings.timeout.map_or(FOREVER, |timeout| clock::whole_seconds(timeout + self.retry_after) + 10);
        if let Some(lock) = &attempt.overlap
            && !self.is_lock_free(attempt, lock, pass.then_some(lifetime))?
        {
            return Ok(Some(Hold::Gate { name: lock_gate(&lock.key), until: now_ms + LOCK_POLL_MS }));
        }
        if let Some((name, limit)) = &settings.rate_limit {
            let known = self.throttled_until.get(name).copied().filter(|until| *until > now_ms);
            if let Some(until) =
                known.map_or_else(|| self.limiters.throttle(name, limit, pass), |until| Ok(Some(until)))?
            {
                self.throttled_until.insert(name.clone(), until);
                attempt.overlap.iter().filter(|_| pass).try_for_each(|lock| self.locks.unlock(lock))?;
                return Ok(Some(Hold::Gate { name: format_compact!("limiter:{name}"), until }));
            }
        }
        match &attempt.unique {
            Some(lock) if pass && attempt.has_left_unique => self.locks.unlock(lock)?,
            Some(lock) if pass && settings.extends_unique => self.locks.extend(lock, lifetime)?,
            _ => {}
        }
        Ok(None)
    }

    /// Frees what the attempts before this one left locked when they crashed.
    pub fn free_leftover(&mut self, attempt: &Attempt) -> Result<()> {
        let Some(lock) = &attempt.overlap else { return Ok(()) };
        self.holders.remove(&lock.key);
        match self.locks.holder(&lock.key)?.filter(|holder| is_earlier_attempt(holder, attempt)) {
            owner @ Some(_) => self.locks.unlock(&Lock { key: lock.key.clone(), owner }),
            None => Ok(()),
        }
    }

    /// With a lifetime, takes it if it is.
    fn is_lock_free(&mut self, attempt: &Attempt, lock: &Lock, lifetime: Option<Seconds>) -> Result<bool> {
        let owner = lock.owner.as_deref().unwrap_or_default();
        let is_another = |holder: &String| attempt_of_owner(holder, &attempt.uuid, &attempt.job).is_none();
        let holder = match (self.holders.get(&lock.key).filter(|holder| is_another(holder)), lifetime) {
            (Some(holder), _) => Some(holder.clone()),
            (None, None) => self.locks.holder(&lock.key)?.filter(is_another),
            (None, Some(lifetime)) => match self.locks.lock(&lock.key, owner, lifetime)? {
                Some(holder) if is_earlier_attempt(&holder, attempt) => {
                    self.free_leftover(attempt)?;
                    self.locks.lock(&lock.key, owner, lifetime)?
                }
                holder => holder,
            },
        };
        Ok(holder.map(|holder| self.holders.insert(lock.key.clone(), holder)).is_none())
    }
}

fn is_earlier_attempt(owner: &str, attempt: &Attempt) -> bool {
    attempt_of_owner(owner, &attempt.uuid, &attempt.job).is_some_and(|number| number < attempt.job.attempts)
}
