//! Runs the real machine, turns, chores, rules and committer on simulated time and stores. One seed gives one run.
//!
//! `scenario` is where a run starts. `worker` and `commands` stand in for the code that does I/O, `stores` for the
//! databases, `faults` breaks them all, and `checks` holds them to the promises.

mod checks;
mod commands;
mod faults;
mod scenario;
mod scheduler;
mod stores;
mod worker;
mod workload;
mod world;

use std::ops::Range;

const MOST_FAILURES: usize = 30;

fn run_all(seeds: Range<u64>) {
    let fails = |seed: &u64| {
        let result = std::panic::catch_unwind(|| scenario::run(*seed, false));
        result.inspect_err(|_| eprintln!("`just simulate {seed}` replays this")).is_err()
    };
    let failed = Vec::from_iter(seeds.filter(fails).take(MOST_FAILURES));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn the_promises_hold_on_fixed_seeds() {
    run_all(0..1000);
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in 0..50 {
        assert_eq!(scenario::run(seed, false), scenario::run(seed, false), "seed {seed}");
    }
}

/// `CLAIMTAG_SEEDS` is a range such as `0..1000`, or one seed to trace.
#[test]
#[ignore = "for `just simulate`"]
fn chosen_seeds() {
    let seeds = std::env::var("CLAIMTAG_SEEDS").unwrap_or_else(|_| "1000..3000".into());
    let number = |text: &str| text.parse().expect("CLAIMTAG_SEEDS is a seed or a range of them");
    match seeds.split_once("..") {
        Some((first, end)) => run_all(number(first)..number(end)),
        None => drop(scenario::run(number(&seeds), true)),
    }
}
