//! The product as a new user meets it, through the real binary.

#[path = "../site/mod.rs"]
mod site;

mod bad_input;
mod docs;
mod story;
mod support;
