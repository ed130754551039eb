//! Decisions, as pure functions of a job, its outcome and the time. Stores carry them out.

mod batch;
mod limit;
mod retry;

pub use batch::{BatchState, BatchStep, Callback};
pub use limit::Limit;
pub use retry::{Decision, Defaults, Outcome, Settings};

/// The class that starts an error. Laravel's own are used where it has one, so that tools that read `failed_jobs` work.
pub mod exception {
    pub const MAX_ATTEMPTS: &str = r"Illuminate\Queue\MaxAttemptsExceededException";
    pub const TIMEOUT: &str = r"Illuminate\Queue\TimeoutExceededException";
    pub const MODEL_NOT_FOUND: &str = r"Illuminate\Database\Eloquent\ModelNotFoundException";
    pub const HANDLER: &str = r"Claimtag\HandlerException";
    pub const PAYLOAD: &str = r"Claimtag\InvalidPayloadException";
    pub const REDEEM: &str = r"Claimtag\RedeemException";
    pub const CHANGED: &str = r"Claimtag\ModelChangedException";
    pub const CANCELLED: &str = r"Claimtag\JobCancelledException";

    /// The class and the message on an error's first line.
    pub fn split(error: &str) -> (&str, &str) {
        let line = error.lines().next().unwrap_or_default();
        line.split_once(": ").filter(|(class, _)| !class.contains(' ')).unwrap_or(("", line))
    }
}
