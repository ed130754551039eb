use crate::site::{Daemon, Site, on_stores, wait_until};
use crate::support::*;
use claimtag::core::coord::Roster;
use claimtag::core::db::Access;
use claimtag::core::store::Store;
use rustix::process::{Pid, Signal, kill_process};

on_stores!(
    a_short_job_starts_while_the_long_pool_is_saturated,
    a_restart_reloads_and_survives_a_broken_file,
    an_empty_pool_recovers_a_dead_workers_job,
    an_empty_pool_takes_a_job_whose_reservation_ran_out
);

fn supervise(site: &Site, pools: &str) -> Daemon {
    add_jobs(site).set(pools).ok("migrate");
    site.start("queue:supervise")
}

fn run_held(site: &Site, number: u32, flags: &str) {
    site.dispatch(&format!("Hold n={number} {flags}"));
    wait_until("it runs", || site.path(&format!("held-{number}")).exists());
}

fn a_short_job_starts_while_the_long_pool_is_saturated(site: &Site) {
    let pools = "[supervisors.long]\nqueue = 'long'\nmin_processes = 0\nmax_processes = 2\nshrink_after = 1\n[supervisors.short]";
    let supervisor = supervise(site, pools);
    run_held(site, 1, "--queue long");
    run_held(site, 2, "--queue long");
    site.dispatch("Hold n=3 --queue long");
    site.ok("dispatch Step n=4 --wait");
    assert_eq!((log(site), site.path("held-3").exists()), (vec!["4".into()], false));
    site.write("go", "");
    supervisor.prints(" DONE", 4).prints("[long] shrinks to 1", 1);
    wait_until("the pool is empty", || {
        supervisor.stderr().rsplit("[long]").next().unwrap().starts_with(" shrinks to 0")
    });
    site.ok("dispatch Step n=5 --queue long --wait");
    assert!(!supervisor.stop().exits(0).stderr.contains("grows to 3"));
    assert_eq!((log(site).len(), site.errors().len()), (5, 0));
}

fn a_restart_reloads_and_survives_a_broken_file(site: &Site) {
    let supervisor = supervise(site, "[supervisors.one]\ntries = 2\nbackoff = [0, '1s']\njobs = 2");
    site.ok("dispatch Step n=1 --wait");
    site.set("[supervisors.two]\nqueue = ['two']").ok("queue:restart");
    site.ok("dispatch Step n=2 --queue two --wait");

    // The old worker is still at its job when the file breaks, so its successor has to start without the file.
    run_held(site, 1, "--queue two");
    site.dispatch("Step n=3 --queue two");
    supervisor.signal(Signal::HUP).prints("reloaded", 2);
    site.set("nonsense = 1");
    supervisor.signal(Signal::HUP).prints("keeping the pools as they were: claimtag.toml:1", 1);
    site.write("go", "");
    wait_until("the next job runs", || log(site) == ["1", "2", "held 1", "3"]);
    supervisor.stop().exits(0);
}

/// Returns once the pool is empty beside a stranger that has the only job.
fn beside_a_stranger(site: &Site) -> (Daemon, Daemon) {
    add_jobs(site).ok("migrate");
    let stranger = site.start("queue:work");
    run_held(site, 1, "");
    let supervisor = supervise(site, "[supervisors.main]\nmin_processes = 0\nshrink_after = 1\ntries = 2");
    supervisor.prints("shrinks to 0", 1);
    wait_until("its worker has left", || roster(site).workers().unwrap().len() == 1);
    (supervisor, stranger)
}

fn roster(site: &Site) -> std::rc::Rc<dyn Roster> {
    Store::open(&site.project(), None, Access::Write).unwrap().roster
}

fn an_empty_pool_recovers_a_dead_workers_job(site: &Site) {
    let (supervisor, stranger) = beside_a_stranger(site.set("retry_after = '1h'"));
    stranger.signal(Signal::KILL);
    supervisor.prints(" RUNNING", 1);
    site.write("go", "");
    supervisor.prints(" DONE", 1);
    supervisor.stop().exits(0);
}

/// As that of one of artisan's workers does, which leave no record.
fn an_empty_pool_takes_a_job_whose_reservation_ran_out(site: &Site) {
    let (supervisor, stranger) = beside_a_stranger(site.set("retry_after = 4"));
    supervisor.signal(Signal::STOP);
    drop(stranger);
    if site.kind == "redis" {
        let mut redis = ::redis::Client::open(&*site.url).unwrap().get_connection().unwrap();
        ::redis::cmd("DEL").arg(format!("{}_claimtag:workers", site.name)).exec(&mut redis).unwrap();
    } else {
        site.sql("delete from claimtag_workers");
    }
    supervisor.signal(Signal::CONT).prints(" RUNNING", 1);
    site.write("go", "");
    supervisor.prints(" DONE", 1);
    supervisor.stop().exits(0);
}

#[test]
fn a_dead_worker_is_replaced_after_a_growing_wait() {
    let site = &Site::new("sqlite");
    let supervisor = supervise(site, "[supervisors.main]");
    for deaths in 1..=2 {
        let stderr = supervisor.prints("started worker", deaths).stderr();
        let pid = stderr.rsplit("started worker ").next().unwrap().lines().next().unwrap().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    }
    site.ok("dispatch Step n=1 --wait");
    supervisor.stop().exits(0).says(&["starting another in 250ms", "starting another in 500ms"]);
}

#[test]
fn one_signal_lets_jobs_finish_and_a_second_puts_them_back() {
    let site = &Site::new("sqlite");
    let supervisor = supervise(site, "[supervisors.main]");
    run_held(site, 1, "");
    supervisor.signal(Signal::TERM).prints("stopping after the running jobs", 2);
    supervisor.stop().exits(0);
    assert_eq!(site.waiting()[0]["attempts"], 0);

    remove(site, "held-1");
    let supervisor = site.start("queue:supervise");
    wait_until("it runs again", || site.path("held-1").exists());
    supervisor.signal(Signal::INT).prints("stopping after the running jobs", 2);
    site.write("go", "");
    supervisor.finish().exits(0);
    assert_eq!(log(site), ["held 1"]);
}

#[test]
fn workers_do_not_outlive_a_killed_supervisor() {
    let site = &Site::new("sqlite");
    let supervisor = supervise(site, "[supervisors.main]\nmin_processes = 2\nmax_processes = 2");
    run_held(site, 1, "");
    let workers = || site.number("select count(*) from claimtag_workers");
    wait_until("both have started", || workers() == 2);
    supervisor.signal(Signal::KILL);
    wait_until("both have gone", || workers() == 0);
    assert_eq!(site.waiting()[0]["state"], "ready");
}

#[test]
fn a_bad_pool_is_refused_at_the_start() {
    for (pools, error) in [
        ("", "there is no pool"),
        ("[supervisors.a]\nmax_proceses = 2", "max_processes"),
        ("[supervisors.a]\nmin_processes = 3\nmax_processes = 2", "is above"),
        ("[supervisors.a]\nconnection = 'nowhere'", "[supervisors.a]"),
    ] {
        Site::new("sqlite").set(pools).run("queue:supervise").exits(2).says(&[error]);
    }
}
