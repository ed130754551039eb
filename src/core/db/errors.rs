//! The errors that a caller must tell apart.

/// The database is busy, full or out of reach. Waiting may cure it, and no job is to blame.
#[derive(Debug)]
pub struct Transient(pub String);

/// As transient, but the connection was lost with a request on its way, which may have taken effect.
#[derive(Debug)]
pub struct Unanswered(pub String);

/// A statement ran past its time limit, or was cancelled.
#[derive(Debug)]
pub struct Interrupted;

impl_error!(Transient, |error| error.0);
impl_error!(Unanswered, |error| error.0);
impl_error!(Interrupted, |_| "the statement ran past its time limit");

pub fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<Transient>() || error.is::<Unanswered>()
}
