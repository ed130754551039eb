//! A Laravel app's queue settings, read from its config files and environment without starting PHP.

mod config;
mod disagreements;
mod evaluate;
mod servers;
mod settings;
mod slug;
#[cfg(test)]
mod tests;
mod tls;
mod version;

pub use settings::{CacheStore, Laravel};
