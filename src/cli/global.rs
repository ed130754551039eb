//! The flags that every command takes.

use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Start in this folder
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub directory: Option<PathBuf>,
    /// The main database: a SQLite file or a URL [env: CLAIMTAG_DATABASE]
    #[arg(long, value_name = "PATH|URL", global = true)]
    pub database: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print only results and failures
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// Print more
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Print no colour
    #[arg(long, global = true)]
    pub no_ansi: bool,
    /// Ask no questions
    #[arg(short, long, global = true)]
    pub no_interaction: bool,
}
