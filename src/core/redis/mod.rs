//! A Redis server as its broker and its cache both use it. `lua/common.lua` describes the keys.

mod client;
pub mod scripts;
mod staging;

pub use client::{Args, Client};
pub use staging::{Repeated, Staging};
