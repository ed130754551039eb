//! One suite for every store: `sh tests/servers.sh cargo test --test stores -- --include-ignored`.

mod caches;
mod ending;
mod holding;
mod ledger;
mod pages;
mod pushing;
mod redis_layout;
#[path = "../site/mod.rs"]
mod site;
mod sql_tables;
mod support;
mod worker;
