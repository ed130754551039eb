//! Batches, chains, failed jobs, the doctor and the supervisor, through the real binary.

#[path = "../site/mod.rs"]
mod site;

mod batches;
mod chains;
mod doctor;
mod exits;
mod failed;
mod rights;
mod supervise;
mod support;
mod times;
