//! Commands that are run by somebody other than the database's owner.

use crate::site::{Daemon, Ran, Site, wait_until};
use std::process::Command;

const ROOT: u32 = 0;
const OWNER: u32 = 60001;
const OTHER: u32 = 60002;
const TEAM: u32 = 60003;

/// A folder that all may write, with a database of `OWNER`'s that holds a job.
fn shared_site() -> Site {
    assert!(rustix::process::geteuid().is_root(), "only root can run commands as other users");
    let site = Site::new("sqlite");
    site.job("Job", "sql = 'select 1'");
    // Its own folder may be closed to others.
    let binary = site.command("").get_program().display().to_string();
    shell(&site, &format!("{{ ln '{binary}' claimtag || cp '{binary}' claimtag; }} && chmod -R a+rX . && chmod 777 ."));
    run_as(&site, OWNER, "dispatch Job").exits(0);
    site
}

fn shell(site: &Site, script: &str) {
    Daemon::start(Command::new("sh").args(["-c", script]).current_dir(site.folder.path())).finish().exits(0);
}

fn start_as(site: &Site, user: u32, line: &str) -> Daemon {
    let mut command = Command::new("setpriv");
    command.args([format!("--reuid={user}"), format!("--regid={user}"), format!("--groups={TEAM}")]);
    for (name, _) in site.command("").get_envs() {
        command.env_remove(name);
    }
    Daemon::start(command.arg("./claimtag").args(line.split(' ')).current_dir(site.folder.path()))
}

fn run_as(site: &Site, user: u32, line: &str) -> Ran {
    start_as(site, user, line).finish()
}

fn count_as(site: &Site, user: u32) -> usize {
    run_as(site, user, "queue:list --json").exits(0).json().as_array().unwrap().len()
}

#[test]
#[ignore = "needs root"]
fn a_reader_leaves_nothing_behind() {
    let site = shared_site();
    for (round, user) in [OTHER, ROOT].into_iter().enumerate() {
        for line in ["queue:failed", "queue:monitor", "queue:history", "batch:list", "dispatch Job --dry-run"] {
            run_as(&site, user, line).exits(0);
        }
        assert!(!run_as(&site, user, "queue:doctor").stdout.contains("journal"));
        assert_eq!(count_as(&site, user), round + 1);
        assert!(!site.path("queue.sqlite-wal").exists() && !site.path("queue.sqlite-shm").exists());
        run_as(&site, OWNER, "dispatch Job").exits(0);
    }
    shell(&site, "chmod 755 .");
    assert_eq!(count_as(&site, OTHER), 3);
}

#[test]
#[ignore = "needs root"]
fn a_reader_that_stays_sees_what_the_owner_does_later() {
    let site = shared_site();
    run_as(&site, OWNER, "dispatch Job --batch b").exits(0);
    let waiter = start_as(&site, OTHER, "batch:wait b");
    let pid = format!(" {} ", waiter.child.id());
    wait_until("it reads", || std::fs::read_to_string("/proc/locks").unwrap().contains(&pid));
    run_as(&site, OWNER, "dispatch Job").exits(0);
    assert_eq!(count_as(&site, OTHER), 3);
    run_as(&site, OWNER, "queue:work --drain").exits(0);
    waiter.finish().exits(0);
}

#[test]
#[ignore = "needs root"]
fn another_writer_does_not_shut_the_owner_out() {
    for user in [ROOT, OTHER] {
        let site = shared_site();
        shell(&site, &format!("chgrp {TEAM} queue.sqlite && chmod 664 queue.sqlite"));
        let worker = start_as(&site, user, "queue:work");
        worker.prints("DONE", 1);
        run_as(&site, OWNER, "dispatch Job").exits(0);
        worker.prints("DONE", 2);
        // Killed, so that its files stay.
        drop(worker);
        run_as(&site, OWNER, "dispatch Job").exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn the_owner_clears_away_what_another_programs_reader_left() {
    let site = shared_site();
    shell(&site, &format!("touch queue.sqlite-wal queue.sqlite-shm && chown {OTHER} queue.sqlite-*"));
    run_as(&site, OWNER, "dispatch Job").exits(0);
    assert_eq!(count_as(&site, OWNER), 2);
}

#[test]
#[ignore = "needs root"]
fn the_doctor_names_a_file_or_folder_that_is_read_only() {
    let site = shared_site();
    run_as(&site, OWNER, "queue:clear").exits(0);
    run_as(&site, OWNER, "queue:doctor").exits(0);
    run_as(&site, OTHER, "queue:doctor").exits(1).says(&["queue.sqlite is read-only to this user"]);
    shell(&site, "chmod 755 .");
    let folder = site.folder.path().canonicalize().unwrap();
    run_as(&site, OWNER, "queue:doctor").exits(1).says(&[&format!("{} is read-only", folder.display())]);
}
