//! CSV and its relatives.

use super::header::{SAMPLE_BYTES, find_header, is_blank, is_fence, is_rule, reader};
use super::line::Line;
use super::quotes::Quotes;
use super::text::Text;
use crate::core::dispatch::Plan;
use anyhow::{Result, anyhow};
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
    Ok(std::iter::from_fn(move || {
        loop {
            run.set(0);
            match records.read_byte_record(&mut record) {
                Ok(true) => seen += 1,
                Ok(false) => {
                    let cure = "remove it, or if it is a job, move it up";
                    return total_line
                        .take()
                        .map(|line| Err(anyhow!("line {line} looks like a row of totals: {cure}")));
                }
                Err(error) => {
                    return Some(Err(anyhow!(
                        "after line {}: {error}",
                        record.position().map_or(0, csv::Position::line)
                    )));
                }
            }
            let inside = memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
            if record.as_slice().ends_with(END) {
                return Some(Err(anyhow!(
                    "line {}: a quote is opened and never closed",
                    records.position().line() - inside
                )));
            }
            let (end, number) = (records.position().byte(), records.position().line() - 1 - inside);
            if records.get_mut().has_stray_before(end) && seen > header.skip {
                let cure = "close the quote at the end of its cell, and double any quote inside it";
                return Some(Err(anyhow!("line {number}: text follows a closing quote: {cure}")));
            }
            // Alone on its line, the name could be a value.
            let is_header = seen <= header.skip
                || header.names.len() > 1 && header.is_repeated(&record)
                || header.has_rule && is_rule(&record);
            if !is_header && record.as_slice() != END.trim_ascii() && !record.iter().all(is_blank) && !is_fence(&record)
            {
                match footer_count(&record) {
                    Some(count) if count == std::mem::take(&mut rows) => continue,
                    Some(count) => {
                        let cure = "check that the file is whole, and remove this line";
                        return Some(Err(anyhow!(
                            "line {number} looks like a footer, but does not follow {count} rows: {cure}"
                        )));
                    }
                    None => rows += 1,
                }
                total_line =
                    (seen > header.skip + 1 && header.names.len() > 1 && is_total(&record[0])).then_some(number);
                return Some(header.line(plan, &record, number));
            }
        }
    }))
}
