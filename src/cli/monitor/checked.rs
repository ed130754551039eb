//! A queue's report, with what its limits make of it.

use crate::core::manage::QueueReport;
use serde::Serialize;

#[derive(Serialize)]
pub struct Checked {
    #[serde(flatten)]
    pub report: QueueReport,
    pub status: &'static str,
    pub alerts: Vec<String>,
}
