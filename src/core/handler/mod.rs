//! Handlers: what they are given, and the control of their processes.

mod document;
mod launcher;
mod memory;
pub mod orphans;
pub mod php;
mod process;
mod reply;
mod spawn;
mod sql;
mod sql_effects;
mod sql_text;
mod tripwire;
pub mod warden;

pub use document::Document;
pub use launcher::{Launcher, Role};
pub use process::{Channel, Process};
pub use reply::{Reply, Status};
pub use sql::Statements;
