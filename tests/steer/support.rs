//! Jobs that the tests share.

use crate::site::Site;
use claimtag::core::broker::Search;
use claimtag::core::db::Access;
use claimtag::core::rules::{Attempt, Outcome};
use claimtag::core::store::Store;
use serde_json::Value;
use std::sync::Arc;

/// `Step n=3` logs `3`, or fails while the file `bad-3` exists. `Note word=x` logs `x` and its batch's counts.
/// `Hold n=1` creates `held-1` and runs until the file `go` exists. `Ship order=1` logs the order's total.
pub fn add_jobs(site: &Site) -> &Site {
    let job = |name, script: &str, args: &str| site.job(name, &format!("run = '''{script}'''\n[args]\n{args}"));
    job("Step", r#"if [ -e bad-$ARG_N ]; then echo "no luck $ARG_N" >&2; exit 7; fi; echo $ARG_N >> log"#, "n = 'int'");
    job("Note", "echo $ARG_WORD $JOB_BATCH_TOTAL/$JOB_BATCH_PENDING/$JOB_BATCH_FAILED >> log", "word = 'string'");
    job("Hold", "touch held-$ARG_N; until [ -e go ]; do sleep 0.05; done; echo held $ARG_N >> log", "n = 'int'");
    job("Ship", "echo total $ARG_ORDER_TOTAL >> log", "order = { model = 'Order' }")
}

pub fn log(site: &Site) -> Vec<String> {
    site.read("log").lines().map(String::from).collect()
}

/// A CSV file `steps.csv` with `n` from 1 to `count`.
pub fn write_steps(site: &Site, count: usize) {
    site.write("steps.csv", (1..=count).fold("n\n".to_owned(), |text, n| format!("{text}{n}\n")));
}

pub fn remove(site: &Site, name: &str) {
    std::fs::remove_file(site.path(name)).unwrap();
}

pub fn list(site: &Site, command: &str) -> Vec<Value> {
    serde_json::from_value(site.ok(&format!("{command} --json")).json()).unwrap()
}

/// Removes every job as a stranger would, leaving its locks and its batch as they are.
pub fn delete_jobs_silently(site: &Site) {
    let (store, mut endings) = (Store::open(&site.project(), None, Access::Write).unwrap(), Vec::new());
    let mut pages = store.broker.pages(Search::default()).unwrap();
    while let Some(page) = pages.next().unwrap() {
        endings.extend(
            page.into_iter().map(|job| Arc::new(Attempt { job, ..Attempt::default() }).end(Outcome::Cleared, false, 0)),
        );
    }
    store.committer.end_waiting(&endings).unwrap();
}
