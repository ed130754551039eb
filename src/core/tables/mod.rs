//! The SQL tables that brokers, the ledger and the caches are made of.

mod definitions;
mod finder;
mod page;
pub mod plans;
mod table;
mod walk;

pub use definitions::*;
pub use finder::Finder;
pub use page::{Page, hand_over};
pub use table::{Table, all_given};
pub use walk::Walk;
