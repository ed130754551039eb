//! What earlier versions stored must open whole. Never regenerate a folder of `fixtures/stored`; add one.

use crate::site::{Site, fixture};

fn copy_of(version: &str) -> Site {
    let (site, stored) = (Site::new("sqlite"), fixture(&format!("stored/{version}/.")));
    assert!(std::process::Command::new("cp").arg("-R").arg(stored).arg(site.folder.path()).status().unwrap().success());
    site
}

#[test]
fn the_project_and_database_of_version_0_1_open_and_run() {
    let site = copy_of("0.1");
    site.write(".env", "APP_KEY=base64:dGhyb3dhd2F5LXRlc3Qta2V5LW5vdC1hLXNlY3JldCE=");

    assert_eq!(site.waiting().len(), 5);
    site.ok("queue:failed").says(&["not yet"]);
    site.ok("queue:history --model Order:2").says(&["Batched"]);
    site.ok("batch:show nightly").says(&["line 3"]);
    site.ok("dispatch Show order=1").says(&["already queued"]);

    site.write("mended", "").ok("queue:retry-batch nightly");
    let ran = site.ok("queue:work --drain");
    let mut lines = ran.output();
    lines.sort_unstable();
    assert_eq!(
        lines,
        ["batch of 2", "batched 200", "secret hush", "show 100", "show 200", "show 300", "show 400", "show 500"]
    );
    site.ok("batch:wait nightly");
    assert_eq!(site.number("select count(*) from cache_locks") + site.number("select count(*) from failed_jobs"), 0);
}

/// It has witnesses, exact JSON, a failed callback, and a `failed` command whose worker was killed.
#[test]
fn the_project_and_database_of_version_0_2_open_and_run() {
    let site = copy_of("0.2");
    site.run("batch:wait nightly").exits(1).says(&["1 callback failed"]);
    site.write("mended", "").ok("queue:retry-batch nightly");
    let ran = site.ok("queue:work --drain").says(&["Person 2 is gone"]);
    let mut lines = ran.output();
    lines.sort_unstable();
    let value = r#""value":{"a":{},"n":12345678901234567890123}},"trashed""#;
    assert_eq!(lines, [value, "greet a@example.com", "report", "report failed"]);
    site.ok("batch:wait nightly");
}
