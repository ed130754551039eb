//! The bytes of a job: Laravel's envelope, the PHP command inside it, claim tags and encryption. No I/O.

mod cipher;
pub mod command;
mod data;
mod draft;
mod envelope;
mod json;
mod limits;
pub mod php;
mod tag;
mod view;

pub use cipher::{KeyError, Keys};
pub use data::{Data, Fields, Step};
pub use draft::{Draft, renew_retry_until};
pub use envelope::{Body, Contents, Context, Envelope, Extras, Lock, Options};
pub use limits::{MAX_BYTES, MAX_DEPTH, check_size};
pub use tag::{Ids, Key, Name, Tag, Witness, base_name};
pub use view::view;
