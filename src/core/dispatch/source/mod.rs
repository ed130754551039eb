//! Where the arguments of many jobs come from: a file, a pipe or the rows of a table.

mod csv;
mod jsonl;
mod matcher;
mod quotes;
mod text;

use super::Plan;
use crate::core::model::Models;
use crate::core::payload::Data;
use crate::core::project::{Argument, ArgumentKind, names};
use anyhow::{Context, Result, bail};
use matcher::Matcher;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;

const CHUNK_LINES: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;
/// A snapshot makes a job as large as a row, whatever the length of its line.
const FIRST_LINES_OF_SNAPSHOTS: usize = 8;
const CHUNK_JOB_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Csv,
    Jsonl,
}

/// The values that one line gives, in the order of `Plan::arguments`.
#[derive(Default)]
pub struct Line {
    pub number: Option<u64>,
    pub values: Vec<Option<Data>>,
    bytes: usize,
}

pub struct Source<'p> {
    lines: Box<dyn Iterator<Item = Result<Line>> + 'p>,
    origin: Origin,
    most_lines: usize,
    /// The last chunk was not full.
    pub(super) has_ended: bool,
}

enum Origin {
    CommandLine,
    File(String),
    Rows,
}

impl<'p> Source<'p> {
    pub fn single() -> Self {
        let lines = Box::new(std::iter::once(Ok(Line::default())));
        Self { lines, origin: Origin::CommandLine, most_lines: CHUNK_LINES, has_ended: false }
    }

    fn of_many(plan: &Plan, lines: Box<dyn Iterator<Item = Result<Line>> + 'p>, origin: Origin) -> Self {
        let has_snapshot = plan.arguments().any(|(_, argument)| matches!(argument.kind, ArgumentKind::Snapshot(_)));
        let most_lines = if has_snapshot { FIRST_LINES_OF_SNAPSHOTS } else { CHUNK_LINES };
        Self { lines, origin, most_lines, has_ended: false }
    }

    /// `-` is stdin.
    pub fn file(plan: &'p Plan, path: &Path, format: Option<Format>) -> Result<Self> {
        let is_stdin = path == "-";
        let name = if is_stdin { "stdin".into() } else { path.display().to_string() };
        let open = || -> Result<_> {
            let mut file =
                if is_stdin { File::from(std::io::stdin().as_fd().try_clone_to_owned()?) } else { File::open(path)? };
            // All of a pipe is taken in first, so that a slow one does not hold the write lock.
            if file.metadata()?.is_file() {
                Ok(file)
            } else {
                spool(|spool| Ok(std::io::copy(&mut file, spool).map(drop)?))
            }
        };
        let text = text::Text::new(open().with_context(|| format!("cannot read {name}"))?);
        let is_json = path
            .extension()
            .is_some_and(|ending| ["jsonl", "ndjson", "json"].iter().any(|json| ending.eq_ignore_ascii_case(json)));
        let lines: Box<dyn Iterator<Item = _>> =
            match format.unwrap_or(if is_json { Format::Jsonl } else { Format::Csv }) {
                Format::Csv => Box::new(csv::lines(plan, text).context(name.clone())?),
                Format::Jsonl => Box::new(jsonl::lines(plan, text)),
            };
        Ok(Self::of_many(plan, lines, Origin::File(name)))
    }

    /// A line for each row of the table of the argument `name` that passes `test`.
    pub fn rows(plan: &'p Plan, models: &Models, name: &str, test: Option<&str>) -> Result<Self> {
        let takes_id = |(_, argument): &(_, &Argument)| argument.model_name().is_some();
        let Some((call, argument)) = plan.arguments().filter(takes_id).find(|(_, argument)| argument.name == name)
        else {
            let candidates = plan.arguments().filter(takes_id).map(|(_, argument)| &argument.name);
            bail!(
                "--each needs a model or snapshot argument, and `{name}` is not one{}",
                names::suggest_or_list(name, candidates)
            )
        };
        if call.given.iter().any(|(given, _)| given == name) {
            bail!("--each gives `{name}` its values: remove `{name}=...`");
        }
        let model = models.model(argument.model_name().unwrap_or_default(), None)?;
        // The ids wait in a file, since the connection that streams them is needed for the jobs.
        let ids = spool(|spool| {
            models
                .each_id(&model, test, |id| Ok(writeln!(spool, "{}", serde_json::to_string(&id)?)?))
                .with_context(|| format!("cannot select from `{}`", model.table.name))
        })?;
        let is_given = move |(_, other): (_, &Argument)| other.name == argument.name && other.model_name().is_some();
        let lines = BufReader::new(ids).lines().map(move |id| {
            let id = Data::from_json(id?.as_bytes())?;
            let values = plan.arguments().map(|it| is_given(it).then(|| id.clone())).collect();
            Ok(Line { values, ..Line::default() })
        });
        Ok(Self::of_many(plan, Box::new(lines), Origin::Rows))
    }

    pub fn is_single(&self) -> bool {
        matches!(self.origin, Origin::CommandLine)
    }

    pub fn is_of_rows(&self) -> bool {
        matches!(self.origin, Origin::Rows)
    }

    pub(super) fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        if let Origin::File(name) = &self.origin { error.context(format!("nothing was queued: {name}")) } else { error }
    }

    /// Sizes the next chunk by the jobs that the last one made.
    pub(super) fn note_jobs(&mut self, count: usize, bytes: usize) {
        if let Some(fitting) = (CHUNK_JOB_BYTES * count).checked_div(bytes) {
            self.most_lines = fitting.min(self.most_lines * 8).clamp(1, CHUNK_LINES);
        }
    }

    pub(super) fn next_chunk(&mut self) -> Result<Option<Vec<Line>>> {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while chunk.len() < self.most_lines
            && bytes < CHUNK_BYTES
            && let Some(line) = self.lines.next()
        {
            bytes += chunk.push_mut(line.map_err(|error| self.blame(error))?).bytes;
        }
        self.has_ended = chunk.len() < self.most_lines && bytes < CHUNK_BYTES;
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }
}

fn spool(fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<File> {
    let mut spool = BufWriter::new(
        tempfile::tempfile().context("cannot create a temporary file: set TMPDIR to a writable folder")?,
    );
    fill(&mut spool)?;
    let mut file = spool.into_inner()?;
    file.rewind()?;
    Ok(file)
}
