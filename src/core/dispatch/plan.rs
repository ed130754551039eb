//! What a `dispatch` command line asks for.

use crate::core::clock::{self, Seconds};
use crate::core::payload::{Data, Name};
use crate::core::project::{
    Argument, ArgumentKind, Catalog, JobFile, Project, ScalarType, Shape, is_queue_name, names,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::sync::Arc;
use std::time::Duration;

/// One job and the arguments typed for it.
pub struct Call {
    pub job: Arc<JobFile>,
    pub given: Vec<(Name, Data)>,
    /// Relations from `--with`, per argument.
    pub with: Vec<(Name, Shape)>,
}

/// Flags that override job files.
#[derive(Clone, Default)]
pub struct Route {
    pub queue: Option<String>,
    pub connection: Option<String>,
    pub delay: Option<Duration>,
}

/// A job, or a chain of them.
pub struct Plan {
    pub calls: Vec<Call>,
    pub route: Route,
    /// Someone will wait for the end, which must then leave a trace unless it is success.
    pub is_awaited: bool,
    /// It runs in this process, and so has no delay and is nobody's duplicate.
    pub is_immediate: bool,
}

impl Call {
    /// `JOB arg=value...`
    pub fn parse(project: &Project, words: &[String]) -> Result<Self> {
        let cure = "write `JOB arg=value`, with `+` only between jobs";
        let (name, pairs) = words.split_first().with_context(|| format!("a job's name is missing: {cure}"))?;
        let job = Catalog::named(project, name)?;
        let mut given: Vec<(Name, Data)> = Vec::new();
        for pair in pairs {
            let example = job.args.first().map_or("name", |argument| &argument.name);
            let malformed = || anyhow!("`{pair}` is not an argument: write it as `{example}={pair}`");
            let (name, text) = pair.split_once('=').ok_or_else(malformed)?;
            let argument = job.argument(name).ok_or_else(|| job.unknown_argument(name))?;
            ensure!(given.iter().all(|(earlier, _)| earlier != name), "the argument `{name}` is given twice: keep one");
            given.push((name.into(), from_text(argument, text).with_context(|| format!("the argument `{name}`"))?));
        }
        Ok(Self { job, given, with: Vec::new() })
    }

    /// What an argument is when no column gives it.
    pub fn fallback<'c>(&'c self, argument: &'c Argument) -> Option<&'c Data> {
        self.given.iter().find(|(name, _)| *name == argument.name).map(|(_, value)| value).or(argument.default.as_ref())
    }
}

/// A value as typed. An id stays text until its table says what it is.
pub fn from_text(argument: &Argument, text: &str) -> Result<Data> {
    match &argument.kind {
        ArgumentKind::Scalar(ScalarType::String) => Ok(Data::text(text)),
        _ if text.trim().is_empty() && argument.default == Some(Data::Null) => Ok(Data::Null),
        ArgumentKind::Scalar(scalar) => scalar.parse(text),
        ArgumentKind::Model(model) if model.is_collection => {
            Ok(Data::List(text.split(',').map(str::trim).filter(|id| !id.is_empty()).map(Data::text).collect()))
        }
        _ if text.trim().is_empty() => bail!("it is empty, and an id is wanted"),
        _ => Ok(Data::text(text.trim())),
    }
}

impl Plan {
    /// `JOB arg=value... + JOB arg=value...`, where each of `with` reads `argument.relation`.
    pub fn parse(project: &Project, words: &[String], route: Route, with: &[String]) -> Result<Self> {
        let calls = words.split(|word| word == "+").map(|words| Call::parse(project, words)).collect::<Result<_>>()?;
        if let Some(queue) = &route.queue {
            ensure!(is_queue_name(queue), "`{queue}` cannot name a queue: use 1 to 255 characters and no comma");
        }
        let mut plan = Self { calls, route, is_awaited: false, is_immediate: false };
        with.iter().try_for_each(|path| plan.add_relation(path).with_context(|| format!("--with {path}")))?;
        Ok(plan)
    }

    fn add_relation(&mut self, path: &str) -> Result<()> {
        let models: Vec<_> =
            self.arguments().filter(|(_, it)| it.as_model().is_some()).map(|(_, it)| it.name.clone()).collect();
        let Some((name, relation)) = path.split_once('.') else {
            bail!("name the argument first, as in `{}.{path}`", models.first().map_or("order", Name::as_str))
        };
        let nearest = names::suggest_or_list(name, &models);
        ensure!(models.iter().any(|model| model == name), "`{name}` is not a model argument{nearest}");
        for call in &mut self.calls {
            let Some(model) = call.job.argument(name).and_then(Argument::as_model) else { continue };
            let (_, shape) = match call.with.iter().position(|(known, _)| known == name) {
                Some(index) => &mut call.with[index],
                None => call.with.push_mut((name.into(), Shape::clone(&model.shape))),
            };
            shape.relation(relation)?;
        }
        Ok(())
    }

    /// Every argument of every call, in order.
    pub fn arguments(&self) -> impl Iterator<Item = (&Call, &Argument)> {
        self.calls.iter().flat_map(|call| call.job.args.iter().map(move |argument| (call, argument)))
    }

    pub fn first(&self) -> &JobFile {
        &self.calls[0].job
    }

    pub fn connection(&self) -> Option<&str> {
        self.route.connection.as_deref().or(self.first().connection.as_deref())
    }

    /// A job ends in one transaction with the push of the next, and so both must be in one store.
    pub fn check_connection(&self, connection: &str) -> Result<()> {
        let is_elsewhere = |call: &&Call| {
            self.route.connection.is_none() && call.job.connection.as_ref().is_some_and(|own| own != connection)
        };
        let Some(Call { job, .. }) = self.calls.iter().find(is_elsewhere) else { return Ok(()) };
        let cure = "a chain or batch stays on one: choose it with --connection";
        bail!("{} belongs on another connection than `{connection}`, and {cure}", job.name)
    }

    pub fn delay(&self) -> Option<Seconds> {
        self.route.delay.or(self.first().delay).filter(|_| !self.is_immediate).map(clock::whole_seconds)
    }
}
