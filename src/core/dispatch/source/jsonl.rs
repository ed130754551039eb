//! JSON Lines: an object per line.

use super::line::Line;
use super::matcher::Matcher;
use super::text::{NOT_UTF8, Text};
use crate::core::dispatch::{Plan, plan::from_text};
use crate::core::payload::{Data, Name};
use crate::core::project::{Argument, ArgumentKind, ScalarType};
use anyhow::{Context, Result, anyhow, ensure};
use std::io::{BufRead, BufReader};

struct Reader<'p> {
    plan: &'p Plan,
    matcher: Matcher,
    /// The keys of the last line, which the next usually repeats, and where each argument is among them.
    keys: Vec<Name>,
    positions: Vec<Option<usize>>,
}

pub fn lines(plan: &Plan, text: Text) -> impl Iterator<Item = Result<Line>> {
    let (run, mut reader) =
        (text.run.clone(), Reader { plan, matcher: Matcher::new(plan), keys: Vec::new(), positions: Vec::new() });
    BufReader::new(text).split(b'\n').zip(1..).filter_map(move |(bytes, number)| {
        run.set(0);
        match bytes {
            Ok(bytes) if bytes.trim_ascii().is_empty() => None,
            Ok(bytes) => Some(reader.line(&bytes, number)),
            Err(error) => Some(Err(anyhow!("line {number}: {error}"))),
        }
    })
}

impl Reader<'_> {
    fn line(&mut self, bytes: &[u8], number: u64) -> Result<Line> {
        ensure!(str::from_utf8(bytes).is_ok() && !bytes.contains(&0), "line {number}: {NOT_UTF8}");
        let cure = "write one JSON object per line (`jq -c '.[]'` makes that of a list)";
        // Files that were joined end to end each bring their own mark.
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let object = Data::from_json(bytes).map_err(|error| anyhow!("line {number} is not JSON ({error}): {cure}"))?;
        ensure!(bytes.trim_ascii_start().starts_with(b"{"), "line {number} is not an object: {cure}");
        let fields = object.unpack().into_owned().into_fields();
        if self.positions.is_empty() || !fields.iter().map(|(key, _)| key).eq(&self.keys) {
            self.keys = fields.iter().map(|(key, _)| key.clone()).collect();
            self.positions = self.matcher.positions(&self.keys).with_context(|| format!("line {number}"))?;
            self.matcher.warn_of_misspellings(&self.keys, &self.positions);
            let is_unrelated =
                !self.keys.is_empty() && !self.positions.is_empty() && self.positions.iter().all(Option::is_none);
            let (keys, job) = (&self.keys, &self.plan.first().name);
            ensure!(!is_unrelated, "line {number}: none of its keys ({}) names an argument of {job}", keys.join(", "));
        }
        let value = |((_, argument), position): ((_, &Argument), &Option<usize>)| {
            let Some((key, value)) = position.map(|position| &fields[position]) else { return Ok(None) };
            match (&argument.kind, value) {
                (ArgumentKind::Scalar(ScalarType::Json), _) => Ok(Some(value.clone())),
                (_, Data::Null) => Ok(None),
                (ArgumentKind::Scalar(scalar), _) => scalar.accept(value.clone()).map(Some),
                (_, Data::Text(text)) => from_text(argument, text).map(Some),
                _ => Ok(Some(value.clone())),
            }
            .with_context(|| format!("line {number}, column `{key}`"))
        };
        let values = self.plan.arguments().zip(&self.positions).map(value).collect::<Result<_>>()?;
        Ok(Line { number: Some(number), values, bytes: bytes.len() })
    }
}
