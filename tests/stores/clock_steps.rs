//! A step of the store's clock, through the real binary. To shift every stored time is to step the clock the other way.

use crate::support::*;
use ::redis::Commands;
use rustix::process::Signal;
use std::time::Duration;

on_stores!(a_step_ahead_runs_no_job_twice_at_once, a_step_back_stalls_no_limiter);

fn age_reservations(site: &Site, seconds: i64) {
    if site.kind != "redis" {
        site.sql(&format!("update jobs set reserved_at = reserved_at - {seconds}"));
        site.sql(&format!("update claimtag_workers set seen_at = seen_at - {seconds}"));
        return;
    }
    let (mut redis, workers) = (site.redis(), format!("{}_claimtag:workers", site.name));
    for copy in redis.zrange::<_, Vec<String>>(key(site, ":reserved"), 0, -1).unwrap() {
        let () = redis.zincr(key(site, ":reserved"), copy, -seconds).unwrap();
    }
    for (id, entry) in redis.hgetall::<_, Vec<(String, String)>>(&workers).unwrap() {
        let (seen_at, record) = entry.split_once(' ').unwrap();
        let () = redis.hset(&workers, id, format!("{} {record}", seen_at.parse::<i64>().unwrap() - seconds)).unwrap();
    }
}

fn a_step_ahead_runs_no_job_twice_at_once(site: &Site) {
    site.with_job_files().dispatch("Hold");
    let first = site.start("queue:work --drain");
    first.prints("holding", 1);
    // With another folder for temporary files, it is as if on another machine.
    let second = Daemon::start(site.command("queue:work").env("TMPDIR", site.folder.path()));
    wait_until("both are at work", || site.open().roster.workers().unwrap().len() == 2);
    // The second must look before the first renews.
    first.signal(Signal::STOP);
    age_reservations(site, if site.kind == "sqlite" { 130 } else { 100 });
    site.dispatch("Say word=behind");
    second.prints("behind", 1);
    std::thread::sleep(Duration::from_millis(1500));
    first.signal(Signal::CONT);

    site.write("go", "");
    assert_eq!(first.finish().exits(0).output(), ["holding"]);
    assert_eq!((second.stop().output(), site.errors().len()), (vec!["behind"], 0));
}

fn a_step_back_stalls_no_limiter(site: &Site) {
    site.set("[limiters]\napi = '1/1s'").job("Call", "run = 'echo call'\nrate_limit = 'api'").dispatch("Call");
    site.ok("queue:work --drain");
    let an_hour_ahead = claimtag::core::clock::now_ms() + 3_600_000;
    match site.kind {
        "redis" => site.redis().lpush(format!("{}_claimtag:starts:api", site.name), an_hour_ahead).unwrap(),
        _ => _ = site.sql(&format!("update claimtag_starts set at_ms = {an_hour_ahead}")),
    }
    site.dispatch("Call + Call");
    assert_eq!(site.ok("queue:work --drain --max-time 30").output(), ["call", "call"]);
}
