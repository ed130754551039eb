//! Disks that are tight, or that fail.

use crate::site::{Daemon, Ran, Site, wait_until};
use std::os::unix::fs::FileExt;
use std::process::Command;

const REWRITE: &str = "sql = 'update pad set bytes = randomblob(40000)'\nargs.n = 'int'";
const SET_UP: &str = "sql = ['create table pad (bytes)', 'insert into pad values (0)']";

fn lines(count: usize) -> String {
    format!("n\n{}", "1\n".repeat(count))
}

fn wal_length(site: &Site) -> u64 {
    site.path("queue.sqlite-wal").metadata().map_or(0, |wal| wal.len())
}

/// Runs `script` with the database on a disk of this size, which only it can see.
fn on_a_disk_of(size: &str, site: &Site, script: &str) -> Ran {
    site.configure("database = 'disk/queue.sqlite'");
    let script = format!("mkdir disk; mount -t tmpfs -o size={size} tmpfs disk; claimtag=$0; {script}");
    let mut command = Command::new("unshare");
    for (name, _) in site.command("").get_envs() {
        command.env_remove(name);
    }
    command.args(["--mount", "sh", "-ec", &script]).arg(site.command("").get_program());
    Daemon::start(command.current_dir(site.folder.path())).finish()
}

#[test]
#[ignore = "needs root"]
fn a_worker_drains_on_a_disk_that_is_smaller_than_the_usual_wal() {
    let site = Site::new("sqlite");
    site.job("SetUp", SET_UP).job("Rewrite", REWRITE).write("in.csv", lines(500));
    let script = "$claimtag dispatch SetUp --sync; $claimtag dispatch Rewrite --from in.csv
        $claimtag queue:work --drain --max-time 30";
    let ran = on_a_disk_of("2m", &site, script).exits(0);
    assert_eq!((ran.stdout.matches("DONE").count(), ran.stderr.contains("full")), (501, false));
}

#[test]
#[ignore = "needs root"]
fn a_dispatch_that_would_fit_only_in_the_wal_is_refused() {
    let site = Site::new("sqlite");
    site.job("Job", "sql = 'select 1'\nargs.n = 'int'").write("in.csv", lines(10_000));
    site.ok("dispatch Job --from in.csv");
    let size = site.path("queue.sqlite").metadata().unwrap().len() * 3 / 2;
    let script = "$claimtag dispatch Job --from in.csv || echo refused with $?
        $claimtag dispatch Job n=1; $claimtag queue:work --drain --max-time 30";
    let ran = on_a_disk_of(&size.to_string(), &site, script).exits(0).says(&["is full", "refused with 2"]);
    assert_eq!(ran.stdout.matches("DONE").count(), 1);
}

#[test]
fn a_bulk_dispatch_gives_its_wal_back_whether_or_not_it_succeeds() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'true'\nargs.n = 'int'").ok("migrate");
    let app = site.db();
    app.table_names().unwrap();
    for (last_line, code) in [("mistake\n", 2), ("", 0)] {
        site.pipe("dispatch Job --from -", lines(30_000) + last_line).exits(code);
        assert_eq!(wal_length(&site), 0);
    }
}

#[test]
fn the_wal_starts_over_among_readers_that_overlap() {
    let site = Site::new("sqlite");
    site.job("SetUp", SET_UP).job("Rewrite", REWRITE).ok("dispatch SetUp --sync");
    site.pipe("dispatch Rewrite --from -", lines(4000)).exits(0);
    let (readers, mut longest) = ([site.sqlite(), site.sqlite()], 0);
    let mut worker = site.start("queue:work --drain -q");
    // One of the two always has a snapshot.
    for reader in readers.iter().cycle() {
        let restart = if reader.is_autocommit() { "begin" } else { "commit; begin" };
        reader.execute_batch(restart).unwrap();
        reader.query_row("select count(*) from pad", [], |_| Ok(())).unwrap();
        longest = longest.max(wal_length(&site));
        std::thread::sleep(std::time::Duration::from_millis(10));
        if worker.child.try_wait().unwrap().is_some() {
            break;
        }
    }
    worker.finish().exits(0);
    assert!(longest < 24 << 20, "the WAL reached {longest} bytes");
}

/// A worker that has done one job, whose commit it could not sync.
fn after_a_failed_fsync(site: &Site) -> Daemon {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sqlite/failing_fsync.c");
    let library = site.path("failing_fsync.so");
    Daemon::start(Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library)).finish().exits(0);
    site.job("Job", "sql = 'select 1'").dispatch("Job");
    let worker = Daemon::start(site.command("queue:work --sleep 50ms").env("LD_PRELOAD", library));
    worker.prints("DONE", 1);
    site.write("broken", "");
    wait_until("the worker has stopped writing", || {
        site.dispatch("Job");
        worker.stderr().contains("could not be synced")
    });
    worker
}

#[test]
#[cfg(target_os = "linux")]
fn after_a_failed_fsync_nothing_runs_until_its_commits_are_written_again() {
    let site = Site::new("sqlite");
    let worker = after_a_failed_fsync(&site);
    let uuid = site.dispatch("Job");
    assert!(site.waiting().iter().any(|job| job["uuid"] == *uuid));
    assert!(!worker.stderr().contains("are safe, but"));
    std::fs::remove_file(site.path("broken")).unwrap();
    worker.prints("have been written again", 1);
    wait_until("it goes on", || site.waiting().is_empty());
    worker.stop().exits(0);
}

#[test]
#[cfg(target_os = "linux")]
fn pages_that_the_kernel_forgot_are_not_taken_for_safe() {
    let site = Site::new("sqlite");
    let worker = after_a_failed_fsync(&site);
    let wal = std::fs::File::options().write(true).open(site.path("queue.sqlite-wal")).unwrap();
    wal.write_all_at(b"forgotten", 2000).unwrap();
    std::fs::remove_file(site.path("broken")).unwrap();
    let ran = worker.stop().says(&["so that SQLite can recover it"]);
    assert!(!ran.stderr.contains("have been written again"));
}
