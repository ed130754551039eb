//! The worker. `machine` decides, and the rest carries that out: `driver` runs handlers on the main thread, while
//! `clerk`, `crew` and `keeper` wait for databases on threads of their own.

pub mod chores;
mod clerk;
mod controls;
mod crew;
mod driver;
mod examiner;
pub mod gates;
mod keeper;
pub mod machine;
mod shared;
pub mod signals;
mod start;
mod statements;
pub mod turn;

pub use clerk::Stock;
pub use driver::{Backlog, Observer};
pub use shared::{Options, Queues, Sync};
pub use start::work;
