//! Small inputs that ask for a lot of memory or stack.

use crate::site::{Ran, Site};
use claimtag::core::payload::{MAX_BYTES, MAX_DEPTH};

fn command(value: &str) -> String {
    format!("O:3:\"Job\":1:{{s:5:\"value\";{value}}}")
}

/// So many arrays inside each other.
fn nested(depth: usize) -> String {
    format!("{}N;{}", "a:1:{i:0;".repeat(depth), "}".repeat(depth))
}

fn inspect(payload: &str) -> Ran {
    Site::new("sqlite").pipe("payload:inspect - --json", payload)
}

#[test]
fn a_length_of_gigabytes_is_refused() {
    for value in ["s:4000000000:\"x\";", "a:4000000000:{}", "O:1:\"A\":4000000000:{}", "C:1:\"A\":4000000000:{}"] {
        inspect(&command(value)).exits(2).says(&["4000000000 runs past the end", "at byte"]);
    }
    inspect(&command("s:99999999999999999999:\"\";")).exits(2).says(&["beyond 64 bits"]);
}

#[test]
fn nesting_past_the_limit_is_refused() {
    for depth in [MAX_DEPTH, 200_000] {
        inspect(&command(&nested(depth))).exits(2).says(&["limit of 512", "at byte"]);
    }
    inspect(&format!("{{\"job\":\"Job\",\"data\":{}", "[".repeat(200_000))).exits(2).says(&["512"]);
}

#[test]
fn nesting_at_the_limit_is_inspected_and_run() {
    let (site, command) = (Site::new("sqlite"), command(&nested(MAX_DEPTH - 1)));
    let brackets = format!("{}null", "[".repeat(MAX_DEPTH - 1));
    inspect(&command).exits(0).says(&[&brackets]);
    site.pipe("payload:inspect - -v", &command).exits(0).says(&["null"]);
    site.job("Job", "class = 'Job'\nrun = 'cat'").dispatch("Job");
    let replace = "update jobs set payload = json_set(payload, '$.data.command', ?)";
    site.sqlite().execute(replace, [&command]).unwrap();
    site.ok("queue:work --once").says(&[&brackets]);
}

#[test]
fn back_references_that_multiply_are_refused() {
    // Each array holds the one before it twice. The first is the third value of the command.
    let doubling: String = (1..60).map(|n| format!("i:{n};a:2:{{i:0;R:{0};i:1;R:{0};}}", n + 2)).collect();
    inspect(&command(&format!("a:60:{{i:0;a:0:{{}}{doubling}}}"))).exits(2).says(&["back-references multiply"]);
}

#[test]
fn a_back_reference_that_loops_is_marked() {
    assert_eq!(inspect(&command("r:1;")).exits(0).json()["args"]["value"], serde_json::json!({"@ref": []}));
}

#[test]
fn a_payload_past_the_size_limit_is_refused() {
    inspect(&"x".repeat(MAX_BYTES + 1)).exits(2).says(&["64 MiB"]);
}
