//! What only the project can complete: the names of jobs and of their arguments.

use crate::core::project::{Catalog, Project, names};
use anyhow::Result;
use std::path::Path;

const FLAGS_THAT_NAME_A_JOB: [&str; 4] = ["job", "then", "catch", "finally"];

/// A shell expands what it is offered, so only plain names are.
pub fn names(project: &Project) -> Vec<String> {
    let is_plain = |name: &&str| name.split('/').all(names::is_identifier);
    Catalog::scanned(project).all().map(|(name, _)| name).filter(is_plain).map(String::from).collect()
}

/// What the last of these words, which start with the program, can become. For `--job=` it is the value alone.
pub fn fitting(cli: &clap::Command, line: &[String]) -> Result<Vec<String>> {
    let [_, before @ .., current] = line else { return Ok(Vec::new()) };
    let (mut command, mut directory, mut open_flag, mut call) = (cli, None, None, Vec::new());
    for word in before {
        let is_named = |flag: &&clap::Arg| {
            flag.get_long().is_some_and(|long| word.strip_prefix("--") == Some(long))
                || flag.get_short().is_some_and(|short| *word == format!("-{short}"))
        };
        match open_flag.take() {
            Some("directory") => directory = Some(Path::new(word)),
            Some(_) => {}
            None if word.starts_with('-') => {
                let flag = command.get_arguments().find(is_named).filter(|flag| flag.get_action().takes_values());
                open_flag = flag.map(|flag| flag.get_id().as_str());
            }
            None if let Some(subcommand) = command.find_subcommand(word) => command = subcommand,
            None if word == "+" => call.clear(),
            None => call.push(word),
        }
    }
    let project = || Project::find(directory, None);
    let joined_flag = || Some(current.strip_prefix("--")?.split_once('=')?.0);
    Ok(match (open_flag.or_else(joined_flag), &call[..]) {
        (Some(flag), _) if FLAGS_THAT_NAME_A_JOB.contains(&flag) => names(&project()?),
        (Some(_), _) => Vec::new(),
        _ if command.get_name() != "dispatch" || current.starts_with('-') || current.contains('=') => Vec::new(),
        (None, []) => names(&project()?),
        (None, [job, given @ ..]) => {
            let job = Catalog::named(&project()?, job)?;
            let all = job.args.iter().filter(|it| names::is_identifier(&it.name)).map(|it| format!("{}=", it.name));
            all.filter(|start| !given.iter().any(|pair| pair.starts_with(start))).collect()
        }
    })
}
