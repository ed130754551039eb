//! The errors that a caller must tell apart.

use std::fmt;

/// The database is busy, full or out of reach. Waiting may cure it, and no job is to blame.
#[derive(Debug)]
pub struct Transient(pub String);

/// As transient, but the connection was lost with a request on its way, which may have taken effect.
#[derive(Debug)]
pub struct Unanswered(pub String);

/// A statement ran past its time limit, or was cancelled.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Transient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the statement ran past its time limit")
    }
}

impl std::error::Error for Transient {}
impl std::error::Error for Unanswered {}
impl std::error::Error for Interrupted {}

pub fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<Transient>() || error.is::<Unanswered>()
}
