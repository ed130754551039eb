//! Results go to stdout and remarks to stderr, in artisan's manner. Text from data is escaped before either.

use super::exit::Exit;
use super::global::Global;
use super::relay::Stream;
use anyhow::Result;
use console::{Style, style};
use serde::Serialize;
use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Duration;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format::Writer};
use tracing_subscriber::registry::LookupSpan;

pub struct Console {
    pub json: bool,
    pub quiet: bool,
    pub verbose: bool,
    pub is_terminal: bool,
    pub has_colour: bool,
    /// Of a line of dots, as artisan has it.
    pub width: usize,
    may_ask: bool,
    out: BufWriter<Stdout>,
    /// How many items of a JSON list have been written.
    items: usize,
}

/// Without the line buffering of `std`'s, which would cost a second write for each of ours.
#[derive(Clone, Copy)]
enum Stdout {
    /// Nothing has been changed, so printing is the command's work, and a failure to is the command's.
    Result,
    /// It only tells of changes, which stand whether or not it can be written.
    Report,
    Lost,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Result => Stream::Out.write(bytes),
            Self::Report => Ok(Stream::Out.write(bytes).unwrap_or_else(|error| {
                if error.kind() != io::ErrorKind::BrokenPipe {
                    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(300)]);
                    tracing::warn!("the change is made, but stdout cannot be written ({error}): {}", start.trim());
                }
                *self = Self::Lost;
                bytes.len()
            })),
            Self::Lost => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl Console {
    pub(super) fn new(global: &Global) -> Self {
        let wants_colour = !global.no_ansi
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let (is_terminal, has_terminal_stderr) = (io::stdout().is_terminal(), io::stderr().is_terminal());
        let has_colour = wants_colour && is_terminal && !global.json;
        console::set_colors_enabled(has_colour);
        console::set_colors_enabled_stderr(wants_colour && has_terminal_stderr);
        let level = match (global.quiet, global.verbose) {
            (true, _) => Level::WARN,
            (_, 0) => Level::INFO,
            _ => Level::DEBUG,
        };
        tracing_subscriber::fmt()
            .log_internal_errors(false)
            .with_writer(|| Stream::Err)
            .with_max_level(level)
            .event_format(Remark)
            .init();
        let size = is_terminal.then(|| console::Term::stdout().size_checked()).flatten();
        let columns = size.map_or(80, |(_, columns)| columns.into());
        Self {
            json: global.json,
            quiet: global.quiet,
            verbose: global.verbose > 0,
            is_terminal,
            has_colour,
            width: usize::clamp(columns, 40, 150) - 2,
            may_ask: !global.no_interaction && io::stdin().is_terminal() && has_terminal_stderr,
            out: BufWriter::with_capacity(64 << 10, Stdout::Result),
            items: 0,
        }
    }

    /// To be called when a command has changed something, or has checked its arguments and sets about a change that
    /// can fail halfway. Exit 2 means that nothing changed, so from here on there is none: a report that cannot be
    /// printed costs a warning, and an error is exit 1.
    pub fn note_change(&mut self) {
        if let stdout @ Stdout::Result = self.out.get_mut() {
            *stdout = Stdout::Report;
        }
    }

    pub(super) fn finish(mut self, exit: Result<Exit>) -> Result<Exit> {
        match (self.flush(), exit) {
            (_, Err(error)) if !matches!(self.out.get_ref(), Stdout::Result) => {
                tracing::error!("{error:#}");
                Ok(Exit::Failure)
            }
            (Err(error), Ok(_)) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(anyhow::Error::new(error).context("cannot write to stdout"))
            }
            (_, exit) => exit,
        }
    }

    /// What a command changed: `json` under `--json`, else the sentence.
    pub fn outcome(&mut self, sentence: impl Display, json: &impl Serialize) -> Result<()> {
        self.note_change();
        self.summary(sentence, json)
    }

    /// The same for what it found.
    pub fn summary(&mut self, sentence: impl Display, json: &impl Serialize) -> Result<()> {
        if self.json { self.write_json(json) } else { self.info(sentence) }
    }

    pub fn info(&mut self, sentence: impl Display) -> Result<()> {
        if !self.quiet && !self.json {
            writeln!(self, "\n  {} {}\n", style(" INFO ").white().on_blue(), clean(&sentence.to_string()))?;
        }
        Ok(())
    }

    pub fn write_json(&mut self, value: &impl Serialize) -> Result<()> {
        self.write_escaped_json(value)?;
        Ok(writeln!(self)?)
    }

    /// JSON leaves some control characters raw, which a terminal would obey.
    fn write_escaped_json(&mut self, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value)?;
        Ok(self.write_all(escape(&json, |letter| format!("\\u{:04x}", letter as u32)).as_bytes())?)
    }

    /// One item of a JSON list, which `close_list` closes. A list of a million takes no memory.
    pub fn json_item(&mut self, value: &impl Serialize) -> Result<()> {
        self.write_all(if self.items == 0 { b"[" } else { b"," })?;
        self.items += 1;
        self.write_escaped_json(value)
    }

    pub fn close_list(&mut self) -> Result<()> {
        let end: &[u8] = if std::mem::take(&mut self.items) == 0 { b"[]" } else { b"]" };
        Ok(self.write_all(end)?)
    }

    /// Ends a listing of `count` things, saying `if_none` if there were none.
    pub fn end_listing(&mut self, count: u64, if_none: &str) -> Result<Exit> {
        if self.json {
            self.close_list()?;
            writeln!(self)?;
        } else if count == 0 {
            self.info(if_none)?;
        }
        Ok(Exit::Success)
    }

    /// `left ....... right`
    pub fn detail(&mut self, left: &str, right: impl Display) -> Result<()> {
        let (left, right) = (clean(left), right.to_string());
        let taken = 4 + console::measure_text_width(&left) + console::measure_text_width(&right);
        let dots = self.width.saturating_sub(taken).max(1);
        Ok(writeln!(self, "  {left} {} {right}", style(".".repeat(dots)).dim())?)
    }

    /// Each line of `text`, indented.
    pub fn block(&mut self, indent: usize, text: &str, style: &Style) -> Result<()> {
        Ok(text.lines().try_for_each(|line| writeln!(self, "{:indent$}{}", "", style.apply_to(clean(line))))?)
    }

    /// Asks before a command destroys many jobs, where there is someone to ask. `count` is called only then.
    pub fn confirm(&mut self, force: bool, what: &str, count: impl FnOnce() -> Result<u64>) -> Result<bool> {
        let count = if self.may_ask && !force { count()? } else { 0 };
        if count < 2 {
            return Ok(true);
        }
        eprint!("  Delete {count} {what}? This cannot be undone. [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agrees = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        if !agrees {
            tracing::warn!("nothing was deleted");
        }
        Ok(agrees)
    }
}

/// Controls, and the marks that reorder text.
fn is_unsafe(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 16);
    text.chars()
        .for_each(|letter| if is_unsafe(letter) { escaped.push_str(&spell(letter)) } else { escaped.push(letter) });
    escaped.into()
}

/// Text that cannot steer a terminal.
pub fn clean(text: &str) -> Cow<'_, str> {
    escape(text, |letter| letter.escape_default().collect())
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Artisan's run time: `7.97ms`, `1s`, `1m 5s`.
pub fn push_run_time(line: &mut String, took: Duration) {
    let hundredths = (took.as_nanos() / 10_000) as u64;
    if hundredths >= 100_000 {
        return line.push_str(&crate::core::clock::span(took.as_secs() as i64));
    }
    line.push_str(&format!("{}.{:02}ms", hundredths / 100, hundredths % 100));
}

struct Remark;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Remark {
    fn format_event(&self, _: &FmtContext<S, N>, mut writer: Writer, event: &Event) -> fmt::Result {
        let mut text = String::new();
        event.record(&mut |_: &tracing::field::Field, value: &dyn fmt::Debug| text = format!("{value:?}"));
        let label = match *event.metadata().level() {
            Level::ERROR => style(" ERROR ").white().on_red(),
            Level::WARN => style(" WARN ").black().on_yellow(),
            _ => style(" INFO ").white().on_blue(),
        };
        writeln!(writer, "  {} {}", label.for_stderr(), clean(&text))
    }
}
