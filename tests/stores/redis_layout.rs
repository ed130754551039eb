//! What artisan sees and leaves on Redis, and what a connection can do to us.

use crate::relay::{Chunk, relay};
use crate::support::*;
use ::redis::Commands;
use claimtag::core::db::{Access, is_transient};
use claimtag::core::rules::End;
use claimtag::core::store::Store;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

on_stores!([redis]:
    a_reservation_changes_only_the_attempts,
    odd_payloads_are_neither_lost_nor_in_the_way,
    an_expired_reservation_comes_back_as_a_crash,
    a_push_wakes_a_watcher_which_keeps_no_entry,
    the_last_worker_hands_gated_jobs_back,
    an_end_whose_answer_is_lost_can_be_repeated,
    every_form_of_url_connects,
    a_lock_gets_its_full_life_only_with_its_job,
);

fn members(site: &Site, suffix: &str) -> Vec<String> {
    site.redis().zrange(key(site, suffix), 0, -1).unwrap()
}

fn a_reservation_changes_only_the_attempts(site: &Site) {
    for payload in [
        r#"{"uuid":"a","data":{"attempts":7,"n":12345678901234567890,"e":[]},"id":"abc","attempts":#,"delay":null}"#,
        r#"{"uuid":"b","s":"\"attempts\":5,\\","attempts":#,"data":{"x":1,"id":"q","attempts":9},"id":"def"}"#,
    ] {
        let () = site.redis().rpush(key(site, ""), payload.replace('#', "0")).unwrap();
        let mut worker = site.worker();
        let job = worker.take(1).remove(0);
        assert_eq!(members(site, ":reserved"), [payload.replace('#', "1")]);
        worker.end(&[ending(&job, End::Requeue { delay: 60, attempts: 1, keep_created_at: false })]);
        assert!(members(site, ":delayed").contains(&payload.replace('#', "1")));
    }
}

fn odd_payloads_are_neither_lost_nor_in_the_way(site: &Site) {
    let store = site.open();
    let mut odd = ["junk", "junk", "{}", "{}", r#"{"attempts":"x"}"#, r#"{"a":"#, "[1]", ""];
    let () = site.redis().rpush(key(site, ""), &odd).unwrap();
    let (mut worker, mut seen) = (site.worker(), Vec::new());
    while let jobs @ [_, ..] = &worker.take(9)[..] {
        seen.extend(jobs.iter().map(|job| String::from_utf8(job.payload.to_vec()).unwrap()));
        assert!(worker.end(&removing(jobs)).is_empty());
    }
    seen.sort();
    odd.sort();
    assert_eq!(seen, odd);
    assert!(all(&store).is_empty());
}

fn an_expired_reservation_comes_back_as_a_crash(site: &Site) {
    site.with_jobs(&["ours"]);
    site.worker().take(1);
    for copy in [&members(site, ":reserved")[0], r#"{"uuid":"artisans","id":"abc","attempts":1}"#] {
        let () = site.redis().zadd(key(site, ":reserved"), copy, 1000).unwrap();
    }
    let jobs = site.worker().take(5);
    assert_eq!((names(&jobs), jobs[0].attempts, jobs[0].reserved_at), (vec!["artisans".into()], 2, Some(910)));
}

fn a_push_wakes_a_watcher_which_keeps_no_entry(site: &Site) {
    let store = site.open();
    let mut worker = site.worker();
    let watch = worker.store.broker.watch().unwrap();
    assert!(worker.take(1).is_empty());
    push(&store, [new_job(&store, "default", "a", 0)]);
    let patience = Timespec { tv_sec: 30, tv_nsec: 0 };
    assert_eq!(poll(&mut [PollFd::new(&watch.fd(), PollFlags::IN)], Some(&patience)), Ok(1));
    eventually(|| (site.redis().llen::<_, i64>(key(site, ":notify")).unwrap() == 1).then_some(()));
}

fn the_last_worker_hands_gated_jobs_back(site: &Site) {
    let store = site.with_jobs(&["gated1", "gated2"]);
    let listed = || site.redis().lrange::<_, Vec<String>>(key(site, ""), 0, -1).unwrap();
    let (before, mut worker) = (listed(), site.worker());
    assert!(worker.take(1).is_empty() && listed().is_empty());
    store.roster.retire(&worker.record).unwrap();
    assert_eq!(listed(), before);
}

fn an_end_whose_answer_is_lost_can_be_repeated(site: &Site) {
    let cut = Arc::new(AtomicBool::new(false));
    let is_cut = cut.clone();
    let passes = move |chunk: Chunk| !(matches!(chunk, Chunk::Answer([b'*', b'3', ..])) && is_cut.swap(false, SeqCst));
    site.keep_queue_at(&relay(&site.url, passes));
    let store = site.with_jobs(&["a"]);
    let mut worker = site.worker();
    let ends = [ending(&worker.take(1)[0], End::Replace(new_job(&store, "default", "link", 0)))];
    cut.store(true, SeqCst);
    assert!(is_transient(&worker.try_end(&ends).unwrap_err()));
    assert_eq!(worker.end(&ends).len(), 1, "the first call ended it");
    assert_eq!(names(&all(&store)), ["link"]);
}

fn every_form_of_url_connects(site: &Site) {
    site.with_jobs(&["a"]);
    let open = |url: &str| {
        site.keep_queue_at(url);
        Store::open(&site.project(), None, Access::Read)
    };
    let mut url = url::Url::parse(&site.url).unwrap();
    for text in [
        site.url.replace("redis:", "valkey:") + "/0?prefix=ignored",
        format!("{}?sslrootcert={}", variable("redis_tls"), variable("ca")),
        format!("{}?sslmode=require", variable("redis_tls")),
        format!("{}?sslmode=verify-ca&sslrootcert={}", variable("redis_tls"), variable("ca"))
            .replace("127.0.0.1", "localhost"),
        site.url.replace("//:", "//default:"),
        format!("redis+unix://{}/redis.sock?db=0&pass={}", variable("servers"), url.password().unwrap()),
    ] {
        assert_eq!(names(&all(&open(&text).unwrap())), ["a"]);
    }
    assert!(all(&open(&format!("{}/1", site.url)).unwrap()).is_empty());
    assert!(open(&variable("redis_tls")).is_err(), "its authority is unknown");
    url.set_password(Some("hunter2")).unwrap();
    let refusal = open(url.as_str()).err().unwrap();
    let text = format!("{refusal:#}");
    assert!(text.contains("127.0.0.1") && !text.contains("hunter2") && !is_transient(&refusal), "{text}");
}

fn a_lock_gets_its_full_life_only_with_its_job(site: &Site) {
    let store = site.set("retry_after = 1").open();
    let life = |key| {
        let key = format!("{}_laravel-cache-{key}", site.name);
        ::redis::cmd("TTL").arg(key).query::<i64>(&mut site.redis()).unwrap()
    };
    let dispatch = || {
        store.locks.lock("first", "a", 3600)?;
        // Nothing but duplicates, for longer than the lease of four seconds.
        for _ in 0..10 {
            std::thread::sleep(std::time::Duration::from_millis(500));
            assert_eq!(store.locks.lock("first", "b", 3600)?.as_deref(), Some("a"));
        }
        store.locks.lock("next", "b", 3600)?;
        assert!((1..=4).contains(&life("first")), "{}", life("first"));
        store.broker.push(&[new_job(&store, "default", "a", 0)], None)
    };
    atomically(&store, dispatch).unwrap();
    assert!(life("first") > 3000 && life("next") > 3000);
    assert_eq!(names(&all(&store)), ["a"]);
}
