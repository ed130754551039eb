//! SQLite's files: replaced, shared between users, and on a disk that is full or failing.

#[path = "../site/mod.rs"]
mod site;

mod disks;
mod functions;
mod replaced;
mod users;
