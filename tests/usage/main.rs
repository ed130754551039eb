//! The product as a new user meets it, through the real binary.

#[path = "../site/mod.rs"]
mod site;

mod bad_input;
mod completions;
mod docs;
mod encryption;
mod help;
mod identity;
mod imports;
mod inspector;
mod make_job;
mod redeeming;
mod reference;
mod relations;
mod run;
mod sources;
mod stored;
mod story;
mod support;
mod templates;
mod values;
