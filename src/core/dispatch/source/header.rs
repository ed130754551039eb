//! The header of a CSV file. We know which columns are wanted, so it and the delimiter are where those turn up.

use super::line::Line;
use super::matcher::Matcher;
use super::text::NOT_UTF8;
use crate::core::dispatch::{Call, Plan, plan::from_text};
use crate::core::payload::Data;
use crate::core::project::{Argument, ArgumentKind, ScalarType, names};
use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};
use std::io::Read;

pub const SAMPLE_BYTES: u64 = 256 << 10;
const DELIMITERS: [u8; 4] = *b",;\t|";
const HEADER_WITHIN: usize = 30;

#[derive(Default)]
pub struct Header {
    pub delimiter: u8,
    /// How many records come before the data.
    pub skip: usize,
    pub names: Vec<String>,
    positions: Vec<Option<usize>>,
    /// Spaces around the names show that the writer pads cells, and that they are not data.
    is_padded: bool,
    /// Dashes underline it, as in a table that psql drew.
    pub has_rule: bool,
}

pub fn reader<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

pub fn is_blank(cell: &[u8]) -> bool {
    str::from_utf8(cell).is_ok_and(|cell| cell.trim().is_empty())
}

pub fn is_rule(record: &ByteRecord) -> bool {
    let text = record.as_slice();
    text.iter().all(|byte| b"-+: ".contains(byte)) && memchr::memmem::find(text, b"---").is_some()
}

/// What is left of Markdown around a pasted table.
pub fn is_fence(record: &ByteRecord) -> bool {
    record.len() == 1 && matches!(record[0].trim_ascii(), b"```" | b"```csv" | b"```tsv" | b"```text")
}

fn filled_cells(record: &ByteRecord) -> usize {
    record.iter().filter(|cell| !is_blank(cell)).count()
}

fn has_words(cell: &[u8]) -> bool {
    cell.trim_ascii().contains(&b' ')
}

/// The first argument that neither a column nor the command line nor a default gives.
fn lacking<'p>(plan: &'p Plan, positions: &[Option<usize>]) -> Option<&'p Argument> {
    let lacks = |((call, argument), position): &((&Call, &Argument), &Option<usize>)| {
        position.is_none() && call.fallback(argument).is_none()
    };
    plan.arguments().zip(positions).find(lacks).map(|((_, argument), _)| argument)
}

pub fn find_header(plan: &Plan, sample: &[u8]) -> Result<Header> {
    let (mut matcher, mut best) = (Matcher::new(plan), None::<((usize, usize), Header)>);
    for delimiter in DELIMITERS {
        let (mut best_here, mut lines_since) = (None::<((usize, usize), Header)>, 0);
        let records = reader(delimiter, sample).into_byte_records().flatten().enumerate();
        for (index, record) in records.filter(|(_, it)| !it.iter().all(is_blank)).take(HEADER_WITHIN) {
            let names: Vec<_> = record.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
            let positions = matcher.positions(&names);
            let matched = positions.as_ref().map_or(1, |positions| positions.iter().flatten().count());
            let score = (matched, if matched > 0 { filled_cells(&record) } else { 0 });
            // Below a header that will do, names are data, unless that was a title just above a wider line.
            let is_better = |(best, earlier): &((usize, usize), Header)| {
                let will_do =
                    earlier.positions.iter().any(Option::is_some) && lacking(plan, &earlier.positions).is_none();
                score > *best && (!will_do || lines_since == 0 && score.1 > best.1)
            };
            if best_here.as_ref().is_none_or(is_better) {
                let is_padded = names.len() > 1 && names[1..].iter().all(|name| name.trim() != name);
                let positions = positions.unwrap_or_default();
                best_here =
                    Some((score, Header { delimiter, skip: index + 1, names, positions, is_padded, has_rule: false }));
                lines_since = 0;
            } else {
                lines_since += 1;
            }
        }
        let rank = |(score, header): &((usize, usize), Header)| (*score, header.names.len());
        best = [best, best_here].into_iter().flatten().rev().max_by_key(rank);
    }
    let Some((_, mut header)) = best else { return Ok(Header { delimiter: b',', ..Header::default() }) };
    ensure!(!header.names.concat().contains('\0') && !sample.starts_with(b"PK\x03\x04"), "{NOT_UTF8}, as CSV");
    ensure!(!sample.trim_ascii_start().starts_with(b"{"), "this looks like JSON Lines: add `--format jsonl`");
    let may_be_cut = sample.len() as u64 == SAMPLE_BYTES && !sample.ends_with(b"\n");
    let has_ended = !may_be_cut || reader(header.delimiter, sample).byte_records().nth(header.skip).is_some();
    let cure = "look for a quote that is not closed, or remove some columns";
    ensure!(has_ended, "the header does not end within the first 256 KiB: {cure}");
    header.positions = matcher.positions(&header.names)?;
    let columns = header.names.iter().map(|name| name.trim()).collect::<Vec<_>>();
    if let Some(argument) = lacking(plan, &header.positions) {
        let cause = if columns.concat().contains('\u{fffd}') { format!(" ({NOT_UTF8})") } else { String::new() };
        let (name, nearest) = (&argument.name, names::suggest_or_list(&argument.name, &columns));
        bail!(
            "no column gives the argument `{name}`{cause}: name one so in a header line, or add `{name}=...`{nearest}"
        );
    }
    let (job, listed) = (&plan.first().name, columns.join(", "));
    let has_any = header.positions.iter().any(Option::is_some);
    ensure!(has_any, "no column ({listed}) names an argument of {job}: add a header line that does");
    let records: Vec<_> =
        reader(header.delimiter, sample).into_byte_records().flatten().take(header.skip + HEADER_WITHIN).collect();
    header.has_rule = records.get(header.skip).is_some_and(is_rule);
    header.is_padded |= header.has_rule;
    header.check_above(plan, sample, &records)?;
    matcher.warn_of_misspellings(&header.names, &header.positions);
    Ok(header)
}

impl Header {
    /// Lines above the header are skipped as a title, so none may be a job. `records` are the file's first.
    fn check_above(&self, plan: &Plan, sample: &[u8], records: &[ByteRecord]) -> Result<()> {
        // A record's position is before the empty lines that precede it.
        let gap_and_line = |record: &ByteRecord| {
            let (byte, line) = record.position().map_or((0, 1), |at| (at.byte() as usize, at.line()));
            let gap = sample[byte..].iter().take_while(|byte| **byte == b'\n').count() as u64;
            (gap, line + gap)
        };
        let Some((above, [own, below @ ..])) = records.split_at_checked(self.skip - 1) else { return Ok(()) };
        let (gap, own_line) = gap_and_line(own);
        let is_set_apart = gap > 0 || above.last().is_some_and(|record| filled_cells(record) == 0);
        let is_title = |record: &ByteRecord| match record.iter().position(|cell| !is_blank(cell)) {
            _ if record.as_slice().starts_with(b"sep=") || is_fence(record) || !self.could_be_job(plan, record) => true,
            _ if record.len() < self.names.len() => {
                String::from_utf8_lossy(record.as_slice()).contains(char::is_alphabetic)
            }
            Some(column) if filled_cells(record) == 1 && has_words(&record[column]) => {
                is_set_apart || !below.iter().any(|row| row.get(column).is_some_and(has_words))
            }
            first_filled => first_filled.is_none(),
        };
        let Some((_, line)) = above.iter().find(|record| !is_title(record)).map(gap_and_line) else { return Ok(()) };
        let cure = "put the header first, or remove the lines above it";
        bail!("line {line} could be a job, but stands above the header on line {own_line}: {cure}")
    }

    fn could_be_job(&self, plan: &Plan, record: &ByteRecord) -> bool {
        let fits = |((call, argument), value): ((&Call, &Argument), &Option<Data>)| match value {
            None => call.fallback(argument).is_some(),
            Some(Data::Text(text)) => {
                !(text.is_empty() || argument.model_name().is_some() && has_words(text.as_bytes()))
            }
            Some(_) => true,
        };
        self.line(plan, record, 0).is_ok_and(|line| plan.arguments().zip(&line.values).all(fits))
    }

    /// As in files that were joined end to end.
    pub fn is_repeated(&self, record: &ByteRecord) -> bool {
        let first = record.iter().map(|cell| cell.strip_prefix("\u{feff}".as_bytes()).unwrap_or(cell));
        first.eq(self.names.iter().map(String::as_bytes))
    }

    pub fn line(&self, plan: &Plan, record: &ByteRecord, number: u64) -> Result<Line> {
        let cure = "remove it, or if it is a value, write the header in another case";
        ensure!(!self.is_repeated(record), "line {number} repeats the header: {cure}");
        if let Some(extra) = record.iter().skip(self.names.len()).find(|cell| !is_blank(cell)) {
            let (delimiter, extra) = (self.delimiter as char, String::from_utf8_lossy(extra));
            let (cells, columns) = (record.len(), self.names.len());
            let cure = format!("put quotes around a value that holds `{delimiter}`");
            bail!("line {number} has {cells} cells and the header {columns}, so `{extra}` has no column: {cure}");
        }
        let value = |((call, argument), position): ((&Call, &Argument), &Option<usize>)| -> Result<Option<Data>> {
            let Some(position) = *position else { return Ok(None) };
            let read = || {
                let Some(cell) = record.get(position) else { return Ok(None) };
                let text = str::from_utf8(cell).map_err(|_| anyhow!(NOT_UTF8))?;
                let text = if self.is_padded { text.trim() } else { text };
                let is_text = matches!(argument.kind, ArgumentKind::Scalar(ScalarType::String));
                if text.is_empty() && call.fallback(argument).is_some() || !is_text && text.trim().is_empty() {
                    return Ok(None);
                }
                let is_float = matches!(argument.kind, ArgumentKind::Scalar(ScalarType::Float));
                ensure!(
                    !(is_float && self.delimiter == b';' && may_be_thousands(text)),
                    "`{text}` is ambiguous, as in a file with semicolons a point can mark thousands: write it without one, or add a digit after it"
                );
                from_text(argument, text).map(Some)
            };
            read().with_context(|| format!("line {number}, column `{}`", self.names[position].trim()))
        };
        let values = plan.arguments().zip(&self.positions).map(value).collect::<Result<_>>()?;
        Ok(Line { number: Some(number), values, bytes: record.as_slice().len() })
    }
}

fn may_be_thousands(text: &str) -> bool {
    let Some((whole, rest)) = text.trim().trim_start_matches('-').split_once('.') else { return false };
    (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
}
