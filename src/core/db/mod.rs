//! Connections and dialects.
//!
//! SQL above this layer is written once, with numbered placeholders (`?1`), and asks [`Dialect`] where engines differ.

mod bell;
mod canceller;
mod dialect;
mod driver;
mod errors;
mod handle;
mod location;
mod mysql;
mod options;
mod placeholders;
mod postgres;
mod schema;
mod server;
mod sqlite;
mod tls;
mod value;

pub use bell::Bell;
pub use canceller::Canceller;
pub use dialect::Dialect;
pub use driver::{Access, Driver, Watch, WriteWindow};
pub use errors::{Interrupted, Transient, Unanswered, is_transient};
pub use handle::Db;
pub use location::Location;
pub use options::{is_security_option, libpq_variables};
pub use placeholders::{Placeholder, escaped_string_length, replace_placeholders, tokens};
pub use schema::{Column, ColumnKind, ForeignKey, Table};
pub use server::{Target, Transport};
pub use sqlite::{LastingEffect, Replaced, is_complete_statement, is_disk_full, lasting_effect};
pub use tls::{Tls, TlsMode};
pub use value::{Cell, Param, Row};
