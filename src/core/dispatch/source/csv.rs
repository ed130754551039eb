//! CSV and its relatives.

use super::header::{SAMPLE_BYTES, find_header, is_blank, is_fence, is_rule, reader};
use super::line::Line;
use super::quotes::Quotes;
use super::text::Text;
use crate::core::dispatch::Plan;
use anyhow::{Result, anyhow, bail, ensure};
use csv::ByteRecord;
use std::io::{Cursor, Read};

/// Follows the file. The csv crate lets an open quote run to the end without a word, and then this is inside it.
const END: &[u8] = b"\n\0end\n";

fn is_total(cell: &[u8]) -> bool {
    let label = cell.trim_ascii().strip_suffix(b":").unwrap_or(cell.trim_ascii());
    ["total", "totals", "grand total", "sum"].iter().any(|word| label.eq_ignore_ascii_case(word.as_bytes()))
}

/// The count in the `(3 rows)` that psql prints below a result.
fn footer_count(record: &ByteRecord) -> Option<u64> {
    let text = str::from_utf8(record.iter().next()?).ok().filter(|_| record.iter().skip(1).all(is_blank))?;
    let (count, noun) = text.trim().strip_circumfix('(', ')')?.split_once(' ')?;
    count.parse().ok().filter(|_| matches!(noun, "row" | "rows" | "rows affected"))
}

pub fn lines(plan: &Plan, mut text: Text) -> Result<impl Iterator<Item = Result<Line>>> {
    let mut sample = Vec::new();
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    let header = find_header(plan, &sample)?;
    let run = text.run.clone();
    let input = Quotes::new(Cursor::new(sample).chain(text).chain(END), header.delimiter);
    let (mut records, mut record, mut seen) = (reader(header.delimiter, input), ByteRecord::new(), 0);
    let (mut total_line, mut rows) = (None, 0);
    let mut next = move || -> Result<Option<Line>> {
        loop {
            run.set(0);
            let has_record = records.read_byte_record(&mut record);
            let last_line = record.position().map_or(0, csv::Position::line);
            if !has_record.map_err(|error| anyhow!("after line {last_line}: {error}"))? {
                let Some(line) = total_line.take() else { return Ok(None) };
                bail!("line {line} looks like a row of totals: remove it, or if it is a job, move it up");
            }
            seen += 1;
            let inside = memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
            if record.as_slice().ends_with(END) {
                bail!("line {}: a quote is opened and never closed", records.position().line() - inside);
            }
            let (end, number) = (records.position().byte(), records.position().line() - 1 - inside);
            if records.get_mut().has_stray_before(end) && seen > header.skip {
                let cure = "close the quote at the end of its cell, and double any quote inside it";
                bail!("line {number}: text follows a closing quote: {cure}");
            }
            // Alone on its line, the name could be a value.
            let is_repeated = header.names.len() > 1 && header.is_repeated(&record);
            let is_header = seen <= header.skip || is_repeated || header.has_rule && is_rule(&record);
            if is_header || record.as_slice() == END.trim_ascii() || record.iter().all(is_blank) || is_fence(&record) {
                continue;
            }
            if let Some(count) = footer_count(&record) {
                let (before, cure) = (std::mem::take(&mut rows), "check that the file is whole, and remove this line");
                ensure!(count == before, "line {number} looks like a footer, but does not follow {count} rows: {cure}");
                continue;
            }
            rows += 1;
            total_line = (seen > header.skip + 1 && header.names.len() > 1 && is_total(&record[0])).then_some(number);
            return header.line(plan, &record, number).map(Some);
        }
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
