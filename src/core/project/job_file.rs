//! A job file: `jobs/ShipOrder.toml`.

use super::argument::{self, Argument, ScalarType};
use super::names::{self, is_queue_name, suggest_or_list};
use super::toml_file::{OneOrList, ShortOrLong, Span, TomlFile};
use super::{CONFIG_FILE, Config, template};
use crate::core::clock::{self, Seconds};
use crate::core::payload::{Data, Name, Options, command};
use crate::core::rules::{Defaults, Limit, Settings};
use anyhow::Result;
use indexmap::IndexMap;
use serde::Deserialize;
use std::time::Duration;

#[derive(Debug, Default)]
pub struct JobFile {
    /// `Billing/Charge`.
    pub name: String,
    pub class: String,
    pub handler: Option<Handler>,
    pub args: Vec<Argument>,
    pub queue: Option<String>,
    pub connection: Option<String>,
    pub delay: Option<Duration>,
    pub tries: Option<u32>,
    pub backoff: Option<Vec<Seconds>>,
    pub timeout: Option<Duration>,
    pub retry_for: Option<Seconds>,
    pub max_exceptions: Option<u32>,
    pub fail_on_timeout: Option<bool>,
    pub delete_when_missing_models: Option<bool>,
    pub release_on: Vec<u8>,
    pub release_after: Seconds,
    pub fail_on: Vec<u8>,
    pub failed: Option<CommandLine>,
    pub unique: Option<LockKey>,
    pub unique_for: Option<Seconds>,
    pub unique_until_processing: bool,
    pub without_overlapping: Option<LockKey>,
    pub rate_limit: Option<(String, Limit)>,
    pub encrypted: bool,
    pub env: Vec<(String, String)>,
    pub prefetch: usize,
}

#[derive(Debug)]
pub enum Handler {
    Run(CommandLine),
    Serve(CommandLine),
    Sql(Vec<String>),
    /// The Laravel app's own class. No file says this: it is what a job in an app has when no file gives it another.
    Php,
}

#[derive(Debug)]
pub enum CommandLine {
    Shell(String),
    Words(Vec<String>),
}

/// Which jobs of one class exclude each other.
#[derive(Debug)]
pub enum LockKey {
    SameArguments,
    Template(String),
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum UniqueUntil {
    Processing,
    Finished,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    class: Option<String>,
    run: Option<OneOrList<String>>,
    serve: Option<OneOrList<String>>,
    sql: Option<OneOrList<String>>,
    args: IndexMap<String, ShortOrLong<ScalarType, argument::Written>>,
    queue: Option<String>,
    connection: Option<String>,
    delay: Option<Span>,
    tries: Option<u32>,
    backoff: Option<OneOrList<Span>>,
    timeout: Option<Span>,
    retry_for: Option<Span>,
    max_exceptions: Option<u32>,
    fail_on_timeout: Option<bool>,
    delete_when_missing_models: Option<bool>,
    release_on: Option<OneOrList<u8>>,
    release_after: Option<Span>,
    fail_on: Option<OneOrList<u8>>,
    failed: Option<OneOrList<String>>,
    unique: Option<Data>,
    unique_for: Option<Span>,
    unique_until: Option<UniqueUntil>,
    without_overlapping: Option<Data>,
    rate_limit: Option<String>,
    encrypted: bool,
    env: IndexMap<String, Data>,
    prefetch: Option<u32>,
}

impl JobFile {
    const MAX_PREFETCH: usize = 1024;

    pub fn conventional_class(name: &str) -> String {
        format!(r"App\Jobs\{}", name.replace('/', "\\"))
    }

    pub fn path_of(name: &str) -> String {
        format!("jobs/{name}.toml")
    }

    pub fn from_text(name: &str, text: &str, config: &Config) -> Result<Self> {
        Self::parse(name, &TomlFile::new(Self::path_of(name), text.into()), config)
    }

    pub(super) fn parse(name: &str, file: &TomlFile, config: &Config) -> Result<Self> {
        let written: Written = file.parse()?;
        let class =
            written.class.map_or_else(|| Self::conventional_class(name), |class| class.trim_start_matches('\\').into());
        if !class.split('\\').all(names::is_identifier) {
            let cure = "use letters, digits and _ in the file's name, or set `class`";
            return Err(file.error(&["class"], format!("`{class}` is not a class name: {cure}")));
        }
        let mut args = Vec::new();
        for (name, written) in written.args {
            let argument = Argument::new(&name, written, &class);
            args.push(argument.map_err(|error| file.error(&["args", &name], format!("argument `{name}`: {error:#}")))?);
        }
        let command = |key, written: Option<OneOrList<String>>| match written {
            None => Ok(None),
            Some(ShortOrLong::Short(script)) if !script.trim().is_empty() => Ok(Some(CommandLine::Shell(script))),
            Some(ShortOrLong::Long(words)) if !words.is_empty() => Ok(Some(CommandLine::Words(words))),
            Some(_) => Err(file.error(&[key], format!("`{key}` is empty: give it a command"))),
        };
        let handlers = [
            ("run", command("run", written.run)?.map(Handler::Run)),
            ("serve", command("serve", written.serve)?.map(Handler::Serve)),
            ("sql", written.sql.map(|sql| Handler::Sql(sql.into_list()))),
        ];
        let mut handlers = handlers.into_iter().filter_map(|(key, handler)| Some((key, handler?)));
        let handler = handlers.next().map(|(_, handler)| handler);
        if let Some((key, _)) = handlers.next() {
            return Err(file.error(&[key], "a job has one handler: keep one of `run`, `serve` and `sql`"));
        }
        let rate_limit = written.rate_limit.map(|name| match config.limiters.get(&name) {
            Some(limit) => Ok((name, *limit)),
            None => {
                let nearest = names::suggest(&name, config.limiters.keys());
                let cure = format!("add `{name} = \"60/1m\"` under [limiters] in {CONFIG_FILE}{nearest}");
                Err(file.error(&["rate_limit"], format!("unknown limiter `{name}`: {cure}")))
            }
        });
        let seconds = |span: Span| clock::whole_seconds(span.0);
        let job = Self {
            name: name.into(),
            handler,
            queue: written.queue,
            connection: written.connection,
            delay: written.delay.map(|span| span.0),
            tries: written.tries,
            backoff: written.backoff.map(|spans| spans.into_list().into_iter().map(seconds).collect()),
            timeout: written.timeout.map(|span| span.0),
            retry_for: written.retry_for.map(seconds),
            max_exceptions: written.max_exceptions,
            fail_on_timeout: written.fail_on_timeout,
            delete_when_missing_models: written.delete_when_missing_models,
            release_on: written.release_on.map(OneOrList::into_list).unwrap_or_default(),
            release_after: written.release_after.map_or(5, seconds),
            fail_on: written.fail_on.map(OneOrList::into_list).unwrap_or_default(),
            failed: command("failed", written.failed)?,
            unique: lock_key(written.unique, &args).map_err(|problem| file.error(&["unique"], problem))?,
            unique_for: written.unique_for.map(seconds).filter(|seconds| *seconds > 0),
            unique_until_processing: written.unique_until == Some(UniqueUntil::Processing),
            without_overlapping: lock_key(written.without_overlapping, &args)
                .map_err(|problem| file.error(&["without_overlapping"], problem))?,
            rate_limit: rate_limit.transpose()?,
            encrypted: written.encrypted,
            env: written.env.into_iter().map(|(name, value)| (name, value.to_plain_text().into_owned())).collect(),
            prefetch: written.prefetch.unwrap_or(1) as usize,
            class,
            args,
        };
        job.check_settings().map_err(|(key, problem)| file.error(&[key], problem))?;
        job.check_argument_names().map_err(|(name, problem)| file.error(&["args", name], problem))?;
        Ok(job)
    }

    fn check_settings(&self) -> Result<(), (&'static str, &'static str)> {
        let is_served = matches!(self.handler, Some(Handler::Serve(_)));
        let has_no_exit_code = is_served || matches!(self.handler, Some(Handler::Sql(_)));
        let releases_in_vain = has_no_exit_code && !self.release_on.is_empty();
        let fails_in_vain = has_no_exit_code && !self.fail_on.is_empty();
        let has_one_try = self.tries.unwrap_or(1) == 1 && self.retry_for.is_none();
        let is_in_both = self.fail_on.iter().any(|code| self.release_on.contains(code));
        let has_bad_queue = self.queue.as_deref().is_some_and(|queue| !is_queue_name(queue));
        let is_blank = |list: &[String]| list.iter().all(|sql| sql.trim().is_empty());
        let has_empty_sql = matches!(&self.handler, Some(Handler::Sql(list)) if is_blank(list));
        let is_bad_name = |name: &str| name.is_empty() || name.contains(['=', '\0']);
        let has_bad_env = self.env.iter().any(|(name, value)| is_bad_name(name) || value.contains('\0'));
        let problems = [
            (!(1..=Self::MAX_PREFETCH).contains(&self.prefetch), "prefetch", "`prefetch` must be from 1 to 1024"),
            (self.prefetch > 1 && !is_served, "prefetch", "`prefetch` needs a `serve` handler"),
            (
                self.prefetch > 1 && has_one_try,
                "prefetch",
                "a crash can repeat prefetched jobs, so `prefetch` is refused with `tries = 1`: set `tries` to 2 or more",
            ),
            (self.release_on.contains(&0), "release_on", "exit code 0 always means success: remove it"),
            (self.fail_on.contains(&0), "fail_on", "exit code 0 always means success: remove it"),
            (is_in_both, "fail_on", "an exit code is in both `fail_on` and `release_on`: keep it in one"),
            (releases_in_vain, "release_on", "only a `run` handler has an exit code per job: remove `release_on`"),
            (fails_in_vain, "fail_on", "only a `run` handler has an exit code per job: remove `fail_on`"),
            (self.unique.is_none() && self.unique_for.is_some(), "unique_for", "`unique_for` needs `unique`"),
            (self.unique.is_none() && self.unique_until_processing, "unique_until", "`unique_until` needs `unique`"),
            (has_bad_queue, "queue", "a queue's name has 1 to 255 characters, no comma, and is not `*`"),
            (has_empty_sql, "sql", "`sql` is empty: give it a statement"),
            (has_bad_env, "env", "a variable's name cannot be empty or hold `=`, and neither name nor value a NUL"),
        ];
        let first = problems.into_iter().find(|(is_problem, ..)| *is_problem);
        first.map_or(Ok(()), |(_, key, problem)| Err((key, problem)))
    }

    fn check_argument_names(&self) -> Result<(), (&str, String)> {
        for (index, argument) in self.args.iter().enumerate() {
            let name = argument.name.as_str();
            let variable = names::variable(name);
            let collides = |other: &&Argument| {
                let theirs = names::variable(&other.name);
                (theirs == variable && self.args[..index].iter().any(|earlier| earlier.name == other.name))
                    || (other.as_model().is_some_and(|model| !model.is_collection) && variable == theirs + "_ID")
            };
            if !names::is_identifier(name) {
                return Err((name, format!("`{name}` cannot name an argument: use letters, digits and _")));
            } else if command::is_bookkeeping(name) {
                let cure = "rename the argument, or if it is a setting move it above [args]";
                return Err((name, format!("`{name}` is one of Laravel's own properties: {cure}")));
            } else if let Some(other) = self.args.iter().find(collides) {
                let other = &other.name;
                return Err((
                    name,
                    format!("the arguments `{name}` and `{other}` would both set ARG_{variable}: rename one"),
                ));
            }
        }
        Ok(())
    }

    pub fn argument(&self, name: &str) -> Option<&Argument> {
        self.args.iter().find(|argument| argument.name == name)
    }

    pub fn unknown_argument(&self, name: &str) -> anyhow::Error {
        let nearest = suggest_or_list(name, self.args.iter().map(|argument| &argument.name));
        anyhow::anyhow!("{} has no argument `{name}`{nearest}", self.name)
    }

    /// Each setting from this file, else from the envelope, else from the worker's flags.
    pub fn settings(&self, envelope: &Options, flags: &Defaults, ready_at: Seconds) -> Settings {
        let from_envelope = envelope.timeout.map(|seconds| Duration::from_secs(seconds as u64));
        let timeout = self.timeout.or(from_envelope).unwrap_or(flags.timeout);
        Settings {
            tries: self.tries.or(envelope.tries).unwrap_or(flags.tries),
            backoff: self.backoff.as_ref().or(envelope.backoff.as_ref()).unwrap_or(&flags.backoff).clone(),
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            retry_until: envelope.retry_until.or(self.retry_for.map(|seconds| ready_at + seconds)),
            max_exceptions: self.max_exceptions.or(envelope.max_exceptions).filter(|max| *max > 0),
            fail_on_timeout: self.fail_on_timeout.unwrap_or(envelope.fail_on_timeout),
            delete_when_missing_models: self.delete_when_missing_models.unwrap_or(envelope.delete_when_missing_models),
            ready_at,
        }
    }

    /// What the envelope of a job that becomes ready at `ready_at` says of this file.
    pub fn options(&self, ready_at: Seconds) -> Options {
        Options {
            tries: self.tries,
            max_exceptions: self.max_exceptions,
            fail_on_timeout: self.fail_on_timeout.unwrap_or(false),
            backoff: self.backoff.clone(),
            timeout: self.timeout.map(clock::whole_seconds),
            retry_until: self.retry_for.map(|seconds| ready_at + seconds),
            delete_when_missing_models: self.delete_when_missing_models.unwrap_or(false),
        }
    }
}

fn lock_key(written: Option<Data>, args: &[Argument]) -> Result<Option<LockKey>, String> {
    let text = match written {
        None | Some(Data::Bool(false)) => return Ok(None),
        Some(Data::Bool(true)) => return Ok(Some(LockKey::SameArguments)),
        Some(Data::Text(text)) => text,
        Some(_) => return Err("write true, or text such as \"{tenant}\"".into()),
    };
    for path in template::parts(&text).filter_map(|(_, path)| path) {
        let (name, column) = path.split_once('.').unwrap_or((path, "id"));
        match args.iter().find(|argument| argument.name == name) {
            None => {
                let nearest = suggest_or_list(name, args.iter().map(|it| &it.name));
                return Err(format!("`{{{path}}}` names no argument{nearest}"));
            }
            Some(argument) if argument.as_model().is_some() && column != "id" => {
                let cure = format!("use `{{{name}}}`, or pass `{column}` as an argument");
                return Err(format!("a tag holds only an id, so `{{{path}}}` cannot name a lock: {cure}"));
            }
            Some(_) => {}
        }
    }
    Ok(Some(LockKey::Template(text.into())))
}

impl LockKey {
    /// Laravel's `uniqueId` for a job with these arguments, tags unredeemed.
    pub fn id(&self, args: &[(Name, Data)]) -> Result<String> {
        let hash = |text: &str| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()));
        Ok(match self {
            // A lock's whole key must fit a column of 255 characters.
            Self::Template(text) => match template::render(text, args)? {
                id if id.len() > 128 => hash(&id),
                id => id,
            },
            Self::SameArguments if args.is_empty() => String::new(),
            Self::SameArguments => {
                let value = |data: &Data| match data {
                    Data::Tag(tag) => serde_json::to_string(&tag.ids).expect("ids are JSON"),
                    _ => data.to_json(),
                };
                let mut pairs: Vec<_> = args.iter().map(|(name, data)| format!("{name}={}", value(data))).collect();
                pairs.sort();
                hash(&pairs.join("\n"))
            }
        })
    }
}
