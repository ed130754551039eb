//! The bytes of a job: Laravel's envelope, the PHP command inside it, claim tags and encryption. No I/O.

mod cipher;
pub mod command;
mod data;
mod draft;
mod envelope;
pub mod php;
mod tag;
mod view;

pub use cipher::{KeyError, Keys};
pub use data::{Data, Fields, Name, Step};
pub use draft::{Draft, renew_retry_until};
pub use envelope::{Body, Contents, Context, Envelope, Extras, Lock, Options};
pub use tag::{Ids, Key, Tag};
pub use view::view;

use anyhow::{Result, ensure};

pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_DEPTH: usize = 512;

pub fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_BYTES,
        "the payload is over the limit of 64 MiB: keep the data in a row or a file and pass its id"
    );
    Ok(())
}

/// A class without its namespace.
pub fn base_name(class: &str) -> &str {
    class.rsplit('\\').next().unwrap_or(class)
}
