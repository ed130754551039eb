//! The figures of `queue:monitor`, its alerts and its metrics.

use crate::support::*;
use claimtag::core::broker::Depth;
use claimtag::core::db::Access;
use claimtag::core::store::Store;
use serde_json::{Value, json};
use std::process::Command;

on_stores!(counts_each_state, counts_a_long_queue, alerts_past_either_limit, throughput_gives_the_time_to_drain);

fn counts(queue: &Value) -> [u64; 5] {
    ["size", "pending", "delayed", "reserved", "failed"].map(|key| queue[key].as_u64().unwrap())
}

fn hold_one_job(site: &Site) -> Daemon {
    site.job("Hold", "run = 'echo holding; sleep 600'\ntimeout = 0").dispatch("Hold");
    let worker = site.start("queue:work --once");
    worker.prints("holding", 1);
    worker
}

fn counts_each_state(site: &Site) {
    site.with_job_files().dispatch("Charge order=1");
    site.run("queue:work --once").exits(1);
    let _worker = hold_one_job(site);
    site.push("default", 1, 600).push("default", 1, 5).push("default", 1, -3600).push("emails", 1, 7200);

    let queues = site.list("queue:monitor default,database:emails,idle,default");
    assert_eq!(field(&queues, "queue"), ["default", "emails", "idle"]);
    assert_eq!(queues.iter().map(counts).collect::<Vec<_>>(), [[4, 2, 1, 1, 1], [1, 1, 0, 0, 0], [0; 5]]);
    assert!((600..3600).contains(&queues[0]["wait_seconds"].as_i64().unwrap()));
    assert_eq!((&queues[2]["oldest_pending"], &queues[2]["status"]), (&Value::Null, &json!("OK")));
    assert_eq!(field(&site.list("queue:monitor"), "queue"), ["emails", "default"], "the longest wait comes first");
    site.ok("queue:monitor default").says(&["[database] default ...", "[4] OK", "Oldest pending job", " 10m"]);
}

fn counts_a_long_queue(site: &Site) {
    let _worker = hold_one_job(site);
    site.push("default", 300, -3600).push("default", 1, 900).push("default", 6000, 60);
    for _before_and_after_migrate in 0..2 {
        let queue = &site.list("queue:monitor default --max 0")[0];
        assert_eq!(counts(queue), [6302, 6001, 300, 1, 0]);
        assert!((900..3600).contains(&queue["wait_seconds"].as_i64().unwrap()));
        let store = Store::open(&site.project(), None, Access::Read).unwrap();
        assert_eq!(
            store.broker.count("default", Depth::Front).unwrap().oldest_ready_since,
            queue["oldest_pending"].as_i64()
        );
        assert_eq!(store.broker.count("idle", Depth::Front).unwrap().oldest_ready_since, None);
        site.ok("migrate");
    }
    assert_eq!(site.waiting().len(), 6302, "a listing crosses its pages");
}

fn alerts_past_either_limit(site: &Site) {
    site.push("default", 2, 600).push("later", 1, -3600);
    assert_eq!(site.ok("queue:monitor --max-wait 1h --max 3 -q").stdout, "");
    site.run("queue:monitor --max-wait 5m").exits(1).says(&["[2] ALERT", "past the limit of 5m", "[1] OK"]);
    site.run("queue:monitor --max 2").exits(1).says(&["its size is 2, and the limit is 2"]);
    site.ok("queue:monitor later --max-wait 0");
}

fn throughput_gives_the_time_to_drain(site: &Site) {
    site.with_job_files().dispatch("Ship --each order");
    site.ok("queue:work --drain");
    site.dispatch("Ship order=1");
    let queue = || site.list("queue:monitor default").remove(0);
    assert!(queue()["per_minute"].as_f64().unwrap() > 0.0);
    assert_eq!(queue()["drain_seconds"], Value::Null, "nobody is working");
    site.ok("queue:work --once");
    let _worker = hold_one_job(site);
    assert!(queue()["drain_seconds"].as_i64().unwrap() > 0);
    site.ok("queue:pause default");
    assert_eq!((&queue()["paused"], &queue()["drain_seconds"]), (&json!(true), &Value::Null));
}

fn metrics_of_an_odd_queue(site: &Site) -> String {
    site.push("a\"b\\c\nd} 1\u{1b}", 2, 600).run("queue:monitor --prometheus --max-wait 1m").exits(1).stdout
}

#[test]
fn a_queue_name_stays_inside_its_label() {
    let metrics = metrics_of_an_odd_queue(&Site::new("sqlite"));
    let line = r#"claimtag_queue_ready_jobs{connection="database",queue="a\"b\\c\nd} 1\\u{1b}"} 2"#;
    assert!(metrics.lines().any(|found| found == line), "{metrics}");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let site = Site::new("sqlite");
    site.write("metrics", metrics_of_an_odd_queue(&site));
    let metrics = std::fs::File::open(site.path("metrics")).unwrap();
    Daemon::start(Command::new("promtool").args(["check", "metrics"]).stdin(metrics)).finish().exits(0);
}
