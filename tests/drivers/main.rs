//! The PostgreSQL and MySQL drivers on real servers: `sh tests/servers.sh cargo test --test drivers -- --ignored`.

mod columns;
mod connecting;
mod outages;
mod parameters;
mod round_trips;
mod schema;
mod support;
mod transactions;
mod workers;
