use crate::site::{Site, on_stores, wait_until};
use crate::support::*;
use rustix::process::Signal;
use serde_json::json;

on_stores!(
    success_earns_then_and_finally,
    a_failure_cancels_and_a_retry_reopens,
    allowed_failures_are_all_listed,
    a_member_adds_chains_to_its_batch,
    discarded_missing_and_duplicate_members_end_it,
    cancelling_clearing_and_losing_members_end_it,
    clearing_members_of_several_batches_cancels_the_rest_of_each,
    a_crashed_member_ends_it,
    a_batch_of_nothing_but_duplicates_is_cancelled,
    a_failed_callback_fails_its_batch_until_it_is_retried,
    waiting_and_pruning,
);

const CALLBACKS: &str = "--then 'Note word=then' --catch 'Note word=catch' --finally 'Note word=finally'";

/// The status, then total, pending and failed.
fn counts(site: &Site, batch: &str) -> String {
    let shown = site.ok(&format!("batch:show {batch} --json")).json();
    format!("{} {}/{}/{}", shown["status"].as_str().unwrap(), shown["total"], shown["pending"], shown["failed"])
}

fn success_earns_then_and_finally(site: &Site) {
    write_steps(add_jobs(site), 12);
    let id = site.dispatch(&format!("Step --from steps.csv --batch nightly {CALLBACKS}"));
    assert_eq!(counts(site, "nightly"), "running 12/12/0");
    let workers = [site.start("queue:work --drain -j3"), site.start("queue:work --drain -j3")];
    for worker in workers {
        worker.finish().exits(0);
    }
    let mut callbacks = log(site).split_off(12);
    callbacks.sort();
    assert_eq!(callbacks, ["finally 12/0/0", "then 12/0/0"]);
    assert_eq!(site.number("select count(*) from job_batches where pending_jobs = 0 and finished_at is not null"), 1);
    site.ok(&format!("batch:wait {id}")).says(&["succeeded"]);
}

fn a_failure_cancels_and_a_retry_reopens(site: &Site) {
    write_steps(add_jobs(site).write("bad-2", ""), 4);
    let id = site.dispatch(&format!("Step --from steps.csv --batch nightly {CALLBACKS}"));
    site.run("queue:work --drain").exits(1);
    // The first callback may start before the other members have been moved.
    let lines = log(site);
    assert_eq!((lines.len(), &*lines[0], &lines[1][..9], &*lines[2]), (3, "1", "catch 4/3", "finally 4/3/3"));
    assert_eq!(counts(site, &id), "cancelled 4/3/3");
    let failures = site.ok("batch:show nightly --json").json()["failures"].clone();
    let first = &failures[0];
    assert_eq!(json!([first["line"], first["exit_status"], first["stderr"]]), json!([3, 7, "no luck 2"]));
    assert!(failures[2]["error"].as_str().unwrap().contains("cancelled with its batch"));
    site.ok("batch:show nightly").says(&["line 3", "status 7", "no luck 2"]);
    site.run("batch:wait nightly").exits(1).says(&["batch:show"]);

    // A stranger that only mentions the batch is not retried with it.
    site.job("Audit", "run = 'exit 1'\n[args]\nbatch = 'string'").dispatch(&format!("Audit batch={id}"));
    site.run("queue:work --once").exits(1);
    remove(site, "bad-2");
    assert_eq!(site.ok("queue:retry-batch nightly --json").json()["retried"], 3);
    site.ok("queue:work --drain");
    let mut lines = log(site).split_off(3);
    lines.sort();
    assert_eq!(lines, ["2", "3", "4", "then 4/0/3"]);
    assert_eq!(site.column("select failed_job_ids from job_batches"), ["[]"]);
    assert_eq!(site.errors().len(), 1);
    site.ok("batch:wait nightly");
}

fn allowed_failures_are_all_listed(site: &Site) {
    write_steps(add_jobs(site), 140);
    site.job("Even", "run = 'exit $((ARG_N % 2))'\n[args]\nn = 'int'");
    site.dispatch(&format!("Even --from steps.csv --batch half --allow-failures {CALLBACKS}"));
    site.run("queue:work --drain -q -j4").exits(1);
    assert_eq!(counts(site, "half"), "failed 140/70/70");
    assert!(matches!(&log(site)[..], lines @ [_, _] if lines.contains(&"finally 140/70/70".into())), "{:?}", log(site));
    let mut listed: Vec<String> =
        serde_json::from_str(&site.column("select failed_job_ids from job_batches")[0]).unwrap();
    let mut failed = site.column("select uuid from failed_jobs");
    listed.sort();
    failed.sort();
    assert_eq!(listed, failed);
}

#[test]
fn a_long_list_of_failures_is_cut() {
    let site = &Site::new("sqlite");
    write_steps(add_jobs(site), 70);
    let id = site.dispatch("Step --from steps.csv --batch long");
    let handler = r"Illuminate\Queue\CallQueuedHandler@call";
    let payload = json!({"job": handler, "data": {"command": "O:", "batchId": id}});
    site.sql(&format!(
        "with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 100000)
         insert into failed_jobs (uuid, connection, queue, payload, exception) select n, '', '', '{payload}', '' from numbers"
    ));
    site.ok("batch:cancel long");
    assert_eq!(site.number("select json_array_length(failed_job_ids) from job_batches"), 100_000);
}

fn a_member_adds_chains_to_its_batch(site: &Site) {
    add_jobs(site).job("Split", r#"run = 'claimtag dispatch Step n=1 + Step n=2 + Step n=3 --batch "$JOB_BATCH_ID"'"#);
    site.write("bad-2", "")
        .dispatch("Split --batch grown --allow-failures --then 'Note word=then' --finally 'Note word=finally'");
    site.run("queue:work --drain").exits(1);
    assert_eq!(log(site), ["1", "finally 4/2/1"]);
    remove(site, "bad-2");
    site.ok("queue:retry all");
    site.ok("queue:work --drain");
    assert_eq!(log(site)[2..], ["2", "3", "then 4/0/1"]);
}

fn discarded_missing_and_duplicate_members_end_it(site: &Site) {
    add_jobs(site).with_orders();
    site.job(
        "Tidy",
        "run = 'true'\nunique = true\ndelete_when_missing_models = true\n[args]\norder = { model = 'Order' }",
    );
    site.dispatch("Tidy order=1");
    site.dispatch("Tidy --each order + Step n=0 --batch tidy --then 'Note word=tidy'");
    site.dispatch("Ship order=5 --batch ship --finally 'Note word=ship'");
    site.sql("delete from orders where id = 5").run("queue:work --drain").exits(1);
    let mut lines = log(site);
    lines.sort();
    assert_eq!(lines, ["0", "0", "0", "ship 1/1/1", "tidy 8/0/0"]);
}

fn a_batch_of_nothing_but_duplicates_is_cancelled(site: &Site) {
    add_jobs(site).job("Tidy", "run = 'true'\nunique = true").dispatch("Tidy --delay 1h");
    site.ok(&format!("dispatch Tidy --batch empty {CALLBACKS}")).says(&["duplicate", "cancelled"]);
    site.ok("queue:work --drain");
    assert_eq!((log(site), counts(site, "empty")), (vec!["finally 0/0/0".into()], "cancelled 0/0/0".into()));
    site.run("batch:wait empty").exits(1);
}

fn a_failed_callback_fails_its_batch_until_it_is_retried(site: &Site) {
    add_jobs(site).write("bad-2", "").dispatch("Step n=1 --batch nightly --then 'Step n=2'");
    site.run("queue:work --drain").exits(1);
    assert_eq!(counts(site, "nightly"), "failed 1/0/0");
    site.run("batch:wait nightly").exits(1);
    site.ok("batch:show nightly").says(&["no luck 2"]);
    remove(site, "bad-2");
    site.ok("queue:retry-batch nightly");
    site.ok("queue:work --drain");
    assert_eq!((log(site), counts(site, "nightly")), (vec!["1".into(), "2".into()], "succeeded 1/0/0".into()));
}

fn cancelling_clearing_and_losing_members_end_it(site: &Site) {
    write_steps(add_jobs(site), 1000);
    site.dispatch("Step n=1 --batch lost --finally 'Note word=lost'");
    delete_jobs_silently(site);
    site.dispatch("Step --from steps.csv --queue default --batch cleared --finally 'Note word=cleared'");
    assert_eq!(site.ok("queue:clear --json").json()["cleared"], 1000);
    site.dispatch("Step n=1 + Step n=2 --batch cancelled --finally 'Note word=cancelled'");
    assert_eq!(site.ok("batch:cancel cancelled --json").json()["cancelled"], 1);
    site.ok("batch:cancel lost");
    site.ok("queue:work --drain");
    assert_eq!(log(site), ["cleared 1000/1000/1000", "cancelled 2/2/1", "lost 1/1/0"]);
    site.run("batch:wait lost").exits(1);
}

fn clearing_members_of_several_batches_cancels_the_rest_of_each(site: &Site) {
    add_jobs(site).with_orders();
    let dispatch =
        |orders| site.pipe("dispatch Ship --from - --batch ships", format!("order\n{orders}")).exits(0).stdout;
    let untouched = dispatch("2\n3");
    for (count, failed) in [(2, 2), (6, 8)] {
        let batches: Vec<_> = (0..count).map(|_| dispatch("2\n1")).collect();
        assert_eq!(site.ok("queue:clear --model Order:1 --json").json()["cleared"], count);
        assert!(batches.iter().all(|batch| counts(site, batch.trim()).starts_with("cancelled")));
        assert_eq!((site.waiting().len(), site.errors().len()), (2, failed));
    }
    assert!(!counts(site, untouched.trim()).starts_with("cancelled"));
}

fn a_crashed_member_ends_it(site: &Site) {
    add_jobs(site).dispatch(&format!("Hold n=1 --batch crash {CALLBACKS}"));
    let worker = site.start("queue:work");
    wait_until("it runs", || site.path("held-1").exists());
    worker.signal(Signal::KILL);
    site.run("queue:work --drain").exits(1);
    assert_eq!(log(site), ["catch 1/1/1", "finally 1/1/1"]);
}

fn waiting_and_pruning(site: &Site) {
    write_steps(add_jobs(site), 3);
    site.dispatch("Step n=1 --batch later --delay 1h");
    site.run("batch:wait later --timeout 50ms").exits(1).says(&["timed out"]);
    site.run("batch:wait nothing").exits(2).says(&["there is no batch `nothing`"]);
    let _worker = site.start("queue:work");
    assert!(!site.ok("dispatch Step --from steps.csv --wait").stderr.contains('\x1b'));
    assert_eq!(log(site), ["1", "2", "3"]);
    site.write("bad-2", "").run("dispatch Step --from steps.csv --wait").exits(1).says(&["2 of 3 done, 1 failed"]);
    assert_eq!(list(site, "batch:list --limit 2").len(), 2);
    assert_eq!(site.ok("queue:prune-batches --json").json()["deleted"], 0);
    assert_eq!(site.ok("queue:prune-batches --hours 0 --json").json()["deleted"], 2);
    assert_eq!(list(site, "batch:list").iter().map(|batch| &batch["name"]).collect::<Vec<_>>(), ["later"]);
    assert_eq!(site.ok("queue:prune-batches --unfinished 0 --json").json()["deleted"], 1);
}
