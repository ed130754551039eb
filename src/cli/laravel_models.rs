//! `laravel:models`: asks the app about its models, and writes down what convention would get wrong.

use super::console::counted;
use super::{Console, Exit};
use crate::core::db::Access;
use crate::core::handler::php;
use crate::core::model::{Link, Models, Relation};
use crate::core::project::{CONFIG_FILE, Config, Project};
use anyhow::{Context, Result, ensure};
use clap::Args;
use indexmap::IndexMap;
use serde::Deserialize;
use std::io::Write;
use std::process::{Command, Stdio};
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

#[derive(Deserialize)]
struct App {
    models: IndexMap<String, AppModel>,
    morph_map: IndexMap<String, String>,
    skipped: IndexMap<String, String>,
}

#[derive(Deserialize)]
struct AppModel {
    table: String,
    key: Value,
    connection: String,
    deleted_at: Option<String>,
    relations: IndexMap<String, Table>,
    unsupported: IndexMap<String, String>,
}

/// New lines, under the name of each model's section.
type Sections = IndexMap<String, Table>;

impl LaravelModels {
    pub fn run(self, find_project: impl Fn() -> Result<Project>, out: &mut Console) -> Result<Exit> {
        let project = Rc::new(find_project()?);
        ensure!(
            project.laravel.is_some(),
            "{} is not a Laravel app: run this where `artisan` is",
            project.root.display()
        );
        let (app, path) = (ask(&project)?, project.root.join(CONFIG_FILE));
        let before = if path.exists() { std::fs::read_to_string(&path)? } else { String::new() };
        let mut sections = Sections::new();
        let models = Models::new(project.clone(), Access::Read);
        for (class, model) in &app.models {
            let (name, lines) =
                (section_name(class, &app, &project.config), model_lines(class, model, &app, &project, &models)?);
            if project.config.models.contains_key(&name) && !lines.is_empty() {
                tracing::warn!(
                    "[models.{name}] is yours, so it is left alone, but the app says: {}",
                    lines.to_string().trim().replace('\n', ", ")
                );
            } else {
                sections.insert(name, lines);
            }
        }
        // Relations are inferred among the models as the new lines describe them.
        let mut described = find_project()?;
        described.config = Config::from_text(&(before.clone() + &render(&sections, &project.config)))?;
        let models = Models::new(Rc::new(described), Access::Read);
        for (class, model) in &app.models {
            let name = section_name(class, &app, &project.config);
            let is_set = |relation: &String| {
                project.config.models.get(&name).is_some_and(|settings| settings.relations.contains_key(relation))
            };
            let missed = model
                .relations
                .iter()
                .filter(|(relation, wanted)| !is_set(relation) && !is_inferred(&models, class, relation, wanted));
            let lines: Table = missed
                .map(|(relation, wanted)| (relation.clone(), relation_line(wanted, &app, &project.config)))
                .collect();
            sections.entry(name).or_default().extend((!lines.is_empty()).then(|| ("relations".into(), lines.into())));
            model
                .unsupported
                .iter()
                .for_each(|(relation, why)| tracing::warn!("{class}::{relation} can be loaded only in PHP: {why}"));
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
            std::fs::write(&path, (before + &added).trim_start())
                .with_context(|| format!("cannot write {CONFIG_FILE}"))?;
        }
        let (all, missed) = (counted(app.models.len() as u64, "model", "models"), sections.len());
        out.outcome(
            format!("The app has {all}. Wrote to [{CONFIG_FILE}] what convention misses of {missed}."),
            &serde_json::json!({"models": sections}),
        )
        .map(|()| Exit::Success)
    }
}

fn ask(project: &Project) -> Result<App> {
    // The app may print as it boots, so the answer comes on descriptor 3.
    let mut command = Command::new("sh");
    let output = command
        .args(["-c", r#"exec "$@" 3>&1 1>&2"#, "sh"])
        .args(php::models(project))
        .current_dir(&project.root)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(
        output.status.success(),
        "the app did not describe its models (php ended with {}): check that `php artisan` runs",
        output.status
    );
    serde_json::from_slice(&output.stdout).context("the app's description of its models cannot be read")
}

/// The short name where it is this class's alone.
fn section_name(class: &str, app: &App, config: &Config) -> String {
    let short = crate::core::payload::base_name(class);
    let is_alone = app.models.keys().all(|other| other == class || crate::core::payload::base_name(other) != short);
    let configured = config.models.iter().find(|(_, settings)| settings.class.as_deref() == Some(class));
    configured.map_or(if is_alone { short } else { class }, |(name, _)| name).into()
}

fn model_lines(class: &str, model: &AppModel, app: &App, project: &Project, models: &Models) -> Result<Table> {
    let name = section_name(class, app, &project.config);
    let (found, settings) = (
        models.model(class, Some(&model.connection)).ok(),
        project.config.models.get(&name).cloned().unwrap_or_default(),
    );
    let key: Vec<String> =
        model.key.clone().try_into().or_else(|_| model.key.clone().try_into().map(|one| vec![one]))?;
    let alias = app
        .morph_map
        .iter()
        .find(|(_, mapped)| *mapped == class)
        .map(|(alias, _)| alias)
        .filter(|alias| settings.alias.as_ref() != Some(alias));
    let is_table_right = found.as_ref().is_some_and(|found| {
        found.table.name.strip_suffix(&model.table)
            == project.database(Some(&model.connection)).ok().map(|it| it.prefix).as_deref()
    });
    let found = found.filter(|_| is_table_right);
    let (usual_key, usual_deleted_at) =
        found.map_or((vec!["id".into()], None), |found| (found.key.clone(), found.deleted_at.clone()));
    let is_elsewhere = model.connection != project.main_database()?.name && settings.database.is_none();
    if is_elsewhere && project.database(Some(&model.connection)).is_err() {
        tracing::warn!("{class} is in the database `{0}`: add `{0} = \"URL\"` under [databases]", model.connection);
    }
    let lines = [
        (
            "class",
            (class != format!(r"App\Models\{name}") && name != class && settings.class.is_none()).then(|| class.into()),
        ),
        ("table", (!is_table_right).then(|| model.table.as_str().into())),
        ("key", (key != usual_key).then(|| model.key.clone())),
        (
            "soft_deletes",
            (model.deleted_at.is_none() && (usual_deleted_at.is_some() || !is_table_right)).then(|| false.into()),
        ),
        (
            "deleted_at",
            model
                .deleted_at
                .clone()
                .filter(|column| column != "deleted_at" && Some(column) != usual_deleted_at.as_ref())
                .map(Value::from),
        ),
        ("alias", alias.map(|alias| alias.as_str().into())),
        ("database", is_elsewhere.then(|| model.connection.as_str().into())),
    ];
    Ok(lines.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
}

fn is_inferred(models: &Models, class: &str, name: &str, wanted: &Table) -> bool {
    let text = |key: &str| wanted.get(key).and_then(Value::as_str);
    let table = |class: &str| models.model(class, None).ok().map(|model| model.table.name.clone());
    let Ok(relation) = models.model(class, None).and_then(|model| models.relation(&model, name)) else { return false };
    let Relation { kind, model, local, remote, link } = &*relation;
    let remote = remote.clone().or_else(|| models.model(model, None).ok()?.key.first().cloned());
    let (local, remote) = (Some(local.as_str()), remote.as_deref());
    let has_same_columns = match (link, kind.name()) {
        (Link::Typed(column), "morph_to") => (Some(column.as_str()), local) == (text("type_column"), text("id_column")),
        (Link::Typed(column), _) => {
            (Some(column.as_str()), local, remote) == (text("type_column"), text("local_key"), text("id_column"))
        }
        (Link::Pivot { table, to_parent, to_related, .. }, _) => {
            (Some(to_parent.as_str()), Some(to_related.as_str()), local, remote)
                == (text("foreign_key"), text("related_key"), text("local_key"), text("owner_key"))
                && text("pivot_table").is_some_and(|name| table.ends_with(name))
        }
        (Link::Direct, "belongs_to") => (local, remote) == (text("foreign_key"), text("owner_key")),
        (Link::Direct, _) => (local, remote) == (text("local_key"), text("foreign_key")),
    };
    Some(kind.name()) == text("kind")
        && has_same_columns
        && text("model").is_none_or(|class| table(class) == table(model))
}

fn relation_line(wanted: &Table, app: &App, config: &Config) -> Value {
    const COLUMNS: [&str; 7] =
        ["pivot_table", "foreign_key", "related_key", "local_key", "owner_key", "type_column", "id_column"];
    let text = |key: &str| wanted.get(key).and_then(Value::as_str);
    let kind = (
        text("kind").unwrap_or_default().into(),
        text("model").map_or(true.into(), |class| section_name(class, app, config).into()),
    );
    let columns =
        COLUMNS.into_iter().filter_map(|key| Some((key.into(), text(key).filter(|column| *column != "id")?.into())));
    [kind].into_iter().chain(columns).collect::<Table>().into()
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
            text.extend(
                lines.iter().filter(|(key, _)| *key != "relations").map(|(key, value)| format!("{key} = {value}\n")),
            );
            text.extend(relations.map(|(relation, line)| format!("relations.{relation} = {line}\n")));
        }
    }
    text
}
