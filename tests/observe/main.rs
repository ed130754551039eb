//! `queue:monitor`, `queue:history` and `queue:dashboard`.

mod browser;
mod dashboard;
mod history;
mod monitor;
mod refusals;
#[path = "../site/mod.rs"]
mod site;
mod support;
mod survival;
mod webdriver;
mod webhook;
