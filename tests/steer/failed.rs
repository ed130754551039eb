use crate::site::{Site, on_stores};
use crate::support::*;

on_stores!(
    failures_are_filtered_grouped_and_retried,
    failures_are_deleted,
    waiting_jobs_are_filtered_and_cleared,
    filters_reach_past_pages_without_a_match,
    clearing_some_leaves_the_rest_in_order,
);

/// Two `Step`s, and a `Ship` whose row is gone. Returns the uuid of the last.
fn fail_three(site: &Site) -> String {
    add_jobs(site).with_orders().write("bad-1", "").write("bad-2", "");
    site.dispatch("Step n=1");
    site.dispatch("Step n=2 --queue other");
    let uuid = site.dispatch("Ship order=3");
    site.sql("delete from orders where id = 3").run("queue:work --drain --queue '*'").exits(1);
    uuid
}

fn failures_are_filtered_grouped_and_retried(site: &Site) {
    let uuid = fail_three(site);
    let filters = [
        "--job Step",
        "--queue other",
        "--error 'NO LUCK 1'",
        "--model Order:3",
        "--model Order:4",
        "--since 1h",
        "--since 2999-01-01",
        "--limit 2",
    ];
    assert_eq!(filters.map(|filter| list(site, &format!("queue:failed {filter}")).len()), [2, 1, 1, 1, 0, 3, 0, 2]);
    assert_eq!(list(site, "queue:failed --group").iter().map(|group| &group["count"]).collect::<Vec<_>>(), [2, 1]);
    site.ok(&format!("queue:failed {uuid}")).says(&["ModelNotFoundException"]);
    site.run("queue:failed nothing").exits(1);
    site.run("queue:retry").exits(2).says(&["say which"]);
    site.run(&format!("queue:retry nothing {uuid}")).exits(1);
    site.ok(&format!("queue:retry {uuid}"));
    site.ok("queue:retry --queue other");
    let waiting = site.waiting();
    assert_eq!((&waiting[0]["uuid"], &waiting[0]["attempts"]), (&uuid.into(), &0.into()));
    assert_eq!((&waiting[1]["queue"], site.errors().len()), (&"other".into(), 1));
}

fn failures_are_deleted(site: &Site) {
    let uuid = fail_three(site);
    let deleted = |command: &str| site.ok(&format!("{command} --json")).json()["deleted"].as_u64().unwrap();
    assert_eq!(["queue:prune-failed", "queue:flush --hours 1", "queue:forget --model Order:3"].map(deleted), [0, 0, 1]);
    site.run(&format!("queue:forget {uuid}")).exits(1);
    site.sql("update failed_jobs set failed_at = '2020-01-01 00:00:00' where queue = 'other'");
    assert_eq!(["queue:prune-failed", "queue:flush"].map(deleted), [1, 1]);
}

fn waiting_jobs_are_filtered_and_cleared(site: &Site) {
    add_jobs(site).with_orders();
    for job in ["Ship order=1", "Ship order=2 --delay 1h", "Step n=1", "Step n=2 --queue other"] {
        site.dispatch(job);
    }
    site.sql("delete from orders");
    assert_eq!(list(site, "queue:list --model Order:2")[0]["state"], "delayed");
    assert_eq!(list(site, "queue:list --job Step").len(), 2);
    site.run("queue:list --limit 0").exits(2);
    let cleared = |flags: &str| site.ok(&format!("queue:clear {flags} --json")).json()["cleared"].as_u64().unwrap();
    assert_eq!(["--model Order:2", "", "--queue '*'"].map(cleared), [1, 2, 1]);
}

fn clearing_some_leaves_the_rest_in_order(site: &Site) {
    let lines: String = (0..600).map(|line| format!("{}\n", line % 3 + 1)).collect();
    add_jobs(site).with_orders().write("orders.csv", format!("order\n{lines}"));
    ["", "--delay 1h"].into_iter().for_each(|flag| drop(site.dispatch(&format!("Ship --from orders.csv {flag}"))));
    let uuids = |flags| list(site, &format!("queue:list {flags}")).iter().map(|job| job["uuid"].clone()).collect();
    let (mut kept, doomed): (Vec<_>, Vec<_>) = (uuids(""), uuids("--model Order:2"));
    kept.retain(|uuid| !doomed.contains(uuid));
    assert_eq!(site.ok("queue:clear --model Order:2 --json").json()["cleared"], 400);
    assert_eq!((kept.len(), uuids("")), (800, kept));
}

fn filters_reach_past_pages_without_a_match(site: &Site) {
    write_steps(add_jobs(site), 100);
    site.write("words.csv", format!("word\n{}", "hello\n".repeat(100)));
    let count = |command: &str, key: &str| site.ok(&format!("{command} --json")).json()[key].as_u64().unwrap();
    for job in ["Step --from steps.csv --batch steps", "Note --from words.csv --batch notes"] {
        site.dispatch(job);
    }
    assert_eq!(["batch:cancel steps", "batch:cancel notes"].map(|line| count(line, "cancelled")), [100, 100]);
    assert_eq!(["queue:retry --range 1-30", "queue:retry --job Note"].map(|line| count(line, "retried")), [30, 100]);
    assert_eq!(count("queue:clear --job Note", "cleared"), 100);
    assert_eq!(count("queue:flush", "deleted") + site.waiting().len() as u64, 100);
}

#[test]
#[cfg(target_os = "linux")]
fn a_terminal_is_asked_before_many_are_deleted() {
    use crate::site::Daemon;
    use std::io::Write;
    use std::process::{Command, Stdio};

    let site = &Site::new("sqlite");
    fail_three(site);
    let answer = |text: &str| {
        let line = format!("'{}' queue:flush", env!("CARGO_BIN_EXE_claimtag"));
        let mut command = Command::new("script");
        let mut terminal =
            Daemon::start(command.args(["-qec", &line, "/dev/null"]).current_dir(site.path("")).stdin(Stdio::piped()));
        terminal.prints("Delete 3 failed jobs?", 1);
        terminal.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        (terminal.finish().code, site.errors().len())
    };
    assert_eq!([answer("\n"), answer("y\n")], [(1, 3), (0, 0)]);
}
