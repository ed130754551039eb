//! Everything but the front ends. Each module imports only those listed after it in `docs/architecture.md`.

pub mod clock;
pub mod db;
pub mod model;
pub mod payload;
pub mod project;
pub mod queue;
pub mod rules;
