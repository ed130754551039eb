//! The payload format, against what Laravel recorded and against hostile bytes.

#[path = "../site/mod.rs"]
mod site;

mod fuzz;
mod limits;
mod memory;
mod properties;
mod recorded;
mod restored;
mod support;
