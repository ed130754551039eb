//! Failures that the ledger has no room for, through the real binary.

use crate::support::*;
use ::redis::Commands;

on_stores!(a_job_is_set_aside_while_there_is_no_table_for_it, two_failures_of_one_uuid_are_both_kept);

mod columns {
    use super::*;

    on_stores!([postgres, mysql]: a_member_too_large_to_cancel_stops_no_worker, a_job_too_large_for_its_column_is_set_aside, a_payload_that_is_not_text_is_set_aside);
}

mod packets {
    use super::*;

    on_stores!([mysql]: a_job_too_large_for_a_packet_is_set_aside);
}

const ASIDE: &str = "set-aside:default";

/// Drains a queue whose first jobs cannot be recorded, and returns the payloads that were set aside.
fn work_past(site: &Site, cause: &str) -> Vec<Vec<u8>> {
    site.dispatch("Say word=next");
    assert_eq!(site.run("queue:work --drain").exits(1).says(&[ASIDE, cause]).output(), ["next"]);
    site.run("queue:doctor").exits(1).says(&["set aside", ASIDE]);
    let left = all(&site.open());
    assert!(left.iter().all(|job| job.queue == ASIDE) && site.errors().is_empty());
    left.iter().map(|job| job.payload.to_vec()).collect()
}

fn a_job_is_set_aside_while_there_is_no_table_for_it(site: &Site) {
    site.with_job_files().dispatch("Hold + Fail word=precious + Say word=never");
    let worker = site.start("queue:work --drain");
    worker.prints("holding", 1);
    site.dispatch("Say word=next");
    site.sql("drop table failed_jobs").write("go", "");
    assert_eq!(worker.finish().exits(1).says(&[ASIDE, "failed_jobs"]).output(), ["holding", "next"]);
    site.run("queue:doctor").exits(1).says(&["1 job set aside"]);

    site.run(&format!("queue:work --drain --queue={ASIDE}")).exits(1);
    assert!(site.waiting().is_empty() && site.column("select payload from failed_jobs")[0].contains("precious"));
    site.ok("queue:retry all");
    assert_eq!(site.waiting()[0]["queue"], "default");
}

fn narrow_payloads(site: &Site, length: usize) {
    site.sql(&match site.kind {
        "postgres" => format!("alter table failed_jobs alter payload type varchar({length})"),
        _ => format!("alter table failed_jobs modify payload varchar({length}) not null"),
    });
}

fn a_member_too_large_to_cancel_stops_no_worker(site: &Site) {
    let words = format!("word\n{}{}\nsmall\n", "small\n".repeat(199), "large".repeat(1000));
    site.with_job_files().pipe("dispatch Fail --from - --batch all", words).exits(0);
    site.dispatch("Say word=next");
    narrow_payloads(site, 2000);
    assert_eq!(site.run("queue:work --drain").exits(1).output(), ["next"]);
    assert_eq!((site.column("select queue from jobs"), site.errors().len()), (vec![ASIDE.into()], 200));
}

fn a_job_too_large_for_its_column_is_set_aside(site: &Site) {
    site.with_job_files().dispatch("Fail word=x");
    let before = all(&site.open()).remove(0).payload;
    narrow_payloads(site, 50);
    assert_eq!(work_past(site, "too long"), [before]);
}

fn a_job_too_large_for_a_packet_is_set_aside(site: &Site) {
    // The server can send it, but a statement that holds it has twice as many bytes.
    let length = site.number("select @@max_allowed_packet") as usize * 3 / 5;
    site.with_job_files().ok("migrate");
    site.sql(&format!(
        "insert into jobs (queue, payload, attempts, available_at, created_at) \
         values ('default', repeat('''', {length}), 0, 1, 1)"
    ));
    assert!(work_past(site, "max_allowed_packet") == [vec![b'\''; length]]);
}

fn a_payload_that_is_not_text_is_set_aside(site: &Site) {
    site.with_job_files().set(&format!(
        "[connections.database]\nurl = '{}'\nprefix = '{}_'",
        variable("redis"),
        site.name
    ));
    let payloads: &[&[u8]] = if site.kind == "postgres" { &[b"caf\xe9", b"nul\0"] } else { &[b"caf\xe9"] };
    let () = site.redis().rpush(key(site, ""), payloads).unwrap();
    assert_eq!(work_past(site, "not text"), payloads);
}

fn two_failures_of_one_uuid_are_both_kept(site: &Site) {
    site.keep_queue_at(&site.url);
    site.with_job_files().dispatch("Fail word=first");
    let store = site.open();
    let second = String::from_utf8_lossy(&all(&store)[0].payload).replace("first", "second");
    site.run("queue:work --drain").exits(1);
    push(&store, [claimtag::core::rules::NewJob::new("default", second, store.broker.now(), 0)]);
    site.run("queue:work --drain").exits(1);
    let kept = site.column("select payload from failed_jobs order by id");
    assert!(kept.len() == 2 && kept[0].contains("first") && kept[1].contains("second"), "{kept:?}");
}
