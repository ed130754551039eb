//! Handlers that stay.

use crate::site::{Site, on_stores};
use crate::support::pause;

on_stores!(one_process_serves_many_jobs, replies_may_come_out_of_order, a_crash_under_prefetch_fails_only_the_culprit);

/// A handler in sh, where `body` sees `$n` and `$uuid` and may call `reply STATUS [MORE JSON]`.
fn serve(site: &Site, body: &str, settings: &str) {
    let script = format!(
        r#"reply() {{ printf '{{"uuid":"%s","status":"%s"%s}}\n' "$uuid" "$1" "$2" >&3; }}
echo $$ >> pids
while read -r job; do
  uuid=${{job#*'"uuid":"'}}; uuid=${{uuid%%'"'*}}; n=${{job#*'"n":'}}; n=${{n%%\}}*}}
  {body}
done
"#
    );
    site.write("handler.sh", script)
        .job("Job", &format!("serve = ['sh', 'handler.sh']\n{settings}\n[args]\nn = 'int'"));
}

mod quick {
    use super::*;

    on_stores!([redis]: each_job_sees_the_row_as_the_one_before_left_it);
}

fn processes(site: &Site) -> usize {
    site.read("pids").lines().count()
}

fn one_process_serves_many_jobs(site: &Site) {
    let body = r#"echo "out $n"; echo "err $n" >&2
      case $n in 2) reply error ',"message":"try later"';; 3) reply fail ',"message":"never"';;
      4) if [ -e seen ]; then reply done; else : > seen; reply release ',"after":0'; fi;; *) reply done;; esac"#;
    serve(site, body, "tries = 2");
    site.dispatch_many("Job", 4);
    let ran = site.run("queue:work --drain").exits(1);
    let ends: Vec<_> = ran.statuses().into_iter().filter(|status| *status != "RUNNING").collect();
    assert_eq!(ends[..4], ["DONE", "FAIL", "FAIL", "RELEASED"]);
    assert_eq!(ran.stdout.lines().nth(1), Some("out 1"));
    assert_eq!(
        site.errors(),
        [
            "Claimtag\\HandlerException: never\n\nstderr:\nerr 3",
            "Claimtag\\HandlerException: try later\n\nstderr:\nerr 2"
        ]
    );
    assert_eq!(processes(site), 1);
}

fn replies_may_come_out_of_order(site: &Site) {
    serve(
        site,
        r#"held="$uuid $held"; [ $n = 4 ] && for uuid in $held; do reply done ",\"output\":\"for $uuid\""; done"#,
        "tries = 2\nprefetch = 4",
    );
    site.dispatch_many("Job", 4);
    let mut expected: Vec<_> =
        site.waiting().iter().map(|job| format!("for {}", job["uuid"].as_str().unwrap())).collect();
    expected.reverse();
    assert_eq!(site.ok("queue:work --drain").output(), expected);
}

fn a_crash_under_prefetch_fails_only_the_culprit(site: &Site) {
    serve(site, "[ $n = 5 ] && exit 9; echo $n >> log; reply done", "tries = 2\nprefetch = 8");
    site.dispatch_many("Job", 30);
    site.run("queue:work --drain").exits(1);
    assert!(matches!(&site.errors()[..], [error] if error.contains("exited with status 9 without a reply")));
    assert_eq!(site.log().len(), 29);
}

fn each_job_sees_the_row_as_the_one_before_left_it(site: &Site) {
    let script = r#"import json, os, sqlite3, sys
rows = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
rows.execute("pragma synchronous = off")
for line in sys.stdin:
    job = json.loads(line)
    rows.execute("update counters set count = ?", [job["args"]["counter"]["count"] + 1])
    os.write(3, json.dumps({"uuid": job["uuid"], "status": "done"}).encode() + b"\n")
"#;
    let file = "database.sqlite";
    let rows = rusqlite::Connection::open(site.path(file)).unwrap();
    rows.execute_batch(
        "pragma journal_mode = wal; create table counters (id integer primary key autoincrement, count integer); \
         insert into counters values (1, 0)",
    )
    .unwrap();
    site.write("handler.py", script)
        .job("Job", &format!("serve = ['python3', 'handler.py', '{file}']\n[args]\ncounter = {{ model = 'Counter' }}"));
    site.pipe("dispatch Job --from -", format!("counter\n{}", "1\n".repeat(300))).exits(0);
    site.ok("queue:work --drain");
    assert_eq!(rows.query_row("select count from counters", [], |row| row.get(0)), Ok(300));
}

#[test]
fn a_bad_reply_or_a_timeout_fails_that_job_and_replaces_the_process() {
    for (wrong, error) in [
        ("echo nonsense >&3", "malformed reply"),
        ("reply finished", "malformed reply"),
        ("uuid=other; reply done", "unknown uuid, `other`"),
        ("sleep 600", "has timed out"),
        ("kill -9 $$", "signal 9"),
    ] {
        let site = Site::new("sqlite");
        serve(&site, &format!("if [ $n = 2 ]; then {wrong}; else reply done; fi"), "timeout = 3");
        site.dispatch_many("Job", 3);
        assert_eq!(site.run("queue:work --drain").exits(1).says(&[error]).stdout.matches("DONE").count(), 2, "{wrong}");
        assert_eq!((site.errors().len(), processes(&site)), (1, 2), "{wrong}");
    }
}

#[test]
fn a_handler_that_cannot_start_does_not_burn_the_backlog() {
    for (handler, most_failed) in
        [("['no-such-program']", 0), ("'echo bad import >&2; exit 1'", 0), ("'read -r job; exit 1'", 5)]
    {
        let site = Site::new("sqlite");
        site.job("Job", &format!("serve = {handler}\n[args]\nn = 'int'")).dispatch_many("Job", 20);
        site.job("Other", "run = 'echo other'").dispatch("Other");
        site.run("queue:work --drain").exits(1).says(&["jobs/Job.toml", "stay on the queue", "other"]);
        assert_eq!(
            (site.errors().len(), site.number("select count(*) from jobs where attempts = 0")),
            (most_failed, 20 - most_failed as i64),
            "{handler}"
        );
    }
}

#[test]
fn a_daemon_picks_up_a_mended_or_edited_script() {
    let site = Site::new("sqlite");
    serve(&site, "syntax ( error", "");
    site.dispatch("Job n=1");
    let worker = site.start("queue:work");
    worker.prints("cannot start", 1);
    let edit = |from, to| site.write("handler.sh", site.read("handler.sh").replace(from, to));
    edit("syntax ( error", "echo first; reply done");
    worker.prints("DONE", 1);
    // It may have checked the script and be about to look.
    pause(0.5);
    edit("first", "second").dispatch("Job n=2");
    worker.prints("second", 1).prints("DONE", 2);
    let before = processes(&site);
    pause(0.5);
    site.job("Job", &format!("timeout = 50\n{}", site.read("jobs/Job.toml"))).dispatch("Job n=3");
    worker.prints("DONE", 3);
    assert_eq!(processes(&site), before + 1);
    drop(worker);
    site.read("pids").lines().for_each(|pid| site.write("pid", format!("{pid}\n")).outlives("pid"));
    assert!(site.errors().is_empty());
}

#[test]
fn a_process_is_replaced_past_the_memory_limit_or_when_it_leaves() {
    for (body, flags) in [("big=$(seq 1500000); reply done", "--memory 8"), ("reply done; exit 0", "")] {
        let site = Site::new("sqlite");
        serve(&site, body, "");
        site.dispatch_many("Job", 3);
        site.ok(&format!("queue:work --drain {flags}"));
        assert_eq!(processes(&site), 3, "{body}");
    }
}

#[test]
fn prefetch_is_refused_with_one_try() {
    let site = Site::new("sqlite");
    serve(&site, "", "prefetch = 8");
    site.run("dispatch Job n=1").exits(2).says(&["jobs/Job.toml:2", "tries = 1"]);
}

#[test]
fn prefetch_sends_only_a_few_large_jobs_ahead() {
    for (argument, value) in [("'string'", "x".repeat(1 << 20)), ("{ model = 'Order' }", "1".into())] {
        let site = Site::new("sqlite");
        site.with_orders().sql("update orders set customer = hex(zeroblob(1 << 19))");
        site.job("Job", &format!("serve = 'cat > requests'\ntries = 2\nprefetch = 64\n[args]\nlarge = {argument}"));
        site.pipe("dispatch Job --from -", format!("large\n{}", format!("{value}\n").repeat(20))).exits(0);
        let worker = site.start("queue:work");
        worker.prints("RUNNING", 7);
        pause(0.5);
        assert_eq!(site.number("select count(reserved_at) from jobs"), 7, "{argument}");
    }
}
