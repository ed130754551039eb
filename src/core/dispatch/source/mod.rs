//! Where the arguments of many jobs come from: a file, a pipe or the rows of a table.

mod csv;
mod header;
mod jsonl;
mod line;
mod matcher;
mod quotes;
mod text;

pub use line::Line;

use super::Plan;
use crate::core::model::Models;
use crate::core::payload::Data;
use crate::core::project::{Argument, names};
use anyhow::{Context, Result, bail};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;

pub(super) const CHUNK_LINES: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Csv,
    Jsonl,
}

pub struct Source<'p> {
    lines: Box<dyn Iterator<Item = Result<Line>> + 'p>,
    origin: Origin,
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
        Self { lines: Box::new(std::iter::once(Ok(Line::default()))), origin: Origin::CommandLine, has_ended: false }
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
                return Ok(file);
            }
            spool(|spool| Ok(std::io::copy(&mut file, spool).map(drop)?))
        };
        let text = text::Text::new(open().with_context(|| format!("cannot read {name}"))?);
        let ending = path.extension().unwrap_or_default();
        let is_json = ["jsonl", "ndjson", "json"].iter().any(|json| ending.eq_ignore_ascii_case(json));
        let lines: Box<dyn Iterator<Item = _>> =
            match format.unwrap_or(if is_json { Format::Jsonl } else { Format::Csv }) {
                Format::Csv => Box::new(csv::lines(plan, text).context(name.clone())?),
                Format::Jsonl => Box::new(jsonl::lines(plan, text)),
            };
        Ok(Self { lines, origin: Origin::File(name), has_ended: false })
    }

    /// A line for each row of the table of the argument `name` that passes `test`.
    pub fn rows(plan: &'p Plan, models: &Models, name: &str, test: Option<&str>) -> Result<Self> {
        let takes_id = |(_, argument): &(_, &Argument)| argument.model_name().is_some();
        let Some((call, argument)) = plan.arguments().filter(takes_id).find(|(_, argument)| argument.name == name)
        else {
            let candidates = plan.arguments().filter(takes_id).map(|(_, argument)| &argument.name);
            let nearest = names::suggest_or_list(name, candidates);
            bail!("--each needs a model or snapshot argument, and `{name}` is not one{nearest}")
        };
        if call.given.iter().any(|(given, _)| given == name) {
            bail!("--each gives `{name}` its values: remove `{name}=...`");
        }
        let model = models.model(argument.model_name().unwrap_or_default(), None)?;
        // The ids wait in a file, since the connection that streams them is needed for the jobs.
        let ids = spool(|spool| {
            let write = |id| Ok(writeln!(spool, "{}", serde_json::to_string(&id)?)?);
            models.each_id(&model, test, write).with_context(|| format!("cannot select from `{}`", model.table.name))
        })?;
        let is_given = move |(_, other): (_, &Argument)| other.name == argument.name && other.model_name().is_some();
        let lines = BufReader::new(ids).lines().map(move |id| {
            let id = Data::from_json(id?.as_bytes())?;
            let values = plan.arguments().map(|it| is_given(it).then(|| id.clone())).collect();
            Ok(Line { values, ..Line::default() })
        });
        Ok(Self { lines: Box::new(lines), origin: Origin::Rows, has_ended: false })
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

    pub(super) fn next_chunk(&mut self, most_lines: usize) -> Result<Option<Vec<Line>>> {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while chunk.len() < most_lines
            && bytes < CHUNK_BYTES
            && let Some(line) = self.lines.next()
        {
            bytes += chunk.push_mut(line.map_err(|error| self.blame(error))?).bytes;
        }
        self.has_ended = chunk.len() < most_lines && bytes < CHUNK_BYTES;
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }
}

fn spool(fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<File> {
    let file = tempfile::tempfile().context("cannot create a temporary file: set TMPDIR to a writable folder")?;
    let mut spool = BufWriter::new(file);
    fill(&mut spool)?;
    let mut file = spool.into_inner()?;
    file.rewind()?;
    Ok(file)
}
