//! What the clients of PostgreSQL and MySQL share. Redis uses the target and the transport.

mod catalog;
mod connection;
pub mod link;
pub mod reader;
pub mod rows;
mod running;
mod target;
mod transport;

pub use catalog::Catalog;
pub use connection::Server;
pub use link::{Batch, Failure, Link, Status};
pub use rows::Rows;
pub use target::{Address, Target};
pub use transport::Transport;
