//! Laravel's `RedisStore` and `RedisLock`.

use super::cache::{Cache, FOREVER, Flag};
use crate::core::clock::Seconds;
use crate::core::payload::Lock;
use crate::core::redis::{Args, Client, Staging, scripts};
use crate::core::transaction::Transactions;
use anyhow::Result;
use std::rc::Rc;

pub struct RedisCache {
    values: Rc<Client>,
    locks: Rc<Client>,
    /// Follows the client's own.
    prefix: String,
    /// Of a broker in the same database as the locks.
    staging: Option<Rc<Staging>>,
}

impl RedisCache {
    pub fn new(values: Rc<Client>, locks: Rc<Client>, prefix: &str, staging: Option<Rc<Staging>>) -> Self {
        let staging = staging.filter(|staging| staging.client.location == locks.location);
        Self { values, locks, prefix: prefix.into(), staging }
    }

    fn stored(&self, key: &str) -> String {
        format!("{}{}{key}", self.locks.prefix, self.prefix)
    }

    fn lock_args(&self, lock: &Lock) -> Args {
        Args::of((self.stored(&lock.key), lock.owner.as_deref().unwrap_or_default()))
    }
}

impl Cache for RedisCache {
    fn get(&self, keys: &[String]) -> Result<Vec<Option<Flag>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let stored: Vec<_> = keys.iter().map(|key| self.stored(key)).collect();
        let values: Vec<Option<Vec<u8>>> = self.values.command("MGET", stored)?;
        Ok(values.into_iter().map(|value| Flag::from_php(&String::from_utf8_lossy(&value?))).collect())
    }

    fn put(&self, key: &str, value: Flag, lifetime: Seconds) -> Result<()> {
        let text = if let Flag::Number(number) = value { number.to_string() } else { value.to_php() };
        self.values.command("SET", (self.stored(key), text, (lifetime < FOREVER).then_some(("EX", lifetime.max(1)))))
    }

    fn forget(&self, key: &str) -> Result<()> {
        self.values.command("DEL", self.stored(key))
    }

    fn lock(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>> {
        // In a dispatch it lapses if we die, and gets its full life in the script that publishes its job.
        let (staging, key) = (self.staging.as_ref().filter(|staging| staging.is_open()), self.stored(key));
        let at_first = staging.map_or(lifetime.max(1), |staging| staging.lease);
        staging.map(|staging| staging.renew_locks()).transpose()?;
        let holder: Option<String> = self.locks.run(&scripts::LOCK, &Args::of((&key, owner, at_first)))?;
        staging.filter(|_| holder.is_none()).map(|staging| staging.keep_lock(&key, owner, lifetime)).transpose()?;
        Ok(holder)
    }

    fn holder(&self, key: &str) -> Result<Option<String>> {
        self.locks.command("GET", self.stored(key))
    }

    fn extend(&self, lock: &Lock, lifetime: Seconds) -> Result<()> {
        let mut args = self.lock_args(lock);
        args.add(lifetime);
        self.locks.run(&scripts::EXTEND, &args)
    }

    fn unlock(&self, lock: &Lock) -> Result<()> {
        self.locks.run(&scripts::UNLOCK, &self.lock_args(lock))
    }

    fn locks(&self, prefix: &str) -> Result<Vec<Lock>> {
        let mut locks = Vec::new();
        self.locks.scan(&format!("{}{prefix}", self.prefix), |rest| {
            let key = format!("{prefix}{rest}");
            locks.extend(self.holder(&key)?.map(|owner| Lock { key, owner: Some(owner) }));
            Ok(())
        })?;
        Ok(locks)
    }
}
