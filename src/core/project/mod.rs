//! A project: its root, its configuration and its job files.

mod argument;
mod catalog;
mod config;
mod connection;
mod dotenv;
mod job_file;
pub mod laravel;
pub mod names;
mod root;
mod shape;
mod supervisor;
mod template;
mod toml_file;

pub use argument::{Argument, ArgumentKind, Missing, ModelArgument, ScalarType, Snapshot, Trashed};
pub use catalog::{Catalog, Lookup, Stamp};
pub use config::{Config, ModelConfig, RelationConfig, RelationKind};
pub use connection::{Connection, Database};
pub use dotenv::Env;
pub use job_file::{CommandLine, Handler, JobFile, LockKey};
pub use names::{CONFIG_FILE, DATABASE_VARIABLE, ROOT_VARIABLE, is_queue_name};
pub use root::{Project, Settings};
pub use shape::Shape;
pub use supervisor::Supervisor;
pub use template::render;
