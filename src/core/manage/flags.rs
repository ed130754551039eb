//! Pausing queues and restarting workers, through the same flags as artisan.

use crate::core::coord::cache::{self, FOREVER, Flag};
use crate::core::store::Store;
use anyhow::Result;

/// One queue of the store's connection, or else every queue of every connection.
pub fn set_paused(store: &Store, queue: Option<&str>, is_paused: bool) -> Result<()> {
    let key = queue.map_or(cache::ALL_PAUSED.into(), |queue| cache::paused_key(&store.connection.name, queue));
    if is_paused { store.flags.put(&key, Flag::True, FOREVER) } else { store.flags.forget(&key) }
}

pub fn restart(store: &Store) -> Result<()> {
    // Workers look for a change, which a second restart within one second must be too.
    let last = if let [Some(Flag::Number(last))] = store.flags.get(&[cache::RESTART.into()])?[..] { last } else { 0 };
    store.flags.put(cache::RESTART, Flag::Number(store.broker.now().max(last + 1)), FOREVER)
}
