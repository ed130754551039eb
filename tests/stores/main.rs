//! One suite for every store: `sh tests/servers.sh cargo test --test stores -- --include-ignored`.

mod caches;
mod clock_steps;
mod crashes;
mod ending;
mod foreign_rows;
mod holding;
mod ledger;
mod pages;
mod pushing;
mod redis_layout;
mod relay;
#[path = "../site/mod.rs"]
mod site;
mod sql_tables;
mod support;
mod unrecorded;
mod worker;
