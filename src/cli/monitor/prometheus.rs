//! Prometheus's text format.

use super::checked::Checked;
use crate::cli::console::clean;
use std::io::{Result, Write};

type Reading = fn(&Checked) -> Option<f64>;

#[rustfmt::skip]
const GAUGES: [(&str, &str, Reading); 10] = [
    ("wait_seconds", "How long the oldest ready job has waited.", |it| Some(it.report.wait_seconds.unwrap_or(0) as f64)),
    ("ready_jobs", "Jobs that a worker could take now.", |it| Some(it.report.pending as f64)),
    ("delayed_jobs", "Jobs whose time has not come.", |it| Some(it.report.delayed as f64)),
    ("running_jobs", "Jobs that a worker has reserved.", |it| Some(it.report.reserved as f64)),
    ("failed_jobs", "Jobs that failed for good and are still on record.", |it| Some(it.report.failed as f64)),
    ("finished_jobs_per_second", "Throughput in the last five minutes.", |it| Some(it.report.per_minute / 60.0)),
    ("drain_seconds", "Time to finish the ready and running jobs, if known.", |it| Some(it.report.drain_seconds? as f64)),
    ("workers", "Live claimtag workers.", |it| Some(it.report.workers as f64)),
    ("paused", "Whether the queue is paused.", |it| Some(it.report.paused.into())),
    ("alert", "Whether the queue is past --max-wait or --max.", |it| Some((!it.alerts.is_empty()).into())),
];

pub fn write(queues: &[Checked], out: &mut impl Write) -> Result<()> {
    for (name, help, read) in GAUGES {
        writeln!(out, "# HELP claimtag_queue_{name} {help}\n# TYPE claimtag_queue_{name} gauge")?;
        for (report, value) in queues.iter().filter_map(|queue| Some((&queue.report, read(queue)?))) {
            let (connection, queue) = (label(&report.connection), label(&report.queue));
            writeln!(out, "claimtag_queue_{name}{{connection=\"{connection}\",queue=\"{queue}\"}} {value}")?;
        }
    }
    Ok(())
}

/// The format has an escape for a newline, but for no other control character.
fn label(text: &str) -> String {
    let lines: Vec<_> = text.split('\n').map(|line| clean(line).replace('\\', r"\\").replace('"', "\\\"")).collect();
    lines.join(r"\n")
}
