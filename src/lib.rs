//! An artisan-style job queue. The supported interface is the `claimtag` binary; this library is its inside.

pub mod cli;
pub mod core;
mod web;
