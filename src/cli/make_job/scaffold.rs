//! The text of a new job file and of its handler.

use crate::core::project::{JobFile, names};
use toml::Value;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Language {
    Sh,
    Python,
    Node,
    Php,
}

#[derive(Default)]
pub struct Scaffold {
    pub name: String,
    pub class: Option<String>,
    pub settings: Vec<(&'static str, Value)>,
    pub args: Vec<Declared>,
    /// What the user must still see to.
    pub notes: Vec<String>,
}

pub struct Declared {
    pub name: String,
    /// The first says what kind of argument it is.
    pub keys: Vec<(String, Value)>,
}

const OPTIONS: [(&str, &str, &str); 5] = [
    ("tries", "3", "attempts before it fails for good; the default is 1"),
    ("backoff", "[10, 60]", "seconds to wait after each failure"),
    ("timeout", "\"5m\"", "the default is 60s"),
    ("unique", "true", "at most one on the queue per set of arguments"),
    ("delete_when_missing_models", "true", "discard it, rather than fail it, if its row is gone"),
];

impl Scaffold {
    /// Paths and texts, the job file first.
    pub fn files(&self, language: Language, stays: bool) -> Vec<(String, String)> {
        let script = match (language, stays) {
            (Language::Sh, false) => None,
            (Language::Sh, true) => Some(("sh", "sh", include_str!("templates/serve.sh"))),
            (Language::Python, false) => Some(("python3", "py", include_str!("templates/run.py"))),
            (Language::Python, true) => Some(("python3", "py", include_str!("templates/serve.py"))),
            (Language::Node, false) => Some(("node", "mjs", include_str!("templates/run.mjs"))),
            (Language::Node, true) => Some(("node", "mjs", include_str!("templates/serve.mjs"))),
            (Language::Php, false) => Some(("php", "php", include_str!("templates/run.php"))),
            (Language::Php, true) => Some(("php", "php", include_str!("templates/serve.php"))),
        };
        let script = script.map(|(program, ending, text)| (program, format!("jobs/{}.{ending}", self.name), text));
        let handler = match &script {
            None => format!(
                "# Runs under bash. Values are in the environment, and the whole job is on stdin as JSON.\nrun = {}\n",
                Value::from(self.echo())
            ),
            Some((program, path, _)) if stays => format!(
                "# A process that stays, and answers each job on descriptor 3.\nserve = [\"{program}\", \"{path}\"]\n"
            ),
            Some((program, path, _)) => format!(
                "# A process per job, which gets the job on stdin as JSON. Exit 0 is success.\nrun = [\"{program}\", \"{path}\"]\n"
            ),
        };
        let job_file = (JobFile::path_of(&self.name), self.job_file(&handler, stays));
        [job_file].into_iter().chain(script.map(|(_, path, text)| (path, text.into()))).collect()
    }

    fn echo(&self) -> String {
        let show = |argument: &Declared| {
            let variable = format!("ARG_{}", names::variable(&argument.name));
            match argument.keys[0].0.as_str() {
                _ if !variable.is_ascii() => None,
                "model" | "snapshot" => Some(format!(", {} #${{{variable}_ID-}}", argument.name)),
                "type" if argument.keys[0].1 != "json".into() => Some(format!(", {} ${{{variable}-}}", argument.name)),
                _ => None,
            }
        };
        format!("echo \"running $JOB_NAME{}\"", self.args.iter().filter_map(show).collect::<String>())
    }

    fn job_file(&self, handler: &str, stays: bool) -> String {
        let mut text: String =
            self.notes.iter().map(|note| format!("# {}\n", crate::cli::console::clean(note))).collect();
        if let Some(class) = self.class.as_ref().filter(|class| **class != JobFile::conventional_class(&self.name)) {
            text += &format!("class = {}\n", Value::from(class.as_str()));
        }
        text += &format!("{}{handler}\n", if text.is_empty() { "" } else { "\n" });
        text.extend(self.settings.iter().map(|(key, value)| format!("{key} = {value}\n")));
        let prefetch = stays.then_some(("prefetch", "16", "jobs in hand at once; needs tries of 2 or more"));
        let is_unset = |key: &str| self.settings.iter().all(|(set, _)| *set != key);
        for (key, example, meaning) in OPTIONS.into_iter().chain(prefetch).filter(|(key, ..)| is_unset(key)) {
            text += &format!("# {:36}# {meaning}\n", format!("{key} = {example}"));
        }
        if self.args.is_empty() {
            return text
                + "\n# [args]\n# order = { model = \"Order\" }         # a claim tag: the row as it is when the job runs\n# note = { type = \"string\", default = \"\" }\n";
        }
        text += "\n[args]\n";
        for Declared { name, keys } in &self.args {
            let is_bare = name.is_ascii() && names::is_identifier(name);
            let name = if is_bare { name.clone() } else { Value::from(name.as_str()).to_string() };
            let pairs: Vec<_> = keys.iter().map(|(key, value)| format!("{key} = {value}")).collect();
            let line = format!("{name} = {{ {} }}", pairs.join(", "));
            text += &match (&keys[..], keys[0].0.as_str()) {
                ([(_, scalar)], "type") => format!("{name} = {scalar}\n"),
                (_, "model") => line + "    # read when the job runs; also columns, with, missing\n",
                (_, "snapshot") => line + "    # copied at dispatch; columns = [...] copies fewer\n",
                _ => line + "\n",
            };
        }
        text
    }
}
