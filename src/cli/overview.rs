//! A bare `claimtag`: the commands by group.

use super::{Console, Exit};
use anyhow::Result;
use console::style;
use std::io::Write;

pub fn run<'c>(cli: &'c clap::Command, out: &mut Console) -> Result<Exit> {
    let describe = |command: &'c clap::Command| (command.get_name(), command.get_about().unwrap_or_default());
    let mut commands: Vec<_> = cli.get_subcommands().map(describe).filter(|(name, _)| *name != "help").collect();
    commands.sort_by_key(|(name, _)| (name.contains(':'), *name));
    if out.json {
        for (name, about) in &commands {
            out.json_item(&serde_json::json!({"name": name, "description": about.to_string()}))?;
        }
        return out.end_listing(commands.len() as u64, "");
    }
    let heading = |text| style(text).yellow();
    writeln!(out, "claimtag {}\n", style(env!("CARGO_PKG_VERSION")).green())?;
    writeln!(out, "{}\n  claimtag COMMAND [options] [arguments]\n\n{}", heading("Usage:"), heading("Options:"))?;
    for flag in cli.get_arguments().filter(|flag| flag.is_global_set()) {
        let names =
            [flag.get_short().map(|short| format!("-{short}")), flag.get_long().map(|long| format!("--{long}"))];
        let names = names.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let value = flag.get_value_names().and_then(<[_]>::first).filter(|_| flag.get_action().takes_values());
        let names = value.map_or(names.clone(), |value| format!("{names} {value}"));
        writeln!(out, "  {} {}", style(format!("{names:22}")).green(), flag.get_help().unwrap_or_default())?;
    }
    writeln!(out, "  {} Explain a command, with an example\n", style(format!("{:22}", "-h, --help")).green())?;
    writeln!(out, "{}", heading("Available commands:"))?;
    let mut last_group = None;
    for (name, about) in &commands {
        let group = name.split_once(':').map(|(group, _)| group);
        if let Some(group) = group.filter(|_| std::mem::replace(&mut last_group, group) != group) {
            writeln!(out, " {}", heading(group))?;
        }
        writeln!(out, "  {} {about}", style(format!("{name:22}")).green())?;
    }
    Ok(Exit::Success)
}
