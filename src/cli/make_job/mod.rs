//! `make:job`.

mod from_payload;
mod scaffold;

use super::{Console, Exit, inspect};
use crate::core::db::Access;
use crate::core::model::Models;
use crate::core::project::{Argument, CONFIG_FILE, JobFile, Project, names};
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use heck::{ToLowerCamelCase, ToUpperCamelCase};
use scaffold::{Declared, Language, Scaffold};
use std::rc::Rc;

/// Write a job file that runs as it is
#[derive(Args)]
#[command(after_help = "Examples:
  claimtag make:job ShipOrder --model order:Order --arg note:string
  claimtag make:job Resize --lang python --serve")]
pub struct MakeJob {
    /// ShipOrder, or Billing/Charge
    #[arg(required_unless_present = "from")]
    name: Option<String>,
    /// A claim tag for a row, such as order:Order
    #[arg(long, value_name = "ARG:MODEL")]
    model: Vec<String>,
    /// A claim tag for several rows
    #[arg(long, value_name = "ARG:MODEL")]
    models: Vec<String>,
    /// A copy of a row as it is at dispatch, such as sale:Order
    #[arg(long, value_name = "ARG:MODEL")]
    snapshot: Vec<String>,
    /// A value: string, int, float, bool or json
    #[arg(long, value_name = "ARG:TYPE")]
    arg: Vec<String>,
    /// The handler's language
    #[arg(long, value_enum, default_value = "sh")]
    lang: Language,
    /// Make the handler a process that stays
    #[arg(long)]
    serve: bool,
    /// Take the arguments and settings from a job's uuid or id, a file, or - for stdin
    #[arg(long, value_name = "PAYLOAD", conflicts_with_all = ["model", "models", "snapshot", "arg"])]
    from: Option<String>,
    /// Overwrite files that exist
    #[arg(long)]
    force: bool,
}

const STARTER_CONFIG: &str = "# This file marks the project's root. Every key is optional.\n\n# database = \"database.sqlite\"    # or postgres://..., mysql://...\n";

impl MakeJob {
    pub fn run(self, project: Project, out: &mut Console) -> Result<Exit> {
        let project = Rc::new(project);
        let mut scaffold = match &self.from {
            Some(source) => {
                let payload = inspect::read(&project, Some(source), None)?;
                from_payload::scaffold(&inspect::inspect(&project, &payload, false)?)?
            }
            None => Scaffold { args: self.declared()?, ..Scaffold::default() },
        };
        let typed = self.name.as_deref().or(scaffold.class.as_deref()).unwrap_or_default();
        scaffold.name = match typed.trim_start_matches('\\').strip_prefix(r"App\Jobs\") {
            Some(rest) => rest.replace('\\', "/"),
            None if self.name.is_none() => crate::core::payload::base_name(typed).into(),
            None => typed.trim_end_matches(".toml").replace('\\', "/"),
        };
        let is_valid = scaffold.name.split('/').all(names::is_identifier);
        ensure!(is_valid, "`{typed}` cannot name a job: use letters, digits and _, as in ShipOrder or Billing/Charge");
        let files = scaffold.files(self.lang, self.serve);
        let job = JobFile::from_text(&scaffold.name, &files[0].1, &project.config).context("nothing was written")?;
        if let Some((path, _)) = files.iter().find(|(path, _)| !self.force && project.root.join(path).exists()) {
            bail!("{path} already exists: add --force to overwrite it");
        }
        // A model's table need not exist yet.
        let models = Models::new(project.clone(), Access::Read);
        let tagged = job.args.iter().filter_map(Argument::as_model).filter_map(|it| models.model(&it.model, None).ok());
        let problems = tagged.filter_map(|model| model.identity().err());
        scaffold.notes.extend(problems.map(|error| format!("Before you dispatch it: {error:#}")));
        let config = (!project.is_marked).then(|| (CONFIG_FILE.to_owned(), STARTER_CONFIG.to_owned()));
        for (path, text) in files.iter().chain(&config) {
            let file = project.root.join(path);
            let folder = file.parent().map_or(Ok(()), std::fs::create_dir_all);
            folder.and_then(|()| std::fs::write(&file, text)).with_context(|| format!("cannot write {path}"))?;
            out.note_change();
        }
        let paths: Vec<_> = files.iter().chain(&config).map(|(path, _)| path.as_str()).collect();
        let also = if paths.len() > 1 { format!(" Also wrote [{}].", paths[1..].join("], [")) } else { String::new() };
        let sentence = format!("Job [{}] created successfully.{also}", paths[0]);
        out.outcome(sentence, &serde_json::json!({"job": job.class, "files": paths, "notes": scaffold.notes}))?;
        std::io::Write::flush(out)?;
        scaffold.notes.iter().for_each(|note| tracing::info!("{note}"));
        if project.laravel.is_some() && project.php_source(&job.class).is_none() && job.class.starts_with(r"App\") {
            let (class, cure) = (&job.class, "give it a `queue` that only claimtag works");
            tracing::warn!("{class} has no PHP class, so artisan's workers would take its jobs and fail them: {cure}");
        }
        Ok(Exit::Success)
    }

    /// In the order of the command line, which becomes that of the payload.
    fn declared(&self) -> Result<Vec<Declared>> {
        let groups =
            [("model", &self.model), ("models", &self.models), ("snapshot", &self.snapshot), ("arg", &self.arg)];
        let mut all: Vec<_> =
            groups.into_iter().flat_map(|(flag, specs)| specs.iter().map(move |spec| (flag, spec))).collect();
        let words: Vec<_> = std::env::args().collect();
        all.sort_by_key(|(flag, spec)| {
            words.iter().position(|word| word == *spec || *word == format!("--{flag}={spec}"))
        });
        let declare = |(flag, spec): (&str, &String)| {
            let (name, what) = match spec.split_once(':') {
                Some((name, what)) => (name.to_owned(), what.to_owned()),
                None if flag == "arg" => (spec.clone(), "string".into()),
                None => (spec.to_lower_camel_case(), spec.to_upper_camel_case()),
            };
            let is_valid = what.split('\\').all(names::is_identifier);
            ensure!(is_valid, "--{flag} {spec}: write it as `--model order:Order` or `--arg note:string`");
            Ok(Declared { name, keys: vec![(if flag == "arg" { "type" } else { flag }.into(), what.into())] })
        };
        all.into_iter().map(declare).collect()
    }
}
