//! Batches, chains, failed jobs, the doctor and the supervisor, through the real binary.

#[path = "../site/mod.rs"]
mod site;

mod batches;
mod chains;
mod doctor;
mod failed;
mod supervise;
mod support;
