//! Handlers: what they are given, and the control of their processes.

mod document;
mod launcher;
mod memory;
mod news;
pub mod orphans;
pub mod php;
mod pool;
mod process;
mod reply;
mod runner;
mod spawn;
mod sql;
mod sql_effects;
mod sql_text;
mod task;
mod tripwire;
pub mod warden;

pub use pool::{News, Pool};
pub use process::Channel;
pub use reply::Reply;
pub use sql::{Program, Statements};
pub use task::{Arguments, Remarks, Task, Tasks};
