//! One suite for every store: `sh tests/servers.sh cargo test --test stores -- --include-ignored`.

mod books;
mod caches;
mod cursors;
mod holding;
mod pushing;
mod redis_layout;
mod settling;
mod shortcuts;
#[path = "../site/mod.rs"]
mod site;
mod sql_tables;
mod support;
mod swaps;
mod worker;
