//! Locks and the limiter in memory. They expire by the store's clock, as the real ones do.

use super::connection::{Access, Connection};
use anyhow::Result;
use claimtag::core::clock::Seconds;
use claimtag::core::coord::cache::Flag;
use claimtag::core::coord::{Cache, Limiters};
use claimtag::core::payload::{Lock, Name};
use claimtag::core::rules::Limit;
use std::time::Duration;

pub const LIMIT: Limit = Limit { starts: 1, window: Duration::from_millis(500) };

#[derive(Clone, Default)]
pub struct Locks {
    pub held: Vec<Held>,
    pub starts_allowed: u32,
    last_start_ms: i64,
}

#[derive(Clone, Debug)]
pub struct Held {
    pub key: Name,
    pub owner: Name,
    pub expires_at: Seconds,
    pub is_of_reaped_worker: bool,
}

impl Held {
    fn is(&self, lock: &Lock) -> bool {
        self.key == lock.key && lock.owner.as_ref().is_none_or(|owner| self.owner == owner)
    }
}

impl Connection {
    fn now(&self) -> Seconds {
        self.world.store_now_ms() / 1000
    }

    fn live_holder(&self, key: &str) -> Option<String> {
        let is_it = |held: &&Held| held.key == key && held.expires_at > self.now();
        self.world.stores.locks.read(true, |locks| locks.held.iter().find(is_it).map(|held| held.owner.to_string()))
    }

    fn change_locks(&self, name: &str, change: impl FnOnce(&mut Vec<Held>)) -> Result<()> {
        self.call(name, Access::Write, || {
            self.world.stores.locks.change(|locks| change(&mut locks.held));
            Ok(())
        })
    }
}

impl Cache for Connection {
    fn lock(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>> {
        self.call("lock", Access::Write, || {
            let other = self.live_holder(key).filter(|holder| holder != owner);
            if other.is_none() {
                self.world.stores.locks.change(|Locks { held, .. }| {
                    held.retain(|held| held.key != key);
                    held.push(Held {
                        key: key.into(),
                        owner: owner.into(),
                        expires_at: self.now() + lifetime,
                        is_of_reaped_worker: self.process.was_reaped.get(),
                    });
                });
            }
            Ok(other)
        })
    }

    fn holder(&self, key: &str) -> Result<Option<String>> {
        self.call("holder", Access::Poll, || Ok(self.live_holder(key)))
    }

    fn extend(&self, lock: &Lock, lifetime: Seconds) -> Result<()> {
        let extend = |held: &mut Held| held.expires_at = held.expires_at.max(self.now() + lifetime);
        self.change_locks("extend", |all| all.iter_mut().filter(|held| held.is(lock)).for_each(extend))
    }

    fn unlock(&self, lock: &Lock) -> Result<()> {
        self.change_locks("unlock", |all| all.retain(|held| !held.is(lock)))
    }

    fn locks(&self, _prefix: &str) -> Result<Vec<Lock>> {
        unimplemented!("no simulated command lists locks")
    }

    fn get(&self, _keys: &[String]) -> Result<Vec<Option<Flag>>> {
        unimplemented!("only PHP jobs need flags")
    }

    fn put(&self, _key: &str, _value: Flag, _lifetime: Seconds) -> Result<()> {
        unimplemented!("only PHP jobs need flags")
    }

    fn forget(&self, _key: &str) -> Result<()> {
        unimplemented!("only PHP jobs need flags")
    }
}

impl Limiters for Connection {
    fn throttle(&self, _name: &str, limit: &Limit, take: bool) -> Result<Option<i64>> {
        self.call("throttle", if take { Access::Write } else { Access::Poll }, || {
            let (locks, now) = (&self.world.stores.locks, self.world.store_now_ms());
            let until = locks.read(true, |locks| locks.last_start_ms) + limit.memory_ms();
            if until <= now && take {
                locks.change(|locks| (locks.last_start_ms, locks.starts_allowed) = (now, locks.starts_allowed + 1));
            }
            Ok((until > now).then_some(until))
        })
    }
}
