//! An artisan-style job queue. The supported interface is the `claimtag` binary; this library is its inside.

/// Makes a type an error, whose message is what the closure gives.
macro_rules! impl_error {
    ($type:ty, |$error:pat_param| $message:expr) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                let $error = self;
                write!(f, "{}", $message)
            }
        }

        impl std::error::Error for $type {}
    };
}

pub mod cli;
pub mod core;
mod web;
