use crate::site::{Site, fixture, on_stores, wait_until};
use crate::support::*;
use rustix::process::Signal;

on_stores!(a_working_queue_is_healthy_until_its_worker_dies, each_problem_is_found);

/// The names of the checks that found something at this level, sorted.
fn found(site: &Site, level: &str) -> Vec<String> {
    let ran = site.run("queue:doctor --json");
    let report = ran.json();
    ran.exits((report["problems"] != 0).into());
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["level"] == level);
    let mut checks: Vec<String> = findings.map(|finding| finding["check"].as_str().unwrap().into()).collect();
    checks.sort();
    checks
}

fn a_working_queue_is_healthy_until_its_worker_dies(site: &Site) {
    add_jobs(site).ok("migrate");
    site.write("jobs/Hold.toml", format!("unique = true\nwithout_overlapping = true\n{}", site.read("jobs/Hold.toml")));
    site.dispatch("Hold n=1 --batch one");
    site.dispatch("Step n=2");
    let worker = site.start("queue:work");
    wait_until("it runs", || site.path("held-1").exists());
    site.ok("queue:doctor").says(&["0 problems and 0 warnings"]);
    worker.signal(Signal::KILL);
    wait_until("the death shows", || found(site, "problem") == ["expired-reservation", "no-worker"]);
    delete_jobs_silently(site);
    assert_eq!(found(site, "problem"), ["stale-lock", "stale-lock", "stuck-batch"]);
}

fn each_problem_is_found(site: &Site) {
    write_steps(add_jobs(site).with_orders(), 1500);
    site.dispatch("Step --from steps.csv");
    site.dispatch("Ship order=5");
    site.job("Elsewhere", "").dispatch("Elsewhere --queue held");
    site.job("Broken", "trys = 3").sql("delete from orders where id = 5").ok("queue:pause held");
    assert_eq!(found(site, "problem"), ["broken-job-file", "missing-row", "no-handler", "no-worker", "paused"]);
    assert_eq!(found(site, "warning").contains(&"missing-index".into()), site.kind != "redis");
    site.run("queue:doctor").says(&[
        "1501 jobs ready",
        "--model Order:5",
        "queue:resume database:held",
        "jobs/Broken.toml:1",
    ]);
}

#[test]
fn an_app_without_our_tables_is_read_and_left_alone() {
    let site = &Site::new("sqlite");
    site.sqlite().execute_batch(&std::fs::read_to_string(fixture("laravel/schema/sqlite.sql")).unwrap()).unwrap();
    let payloads = [r#"{"job":"Plain","data":{}}"#, r#"{"uuid":"a","job":"Slow","timeout":600}"#, "rubbish"];
    for payload in payloads {
        let insert =
            "insert into jobs (queue, payload, attempts, available_at, created_at) values ('default', ?1, 0, 1, 1)";
        site.sqlite().execute(insert, [payload]).unwrap();
    }
    site.write("artisan", "");
    let before = std::fs::read(site.path(&site.url)).unwrap();
    assert_eq!(found(site, "problem"), ["no-uuid", "no-worker", "timeout-above-retry-after", "unreadable-payload"]);
    assert_eq!(found(site, "warning"), ["deferred-transactions", "journal-mode", "missing-index"]);
    site.write(
        "config/database.php",
        "<?php return ['connections' => ['sqlite' => ['driver' => 'sqlite', 'transaction_mode' => 'IMMEDIATE']]];",
    );
    assert_eq!(found(site, "warning"), ["journal-mode", "missing-index"]);
    assert!(before == std::fs::read(site.path(&site.url)).unwrap());
}

#[test]
fn a_missing_database_or_table_is_a_finding() {
    let site = &Site::new("sqlite");
    assert_eq!(found(site, "problem"), ["unreadable"]);
    assert!(!site.path(&site.url).exists());
    assert_eq!(found(site.with_orders(), "warning"), ["missing-table"]);
}
