//! What the dashboard tells and does.

use crate::site::fixture;
use crate::support::*;
use serde_json::json;

on_stores!(a_failure_is_seen_and_retried, a_group_is_only_what_was_shown, queues_are_paused_and_resumed);

const PAGES: [&str; 7] = ["overview", "jobs", "failed", "causes", "history", "batches", "workers"];

fn a_failure_is_seen_and_retried(site: &Site) {
    let uuid = site.with_job_files().dispatch("Charge order=2");
    let dashboard = site.dashboard("");
    let job = || dashboard.get(&format!("job?uuid={uuid}"));
    let listed = dashboard.items("jobs?model=Order:2").remove(0);
    assert_eq!(dashboard.get(&format!("job?uuid={uuid}&id={}", listed["id"]))["state"], "ready");
    site.run("queue:work --once").exits(1);

    assert_eq!(field(&dashboard.items("failed"), "uuid"), [&uuid]);
    assert_eq!((&job()["state"], &job()["payload"]["tags"][0]["state"]), (&json!("failed"), &json!("found")));
    let trend = dashboard.get("overview")["trend"].take();
    for series in ["errors", "finished"] {
        assert!(trend[series].as_array().unwrap().contains(&json!(1)), "{trend}");
    }
    assert_eq!(dashboard.post(&format!("retry?uuid={uuid}")), "Put 1 job back on the queue.");
    site.write("mended", "").ok("queue:work --once");
    assert_eq!(job()["state"], "gone");
    assert_eq!(field(&dashboard.items(&format!("history?uuid={uuid}")), "outcome"), ["done", "failed"]);
}

fn a_group_is_only_what_was_shown(site: &Site) {
    let fail = |jobs: &[&str]| {
        jobs.iter().for_each(|job| drop(site.dispatch(job)));
        site.run("queue:work --drain").exits(1);
    };
    site.with_job_files().job("Other", "run = ['false']");
    fail(&["Charge order=1", "Other", "Charge order=2"]);
    let dashboard = site.dashboard("");
    let group = dashboard.items("causes").remove(0);
    assert_eq!(group["count"], 2);
    fail(&["Charge order=3"]);

    let texts = ["class", "cause"].map(|key| (key, group[key].as_str().unwrap()));
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(texts).finish();
    assert_eq!(dashboard.post(&format!("forget?{query}&from={}&to={}", group["from"], group["to"])), "Forgot 2 jobs.");
    assert_eq!(field(&dashboard.items("failed"), "job"), [r"App\Jobs\Charge", r"App\Jobs\Other"]);
}

fn queues_are_paused_and_resumed(site: &Site) {
    let dashboard = site.push("default", 60, 5).dashboard("");
    for (action, is_paused) in
        [("pause?queue=default", true), ("resume?queue=default", false), ("pause?all=1", true), ("resume?all=1", false)]
    {
        dashboard.post(action);
        assert_eq!(dashboard.get("overview")["queues"][0]["paused"], is_paused);
        assert_eq!(site.list("queue:monitor")[0]["paused"], is_paused);
    }
    assert_eq!((dashboard.items("jobs").len(), &dashboard.get("jobs")["has_more"]), (50, &json!(true)));
    assert_eq!(dashboard.get("jobs?limit=60")["has_more"], false);
}

#[test]
fn it_reads_an_app_that_never_ran_our_worker_and_writes_nothing() {
    let site = Site::new("sqlite");
    site.write("artisan", "").write(".env", "DB_CONNECTION=sqlite\nQUEUE_CONNECTION=database");
    site.sqlite().execute_batch(&std::fs::read_to_string(fixture("laravel/app.sql")).unwrap()).unwrap();
    site.sqlite()
        .execute_batch(
            "delete from failed_jobs; insert into failed_jobs (uuid, connection, queue, payload, exception) \
             values ('u', 'database', 'default', 'not JSON', 'Exception: no')",
        )
        .unwrap();
    let before = std::fs::read(site.path(&site.url)).unwrap();

    let dashboard = site.dashboard("");
    PAGES.iter().for_each(|page| assert!(dashboard.get(page)["now"].as_str().is_some_and(|now| now.contains('T'))));
    assert!(dashboard.get("overview")["trend"]["errors"].as_array().unwrap().contains(&json!(1)));
    assert!(dashboard.get("job?uuid=u")["unreadable"].is_string());
    assert_eq!(site.list("queue:monitor default")[0]["failed"], 1);
    assert!(site.list("queue:history").is_empty());
    assert!(std::fs::read(site.path(&site.url)).unwrap() == before);
}

#[test]
fn it_keeps_no_connection_that_would_slow_a_worker() {
    let site = Site::new("sqlite");
    let dashboard = site.push("default", 1, 0).dashboard("");
    dashboard.post("pause?queue=default");
    dashboard.get("overview");
    assert!(!site.path("queue.sqlite-wal").exists(), "the last connection to close removes the log");
}

#[test]
fn it_shows_no_row_and_nothing_decrypted() {
    let site = Site::new("sqlite");
    site.with_job_files().sql("update orders set customer = 'private customer'");
    site.write(".env", format!("APP_KEY=base64:{}=", "A".repeat(43)));
    site.job("Sealed", "run = ['false']\nencrypted = true\n[args]\nnote = 'string'\norder = { model = 'Order' }");
    let uuids = [site.dispatch("Charge order=1"), site.dispatch("Sealed 'note=private note' order=4")];
    site.ok(&format!("payload:inspect {} --redeem", uuids[1])).says(&["private note", "private customer"]);

    let dashboard = site.dashboard("");
    let check = |listing: &str| {
        for path in PAGES.map(String::from).into_iter().chain(uuids.iter().map(|uuid| format!("job?uuid={uuid}"))) {
            let answer = dashboard.get(&path).to_string();
            assert!(!answer.contains("private") && !answer.contains("Order:4"), "{answer}");
        }
        assert_eq!(dashboard.items(&format!("{listing}?model=Order")).len(), 1);
        assert_eq!(dashboard.get(&format!("job?uuid={}", uuids[1]))["payload"]["encrypted"], true);
    };
    check("jobs");
    site.run("queue:work --drain").exits(1);
    check("failed");
}
