//! The command line: a file per command or family of commands.

mod batch;
mod commands;
mod completions;
mod console;
mod control;
mod dashboard;
mod dispatch;
mod doctor;
mod exit;
mod failed;
mod flags;
mod global;
mod history;
mod inspect;
mod laravel_models;
mod list;
mod make_job;
mod migrate;
mod monitor;
mod overview;
mod relay;
mod supervise;
mod work;

pub use commands::{described, run};
use console::Console;
pub use exit::Exit;
