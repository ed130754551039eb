//! Dispatching: check the arguments, build the payloads, take the locks and push, all or nothing.

mod build;
mod chain;
pub mod locks;
mod plan;
mod push;
pub mod source;
mod values;
pub mod wait;

pub use chain::next_link;
pub use plan::{Call, Plan, Route};
pub use push::{BatchRequest, Dispatched, Dispatcher, InDoubt};
