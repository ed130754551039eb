//! One man page, with each command as a section.

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use std::io::Write;

const EXIT_STATUS: &str = "0 on success; 1 if a job failed for good, a check found a problem or a command stopped partway; \
    2 on an error that changed nothing.";

pub fn page(cli: &Command) -> Result<String> {
    let mut page = Vec::new();
    let top = Man::new(cli.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    synopsis(cli).to_writer(&mut page)?;
    top.render_options_section(&mut page)?;
    Roff::new().control("SH", ["EXIT STATUS"]).text([roman(EXIT_STATUS)]).to_writer(&mut page)?;
    for command in cli.get_subcommands().filter(|command| command.get_name() != "help") {
        write!(page, ".SH \"{}\"\n{}", command.get_name(), section(command)?)?;
    }
    Ok(String::from_utf8(page)?)
}

fn section(command: &Command) -> Result<String> {
    // The top of the page has those that every command takes.
    let is_shared = |flag: &clap::Arg| flag.is_global_set() || flag.get_id() == "help";
    let own = command.clone().mut_args(|flag| if is_shared(&flag) { flag.hide(true) } else { flag });
    let (man, mut text) = (Man::new(own.clone()), Vec::new());
    synopsis(command).to_writer(&mut text)?;
    man.render_description_section(&mut text)?;
    if own.get_arguments().any(|flag| !flag.is_hide_set()) {
        man.render_options_section(&mut text)?;
    }
    let help = command.get_after_help().unwrap_or_default().to_string();
    let examples = help.split_once(":\n").map_or(&*help, |(_, examples)| examples);
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    examples.lines().for_each(|line| _ = roff.text([roman(line.trim_start())]));
    roff.control("fi", []).to_writer(&mut text)?;
    Ok(String::from_utf8(text)?.replace(".SH ", ".SS "))
}

/// As `--help` has it: clap_mangen's lists every flag, and none of their values.
fn synopsis(command: &Command) -> Roff {
    let usage = command.clone().render_usage().to_string();
    let mut roff = Roff::new();
    roff.control("SH", ["SYNOPSIS"]).text([roman(usage.trim_start_matches("Usage: "))]);
    roff
}
