//! Works out a job file from a payload.

use super::scaffold::{Declared, Scaffold};
use crate::core::manage::Inspection;
use crate::core::payload::php::Visibility;
use crate::core::payload::{Data, Ids, command};
use anyhow::Result;
use toml::Value;

const UNSEEN: &str = "A payload cannot carry these, so check the PHP class for them: middleware(), casts and accessors of its models, failed(), and properties that were at their default.";

pub fn scaffold(inspection: &Inspection) -> Result<Scaffold> {
    let mut scaffold = Scaffold {
        class: Some(inspection.class.to_string()),
        settings: settings(inspection),
        notes: vec![UNSEEN.into()],
        ..Scaffold::default()
    };
    let object = inspection.command.as_deref().map(command::read).transpose()?;
    let properties: Vec<_> =
        object.iter().flat_map(|object| &object.properties).map(|(key, _)| key.as_property()).collect();
    for (name, data) in inspection.args.fields() {
        let mut keys = kind(name, data, &mut scaffold.notes);
        match properties.iter().find(|(property, _)| property == name.as_str()).map(|(_, visibility)| visibility) {
            Some(Visibility::Protected) => keys.push(("visibility".into(), "protected".into())),
            Some(Visibility::Private { .. }) => keys.push(("visibility".into(), "private".into())),
            _ => {}
        }
        scaffold.args.push(Declared { name: name.to_string(), keys });
    }
    if let Some(object) = &object {
        scaffold.settings.extend(object.get_str("queue").map(|queue| ("queue", queue.into())));
        if object.get("middleware").is_some_and(|list| list.items().next().is_some()) {
            let note = "Its middleware does not run outside PHP: see `without_overlapping` and `rate_limit`.";
            scaffold.notes.push(note.into());
        }
    }
    if inspection.job != inspection.class && inspection.class.starts_with("Illuminate") {
        scaffold.notes.push(format!(
            "{} is Laravel's wrapper, so this file takes every job that uses it, not only {}.",
            inspection.class, inspection.job
        ));
    }
    Ok(scaffold)
}

fn settings(inspection: &Inspection) -> Vec<(&'static str, Value)> {
    let field = |name| inspection.envelope.get(name).filter(|value| !matches!(value, Data::Null | Data::Bool(false)));
    let number = |name| field(name).and_then(Data::as_int);
    let backoff = field("backoff").map(|list| {
        list.to_plain_text().split(',').filter_map(|seconds| seconds.trim().parse::<i64>().ok()).collect::<Vec<_>>()
    });
    let retry_for = number("retryUntil").zip(number("createdAt")).map(|(until, created)| (until - created).max(1));
    let settings = [
        ("tries", number("maxTries").map(Value::from)),
        ("backoff", backoff.map(Value::from)),
        ("timeout", number("timeout").map(Value::from)),
        ("retry_for", retry_for.map(Value::from)),
        ("max_exceptions", number("maxExceptions").map(Value::from)),
        ("fail_on_timeout", field("failOnTimeout").map(|_| true.into())),
        ("delete_when_missing_models", field("deleteWhenMissingModels").map(|_| true.into())),
        ("encrypted", inspection.encrypted.then(|| true.into())),
    ];
    settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn kind(name: &str, data: &Data, notes: &mut Vec<String>) -> Vec<(String, Value)> {
    let scalar = |name: &str| vec![("type".into(), name.into())];
    match data {
        Data::Text(_) | Data::Binary(_) | Data::Bytes(_) => scalar("string"),
        Data::Int(_) => scalar("int"),
        Data::Float(_) => scalar("float"),
        Data::Bool(_) => scalar("bool"),
        Data::Null => [scalar("json"), vec![("optional".into(), true.into())]].concat(),
        Data::Tag(tag) if let Some(class) = &tag.class => {
            let model = class.strip_prefix(r"App\Models\").filter(|name| !name.contains('\\')).unwrap_or(class);
            let mut keys = vec![(if matches!(tag.ids, Ids::One(_)) { "model" } else { "models" }.into(), model.into())];
            let relations: Vec<_> = tag.relations.iter().map(|name| name.as_str()).collect();
            keys.extend((!relations.is_empty()).then(|| ("with".into(), relations.into())));
            keys
        }
        _ => {
            if let Some(class) = data.get("@class") {
                notes.push(format!("`{name}` is a {}. The handler gets its properties; `dispatch` writes it as an array unless you make it a `snapshot`.", class.to_plain_text()));
            }
            scalar("json")
        }
    }
}
