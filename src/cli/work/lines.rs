//! The worker's lines, laid out as artisan's. A closed stdout never stops a job.

use crate::cli::console::{Console, clean, push_run_time};
use crate::cli::relay::{self, Stream};
use crate::core::clock::{self, Seconds};
use crate::core::handler::{Channel, Remarks};
use crate::core::payload::Name;
use crate::core::rules::{Attempt, Decision, Report, exception};
use crate::core::worker::{Backlog, Observer};
use console::{Color, Style, style};
use serde::Serialize;
use std::fmt::Write as _;
use std::io::Write;
use std::time::Duration;

const DOTS: &str = "......................................................................................................................................................";
/// Of a failure's stderr, under `-q`, where the handler's own output is not shown.
const QUIET_TAIL: usize = 10;

pub struct Lines<'c> {
    out: &'c mut Console,
    connection: String,
    second: (Seconds, String),
    line: String,
    time: String,
}

/// Artisan's keys, in its order, and then ours.
#[derive(Default, Serialize)]
struct Record<'r> {
    level: &'r str,
    id: i64,
    uuid: &'r str,
    connection: &'r str,
    queue: &'r str,
    job: &'r str,
    status: &'r str,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'r str>,
    attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    exception: Option<&'r str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'r str>,
    timestamp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

impl<'c> Lines<'c> {
    pub fn new(out: &'c mut Console, connection: &str) -> Self {
        Self {
            out,
            connection: connection.into(),
            second: (0, String::new()),
            line: String::new(),
            time: String::new(),
        }
    }

    fn begin_line(&mut self) {
        let now = clock::now();
        if self.second.0 != now {
            self.second = (now, format!("  {} ", style(clock::local_datetime(now)).dim()));
        }
        self.line.clone_from(&self.second.1);
    }

    fn status(&mut self, attempt: &Attempt, took: Option<Duration>, word: &str, colour: Color) {
        self.begin_line();
        let start = self.line.len();
        self.line.push_str(&clean(&attempt.name));
        if self.out.verbose {
            let _ = write!(self.line, " {} {} {}", attempt.job.id, clean(&self.connection), clean(&attempt.job.queue));
        }
        self.time.clear();
        if let Some(took) = took {
            self.time.push(' ');
            push_run_time(&mut self.time, took);
        }
        let name = &self.line[start..];
        let taken = "  2026-07-04 15:50:05   ".len()
            + if name.is_ascii() { name.len() } else { console::measure_text_width(name) }
            + self.time.len()
            + word.len();
        let dots = &DOTS[..(self.out.width + usize::from(self.out.verbose)).saturating_sub(taken).clamp(1, DOTS.len())];
        if self.out.has_colour {
            let _ = writeln!(
                self.line,
                " {}{} {}",
                style(dots).dim(),
                style(&self.time).dim(),
                style(word).fg(colour).bold()
            );
        } else {
            self.line.extend([" ", dots, &self.time, " ", word, "\n"]);
        }
        let _ = self.out.write_all(self.line.as_bytes());
    }

    fn notes(&mut self, notes: &[String]) {
        for note in notes {
            let _ = self.out.block(4, note, &Style::new().dim());
        }
    }

    fn record(&mut self, attempt: &Attempt, record: Record) {
        let (id, attempts, timestamp) = (attempt.job.id, attempt.job.attempts, clock::timestamp_now());
        let _ = self.out.write_json(&Record {
            id,
            uuid: &attempt.uuid,
            connection: &self.connection,
            queue: &attempt.job.queue,
            job: &attempt.name,
            attempts,
            timestamp,
            ..record
        });
    }
}

/// What Laravel leaves silent.
fn explain(attempt: &Attempt, decision: Option<&Decision>) -> Option<String> {
    let when = |after: &Seconds| if *after > 0 { format!("in {}", clock::span(*after)) } else { "at once".into() };
    let headline = |error| match exception::split(error) {
        (class, message) if class.is_empty() || class.starts_with("Claimtag") => message.to_owned(),
        (class, message) => format!("{}: {message}", crate::core::payload::base_name(class)),
    };
    Some(match decision {
        None => "its reservation was lost, so this worker changed nothing".into(),
        Some(Decision::Done | Decision::Cleared) => return None,
        Some(Decision::Discard(why)) => format!("discarded: {why}"),
        Some(Decision::Fail(error)) => headline(error),
        Some(Decision::Retry { after, error }) => {
            let limit =
                Some(attempt.settings.tries).filter(|tries| *tries > 0 && attempt.settings.retry_until.is_none());
            let cause = error.as_ref().map(|error| headline(error) + "; ").unwrap_or_default();
            format!(
                "{cause}attempt {}{} {}",
                attempt.job.attempts + 1,
                limit.map(|tries| format!(" of {tries}")).unwrap_or_default(),
                when(after)
            )
        }
        Some(Decision::Release { after }) => format!("again {}, at no cost in tries", when(after)),
        Some(Decision::PutBack { why, .. }) => format!("put back at no cost in tries: {why}"),
    })
}

impl Observer for Lines<'_> {
    fn began(&mut self, queues: &[Name]) {
        if self.out.is_terminal && self.connection != "sync" {
            let _ = self.out.info(format!(
                "Processing jobs from the [{}] {}.",
                queues.join(","),
                if queues.len() == 1 { "queue" } else { "queues" }
            ));
        }
    }

    fn started(&mut self, attempt: &Attempt, remarks: &Remarks) {
        if self.out.quiet {
            return;
        }
        let query = |query: &crate::core::model::Query| {
            let shown: Vec<_> = query.bindings.iter().take(10).map(|value| value.to_json()).collect();
            format!(
                "{} [{}{}]",
                query.sql.replace('\n', " "),
                shown.join(", "),
                if query.bindings.len() > shown.len() { ", ..." } else { "" }
            )
        };
        let notes: Vec<_> = remarks.queries.iter().map(query).chain(remarks.notes.iter().cloned()).collect();
        if self.out.json {
            return self.record(attempt, Record { level: "info", status: "starting", notes, ..Record::default() });
        }
        self.status(attempt, None, "RUNNING", Color::Yellow);
        self.notes(&notes);
    }

    fn output(&mut self, channel: Channel, lines: &[u8]) {
        if self.out.quiet {
            return;
        }
        if channel == Channel::Stdout && !self.out.json {
            let _ = self.out.write_all(lines);
        } else {
            let _ = self.out.flush();
            let _ = Stream::Err.write_all(lines);
        }
    }

    fn ended(&mut self, report: &Report, remarks: &Remarks) {
        let (attempt, decision, took) = (&*report.attempt, report.decision.as_ref(), report.took);
        self.out.note_change();
        let (word, colour, level, status, result, error) = match decision {
            Some(Decision::Done | Decision::Discard(_)) => ("DONE", Color::Green, "info", "success", "deleted", None),
            Some(Decision::Fail(error)) => ("FAIL", Color::Red, "warning", "failed", "deleted", Some(error)),
            Some(Decision::Retry { error: Some(error), .. }) => {
                ("FAIL", Color::Red, "warning", "released_after_exception", "released", Some(error))
            }
            Some(_) => ("RELEASED", Color::Yellow, "info", "success", "released", None),
            None => ("LOST", Color::Red, "warning", "lost", "none", None),
        };
        if self.out.quiet && level == "info" {
            return;
        }
        if let Some(output) = remarks.output.as_ref().filter(|output| !output.is_empty()) {
            self.output(Channel::Stdout, format!("{}\n", output.trim_end_matches('\n')).as_bytes());
        }
        let notes: Vec<_> = remarks.notes.iter().cloned().chain(explain(attempt, decision)).collect();
        if self.out.json {
            let (exception, message) = error.map(|error| exception::split(error)).unzip();
            let duration = Some(took.as_micros() as f64 / 1e6);
            return self.record(
                attempt,
                Record {
                    level,
                    status,
                    result: Some(result),
                    exception,
                    message,
                    duration,
                    notes,
                    ..Record::default()
                },
            );
        }
        self.status(attempt, Some(took), word, colour);
        self.notes(&notes);
        if let Some(error) = error.filter(|_| self.out.quiet) {
            self.notes(&[exception::stderr_tail(error, QUIET_TAIL).into()]);
        }
    }

    fn paused(&mut self, queue: &str, is_paused: bool) {
        let (level, status) = if is_paused { ("warning", "paused") } else { ("info", "resumed") };
        if self.out.json {
            let _ = self.out.write_json(&serde_json::json!({"level": level, "queue": queue, "status": status, "timestamp": clock::timestamp_now()}));
        } else if !self.out.quiet {
            self.begin_line();
            let _ = writeln!(
                self.out,
                "{}Queue {} {}",
                self.line,
                clean(queue),
                style(status.to_uppercase()).yellow().bold()
            );
        }
    }

    fn flush(&mut self) -> Backlog {
        let _ = self.out.flush();
        relay::backlog()
    }
}
