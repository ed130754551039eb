//! The PostgreSQL and MySQL drivers on real servers: `sh tests/servers.sh cargo test --test drivers -- --ignored`.

#[path = "../site/mod.rs"]
mod site;

mod addresses;
mod apps;
mod blame;
mod cancelling;
mod columns;
mod connecting;
mod dotenv;
mod outages;
mod parameters;
mod round_trips;
mod schema;
mod security;
mod sessions;
mod support;
mod transactions;
mod workers;
