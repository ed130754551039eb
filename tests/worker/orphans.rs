//! Handlers whose worker is killed, with or without its warden.

use crate::site::{Daemon, Site, wait_until};
use crate::support::{is_running, pause};
use rustix::process::{Pid, Signal, kill_process};
use std::process::Command;

/// Its grandchild ignores TERM, and it logs one.
const STUBBORN: &str = r#"run = '''
trap 'sleep 0.2; echo warned >> log' TERM
sh -c 'trap "" TERM; echo $$ > grandchild-$ARG_N; exec sleep 100' &
wait || wait'''
[args]
n = 'int'"#;

fn work(site: &Site, jobs: usize) -> Daemon {
    site.job("Job", STUBBORN).dispatch_many("Job", jobs);
    let worker = site.start(&format!("queue:work -j{jobs}"));
    wait_until("all run", || (1..=jobs).all(|n| site.read(&format!("grandchild-{n}")).ends_with('\n')));
    worker
}

fn warden_of(worker: &Daemon) -> Option<Pid> {
    let found = Command::new("pgrep").args(["-P", &worker.child.id().to_string(), "-f", "^job-warden"]).output();
    Pid::from_raw(String::from_utf8(found.unwrap().stdout).unwrap().trim().parse().ok()?)
}

/// Gives neither the time to notice the other's end.
fn kill_with_warden(worker: Daemon) {
    let warden = warden_of(&worker).unwrap();
    worker.signal(Signal::STOP);
    kill_process(warden, Signal::KILL).unwrap();
    wait_until("the warden has ended", || !is_running(&warden.as_raw_pid().to_string()));
    worker.signal(Signal::KILL);
    worker.finish();
}

#[test]
fn a_warden_that_is_killed_is_replaced_and_its_successor_warns_before_it_kills() {
    let site = Site::new("sqlite");
    let worker = work(&site, 1);
    let first = warden_of(&worker).unwrap();
    kill_process(first, Signal::KILL).unwrap();
    wait_until("there is another", || warden_of(&worker).is_some_and(|warden| warden != first));
    assert!(is_running(site.read("grandchild-1").trim()));
    worker.signal(Signal::KILL);
    site.outlives("grandchild-1");
    assert_eq!(site.log(), ["warned"]);
}

#[test]
#[cfg(target_os = "linux")]
fn handlers_end_with_a_worker_and_its_warden_though_nobody_follows() {
    let site = Site::new("sqlite");
    kill_with_warden(work(&site, 3));
    (1..=3).for_each(|n| site.outlives(&format!("grandchild-{n}")));
}

/// Leaves a handler running as a system without tripwires would, for as long as the result is kept.
fn orphan(site: &Site) -> Vec<std::fs::File> {
    let worker = work(site, 1);
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", worker.child.id())).into_iter().flatten().flatten();
    let pipes =
        descriptors.filter(|it| it.path().read_link().is_ok_and(|to| to.to_string_lossy().starts_with("pipe:")));
    let held =
        pipes.filter_map(|pipe| std::fs::File::options().read(true).write(true).open(pipe.path()).ok()).collect();
    kill_with_warden(worker);
    pause(0.3);
    assert!(is_running(site.read("grandchild-1").trim()));
    held
}

#[test]
fn the_next_worker_kills_what_is_left_before_it_takes_the_job() {
    let site = Site::new("sqlite");
    let _pipes = orphan(&site);
    site.run("queue:work --drain").exits(1).says(&["worker died"]);
    site.outlives("grandchild-1");
}

#[test]
fn a_number_that_may_mean_another_process_is_left_alone() {
    let copy = |file: &std::path::Path| {
        std::fs::copy(file, file.with_extension("copy")).unwrap();
        std::fs::rename(file.with_extension("copy"), file).unwrap();
    };
    let predate = |file: &std::path::Path| {
        let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
        std::fs::File::options().write(true).open(file).unwrap().set_modified(earlier).unwrap();
    };
    for estrange in [copy, predate] {
        let site = Site::new("sqlite");
        let _pipes = orphan(&site);
        estrange(&site.presence_file());
        site.run("queue:work --drain").exits(1);
        let pid = site.read("grandchild-1");
        assert!(is_running(pid.trim()));
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    }
}
