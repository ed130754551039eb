//! PHP's `serialize()` format. Reading and then writing gives the same bytes.

pub(super) mod packed;
mod read;
mod value;
mod write;

pub use read::{ReadError, read, read_packing};
pub use value::{ArrayKey, Bytes, Object, Value, Visibility};
