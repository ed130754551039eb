//! The PHP format. `cargo test` shares its checks.
#![no_main]

#[path = "../../checks/php.rs"]
mod checks;

use claimtag_fuzz::run;
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|input: &[u8]| -> Corpus { run(input, |input| _ = checks::check(input)) });
