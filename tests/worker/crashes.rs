//! Workers that die, freeze or cannot renew.

use crate::site::{Site, on_stores, wait_until};
use crate::support::{HELD, pause};
use claimtag::core::{db::Access, store::Store};
use rustix::process::Signal;

on_stores!(
    a_job_that_outlasts_retry_after_runs_once,
    a_dead_workers_job_is_taken_over_and_counts_as_a_try,
    a_frozen_worker_is_fenced_and_then_changes_nothing,
    a_worker_that_was_taken_for_dead_stops_its_handler,
);

fn a_job_that_outlasts_retry_after_runs_once(site: &Site) {
    site.set("retry_after = 4").job("Long", &format!("{HELD}tries = 5")).dispatch("Long");
    site.job("Quick", "run = 'true'").dispatch("Quick");
    let workers = [site.start("queue:work --drain"), site.start("queue:work --drain")];
    site.logs(1);
    wait_until("both workers are up", || workers.iter().all(|worker| worker.stdout().contains("RUNNING")));
    // Renewing must not depend on files that someone may be editing.
    site.write("claimtag.toml", "broken");
    pause(10.0);
    site.go();
    workers.into_iter().for_each(|worker| drop(worker.finish().exits(0)));
    assert_eq!(site.log(), ["start", "end"]);
}

fn a_dead_workers_job_is_taken_over_and_counts_as_a_try(site: &Site) {
    let stubborn = r#"sh -c 'trap "" TERM; echo $$ > grandchild; sleep 600' & wait"#;
    site.set("retry_after = '1h'").job("Once", &format!("run = '''{stubborn}'''\nfailed = 'echo told >> log'"));
    site.job("Twice", "run = 'echo $JOB_ATTEMPT >> attempts; [ $JOB_ATTEMPT = 2 ] || sleep 600'\ntries = 2");
    site.dispatch("Once");
    site.dispatch("Twice");
    let worker = site.start("queue:work -j2");
    wait_until("both run", || !site.read("grandchild").is_empty() && site.read("attempts") == "1\n");
    worker.signal(Signal::KILL);
    site.run("queue:work --drain").exits(1);
    site.outlives("grandchild");
    assert_eq!((site.read("attempts").as_str(), site.log()), ("1\n2\n", vec!["told".into()]));
    assert!(
        matches!(&site.errors()[..], [error] if error.contains("MaxAttemptsExceededException") && error.contains("worker died"))
    );
}

fn a_frozen_worker_is_fenced_and_then_changes_nothing(site: &Site) {
    let handler = "[ ! -s pid ] || ! ps -o stat= -p $(cat pid) | grep -qv Z || echo overlap >> log; echo $$ > pid; echo $JOB_ATTEMPT >> log; [ $JOB_ATTEMPT = 2 ] || sleep 600";
    site.set("retry_after = 2").job("Job", &format!("run = '{handler}'\ntries = 2")).dispatch("Job");
    let frozen = site.start("queue:work");
    site.logs(1);
    frozen.signal(Signal::STOP);
    // A worker that was frozen inside a transaction would hold everyone up, and that is another test's matter.
    pause(0.1);
    let other = site.start("queue:work --drain");
    site.logs(2);
    other.finish().exits(0);
    frozen.signal(Signal::CONT).prints("LOST", 1);
    assert_eq!(frozen.stop().exits(0).statuses(), ["RUNNING", "LOST"]);
    assert_eq!(site.log(), ["1", "2"]);
    assert!(site.errors().is_empty() && site.waiting().is_empty());
}

fn a_worker_that_was_taken_for_dead_stops_its_handler(site: &Site) {
    site.set("retry_after = '1h'").job("Job", "run = 'echo $$ > pid; sleep 600'\ntimeout = 0").dispatch("Job");
    let worker = site.start("queue:work --once");
    wait_until("it runs", || !site.read("pid").is_empty());
    let roster = Store::open(&site.project(), None, Access::Write).unwrap().roster;
    while let Some(record) = roster.workers().unwrap().pop() {
        roster.reap(&record).unwrap();
    }
    site.outlives("pid");
    assert_eq!(worker.finish().statuses(), ["RUNNING", "LOST"]);
}

#[test]
fn a_handler_that_the_warden_stopped_has_not_succeeded() {
    let site = Site::new("sqlite");
    site.set("retry_after = 1")
        .job("Job", "run = '''trap 'exit 0' TERM; echo $$ > pid; sleep 600 & wait'''")
        .dispatch("Job");
    let worker = site.start("queue:work --once");
    wait_until("it runs", || !site.read("pid").is_empty());
    worker.signal(Signal::STOP);
    site.outlives("pid");
    worker.signal(Signal::CONT);
    worker.finish().exits(1).says(&["could not renew"]);
}

#[test]
fn a_write_lock_held_past_retry_after_costs_nothing() {
    for journal in ["wal", "delete"] {
        let site = Site::new("sqlite");
        site.set("retry_after = 3").job("Long", HELD).dispatch("Long");
        let app = site.sql(&format!("pragma journal_mode = {journal}")).sqlite();
        let workers = [site.start("queue:work --drain"), site.start("queue:work --drain")];
        site.logs(1);
        app.execute_batch("begin exclusive").unwrap();
        pause(9.0);
        app.execute_batch("commit").unwrap();
        pause(1.0);
        site.go();
        workers.into_iter().for_each(|worker| drop(worker.finish().exits(0)));
        assert_eq!(site.log(), ["start", "end"], "{journal}");
    }
}

#[test]
fn reservations_are_renewed_for_laravels_workers_to_see() {
    let site = Site::new("sqlite");
    site.set("retry_after = 6").job("Long", HELD).dispatch("Long");
    let _worker = site.start("queue:work");
    let first = site.logs(1).number("select reserved_at from jobs");
    wait_until("it is renewed", || site.number("select reserved_at from jobs") > first);
}

#[test]
fn thirty_two_writers_at_once_all_get_through() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'echo $ARG_N >> log'\n[args]\nn = 'int'");
    let workers = [site.start("queue:work"), site.start("queue:work -j2")];
    std::thread::scope(|scope| {
        for writer in 0..32 {
            let site = &site;
            scope.spawn(move || (0..4).for_each(|n| drop(site.dispatch(&format!("Job n={}", writer * 4 + n)))));
        }
    });
    site.logs(128);
    workers.into_iter().for_each(|worker| drop(worker.stop().exits(0)));
    let mut numbers: Vec<u32> = site.log().iter().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..128));
    let mut files: Vec<_> = site.folder.path().read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
    files.retain(|name| name.to_string_lossy().contains("-worker-"));
    assert_eq!(files, [""; 0]);
}

#[test]
fn a_worker_started_without_standard_streams_runs_its_jobs() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'echo noise; echo $ARG_N >> log'\n[args]\nn = 'int'").dispatch_many("Job", 3);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#""$0" queue:work --drain <&- >&- 2>&-"#, env!("CARGO_BIN_EXE_claimtag")]);
    assert!(shell.current_dir(site.folder.path()).status().unwrap().success());
    assert_eq!((site.log(), site.waiting().len()), (["1", "2", "3"].map(String::from).into(), 0));
}

#[test]
fn a_closed_stdout_stops_no_job() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'seq 50000; seq 9 >&2; echo $ARG_N >> log'\n[args]\nn = 'int'").dispatch_many("Job", 3);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(
        site.command("queue:work --drain")
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(site.log(), ["1", "2", "3"]);
}

#[test]
fn a_full_disk_refuses_a_dispatch_whole_and_loses_no_job() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'echo $ARG_N >> log'\n[args]\nn = 'int'").dispatch_many("Job", 200);
    // Past this size writes fail as on a full disk, for root too.
    let limited = |line: &str| {
        let script = format!("trap '' XFSZ; ulimit -f 480; exec \"$0\" {line}");
        let mut command = std::process::Command::new("sh");
        crate::site::Daemon::start(
            command.args(["-c", &script, env!("CARGO_BIN_EXE_claimtag")]).current_dir(site.folder.path()),
        )
    };
    site.write("many.csv", format!("n\n{}", "0\n".repeat(5000)));
    limited("dispatch Job --from many.csv").finish().exits(2).says(&["disk"]);
    assert_eq!(site.number("select count(*) from jobs"), 200);

    // It makes room by emptying its own WAL.
    let _worker = limited("queue:work");
    wait_until("the queue is empty", || site.number("select count(*) from jobs") == 0);
    assert_eq!(site.log(), Vec::from_iter((1..=200).map(|n| n.to_string())));
}

#[test]
fn a_worker_whose_presence_file_is_deleted_keeps_its_job() {
    let site = Site::new("sqlite");
    site.job("Long", &format!("{HELD}tries = 5")).dispatch("Long");
    let first = site.start("queue:work --drain");
    std::fs::remove_file(site.logs(1).presence_file()).unwrap();
    let second = site.start("queue:work --drain");
    pause(2.0);
    site.go();
    [first, second].into_iter().for_each(|worker| drop(worker.finish().exits(0)));
    assert_eq!(site.log(), ["start", "end"]);
}

#[test]
fn a_dispatch_asks_sqlite_for_a_commit_that_survives_a_power_cut_with_any_journal() {
    const EXTRA: i64 = 3;
    let site = Site::new("sqlite");
    site.job("Quick", "run = 'true'").dispatch("Quick");
    site.sql("create table levels (synchronous, fullfsync)");
    site.sql(
        "create trigger note_levels after insert on jobs begin
             insert into levels select * from pragma_synchronous, pragma_fullfsync;
         end",
    );
    site.dispatch("Quick");
    assert_eq!(site.number("select synchronous from levels"), EXTRA);
    assert_eq!(site.number("select fullfsync from levels"), i64::from(cfg!(target_os = "macos")));
}

mod recovery {
    use super::*;

    crate::site::on_stores!(a_failed_command_outlives_its_worker, an_attempt_that_crashed_is_in_the_history);

    fn a_failed_command_outlives_its_worker(site: &Site) {
        let failed = "failed = 'echo \"$JOB_UUID $ARG_N $JOB_ERROR\" >> log; until [ -e go ]; do sleep 0.02; done'";
        let uuid = site.job("Job", &format!("run = 'exit 3'\n{failed}\n[args]\nn = 'int'")).dispatch("Job n=7");
        let worker = site.start("queue:work");
        site.logs(1);
        worker.signal(Signal::KILL);
        worker.finish();
        let _next = site.go().start("queue:work");
        site.logs(2);
        assert!(site.log().iter().all(|line| line.starts_with(&format!("{uuid} 7 ")) && line.contains("status 3")));
        wait_until("nothing is owed", || site.number("select count(*) from claimtag_outbox") == 0);
        assert_eq!((site.log().len(), site.errors().len()), (2, 1));
    }

    fn an_attempt_that_crashed_is_in_the_history(site: &Site) {
        site.job("Job", &format!("{HELD}tries = 2")).dispatch("Job");
        let worker = site.start("queue:work");
        site.logs(1);
        worker.signal(Signal::KILL);
        worker.finish();
        site.go().ok("queue:work --drain");
        let history = site.ok("queue:history --json").json();
        let attempts = history.as_array().unwrap().iter().map(|it| format!("{} {}", it["attempt"], it["outcome"]));
        assert_eq!(Vec::from_iter(attempts), ["2 \"done\"", "1 \"crashed\""]);
    }
}
