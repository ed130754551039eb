//! `laravel:models`: asks the app about its models, and writes down what convention would get wrong.

mod app;
mod lines;

use super::console::counted;
use super::{Console, Exit};
use crate::core::db::Access;
use crate::core::model::Models;
use crate::core::project::{CONFIG_FILE, Config, Project};
use anyhow::{Context, Result, ensure};
use app::ask;
use clap::Args;
use indexmap::IndexMap;
use lines::{is_inferred, model_lines, relation_line, section_name};
use std::io::Write;
use std::rc::Rc;
use toml::{Table, Value};

/// Write to claimtag.toml the tables, keys, aliases and relations of the Laravel app that convention misses
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag laravel:models --dry-run")]
pub struct LaravelModels {
    /// Print the lines and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// New lines, under the name of each model's section.
type Sections = IndexMap<String, Table>;

impl LaravelModels {
    pub fn run(self, find_project: impl Fn() -> Result<Project>, out: &mut Console) -> Result<Exit> {
        let project = Rc::new(find_project()?);
        let root = project.root.display();
        ensure!(project.laravel.is_some(), "{root} is not a Laravel app: run this where `artisan` is");
        let (app, path) = (ask(&project)?, project.root.join(CONFIG_FILE));
        let before = if path.exists() { std::fs::read_to_string(&path)? } else { String::new() };
        let mut sections = Sections::new();
        let models = Models::new(project.clone(), Access::Read);
        for (class, model) in &app.models {
            let (name, lines) =
                (section_name(class, &app, &project.config), model_lines(class, model, &app, &project, &models)?);
            if project.config.models.contains_key(&name) && !lines.is_empty() {
                let lines = lines.to_string().trim().replace('\n', ", ");
                tracing::warn!("[models.{name}] is yours, so it is left alone, but the app says: {lines}");
            } else {
                sections.insert(name, lines);
            }
        }
        // Relations are inferred among the models as the new lines describe them.
        let mut described = find_project()?;
        let settings = std::sync::Arc::get_mut(&mut described.settings).expect("nothing shares them yet");
        settings.config = Config::from_text(&(before.clone() + &render(&sections, &project.config)))?;
        let models = Models::new(Rc::new(described), Access::Read);
        for (class, model) in &app.models {
            let name = section_name(class, &app, &project.config);
            let is_set = |relation: &String| {
                project.config.models.get(&name).is_some_and(|settings| settings.relations.contains_key(relation))
            };
            let mut lines = Table::new();
            for (relation, wanted) in &model.relations {
                if !is_set(relation) && !is_inferred(&models, class, relation, wanted) {
                    lines.insert(relation.clone(), relation_line(wanted, &app, &project.config));
                }
            }
            sections.entry(name).or_default().extend((!lines.is_empty()).then(|| ("relations".into(), lines.into())));
            for (relation, why) in &model.unsupported {
                tracing::warn!("{class}::{relation} can be loaded only in PHP: {why}");
            }
        }
        app.skipped.iter().for_each(|(class, why)| tracing::warn!("{class} was skipped: {why}"));

        sections.retain(|_, lines| !lines.is_empty());
        let added = render(&sections, &project.config);
        Config::from_text(&(before.clone() + &added))
            .with_context(|| format!("these lines do not fit {CONFIG_FILE}, so add them by hand: {added}"))?;
        if self.dry_run && !out.json {
            write!(out, "{}", added.trim_start())?;
            return Ok(Exit::Success);
        } else if !self.dry_run && !added.is_empty() {
            out.note_change();
            std::fs::write(&path, (before + &added).trim_start())
                .with_context(|| format!("cannot write {CONFIG_FILE}"))?;
        }
        let (all, missed) = (counted(app.models.len() as u64, "model", "models"), sections.len());
        let sentence = format!("The app has {all}. Wrote to [{CONFIG_FILE}] what convention misses of {missed}.");
        out.summary(sentence, &serde_json::json!({"models": sections})).map(|()| Exit::Success)
    }
}

fn render(sections: &Sections, config: &Config) -> String {
    let mut text = String::new();
    for (name, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        let header = if name.contains('\\') { format!("models.'{name}'") } else { format!("models.{name}") };
        let relations = lines.get("relations").and_then(Value::as_table).into_iter().flatten();
        if config.models.contains_key(name) {
            // A section cannot be opened twice, but each new relation can have its own.
            text.extend(relations.map(|(relation, line)| {
                format!("\n[{header}.relations.{relation}]\n{}", line.as_table().cloned().unwrap_or_default())
            }));
        } else {
            text += &format!("\n[{header}]\n");
            let settings = lines.iter().filter(|(key, _)| *key != "relations");
            text.extend(settings.map(|(key, value)| format!("{key} = {value}\n")));
            text.extend(relations.map(|(relation, line)| format!("relations.{relation} = {line}\n")));
        }
    }
    text
}
