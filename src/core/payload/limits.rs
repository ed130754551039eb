//! How large and how deep a payload may be.

use anyhow::{Result, ensure};

pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_DEPTH: usize = 512;

pub fn check_size(bytes: usize) -> Result<()> {
    let cure = "keep the data in a row or a file and pass its id";
    ensure!(bytes <= MAX_BYTES, "the payload is over the limit of 64 MiB: {cure}");
    Ok(())
}
