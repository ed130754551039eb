//! Exit 2 means that nothing changed.

use crate::site::Site;
use std::fs::File;

/// Returns the exit status and stderr.
fn with_full_stdout(site: &Site, line: &str) -> (i32, String) {
    let output = site.command(line).stdout(File::create("/dev/full").unwrap()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn with_two_failures() -> (Site, [String; 2]) {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'false'");
    let uuids = [site.dispatch("Job"), site.dispatch("Job")];
    site.run("queue:work --drain").exits(1);
    (site, uuids)
}

#[test]
#[cfg(target_os = "linux")]
fn a_change_stands_when_its_report_cannot_be_printed() {
    for flags in ["", "--json"] {
        let (site, [first, second]) = with_two_failures();
        let changes = |line: &str| {
            let (code, stderr) = with_full_stdout(&site, &format!("{line} {flags}"));
            assert!(
                code == 0 && stderr.contains("the change is made, but stdout cannot be written"),
                "{line}: {stderr}"
            );
            stderr
        };
        assert!(changes("dispatch Job").contains(site.waiting()[0]["uuid"].as_str().unwrap()));
        changes(&format!("queue:retry {first}"));
        changes(&format!("queue:forget {second}"));
        assert_eq!((site.waiting().len(), site.errors().len()), (2, 0));
        changes(&format!("queue:cancel {first}"));
        for line in [
            "dispatch Job --batch b",
            "batch:cancel b",
            "queue:retry-batch b",
            "queue:clear",
            "queue:prune-failed",
            "queue:prune-batches",
            "queue:flush",
            "queue:pause default",
            "queue:resume default",
            "queue:restart",
            "migrate",
            "make:job Other",
        ] {
            changes(line);
        }
        assert_eq!((site.waiting().len(), site.errors().len(), site.path("jobs/Other.toml").exists()), (0, 0, true));
        for line in ["queue:list", "queue:doctor", "dispatch Job --dry-run"] {
            assert_eq!(with_full_stdout(&site, &format!("{line} {flags}")).0, 2, "{line}");
        }
    }
}

#[test]
fn every_argument_is_checked_before_anything_changes() {
    let (site, [uuid, _]) = with_two_failures();
    site.dispatch("Job --batch b");
    site.ok("batch:cancel b");
    for command in ["queue:retry", "queue:forget"] {
        site.run(&format!("{command} {uuid} n=2")).exits(2).says(&["`n=2` is not a uuid"]);
        site.run(&format!("{command} {uuid} unknown")).exits(1).says(&["the ID unknown", "nothing was changed"]);
    }
    site.run("queue:retry-batch b unknown").exits(2);
    assert_eq!((site.waiting().len(), site.errors().len()), (0, 3));
}

#[test]
fn an_error_after_a_change_is_exit_1() {
    let (site, [_, second]) = with_two_failures();
    site.sql(&format!("update failed_jobs set connection = 'gone' where uuid = '{second}'"));
    site.run("queue:retry all").exits(1).says(&[&format!("cannot retry {second}")]);
    assert_eq!((site.waiting().len(), site.errors().len()), (1, 1));
}
