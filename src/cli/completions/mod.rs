//! `completions`: shell completions and the man page, all from the flags' own definitions.

mod jobs;
mod man;

use super::{Console, Exit};
use crate::core::project::Project;
use anyhow::Result;
use clap::{Args, Command, ValueEnum};
use clap_complete::Shell;
use std::io::Write;

/// Print completions for a shell, or the man page
#[derive(Args)]
#[command(after_help = "Examples:
  claimtag completions bash > ~/.local/share/bash-completion/completions/claimtag
  claimtag completions zsh > \"$fpath[1]/_claimtag\"
  claimtag completions fish > ~/.config/fish/completions/claimtag.fish
  claimtag completions man > ~/.local/share/man/man1/claimtag.1")]
pub struct Completions {
    /// What to print; `jobs` is the names that the completions offer
    target: Target,
    /// With `jobs`, a command line up to the cursor: print only what fits its last word
    #[arg(last = true, hide = true)]
    line: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    Bash,
    Zsh,
    Fish,
    Man,
    Jobs,
}

impl Completions {
    pub fn run(self, cli: Command, project: impl FnOnce() -> Result<Project>, out: &mut Console) -> Result<Exit> {
        let text = match self.target {
            Target::Bash => script(&cli, Shell::Bash) + include_str!("jobs.bash"),
            Target::Zsh => zsh_script(&cli),
            Target::Fish => script(&cli, Shell::Fish) + include_str!("jobs.fish"),
            Target::Man => man::page(&cli)?,
            Target::Jobs => {
                let words =
                    if self.line.is_empty() { jobs::names(&project()?) } else { jobs::fitting(&cli, &self.line)? };
                words.into_iter().map(|word| word + "\n").collect()
            }
        };
        out.write_all(text.as_bytes())?;
        Ok(Exit::Success)
    }
}

fn script(cli: &Command, shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli.clone(), "claimtag", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn zsh_script(cli: &Command) -> String {
    let start = "_claimtag() {\n";
    let script = script(cli, Shell::Zsh).replacen(start, &[start, include_str!("jobs.zsh")].concat(), 1);
    // zsh completes no flag after a list of arguments that has two colons, though we take flags there.
    let script = script.replace("\n'*::", "\n'*:");
    // clap_complete leaves a command's own colon unescaped, where zsh takes it for the start of the description.
    let escape = |script: String, name: &str| {
        script.replace(&format!("\n'{name}:"), &format!("\n'{}:", name.replace(':', r"\:")))
    };
    cli.get_subcommands().map(Command::get_name).fold(script, escape)
}
