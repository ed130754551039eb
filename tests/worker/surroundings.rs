//! What the machine around a worker may lack or do: programs, descriptors, a terminal, disk space, a service manager.

use crate::site::{Daemon, Site, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use std::process::Command;

/// `script` starts the worker as `"$0"`.
fn through_shell(site: &Site, script: &str) -> Daemon {
    let mut command = Command::new("bash");
    Daemon::start(command.args(["-c", script]).arg(site.command("").get_program()).current_dir(site.folder.path()))
}

#[test]
fn a_missing_program_holds_its_jobs() {
    for run in [
        "['./tool', '{n}']",
        "['no-such-program']",
        "'./tool $ARG_N'",
        "'X=1 no-such-program'",
        "['./plain']",
        "'./plain'",
    ] {
        let site = Site::new("sqlite");
        site.write("plain", "echo").job("Job", &format!("run = {run}\n[args]\nn = 'int'")).dispatch_many("Job", 5);
        site.run("queue:work --drain").exits(2).says(&["jobs/Job.toml", "stay on the queue"]);
        assert_eq!((site.errors().len(), site.number("select count(*) from jobs where attempts = 0")), (0, 5), "{run}");
    }
}

#[test]
fn a_daemon_runs_the_jobs_once_their_program_is_there() {
    let site = Site::new("sqlite");
    site.job("Job", "run = ['./tool']").dispatch("Job");
    let worker = site.start("queue:work");
    worker.prints("stay on the queue", 1);
    std::os::unix::fs::symlink("/usr/bin/true", site.path("tool")).unwrap();
    worker.prints("DONE", 1);
}

#[test]
fn a_program_that_only_one_job_lacks_fails_that_job() {
    for run in ["['{tool}']", "'touch ran; $ARG_TOOL'", "'exit 127'"] {
        let site = Site::new("sqlite");
        site.job("Job", &format!("run = {run}\n[args]\ntool = 'string'")).dispatch("Job tool=no-such-program");
        site.run("queue:work --drain").exits(1);
        assert_eq!(site.errors().len(), 1, "{run}");
    }
}

#[test]
#[ignore = "needs Python"]
fn a_handler_that_opens_the_terminal_gets_an_error_at_once() {
    let site = Site::new("sqlite");
    site.job("Ask", "run = 'read -r answer < /dev/tty'\ntimeout = 5").dispatch("Ask");
    let on_terminal = r#"python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' "$0" queue:work --drain < /dev/null"#;
    through_shell(&site, on_terminal).finish().says(&["FAIL"]);
    assert!(site.errors()[0].contains("/dev/tty: No such device"), "{:?}", site.errors());
}

#[test]
fn many_slots_fit_the_limit_on_open_files() {
    let site = Site::new("sqlite");
    let job = "run = 'echo $(ulimit -Sn) >> log; until [ -e go ]; do sleep 1; done'\n[args]\nn = 'int'";
    site.job("Job", job).dispatch_many("Job", 200);
    let worker = through_shell(&site, r#"ulimit -Sn 256; exec "$0" queue:work -j200 --drain"#);
    site.logs(200).go();
    assert_eq!(worker.finish().exits(0).statuses().len(), 400);
    assert_eq!(site.log(), ["256"; 200], "handlers get the limit that the worker was given");

    site.dispatch_many("Job", 200);
    let ran = through_shell(&site, r#"ulimit -n 256; exec "$0" queue:work -j200 --drain"#).finish();
    assert_eq!(ran.exits(0).says(&["ulimit -n"]).statuses().len(), 400);
}

#[test]
fn idle_servers_make_room_for_others() {
    let site = Site::new("sqlite");
    let serve = r#"serve = '''while read -r job; do u=${job#*uuid\":\"}; echo "{\"uuid\":\"${u%%\"*}\",\"status\":\"done\"}" >&3; done'''"#;
    site.ok("migrate");
    for n in 0..200 {
        site.job(&format!("Job{n}"), serve).sql(&format!(
            r#"insert into jobs (queue, payload, attempts, available_at, created_at) values ('default', '{{"job":"Job{n}","data":{{}}}}', 0, 0, 0)"#
        ));
    }
    let ran = through_shell(&site, r#"ulimit -n 256; exec "$0" queue:work -j4 --drain"#).finish().exits(0);
    assert_eq!((ran.statuses().len(), site.waiting().len()), (400, 0));
}

#[test]
fn a_signal_to_every_process_puts_the_running_jobs_back() {
    let wait = "echo $$ >> log; sleep 60 & wait";
    for (script, is_worker_first) in
        [(wait.into(), true), (wait.into(), false), (format!("trap \"exit 1\" TERM; {wait}"), true)]
    {
        let site = Site::new("sqlite");
        site.job("Job", &format!("run = '{script}'\n[args]\nn = 'int'")).dispatch_many("Job", 3);
        let worker = site.start("queue:work -j3");
        site.logs(3);
        let children = Command::new("pgrep").args(["-P", &worker.child.id().to_string()]).output().unwrap().stdout;
        let mut all: Vec<i32> = String::from_utf8(children).unwrap().lines().map(|pid| pid.parse().unwrap()).collect();
        all.insert(if is_worker_first { 0 } else { all.len() }, worker.child.id() as i32);
        all.into_iter().for_each(|pid| kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap());
        worker.finish().exits(0);
        assert_eq!(
            (site.errors(), site.number("select count(*) from jobs where attempts = 0")),
            (vec![], 3),
            "{script}"
        );
    }
}

#[test]
fn a_handler_that_alone_is_terminated_has_failed() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'kill $$'").dispatch("Job");
    site.run("queue:work --drain").exits(1).says(&["SIGTERM"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_worker_that_starts_on_a_full_disk_waits() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'echo ran >> log'").dispatch("Job");
    // Past this size writes fail as on a full disk, for root too.
    let worker = through_shell(&site, r#"trap '' XFSZ; ulimit -Sf 1; exec "$0" queue:work --drain"#);
    worker.prints("waiting for the queue", 1);
    let unlimited = rustix::process::Rlimit { current: None, maximum: None };
    rustix::process::prlimit(Some(Pid::from_child(&worker.child)), rustix::process::Resource::Fsize, unlimited)
        .unwrap();
    wait_until("the job has run", || site.log() == ["ran"]);
    worker.finish().exits(0);
}

#[test]
fn a_callback_that_the_queue_refuses_waits_and_holds_up_no_job() {
    let site = Site::new("sqlite");
    site.keep_queue_at("queue.sqlite");
    site.job("Job", "run = 'echo job >> log'")
        .job("Then", "run = 'echo then >> log'")
        .dispatch("Job --batch b --then Then");
    let queue = rusqlite::Connection::open(site.path("queue.sqlite")).unwrap();
    let refusal = "when new.payload like '%Then%' begin select raise(abort, 'not now'); end";
    queue.execute_batch(&format!("create trigger picky before insert on {}_jobs {refusal}", site.name)).unwrap();
    site.run("queue:work --drain").exits(1).says(&["claimtag_outbox", "not now"]);
    site.dispatch("Job");
    site.run("queue:work --drain").exits(1);
    queue.execute_batch("drop trigger picky").unwrap();
    site.ok("queue:work --drain");
    assert_eq!(site.log(), ["job", "job", "then"]);
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn a_running_worker_reads_an_array_of_a_new_type_as_a_list() {
    let site = Site::new("postgres");
    site.with_orders().job("Show", "run = 'cat'\n[args]\norder = { model = 'Order' }").dispatch("Show order=1");
    let worker = site.start("queue:work");
    worker.prints("DONE", 1);
    site.sql("create type mood as enum ('calm')").sql("alter table orders add moods mood[] default '{calm}'");
    crate::support::pause(1.1);
    site.dispatch("Show order=1");
    worker.prints("DONE", 2).prints(r#""moods":["calm"]"#, 1);
}
