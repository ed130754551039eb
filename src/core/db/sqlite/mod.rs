//! SQLite.

mod authorizer;
mod catalog;
mod connection;
mod driver;
mod errors;
mod files;
mod flusher;
mod guest;
mod leftovers;
mod lock;
mod math;
mod sharing;
mod wal_checksums;
mod wal_size;
mod watch;

pub use authorizer::{LastingEffect, is_complete_statement, lasting_effect};
pub use driver::Sqlite;
pub use errors::{Replaced, is_disk_full};
