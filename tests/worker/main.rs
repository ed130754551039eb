//! The worker's promises, provoked with real processes and signals.

mod chaos;
mod controls;
mod crashes;
mod gates;
mod lull;
mod neighbours;
mod orphans;
mod outages;
mod output;
mod retries;
mod serve;
#[path = "../site/mod.rs"]
mod site;
mod sql;
mod sql_effects;
mod stopping;
mod support;
mod surroundings;
