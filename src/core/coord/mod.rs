//! What workers share: flags, locks, limiters, and who is at work.

pub mod cache;
mod file_cache;
mod limiters;
mod presence;
mod redis_cache;
mod roster;
mod sql_cache;

pub use cache::Cache;
pub use file_cache::FileCache;
pub use limiters::{Limiters, SqlLimiters};
pub use presence::{Presence, PresenceFile, Watched};
pub use redis_cache::RedisCache;
pub use roster::Roster;
pub use sql_cache::SqlCache;
