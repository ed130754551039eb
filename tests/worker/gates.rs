//! `unique`, `without_overlapping` and `rate_limit`.

use crate::site::{Site, on_stores};
use crate::support::{HELD, pause};
use rustix::process::Signal;

on_stores!(
    ids_that_differ_in_case_or_accent_are_not_duplicates,
    a_duplicate_names_the_job_in_its_way,
    a_unique_lock_ends_with_its_job,
    a_unique_lock_does_not_expire_under_a_running_job,
    overlapping_jobs_wait_without_blocking_others,
    an_overlap_lock_survives_no_crash,
    a_limit_holds_across_workers_and_costs_no_try,
);

fn a_duplicate_names_the_job_in_its_way(site: &Site) {
    site.job(
        "Sync",
        "run = 'true'\nunique = '{tenant}'\n[args]\ntenant = 'int'\nnote = { type = 'string', default = '' }",
    );
    let racers: Vec<_> = (0..8).map(|_| site.start("dispatch Sync tenant=7")).collect();
    let mut uuids: Vec<_> = racers.into_iter().map(|racer| racer.finish().exits(0).stdout).collect();
    uuids.dedup();
    assert_eq!(uuids, [site.ok("dispatch Sync tenant=7 note=other").says(&["already queued"]).stdout]);
    assert_ne!(site.dispatch("Sync tenant=8"), uuids[0].trim());
    assert_eq!(site.waiting().len(), 2);
    if site.kind == "sqlite" {
        assert_eq!(
            site.column("select key from cache_locks order by 1")[0],
            r"laravel-cache-laravel_unique_job:App\Jobs\Sync:7"
        );
    }
}

fn a_unique_lock_ends_with_its_job(site: &Site) {
    site.with_orders()
        .job("Ship", "run = '[ $ARG_ORDER_ID != 2 ]'\nunique = true\n[args]\norder = { model = 'Order' }");
    let locks = || {
        let store =
            claimtag::core::store::Store::open(&site.project(), None, claimtag::core::db::Access::Read).unwrap();
        store.locks.locks("").unwrap().len()
    };
    (1..=3).for_each(|id| drop(site.dispatch(&format!("Ship order={id}"))));
    assert_eq!(locks(), 3);
    site.sql("delete from orders where id = 3").run("queue:work --drain").exits(1);
    assert_eq!(locks(), 0);
    site.ok("queue:retry all");
    assert_eq!(locks(), 2);
    site.ok("queue:clear");
    assert_eq!(locks(), 0);
    if site.kind != "redis" {
        let first = site.dispatch("Ship order=1");
        assert_ne!(site.sql("delete from jobs").dispatch("Ship order=1"), first);
    }
}

fn a_unique_lock_does_not_expire_under_a_running_job(site: &Site) {
    site.job("Held", &format!("{HELD}unique = true\nunique_for = 4"));
    site.job("Early", &format!("{HELD}unique = true\nunique_until = 'processing'"));
    site.ok("migrate");
    let _worker = site.start("queue:work -j2");
    let (held, early) = (site.dispatch("Held"), site.dispatch("Early"));
    site.logs(2);
    pause(4.5);
    assert_eq!(site.dispatch("Held"), held);
    assert_ne!(site.dispatch("Early"), early);
}

fn overlapping_jobs_wait_without_blocking_others(site: &Site) {
    let guarded = "mkdir busy; echo start >> log; until [ -e go ]; do sleep 0.02; done; rmdir busy";
    site.job("Guarded", &format!("run = '{guarded}'\nwithout_overlapping = ''\n[args]\nn = 'int'"))
        .dispatch_many("Guarded", 6);
    site.job("Other", "run = 'echo other >> log'").dispatch("Other");
    let workers = [site.start("queue:work --drain -j2"), site.start("queue:work --drain -j2")];
    assert_eq!(site.logs(2).log().iter().filter(|line| *line == "start").count(), 1);
    site.go();
    workers.into_iter().for_each(|worker| assert!(!worker.finish().exits(0).stdout.contains("RELEASED")));
    assert_eq!(site.log().len(), 7);
}

fn ids_that_differ_in_case_or_accent_are_not_duplicates(site: &Site) {
    site.job("Fetch", "run = 'echo $ARG_ID'\nunique = '{id}'\n[args]\nid = 'string'");
    ["e1", "E1", "é1", "E1"].iter().for_each(|id| drop(site.dispatch(&format!("Fetch id={id}"))));
    assert_eq!(site.ok("queue:work --drain").output(), ["e1", "E1", "é1"]);
}

fn an_overlap_lock_survives_no_crash(site: &Site) {
    site.job("Guarded", &format!("{HELD}without_overlapping = true\ntimeout = '1h'"));
    site.dispatch("Guarded");
    site.dispatch("Guarded");
    let worker = site.start("queue:work");
    site.logs(1);
    worker.signal(Signal::KILL);
    let other = site.start("queue:work --drain");
    site.logs(2).go();
    other.finish().exits(1).says(&["worker died", "DONE"]);
}

fn a_limit_holds_across_workers_and_costs_no_try(site: &Site) {
    site.set("[limiters]\napi = '3/1h'").job("Call", "run = 'echo call >> log'\nrate_limit = 'api'\n[args]\nn = 'int'");
    site.dispatch_many("Call", 40);
    site.job("Other", "run = 'echo other >> log'").dispatch("Other");
    let workers = [(); 2].map(|()| site.start("queue:work --drain -j2 --max-time 4"));
    workers.into_iter().for_each(|worker| drop(worker.finish().exits(1)));
    assert_eq!(site.log().iter().filter(|line| *line == "call").count(), 3);
    assert!(site.waiting().len() == 37 && site.waiting().iter().all(|job| job["attempts"] == 0));
    site.write("claimtag.toml", site.read("claimtag.toml").replace("3/1h", "20/1s")).ok("queue:work --drain");
    assert_eq!(site.log().len(), 41);
}

#[test]
fn no_window_holds_more_starts_than_the_limit_and_the_backlog_is_not_rewritten() {
    let site = Site::new("sqlite");
    site.set("[limiters]\napi = '4/500ms'").sql("create table runs (at_ms real, id integer)");
    let record = "insert into runs select unixepoch('subsec') * 1000, (select max(id) from jobs)";
    site.job("Call", &format!("sql = \"{record}\"\nrate_limit = 'api'\n[args]\nn = 'int'")).dispatch_many("Call", 18);
    // A worker may be held up between being allowed a start and making it, so the two are looked at apart.
    site.sql("create table allowed (at_ms integer)");
    site.sql("create trigger log after insert on claimtag_starts begin insert into allowed values (new.at_ms); end");
    let workers = [site.start("queue:work --drain"), site.start("queue:work --drain")];
    workers.into_iter().for_each(|worker| drop(worker.finish().exits(0)));
    assert!(site.number("select min(b.at_ms - a.at_ms) from allowed a join allowed b on b.rowid = a.rowid + 4") >= 500);
    assert_eq!(
        site.number("select count(*) from runs r join allowed a on a.rowid = r.rowid and r.at_ms + 1 >= a.at_ms"),
        18
    );
    assert_eq!(site.column("select count(*) || ' ' || max(id) from runs"), ["18 18"]);
}

mod on_servers {
    use super::*;

    on_stores!([postgres, mysql]: a_drain_waits_for_a_ready_job_whose_row_is_locked);

    fn a_drain_waits_for_a_ready_job_whose_row_is_locked(site: &Site) {
        site.job("Job", "run = 'echo ran'").dispatch("Job");
        let other = site.db();
        other.begin(claimtag::core::db::Access::Write).unwrap();
        other.execute("select id from jobs for update", &[]).unwrap();
        let worker = site.start("queue:work --drain");
        pause(1.0);
        other.rollback();
        assert_eq!(worker.finish().exits(0).output(), ["ran"]);
    }
}
