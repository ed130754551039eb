//! The class that starts an error. Laravel's own are used where it has one, so that tools that read `failed_jobs` work.

pub use super::summary::summary;

pub const MAX_ATTEMPTS: &str = r"Illuminate\Queue\MaxAttemptsExceededException";
pub const TIMEOUT: &str = r"Illuminate\Queue\TimeoutExceededException";
pub const MODEL_NOT_FOUND: &str = r"Illuminate\Database\Eloquent\ModelNotFoundException";
pub const HANDLER: &str = r"Claimtag\HandlerException";
pub const PAYLOAD: &str = r"Claimtag\InvalidPayloadException";
pub const REDEEM: &str = r"Claimtag\RedeemException";
pub const CHANGED: &str = r"Claimtag\ModelChangedException";
pub const CANCELLED: &str = r"Claimtag\JobCancelledException";
pub const UNRECORDED: &str = r"Claimtag\UnrecordedEndException";

pub fn cancelled(how: &str) -> String {
    format!("{CANCELLED}: {how}")
}

pub fn cancelled_with_batch() -> String {
    cancelled("The job was cancelled with its batch before it ran.")
}

/// The last lines of the stderr that is kept below an error.
pub fn stderr_tail(error: &str, lines: usize) -> &str {
    let stderr =
        error.split_once("\n\nstderr").and_then(|(_, rest)| rest.split_once('\n')).map_or("", |(_, stderr)| stderr);
    stderr.rmatch_indices('\n').nth(lines - 1).map_or(stderr, |(at, _)| &stderr[at + 1..])
}

pub fn exit_status(error: &str) -> Option<u8> {
    split(error).1.strip_prefix("the handler exited with status ")?.split([':', ' ']).next()?.parse().ok()
}

/// The class and the message on an error's first line.
pub fn split(error: &str) -> (&str, &str) {
    let line = error.lines().next().unwrap_or_default();
    line.split_once(": ").filter(|(class, _)| !class.contains(' ')).unwrap_or(("", line))
}
