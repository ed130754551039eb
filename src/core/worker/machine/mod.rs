//! The worker's decisions: `step(event, now) -> actions`. It reads no clock, file or socket, so a simulation can run it.

mod jobs;
mod messages;
mod pace;
mod room;
mod state;
mod summary;
mod troubles;

pub use messages::*;
pub use room::{Room, Style};
pub use state::Machine;
pub use summary::Summary;
