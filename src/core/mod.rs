//! Everything but the front ends. `docs/architecture.md` gives the order in which these may import each other.

pub mod broker;
pub mod clock;
pub mod commit;
pub mod coord;
pub mod db;
pub mod dispatch;
pub mod doctor;
pub mod handler;
pub mod ledger;
pub mod manage;
pub mod model;
pub mod payload;
pub mod project;
pub mod redis;
pub mod rules;
pub mod store;
pub mod supervise;
pub mod tables;
pub mod transaction;
pub mod upkeep;
pub mod worker;
