//! Each recorded payload decodes to its expected tree and encodes to the same bytes.

use crate::support::{cases, keys};
use claimtag::core::payload::php::{self, ArrayKey, Value, Visibility};
use claimtag::core::payload::{Draft, Extras, command};
use serde_json::{Value as Json, json};

/// Builds a tree in the notation of the `.expected.json` files.
#[derive(Default)]
struct Tree {
    path: Vec<Json>,
    /// The path of each value that a back-reference can count.
    slots: Vec<Vec<Json>>,
}

impl Tree {
    fn child(&mut self, step: Json, value: &Value) -> Json {
        self.path.push(step);
        let node = self.node(value);
        self.path.pop();
        node
    }

    fn entry(&mut self, (key, value): &(ArrayKey, Value)) -> Json {
        let key = match key {
            ArrayKey::Int(index) => json!(index),
            ArrayKey::String(bytes) => json!(String::from_utf8_lossy(bytes)),
        };
        json!({"key": key, "value": self.child(key.clone(), value)})
    }

    fn property(&mut self, (key, value): &(ArrayKey, Value)) -> Json {
        let (name, visibility) = key.as_property();
        let value = self.child(json!(name), value);
        match visibility {
            Visibility::Public => json!({"name": name, "visibility": "public", "value": value}),
            Visibility::Protected => json!({"name": name, "visibility": "protected", "value": value}),
            Visibility::Private { owner } => {
                json!({"name": name, "visibility": "private", "owner": owner, "value": value})
            }
        }
    }

    fn node(&mut self, value: &Value) -> Json {
        if !matches!(value, Value::Ref { variable: true, .. }) {
            self.slots.push(self.path.clone());
        }
        match value {
            Value::Null => json!({"type": "null"}),
            Value::Bool(flag) => json!({"type": "bool", "value": flag}),
            Value::Int(number) => json!({"type": "int", "value": number}),
            Value::Float(spelling) => {
                assert_eq!(&Value::float(spelling.parse().unwrap()), value, "we spell this float differently");
                json!({"type": "float", "value": spelling})
            }
            Value::String(_) => json!({"type": "string", "value": value.as_str()}),
            Value::Enum { class, case } => json!({"type": "enum", "class": class, "case": case}),
            Value::Array(entries) => {
                json!({"type": "array", "entries": Json::from_iter(entries.iter().map(|entry| self.entry(entry)))})
            }
            Value::Object(object) => {
                let properties = Json::from_iter(object.properties.iter().map(|entry| self.property(entry)));
                json!({"type": "object", "class": object.class, "props": properties})
            }
            Value::Ref { variable, slot } => {
                json!({"type": "ref", "kind": if *variable { "R" } else { "r" }, "to": self.slots[slot - 1]})
            }
            Value::Custom { .. } | Value::Packed(_) => panic!("the notation has no node for {value:?}"),
        }
    }
}

fn tree(bytes: &[u8]) -> Json {
    let value = php::read(bytes).unwrap();
    assert_eq!(value.to_bytes(), bytes);
    Tree::default().node(&value)
}

#[test]
fn commands_chains_and_context_decode_and_encode() {
    for case in cases() {
        let (name, expected, bytes) = (&case.name, &case.expected, case.command());
        assert_eq!(bytes.as_deref().map_or(Json::Null, tree), expected["command"], "{name}");
        if let Some(chained) = expected.get("chained") {
            let command = command::read(bytes.as_deref().unwrap()).unwrap();
            assert_eq!(&Json::from_iter(command::links(&command).map(tree)), chained, "{name}");
        }
        let context = case.envelope().context;
        for (group, values) in [("data", context.data), ("hidden", context.hidden)] {
            assert_eq!(values.len(), expected["context"][group].as_object().map_or(0, |map| map.len()), "{name}");
            for (key, value) in values {
                assert_eq!(tree(value.as_str().unwrap().as_bytes()), expected["context"][group][&*key], "{name}");
            }
        }
    }
}

#[test]
fn a_draft_writes_the_envelopes_of_laravel_13() {
    let mut beyond_a_draft = Vec::new();
    for case in cases().into_iter().filter(|case| !case.name.starts_with("v8-")) {
        let envelope = case.envelope();
        let draft = Draft {
            uuid: envelope.uuid.as_deref().unwrap(),
            class: &envelope.class,
            command: &case.command().unwrap_or_default(),
            encrypt_with: None,
            options: &envelope.options,
            batch_id: envelope.batch_id.as_deref(),
            created_at: envelope.created_at.unwrap(),
            delay: envelope.delay,
            context: &envelope.context,
            extras: &Extras::default(),
        };
        // A job file has no display name apart from its class.
        let display = |name: &str| format!("\"displayName\":{}", json!(name).to_string().replace('/', "\\/"));
        if draft.to_json().unwrap().replace(&display(&envelope.class), &display(envelope.name())) != case.payload {
            beyond_a_draft.push(case.name);
        }
    }
    // Re-encoded by `queue:retry`; sealed with a random vector; not a command at all.
    assert_eq!(beyond_a_draft, ["after-retry", "encrypted", "string-job"]);
}

#[test]
fn every_command_survives_encryption() {
    for command in cases().iter().filter_map(|case| case.command()) {
        assert_eq!(keys().decrypt(keys().encrypt(&command).unwrap().as_bytes()).unwrap(), command);
    }
}
