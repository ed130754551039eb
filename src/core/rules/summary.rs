//! Finds the line of a handler's stderr that says what went wrong. Runtimes print theirs above a trace or a footer.

const LONGEST: usize = 300;
/// A Python message may run over several lines. A trace with more below it was only logged.
const MOST_MESSAGE_LINES: usize = 20;

/// The error's own line, or else the last one.
pub fn summary(stderr: &str) -> Option<&str> {
    let lines: Vec<_> = stderr.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    let line = node(&lines).or_else(|| php(&lines)).or_else(|| above_frames(&lines)).or_else(|| python(&lines));
    let line = line.or(lines.last().copied())?.trim_start();
    Some(&line[..line.floor_char_boundary(LONGEST)])
}

fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

/// An uncaught error comes below a caret that points into the source, and Node's version ends the report.
fn node<'s>(lines: &[&'s str]) -> Option<&'s str> {
    let (_, report) = lines.split_last().filter(|(last, _)| last.starts_with("Node.js v"))?;
    let caret = report.iter().rposition(|line| line.trim_start().bytes().all(|byte| byte == b'^'));
    caret.and_then(|caret| report.get(caret + 1).copied()).or_else(|| above_frames(report)).or(report.last().copied())
}

/// The frames of a logged JavaScript or Java error, perhaps followed by its properties in braces.
fn above_frames<'s>(lines: &[&'s str]) -> Option<&'s str> {
    let start = lines.iter().rposition(|line| !is_indented(line) && *line != "}")?;
    lines.get(start + 1)?.trim_start().starts_with("at ").then_some(lines[start])
}

/// Causes come first, so the exception that was thrown is the last.
fn php<'s>(lines: &[&'s str]) -> Option<&'s str> {
    lines.last().filter(|last| last.starts_with("  thrown in "))?;
    lines.iter().rev().find_map(|line| line.strip_prefix("Next ").or_else(|| Some(line.split_once(" Uncaught ")?.1)))
}

fn python<'s>(lines: &[&'s str]) -> Option<&'s str> {
    let is_heading =
        |line: &&str| line.starts_with("Traceback (most") || line.starts_with("  + Exception Group Traceback");
    let (heading, trace) = lines[lines.iter().rposition(is_heading)?..].split_first()?;
    if is_indented(heading) {
        return trace.iter().filter_map(|line| line.strip_prefix("  | ")).find(|line| !is_indented(line));
    }
    let start = trace.iter().position(|line| !is_indented(line))?;
    (trace.len() - start <= MOST_MESSAGE_LINES).then_some(trace[start])
}
