//! Where jobs wait. A broker knows payloads, queues, times and leases, and decides nothing.

mod interface;
mod memory;
mod redis;
mod sql;

pub use interface::*;
pub use memory::MemoryBroker;
pub use redis::{RedisBroker, stamp};
pub use sql::{SqlBroker, missing_indexes};
