//! Exit statuses.

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Exit {
    Success = 0,
    /// A job failed for good, a check found a problem, or a command stopped after it had begun to make changes.
    Failure = 1,
    /// Nothing was changed.
    Error = 2,
}

impl Exit {
    pub(super) fn failure_if(has_failed: bool) -> Self {
        if has_failed { Self::Failure } else { Self::Success }
    }
}
