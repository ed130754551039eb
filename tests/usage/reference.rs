//! Keeps `docs/reference.md` in step with the code. `UPDATE_REFERENCE=1` rewrites its commands from their `--help`.

use crate::site::Site;
use clap::{Arg, Command};
use std::fmt::Write;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
const COMMANDS: &str = "## Commands\n";

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let mut rows = String::new();
    for argument in arguments.filter(|it| !it.is_hide_set() && !["help", "version"].contains(&it.get_id().as_str())) {
        let short = argument.get_short().filter(|_| argument.get_long().is_some()).map(|short| format!("-{short}, "));
        let takes_value = argument.get_action().takes_values();
        let default = argument
            .get_default_values()
            .first()
            .filter(|_| takes_value)
            .map(|it| format!(" [default: {}]", it.display()));
        let choices: Vec<_> = argument.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        let choices =
            if takes_value && !choices.is_empty() { format!(" [{}]", choices.join(", ")) } else { String::new() };
        let help = argument.get_help().unwrap_or_default();
        let row = format!("`{}{argument}`\t{help}{choices}{}", short.unwrap_or_default(), default.unwrap_or_default());
        writeln!(rows, "| {} |", row.replace('|', r"\|").replace('\t', " | ")).unwrap();
    }
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn section(command: &Command) -> String {
    let own = command.get_arguments().filter(|argument| !argument.is_global_set());
    format!("\n### `{}`\n\n{}.\n{}", command.get_name(), command.get_about().unwrap(), table(own))
}

#[test]
fn every_command_and_flag_is_listed_as_its_help_has_it() {
    let cli = claimtag::cli::described();
    let sections: String = cli.get_subcommands().filter(|command| command.get_name() != "help").map(section).collect();
    let page = std::fs::read_to_string(PAGE).unwrap();
    let written_by_hand = page.split_once(COMMANDS).unwrap().0;
    let expected =
        format!("{written_by_hand}{COMMANDS}\nEvery command takes these:\n{}{sections}", table(cli.get_arguments()));
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        std::fs::write(PAGE, &expected).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == expected, "run this test with UPDATE_REFERENCE=1");
}

#[test]
fn every_key_of_every_file_is_listed() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    for (heading, file, table) in [
        ("Job files", "jobs/Job.toml", ""),
        ("Arguments", "jobs/Job.toml", "[args.a]"),
        ("`claimtag.toml`", "claimtag.toml", ""),
        ("Connections", "claimtag.toml", "[connections.a]"),
        ("Models", "claimtag.toml", "[models.A]"),
        ("Relations", "claimtag.toml", "[models.A.relations.b]"),
        ("Pools", "claimtag.toml", "[supervisors.a]"),
    ] {
        // A key that is like no other is answered with all that there are.
        let refusal =
            Site::new("sqlite").write(file, format!("{table}\nzzzzzz = 1")).run("dispatch Job").exits(2).stderr;
        let keys = refusal.split_once("choose from ").unwrap_or_else(|| panic!("{refusal}")).1;
        let section = page.split_once(&format!("# {heading}\n")).unwrap().1.split("\n#").next().unwrap();
        let unlisted: Vec<_> = keys.trim().split(", ").filter(|key| !section.contains(&format!("`{key}`"))).collect();
        assert!(unlisted.is_empty(), "{heading} lacks {unlisted:?}");
    }
}
