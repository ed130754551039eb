//! `dispatch --from`. `cargo test` shares its checks.
#![no_main]

#[path = "../../checks/source.rs"]
mod checks;

use claimtag_fuzz::run;
use libfuzzer_sys::{Corpus, fuzz_target};

thread_local!(static SHOP: checks::Shop = checks::Shop::open());

fuzz_target!(|input: &[u8]| -> Corpus { run(input, |input| _ = SHOP.with(|shop| shop.check(input))) });
