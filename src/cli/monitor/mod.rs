//! `queue:monitor`.

mod checked;
mod prometheus;
mod webhook;

use super::{Console, Exit};
use crate::core::clock::{self, parse_duration};
use crate::core::db::Access;
use crate::core::manage::{self, QueueReport};
use crate::core::project::Project;
use crate::core::store::Store;
use anyhow::Result;
use checked::Checked;
use clap::Args;
use console::style;
use std::io::Write;
use std::time::Duration;
use webhook::Webhook;

/// Show how long jobs are waiting, and alert past a limit
#[derive(Args)]
#[command(
    after_help = "Examples:\n  claimtag queue:monitor default,redis:emails --max-wait 5m\n  claimtag queue:monitor --prometheus"
)]
pub struct Monitor {
    /// Each a QUEUE or CONNECTION:QUEUE [default: all]
    #[arg(value_delimiter = ',')]
    queues: Vec<String>,
    /// Alert when a ready job has waited longer than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_wait: Option<Duration>,
    /// Alert when a queue holds this many jobs; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max: u64,
    /// Post alerts here, in the form that Slack takes
    #[arg(long, value_name = "URL", env = "CLAIMTAG_WEBHOOK", hide_env_values = true)]
    webhook: Option<String>,
    /// Give up on the webhook after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "10")]
    webhook_timeout: Duration,
    /// Print metrics for Prometheus
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

impl Monitor {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let url = self.webhook.as_deref().filter(|url| !url.is_empty());
        let webhook = url.map(|url| Webhook::new(url, self.webhook_timeout, project)).transpose()?;
        let post = |lines: &[String]| webhook.as_ref().map_or(Ok(()), |webhook| webhook.post(lines));
        // Silence would pass for good news.
        let reports = self.reports(project).inspect_err(|error| {
            if let Err(undelivered) = post(&[format!("the queues cannot be checked: {error:#}")]) {
                tracing::error!("{undelivered:#}");
            }
        })?;
        let queues: Vec<_> = reports.into_iter().map(|report| self.check(report)).collect();
        let alerts: Vec<_> = queues.iter().flat_map(Checked::alert_lines).collect();

        // A closed pipe must neither keep an alert from its webhook nor hide that it was not delivered.
        let written = self.write(&queues, out);
        if !alerts.is_empty() {
            post(&alerts)?;
        }
        written.map(|()| Exit::failure_if(!alerts.is_empty()))
    }

    fn reports(&self, project: &Project) -> Result<Vec<QueueReport>> {
        let mut wanted: Vec<(&str, Vec<&str>)> = Vec::new();
        let mut seen = foldhash::HashSet::default();
        for text in self.queues.iter().map(|text| text.trim()).filter(|text| !text.is_empty()) {
            let (connection, queue) = project.split_queue(text);
            let connection = connection.unwrap_or(project.default_connection());
            match wanted.last_mut() {
                _ if !seen.insert((connection, queue)) => {}
                Some((last, queues)) if *last == connection => queues.push(queue),
                _ => wanted.push((connection, vec![queue])),
            }
        }
        if wanted.is_empty() {
            wanted.extend(project.connection_names().into_iter().map(|connection| (connection, Vec::new())));
        }
        let mut reports = Vec::new();
        for (connection, queues) in wanted {
            let store = Store::open(project, Some(connection), Access::Read)?;
            reports.extend(manage::report_queues(project, &store, &queues)?);
        }
        Ok(reports)
    }

    fn check(&self, report: QueueReport) -> Checked {
        let mut alerts =
            Vec::from_iter(report.missing_table.iter().map(|table| format!("there is no `{table}` table to check")));
        if report.is_wait_unknown && self.max_wait.is_some() {
            alerts.push("its oldest job has no `createdAt`, so nobody can tell how long it has waited".into());
        }
        if let Some((wait, limit)) = report.wait_seconds.zip(self.max_wait.map(clock::whole_seconds))
            && wait > limit
        {
            alerts.push(format!("a job has waited {}, past the limit of {}", clock::span(wait), clock::span(limit)));
        }
        if self.max > 0 && report.size >= self.max {
            alerts.push(format!("its size is {}, and the limit is {}", report.size, self.max));
        }
        Checked { report, status: if alerts.is_empty() { "OK" } else { "ALERT" }, alerts }
    }

    fn write(&self, queues: &[Checked], out: &mut Console) -> Result<()> {
        if self.prometheus {
            prometheus::write(queues, out)?;
        } else if out.json {
            out.write_json(&queues)?;
        } else if out.quiet {
            queues.iter().filter(|queue| !queue.alerts.is_empty()).try_for_each(|queue| queue.write(out))?;
        } else {
            writeln!(out)?;
            out.detail("Queue name", style("Size / Status").dim())?;
            queues.iter().try_for_each(|queue| queue.write(out))?;
        }
        Ok(out.flush()?)
    }
}

impl Checked {
    fn alert_lines(&self) -> impl Iterator<Item = String> {
        let QueueReport { connection, queue, paused, .. } = &self.report;
        let state = if *paused { " (paused)" } else { "" };
        self.alerts.iter().map(move |alert| format!("[{connection}] {queue}{state}: {alert}"))
    }

    fn write(&self, out: &mut Console) -> Result<()> {
        let report = &self.report;
        let status = if self.alerts.is_empty() { style(self.status).green() } else { style(self.status).yellow() };
        let name = format!("[{}] {}{}", report.connection, report.queue, if report.paused { " (paused)" } else { "" });
        out.detail(&name, format!("[{}] {}", report.size, status.bold()))?;
        out.block(4, &self.alerts.join("\n"), &console::Style::new().yellow())?;
        let wait = match report.wait_seconds {
            _ if report.is_wait_unknown => "unknown".into(),
            wait => wait.map_or("N/A".into(), |wait| format!("{} ago", clock::span(wait))),
        };
        out.detail("Oldest pending job", style(wait).bold())?;
        out.detail("Pending jobs", report.pending)?;
        out.detail("Delayed jobs", report.delayed)?;
        out.detail("Reserved jobs", report.reserved)?;
        out.detail("Failed jobs", report.failed)?;
        out.detail("Throughput", format!("{} a minute", report.per_minute))?;
        out.detail("Time to drain", report.drain_seconds.map_or("unknown".into(), clock::span))?;
        Ok(writeln!(out)?)
    }
}
