//! An app's configuration: what its files say, and Laravel's defaults wherever they say nothing that we can read.

use super::super::dotenv::Env;
use super::evaluate::{Scope, UNKNOWN, evaluate, to_text};
use serde_json::Value;
use std::{fs, path::Path};

const FILES: [&str; 4] = ["app", "cache", "database", "queue"];

/// The same files as the app would read: those in `config/`, unless `artisan config:cache` has frozen them.
pub fn read_tree(scope: &Scope) -> Value {
    let read = |path: &Path| fs::read(scope.root.join(path)).ok();
    let cached = scope.env.get("APP_CONFIG_CACHE").unwrap_or_else(|| "bootstrap/cache/config.php".into());
    if let Some(source) = read(cached.as_ref()) {
        return evaluate(&String::from_utf8_lossy(&source), scope, Some(&FILES));
    }
    let file = |name: &str| {
        let source = read(format!("config/{name}.php").as_ref());
        source.map_or(UNKNOWN, |source| evaluate(&String::from_utf8_lossy(&source), scope, None))
    };
    FILES.into_iter().map(|name| (name, file(name))).collect()
}

/// One array of the configuration, which may be absent or unknown.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    value: Option<&'a Value>,
    pub env: &'a Env,
    /// Laravel fills the gaps in a file's outermost array from its defaults, but not those further in.
    depth: usize,
}

impl<'a> Section<'a> {
    pub fn root(tree: &'a Value, env: &'a Env) -> Self {
        Self { value: Some(tree), env, depth: 0 }
    }

    pub fn section(self, key: &str) -> Self {
        let value = self.value.and_then(|value| value.get(key)).filter(|value| value.is_object());
        Self { value, env: self.env, depth: self.depth + 1 }
    }

    /// `None` if the array is absent or unknown.
    pub fn entries(self) -> Option<&'a serde_json::Map<String, Value>> {
        self.value?.as_object()
    }

    /// A setting that Laravel's own file leaves out or takes from no variable.
    pub fn get(self, key: &str) -> Option<String> {
        self.get_or(key, "", None)
    }

    /// A setting that Laravel's own file gives as `env(variable, default)`.
    pub fn get_or(self, key: &str, variable: &str, default: Option<&str>) -> Option<String> {
        let stock = || self.env.value(variable).or_else(|| default.map(Value::from));
        let value = match self.value.map(|section| section.get(key)) {
            Some(Some(value)) if *value != UNKNOWN => value.clone(),
            Some(None) if self.depth > 1 => return None,
            _ => stock()?,
        };
        match &value {
            Value::Null => None,
            // A list of hosts: any of them will do.
            Value::Array(list) => list.first().and_then(to_text),
            Value::Object(list) => list.values().next().and_then(to_text),
            scalar => to_text(scalar),
        }
    }

    /// `get_or`, for a setting that means `default` when it is null too.
    pub fn text(self, key: &str, variable: &str, default: &str) -> String {
        self.get_or(key, variable, Some(default)).unwrap_or_else(|| default.into())
    }
}
