//! What a process leaves in the stores when it is killed, through the real binary.

use crate::relay::{Chunk, relay};
use crate::support::*;
use rustix::process::Signal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

on_stores!(a_crash_costs_no_try_to_jobs_that_never_started, a_receipt_of_format_0_1_is_honoured);

mod between_stores {
    use super::*;

    on_stores!([postgres, mysql, redis]: a_killed_dispatch_leaves_no_batch_that_never_ends);
}

mod offers {
    use super::*;

    on_stores!([redis]: a_crash_while_looking_at_a_job_costs_it_no_try);
}

fn a_crash_while_looking_at_a_job_costs_it_no_try(site: &Site) {
    site.with_job_files().dispatch("Say word=precious");
    let was_shown = Arc::new(AtomicBool::new(false));
    let is_shown = was_shown.clone();
    site.keep_queue_at(&relay(&site.url, move |chunk| {
        let has_job = matches!(chunk, Chunk::Answer(bytes) if String::from_utf8_lossy(bytes).contains("precious"));
        !(is_shown.fetch_or(has_job, SeqCst) || has_job)
    }));
    let worker = site.start("queue:work");
    wait_until("Redis has answered with the job", || was_shown.load(SeqCst));
    worker.signal(Signal::KILL);
    worker.finish();

    site.keep_queue_at(&site.url);
    assert_eq!(site.ok("queue:work --drain").output(), ["precious"]);
}

fn kill_while_holding(site: &Site) {
    let worker = site.start("queue:work -q");
    wait_until("the job runs", || site.path("held").exists());
    worker.signal(Signal::KILL);
    worker.finish();
    site.write("go", "");
}

fn a_crash_costs_no_try_to_jobs_that_never_started(site: &Site) {
    // Quick jobs are what would tempt a worker to reserve ahead.
    let script = r#"while read -r job; do
        case $job in *stall*) touch held; sleep 600;; esac
        uuid=${job#'{"uuid":"'}
        printf '{"uuid":"%s","status":"done"}\n' "${uuid%%\"*}" >&3
    done"#;
    site.job("Quick", &format!("serve = '''{script}'''\ntries = 1\n[args]\nn = 'string'"));
    site.pipe("dispatch Quick --from -", csv_of_numbers(120).replace("\n60\n", "\nstall\n")).exits(0);
    kill_while_holding(site);
    site.run("queue:work --drain -q").exits(1);
    let failed = site.column("select payload from failed_jobs");
    assert!(failed.len() == 1 && failed[0].contains("stall") && site.waiting().is_empty(), "{failed:?}");
}

fn a_receipt_of_format_0_1_is_honoured(site: &Site) {
    site.keep_queue_at(&site.url);
    site.with_job_files().dispatch("Hold --batch old --then 'Say word=then'");
    let uuid = site.waiting()[0]["uuid"].as_str().unwrap().to_owned();
    kill_while_holding(site);
    // As 0.1 left its ledger if it died between counting a member and removing it.
    site.sql(&format!(
        "insert into claimtag_receipts select '{uuid}', json_array(callbacks -> 0) from claimtag_batches"
    ));
    site.sql("update job_batches set pending_jobs = 0, finished_at = 1").sql("update claimtag_batches set fired = 5");

    assert_eq!(site.ok("queue:work --drain").output(), ["then"]);
    assert_eq!(site.number("select pending_jobs from job_batches"), 0);
    assert_eq!((site.number("select count(*) from claimtag_receipts"), site.waiting().len()), (0, 0));
}

fn a_killed_dispatch_leaves_no_batch_that_never_ends(site: &Site) {
    site.keep_queue_at(&site.url);
    site.with_job_files().ok("migrate");
    let (ledger, is_dead) = (
        std::sync::Mutex::new(rusqlite::Connection::open(site.path("database.sqlite")).unwrap()),
        Arc::new(AtomicBool::new(false)),
    );
    let has_batch = move || ledger.lock().unwrap().prepare("select 1 from job_batches").unwrap().exists([]).unwrap();
    let was_killed = is_dead.clone();
    // Nothing more reaches the queue once the ledger has the batch.
    site.keep_queue_at(&relay(&site.url, move |chunk| {
        let is_late = matches!(chunk, Chunk::Request) && has_batch();
        wait_until("the dispatch is killed", || !is_late || was_killed.load(SeqCst));
        !is_late
    }));
    let dispatch = site.start("dispatch Say word=lost --batch lost");
    wait_until("the ledger has the batch", || site.number("select count(*) from job_batches") == 1);
    dispatch.signal(Signal::KILL);
    assert_eq!(dispatch.finish().code, -1);
    is_dead.store(true, SeqCst);

    site.keep_queue_at(&site.url);
    site.ok("queue:work --drain");
    assert_eq!(site.number("select count(*) from job_batches where finished_at is null"), 0);
    assert!(site.waiting().is_empty());
}
