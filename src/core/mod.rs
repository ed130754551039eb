//! Everything but the front ends. `docs/architecture.md` gives the order in which these may import each other.

pub mod clock;
pub mod db;
pub mod dispatch;
pub mod doctor;
pub mod handler;
pub mod manage;
pub mod model;
pub mod payload;
pub mod project;
pub mod queue;
pub mod rules;
pub mod supervise;
pub mod worker;
