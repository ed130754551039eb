//! Tries, backoff, releases, timeouts and the `failed` command.

use crate::site::{Site, on_stores};

on_stores!(
    a_job_is_tried_as_often_as_it_says,
    backoff_follows_the_list,
    a_release_costs_no_try,
    a_timeout_stops_the_whole_group,
    the_failed_command_runs_though_the_row_is_gone,
    a_job_without_a_handler_is_left_untouched,
);

fn a_job_is_tried_as_often_as_it_says(site: &Site) {
    site.job("Flaky", "run = 'echo $JOB_ATTEMPT; echo first >&2; echo no luck >&2; exit 3'\ntries = 3");
    let uuid = site.dispatch("Flaky");
    let ran = site.run("queue:work --drain").exits(1).says(&["attempt 2 of 3 at once", "1 job failed", &uuid]);
    assert_eq!(ran.output(), ["1", "2", "3"]);
    assert_eq!(ran.statuses(), ["RUNNING", "FAIL"].repeat(3));
    let error = "Claimtag\\HandlerException: the handler exited with status 3: no luck\n\nstderr:\nfirst\nno luck";
    assert_eq!(site.errors(), [error]);
    assert!(site.waiting().is_empty());
}

fn backoff_follows_the_list(site: &Site) {
    site.job("Flaky", "run = 'false'\ntries = 3\nbackoff = [2, '1h']");
    site.dispatch("Flaky");
    site.ok("queue:work --once").says(&["attempt 2 of 3 in 2s"]);
    let worker = site.start("queue:work --drain");
    worker.prints("attempt 3 of 3 in 1h", 1);
    worker.stop().exits(1).says(&["unfinished"]);
    let job = &site.waiting()[0];
    assert_eq!((&job["state"], &job["attempts"]), (&"delayed".into(), &2.into()));
}

fn a_release_costs_no_try(site: &Site) {
    let handler = "run = 'echo $JOB_ATTEMPT >> log; [ $(wc -l < log) -ge 3 ] || exit 75'";
    site.job("Patient", &format!("{handler}\nrelease_on = [75]\nrelease_after = 2")).dispatch("Patient");
    assert_eq!(site.ok("queue:work --once").statuses(), ["RUNNING", "RELEASED"]);
    assert_eq!(site.ok("queue:work --drain").statuses(), ["RUNNING", "RELEASED", "RUNNING", "DONE"]);
    assert_eq!(site.log(), ["1", "1", "1"]);
}

fn a_timeout_stops_the_whole_group(site: &Site) {
    let stubborn = r#"sh -c 'trap "" TERM; echo $$ > grandchild; sleep 600' &"#;
    site.job("Slow", &format!("run = '''{stubborn} trap 'echo term >> log; exit 0' TERM; wait'''\ntimeout = 3"));
    site.dispatch("Slow");
    site.run("queue:work --once").exits(1);
    site.outlives("grandchild");
    assert_eq!(site.log(), ["term"]);
    assert!(site.errors()[0].starts_with(r"Illuminate\Queue\TimeoutExceededException: App\Jobs\Slow has timed out."));
}

fn the_failed_command_runs_though_the_row_is_gone(site: &Site) {
    site.with_orders().job(
        "Ship",
        "run = 'echo ran >> log'\nfailed = 'echo \"$JOB_ERROR\" >> log'\n[args]\norder = { model = 'Order' }",
    );
    site.dispatch("Ship order=2");
    site.sql("delete from orders where id = 2").run("queue:work --once").exits(1);
    let error = r"Illuminate\Database\Eloquent\ModelNotFoundException: No query results for model [App\Models\Order]. Order 2 is gone.";
    assert_eq!(site.log(), [error]);
}

fn a_job_without_a_handler_is_left_untouched(site: &Site) {
    site.job("Theirs", "").job("Ours", "run = 'true'");
    site.dispatch("Ours");
    site.dispatch("Theirs");
    let before = site.waiting().pop();
    site.run("queue:work --drain").exits(1).says(&[r"App\Jobs\Theirs", "DONE"]);
    assert_eq!(site.waiting(), Vec::from_iter(before));
}

#[test]
fn each_setting_can_end_the_retries_early() {
    for (settings, attempts) in [
        ("run = 'exit 65'\ntries = 5\nfail_on = [65]", 1),
        ("run = 'false'\ntries = 9\nmax_exceptions = 2", 2),
        ("run = 'sleep 600'\ntries = 5\ntimeout = '200ms'\nfail_on_timeout = true", 1),
        ("run = 'sleep 600'\ntries = 2\ntimeout = '200ms'", 2),
    ] {
        let site = Site::new("sqlite");
        site.job("Job", settings).dispatch("Job");
        assert_eq!(
            site.run("queue:work --drain").exits(1).statuses(),
            ["RUNNING", "FAIL"].repeat(attempts),
            "{settings}"
        );
    }
}

#[test]
fn retry_for_replaces_tries_and_ends_releases() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'exit 75'\nrelease_on = 75\nrelease_after = 1\nretry_for = 4").dispatch("Job");
    site.run("queue:work --drain").exits(1).says(&["RELEASED", "MaxAttemptsExceededException"]);
    site.job("Job", "run = 'true'\nretry_for = 60").ok("queue:retry all");
    site.ok("queue:work --drain").says(&["DONE"]);
}

#[test]
fn the_flags_apply_where_a_job_is_silent() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'sleep 600'").dispatch("Job --delay 0");
    site.ok("queue:work --once --timeout 200ms --tries 2 --backoff 30")
        .says(&["has timed out", "attempt 2 of 2 in 30s"]);
    assert_eq!(site.column("select id || ' ' || attempts || ' ' || (available_at - created_at) from jobs"), ["2 1 30"]);
}

#[test]
fn a_signal_and_the_last_64_kib_of_stderr_are_kept() {
    let site = Site::new("sqlite");
    site.job("Job", "run = 'seq 100000 >&2; kill -SEGV $$'").dispatch("Job");
    site.run("queue:work --once -q").exits(1).says(&["FAIL", "99999"]);
    let error = &site.errors()[0];
    assert!(error.contains("killed by signal 11 (SIGSEGV)") && error.ends_with("99999\n100000"));
    assert!((65_000..66_000).contains(&error.len()));
}

#[test]
fn one_bad_row_does_not_block_the_queue() {
    let site = Site::new("sqlite");
    site.sql("create table jobs (id integer primary key autoincrement, queue text, payload text, attempts integer check (attempts <= 255), reserved_at integer, available_at integer, created_at integer)");
    site.job("Job", "run = 'echo ran'\ntries = 0");
    for _ in 0..4 {
        site.dispatch("Job");
    }
    site.sql("update jobs set attempts = 255 where id = 1")
        .sql("update jobs set payload = hex(zeroblob(34000000)) where id = 2");
    site.sql("update jobs set payload = cast(x'7bff00' as text) where id = 3");
    assert_eq!(site.run("queue:work --drain").exits(1).says(&["can count no higher", "64 MiB"]).output(), ["ran"]);
    assert_eq!(site.number("select length(payload) from failed_jobs where exception like '%64 MiB%'"), 68_000_000);
    assert_eq!(site.column("select hex(payload) from failed_jobs where exception like '%not JSON%'"), ["7BFF00"]);
}
