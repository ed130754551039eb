//! Rows, tables and keys as other programs leave them, through the real binary.

use crate::support::*;
use ::redis::Commands;
use claimtag::core::clock;
use claimtag::core::db::Access;
use serde_json::Value;
use std::io::Read;

on_stores!(running_jobs_are_not_counted_as_ready_however_many);

mod tables {
    use super::*;

    on_stores!([sqlite, postgres, mysql]:
        times_in_milliseconds_are_understood,
        a_fraction_of_a_second_loses_no_payload,
        a_missing_jobs_table_is_an_alert,
        jobs_that_were_deleted_do_not_run,
        a_slow_reader_of_a_listing_holds_nothing_open,
    );
}

mod collations {
    use super::*;

    on_stores!([mysql]:
        utf8mb3_damages_no_emoji,
        queues_that_differ_in_case_are_two,
        unique_keys_that_differ_by_a_trailing_space_are_two,
    );
}

mod lists {
    use super::*;

    on_stores!([redis]:
        a_queue_cannot_be_named_after_a_part_of_another,
        a_wait_that_cannot_be_told_is_an_alert,
        a_job_without_a_handler_does_not_block_its_list,
    );
}

fn monitored(site: &Site) -> Value {
    site.run("queue:monitor default --json").json()[0].take()
}

/// To a type that holds more than whole seconds, as every column of SQLite's does.
fn widen_available_at(site: &Site, kind: &str) {
    match site.kind {
        "postgres" => site.sql(&format!("alter table jobs alter available_at type {kind}")),
        "mysql" => site.sql(&format!("alter table jobs modify available_at {kind} not null")),
        _ => site,
    };
}

fn times_in_milliseconds_are_understood(site: &Site) {
    site.with_job_files().dispatch("Say word=due");
    site.dispatch("Say word=later");
    widen_available_at(site, "bigint");
    for (id, seconds) in [(1, clock::now() - 600), (2, clock::now() + 600)] {
        site.sql(&format!("update jobs set available_at = {seconds}000 where id = {id}"));
    }
    let queue = monitored(site);
    assert_eq!([&queue["pending"], &queue["delayed"]], [1, 1]);
    site.run("queue:monitor --max-wait 5m").exits(1).says(&["a job has waited 10m"]);
    site.run("queue:doctor").exits(1).says(&["1 job ready"]);
    assert_eq!(site.ok("queue:work --drain").output(), ["due"]);
}

fn a_fraction_of_a_second_loses_no_payload(site: &Site) {
    site.with_job_files().dispatch("Say word=hello");
    widen_available_at(site, "double precision");
    let worker = site.sql("update jobs set available_at = available_at + 600").start("queue:work --max-jobs 1");
    site.sql(&format!("update jobs set available_at = {}.999", clock::now() + 2));
    assert_eq!(worker.finish().exits(0).output(), ["hello"]);
}

#[test]
fn dates_as_text_and_empty_reservations_are_understood() {
    let site = Site::new("sqlite");
    let changes = [
        "available_at = datetime('now', '-10 minutes'), created_at = datetime('now', '-10 minutes')",
        "available_at = strftime('%Y-%m-%dT%H:%M:%fZ')",
        "reserved_at = ''",
        "available_at = datetime('now', '+10 minutes')",
    ];
    for (id, change) in (1..).zip(changes) {
        site.with_job_files().dispatch(&format!("Say word={id}"));
        site.sql(&format!("update jobs set {change} where id = {id}"));
    }
    let queue = monitored(&site);
    assert_eq!([&queue["pending"], &queue["delayed"], &queue["reserved"]], [3, 1, 0]);
    site.run("queue:doctor").exits(1).says(&["3 jobs ready, the oldest for 10m"]);
    assert_eq!(site.ok("queue:work --drain").output(), ["1", "2", "3"]);
}

#[test]
fn a_table_that_reuses_ids_is_drained() {
    let site = Site::new("sqlite");
    site.with_job_files().sql(
        "create table jobs (id integer primary key, queue text, payload text, attempts integer, reserved_at integer, \
         available_at integer, created_at integer)",
    );
    site.dispatch("Say word=1 + Say word=2 + Say word=3 --batch all --then 'Say word=then'");
    assert_eq!(site.ok("queue:work --drain").output(), ["1", "2", "3", "then"]);
    assert!(site.waiting().is_empty());
}

fn a_missing_jobs_table_is_an_alert(site: &Site) {
    site.sql("create table orders (id integer)");
    site.run("queue:monitor").exits(1).says(&["ALERT", "no `jobs` table"]);
}

fn jobs_that_were_deleted_do_not_run(site: &Site) {
    site.sql("create table done (n integer)").job("Step", "sql = 'insert into done values (:n)'\n[args]\nn = 'int'");
    site.pipe("dispatch Step --from -", csv_of_numbers(20_000)).exits(0);
    let (worker, db) = (site.start("queue:work --drain -q"), site.db());
    let count = || db.number("select count(*) from done", &[]);
    wait_until("the worker is up to speed", || count().unwrap() > Some(300));
    // It may lose a deadlock.
    let delete = || db.transaction(Access::Write, || db.execute("delete from jobs", &[]).and_then(|_| count())).ok();
    let done_before = eventually(delete);
    worker.finish();
    assert_eq!((count().unwrap(), site.errors().len()), (done_before, 0));
}

fn running_jobs_are_not_counted_as_ready_however_many(site: &Site) {
    site.with_many(&numbered("job", 6001));
    site.ok("migrate");
    if site.kind == "redis" {
        let taken: Vec<String> = site.redis().lpop(key(site, ""), 6000.try_into().ok()).unwrap();
        let reservations = Vec::from_iter(taken.iter().map(|payload| (clock::now() + 90, payload)));
        let () = site.redis().zadd_multiple(key(site, ":reserved"), &reservations).unwrap();
    } else {
        site.sql(&format!("update jobs set attempts = 1, reserved_at = {} where id <= 6000", clock::now()));
    }
    let queue = monitored(site);
    assert_eq!([&queue["pending"], &queue["reserved"]], [1, 6000]);
}

fn a_slow_reader_of_a_listing_holds_nothing_open(site: &Site) {
    site.with_many(&numbered(&"long".repeat(500), 5000));
    let mut listing = site.command("queue:list --json").stdout(std::process::Stdio::piped()).spawn().unwrap();
    let (mut pipe, mut text) = (listing.stdout.take().unwrap(), vec![0]);
    pipe.read_exact(&mut text).unwrap();
    // Each of these waits for every reader of the jobs.
    let db = site.db();
    db.serve_worker().unwrap();
    eventually(|| match site.kind {
        "sqlite" => {
            site.sql("update jobs set attempts = attempts + 1 where id = 1");
            db.number("pragma wal_checkpoint(truncate)", &[]).ok()?.filter(|is_busy| *is_busy == 0).map(drop)
        }
        _ => db.execute("alter table jobs add note integer", &[]).ok().map(drop),
    });
    pipe.read_to_end(&mut text).unwrap();
    assert!(listing.wait().unwrap().success());
    assert_eq!(serde_json::from_slice::<Vec<Value>>(&text).unwrap().len(), 5000);
}

fn utf8mb3_damages_no_emoji(site: &Site) {
    let narrow = |table| site.sql(&format!("alter table {table} convert to character set utf8mb3"));
    site.job("Once", "run = 'echo $ARG_WORD; echo 🎉 >&2; false'\nunique = true\n[args]\nword = 'string'")
        .ok("migrate");
    narrow("failed_jobs");
    narrow("cache_locks");
    for word in ["🎉", "🎈", "🎉", "plain"] {
        site.dispatch(&format!("Once word={word}"));
    }
    let payloads = site.column("select payload from jobs order by id");
    assert_eq!(site.run("queue:work --drain").exits(1).output(), ["🎉", "🎈", "plain"]);
    assert_eq!(site.column("select payload from jobs where queue = 'set-aside:default' order by id"), payloads[..2]);
    assert_eq!(site.column("select payload from failed_jobs"), payloads[2..]);

    site.sql("delete from jobs");
    narrow("jobs").run("dispatch Once word=🎁").exits(2).says(&["`payload`"]);
}

fn queues_that_differ_in_case_are_two(site: &Site) {
    for queue in ["mail", "Mail", "MAIL"] {
        site.with_job_files().dispatch(&format!("Say word={queue} --queue {queue}"));
    }
    assert_eq!(site.ok("queue:monitor mail --json").json()[0]["size"], 1);
    assert_eq!(site.ok("queue:clear --queue MAIL --json").json()["cleared"], 1);
    assert_eq!(site.ok("queue:work --drain --queue Mail").output(), ["Mail"]);
    assert_eq!(site.column("select queue from jobs"), ["mail"]);
}

fn unique_keys_that_differ_by_a_trailing_space_are_two(site: &Site) {
    site.job("Once", "run = 'true'\nunique = '{word}'\n[args]\nword = 'string'");
    for word in ["a", "a ", "a", "a "] {
        site.dispatch(&format!("Once 'word={word}'"));
    }
    assert_eq!(site.waiting().len(), 2);
    site.ok("queue:work --drain");
    assert_eq!(site.number("select count(*) from cache_locks"), 0);
}

fn a_queue_cannot_be_named_after_a_part_of_another(site: &Site) {
    site.with_job_files().dispatch("Say word=later --queue mail --delay 1h");
    for line in [
        "dispatch Say word=x --queue mail:delayed",
        "queue:work --drain --queue mail:delayed",
        "queue:clear --queue mail:delayed",
        "queue:monitor mail:delayed",
        "queue:list --queue mail:delayed",
    ] {
        assert_ne!(site.run(line).says(&["`mail:delayed` cannot name a queue"]).code, 0);
    }
    assert_eq!(site.waiting().len(), 1);
}

fn a_wait_that_cannot_be_told_is_an_alert(site: &Site) {
    site.with_jobs(&["undated"]);
    site.ok("queue:monitor").says(&["unknown"]);
    site.run("queue:monitor --max-wait 1h").exits(1).says(&["ALERT", "`createdAt`"]);
}

fn a_job_without_a_handler_does_not_block_its_list(site: &Site) {
    site.with_job_files().job("Foreign", "run = 'true'");
    for words in ["Foreign", "Say word=1", "Foreign", "Say word=2"] {
        site.dispatch(words);
    }
    std::fs::remove_file(site.path("jobs/Foreign.toml")).unwrap();
    let listed = || site.redis().lrange::<_, Vec<String>>(key(site, ""), 0, -1).unwrap();
    let before = listed();
    assert_eq!(site.run("queue:work --drain").output(), ["1", "2"]);
    assert_eq!(listed(), [&*before[0], &*before[2]]);
}
