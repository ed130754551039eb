//! Laravel's `RedisStore` and `RedisLock`.

use super::{Cache, FOREVER, Flag};
use crate::core::clock::Seconds;
use crate::core::payload::Lock;
use crate::core::queue::redis::{Args, Client, scripts};
use anyhow::Result;
use std::rc::Rc;

pub struct RedisCache {
    values: Rc<Client>,
    locks: Rc<Client>,
    /// Follows the client's own.
    prefix: String,
}

impl RedisCache {
    pub fn new(values: Rc<Client>, locks: Rc<Client>, prefix: &str) -> Self {
        Self { values, locks, prefix: prefix.into() }
    }

    /// What precedes the keys of locks, if `client` can reach them.
    pub fn lock_prefix_for(&self, client: &Client) -> Option<String> {
        (self.locks.location == client.location).then(|| self.stored(""))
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
        self.locks.run(&scripts::LOCK, &Args::of((self.stored(key), owner, lifetime.max(1))))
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

    fn each_lock(&self, prefix: &str, each: &mut dyn FnMut(Lock)) -> Result<()> {
        self.locks.scan(&format!("{}{prefix}", self.prefix), |rest| {
            let key = format!("{prefix}{rest}");
            if let owner @ Some(_) = self.holder(&key)? {
                each(Lock { key, owner });
            }
            Ok(())
        })
    }
}
