//! The settings in which a model or a relation departs from convention.

use super::app::{App, AppModel};
use crate::core::model::{Link, Models, Relation};
use crate::core::project::{Config, Project};
use anyhow::Result;
use toml::{Table, Value};

/// The short name where it is this class's alone.
pub fn section_name(class: &str, app: &App, config: &Config) -> String {
    let short = crate::core::payload::base_name(class);
    let is_alone = app.models.keys().all(|other| other == class || crate::core::payload::base_name(other) != short);
    let configured = config.models.iter().find(|(_, settings)| settings.class.as_deref() == Some(class));
    configured.map_or(if is_alone { short } else { class }, |(name, _)| name).into()
}

pub fn model_lines(class: &str, model: &AppModel, app: &App, project: &Project, models: &Models) -> Result<Table> {
    let name = section_name(class, app, &project.config);
    let found = models.model(class, Some(&model.connection)).ok();
    let settings = project.config.models.get(&name).cloned().unwrap_or_default();
    let key: Vec<String> =
        model.key.clone().try_into().or_else(|_| model.key.clone().try_into().map(|one| vec![one]))?;
    let alias = app.morph_map.iter().find(|(_, mapped)| *mapped == class).map(|(alias, _)| alias);
    let alias = alias.filter(|alias| settings.alias.as_ref() != Some(alias));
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
    let needs_class = class != format!(r"App\Models\{name}") && name != class && settings.class.is_none();
    let only_seems_soft = model.deleted_at.is_none() && (usual_deleted_at.is_some() || !is_table_right);
    let is_unusual = |column: &String| column != "deleted_at" && Some(column) != usual_deleted_at.as_ref();
    let lines = [
        ("class", needs_class.then(|| class.into())),
        ("table", (!is_table_right).then(|| model.table.as_str().into())),
        ("key", (key != usual_key).then(|| model.key.clone())),
        ("soft_deletes", only_seems_soft.then(|| false.into())),
        ("deleted_at", model.deleted_at.clone().filter(is_unusual).map(Value::from)),
        ("alias", alias.map(|alias| alias.as_str().into())),
        ("database", is_elsewhere.then(|| model.connection.as_str().into())),
    ];
    Ok(lines.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
}

pub fn is_inferred(models: &Models, class: &str, name: &str, wanted: &Table) -> bool {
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

pub fn relation_line(wanted: &Table, app: &App, config: &Config) -> Value {
    const COLUMNS: [&str; 7] =
        ["pivot_table", "foreign_key", "related_key", "local_key", "owner_key", "type_column", "id_column"];
    let text = |key: &str| wanted.get(key).and_then(Value::as_str);
    let related = text("model").map_or(true.into(), |class| section_name(class, app, config).into());
    let kind = (text("kind").unwrap_or_default().into(), related);
    let columns =
        COLUMNS.into_iter().filter_map(|key| Some((key.into(), text(key).filter(|column| *column != "id")?.into())));
    [kind].into_iter().chain(columns).collect::<Table>().into()
}
