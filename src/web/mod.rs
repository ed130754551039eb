//! The dashboard: a page that is embedded in the binary, and the JSON that it asks for.

mod actions;
mod api;
mod assets;
mod guard;
mod http;
mod job;
mod listings;
mod query;
mod reply;
mod routes;
mod server;

pub use api::FindProject;
pub use server::Server;
