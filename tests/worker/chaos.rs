//! The crash test: workers and dispatchers at work while they are killed and frozen at random.
//!
//! `CLAIMTAG_CHAOS_JOBS`, `CLAIMTAG_CHAOS_KILLS` and `CLAIMTAG_CHAOS_SEED` make it longer or different.

use crate::site::{Daemon, Site, on_stores};
use crate::support::pause;
use claimtag::core::db::Access;
use claimtag::core::store::Store;
use rustix::process::Signal;
use std::collections::{HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

on_stores!(nothing_is_lost_or_run_twice_at_once);

const WORKERS: usize = 4;
const RETRY_AFTER: f32 = 2.0;
/// Lines per dispatch.
const GROUP: usize = 20;

/// Each logs `start` and `end` with its uuid and process id. `end` is logged only by a handler that ran to its end,
/// so one between another's `start` and `end` was running beside it. A few outlast any reservation that is not renewed.
const RUN: &str = r#"run = 'echo "start $JOB_UUID $$ $ARG_N" >> log; [ $((ARG_N % 50)) != 0 ] || sleep 0.3; [ $((ARG_N % 600)) != 25 ] || sleep 7; echo "end $JOB_UUID $$ $ARG_N" >> log'"#;
const SERVE: &str = r#"serve = '''while read -r job; do
  uuid=${job#*uuid\":\"}; uuid=${uuid%%\"*}; n=${job#*\"n\":}; n=${n%%\}*}
  echo "start $uuid $$ $n" >> log; echo "end $uuid $$ $n" >> log
  echo "{\"uuid\":\"$uuid\",\"status\":\"done\"}" >&3
done'''"#;

/// What one dispatch queues, by its number.
const KINDS: [&str; 6] = [
    "Once",
    "Again",
    "Served",
    "Count",
    "Guarded",
    "Again + Count --batch b --allow-failures --then Then --finally Finally",
];

fn setting(name: &str, default: usize) -> usize {
    std::env::var(format!("CLAIMTAG_CHAOS_{name}")).map_or(default, |text| text.parse().unwrap())
}

fn nothing_is_lost_or_run_twice_at_once(site: &Site) {
    let (jobs, kills, seed) = (setting("JOBS", 1500), setting("KILLS", 30), setting("SEED", 1) as u64);
    prepare(site);
    let is_dispatching = AtomicBool::new(true);
    let accepted: Vec<_> = std::thread::scope(|scope| {
        let dispatchers = [0, 1].map(|half| {
            scope.spawn(move || {
                dispatch(
                    site,
                    (half..jobs / GROUP).step_by(2),
                    seed + half as u64,
                    kills as f32 * 0.1 / (jobs / GROUP / 2) as f32,
                )
            })
        });
        scope.spawn(|| torment(site, kills, seed, &is_dispatching));
        let accepted = dispatchers.map(|dispatcher| dispatcher.join());
        is_dispatching.store(false, SeqCst);
        accepted.into_iter().flat_map(Result::unwrap).collect()
    });
    // Each is given less to do than `finish` has patience for.
    while !site.waiting().is_empty() {
        let drains = [(); 2].map(|()| site.start("queue:work --drain -q -j2 --max-time 60"));
        drains.into_iter().map(Daemon::finish).for_each(|ran| assert!(matches!(ran.code, 0 | 1), "{}", ran.stderr));
    }
    check(site, &accepted, jobs);
}

fn prepare(site: &Site) {
    let args = "[args]\nn = 'int'";
    site.set(&format!("retry_after = {RETRY_AFTER}"))
        .sql("create table counts (n integer)")
        .sql("create table callbacks (name varchar(20), batch varchar(36))");
    site.job("Once", &format!("{RUN}\nunique = true\n{args}")).job("Again", &format!("{RUN}\ntries = 0\n{args}"));
    site.job("Guarded", &format!("{RUN}\ntries = 0\nwithout_overlapping = ''\n{args}"));
    site.job("Served", &format!("{SERVE}\ntries = 0\nprefetch = 8\n{args}"));
    site.job("Count", &format!("sql = 'insert into counts values (:n)'\ntries = 0\n{args}"));
    for name in ["Then", "Finally"] {
        site.job(name, &format!("sql = \"insert into callbacks values ('{name}', :job_uuid)\"\ntries = 0"));
    }
    site.ok("migrate");
}

/// Returns the groups that `dispatch` accepted. One in eight dispatchers is killed on its way.
fn dispatch(site: &Site, groups: impl Iterator<Item = usize>, seed: u64, gap: f32) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(seed);
    let is_accepted = |group: &usize| {
        let lines: String = (0..GROUP).map(|line| format!("{}\n", group * GROUP + line)).collect();
        let dispatcher = site
            .write(&format!("in/{group}.csv"), format!("n\n{lines}"))
            .start(&format!("dispatch {} --from in/{group}.csv", KINDS[group % KINDS.len()]));
        let is_killed = random.u8(..8) == 0;
        if is_killed {
            pause(random.f32() * 0.03);
            dispatcher.signal(Signal::KILL);
        }
        let ran = dispatcher.finish();
        assert!(ran.code == 0 || is_killed && ran.code == -1, "{}", ran.stderr);
        pause(gap);
        ran.code == 0
    };
    groups.filter(is_accepted).collect()
}

fn torment(site: &Site, kills: usize, seed: u64, is_dispatching: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(!seed);
    let start = || site.start("queue:work -q -j2");
    let mut workers = [(); WORKERS].map(|()| start());
    let (mut count, began) = (0, Instant::now());
    while count < kills || is_dispatching.load(SeqCst) {
        pause(random.f32() * 0.2);
        workers.iter_mut().for_each(assert_alive);
        // Each in turn is spared for long enough to finish the slowest job.
        let spared = began.elapsed().as_secs() as usize / 15;
        let worker = &mut workers[(spared + random.usize(1..WORKERS)) % WORKERS];
        if random.u8(..8) == 0 {
            worker.signal(Signal::STOP);
            // Sometimes for long enough to lose its jobs.
            pause(if random.u8(..4) == 0 { RETRY_AFTER + 2.5 } else { random.f32() * 0.3 });
            worker.signal(Signal::CONT);
        } else {
            let mut killed = std::mem::replace(worker, start());
            killed.signal(Signal::KILL);
            assert_eq!(killed.child.wait().unwrap().signal(), Some(libc::SIGKILL), "{}", killed.stderr());
            count += 1;
        }
    }
    workers.iter_mut().for_each(assert_alive);
}

fn assert_alive(worker: &mut Daemon) {
    if let Some(status) = worker.child.try_wait().unwrap() {
        panic!("a worker stopped by itself, with {status}: {}", worker.stderr());
    }
}

fn check(site: &Site, accepted: &[usize], jobs: usize) {
    let kind = |n: usize| n / GROUP % KINDS.len();
    let (mut running, mut starts, mut ended, mut guard) =
        (HashMap::new(), HashMap::<usize, usize>::new(), HashSet::new(), None);
    let log = site.log();
    for line in &log {
        let [event, uuid, pid, n] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("a torn line: {line}") };
        let n: usize = n.parse().unwrap();
        let is_guarded = KINDS[kind(n)] == "Guarded";
        if event == "start" {
            running.insert(uuid, pid);
            guard = if is_guarded { Some(pid) } else { guard };
            *starts.entry(n).or_default() += 1;
        } else {
            assert_eq!(running[uuid], pid, "{uuid} ran twice at once");
            assert!(!is_guarded || guard == Some(pid), "{uuid} overlapped another");
            ended.insert(n);
        }
    }
    let number = |payload: &String| {
        payload.split(r#"\"n\";i:"#).nth(1).unwrap().split(';').next().unwrap().parse::<usize>().unwrap()
    };
    let failed: HashSet<_> = site.column("select payload from failed_jobs").iter().map(number).collect();
    let mut counted = HashMap::<usize, usize>::new();
    site.column("select n from counts").iter().for_each(|n| *counted.entry(n.parse().unwrap()).or_default() += 1);
    // A Redis queue cannot commit with the rows, so there `sql` is at least once.
    let is_exact = site.kind != "redis";

    for group in 0..jobs / GROUP {
        let (words, numbers) = (KINDS[kind(group * GROUP)], group * GROUP..(group + 1) * GROUP);
        let is_done = |n: &usize| match words {
            "Once" => ended.contains(n) || failed.contains(n),
            "Count" => counted.contains_key(n),
            _ => ended.contains(n) && (!words.contains('+') || counted.contains_key(n)),
        };
        let done = numbers.clone().filter(is_done).count();
        assert!(done == GROUP || done == 0 && !accepted.contains(&group), "{done} of group {group} ({words}) ended");
        assert!(
            words != "Once" || numbers.clone().all(|n| starts.get(&n).is_none_or(|count| *count == 1)),
            "a job of one try ran twice"
        );
    }
    assert!(
        failed.iter().all(|n| KINDS[kind(*n)] == "Once")
            && site.errors().iter().all(|error| error.contains("worker died")),
        "{:?}",
        site.errors()
    );
    assert!(!is_exact || counted.values().all(|count| *count == 1), "a sql job ran twice");

    let finished = site.number(&format!("select count(*) from job_batches where total_jobs = {} and pending_jobs = 0 and failed_jobs = 0 and finished_at > 0", 2 * GROUP));
    assert_eq!(
        finished as usize,
        (0..jobs / GROUP)
            .filter(|group| KINDS[group % KINDS.len()].contains('+') && ended.contains(&(group * GROUP)))
            .count()
    );
    assert_eq!(site.number("select count(distinct batch) from callbacks"), 2 * finished);
    assert!(!is_exact || site.number("select count(*) from callbacks") == 2 * finished, "a callback ran twice");
    assert_eq!(site.number("select count(*) from job_batches"), finished, "a batch never finished");

    // On Redis, the locks of a killed dispatcher lapse with its lease.
    pause(if site.kind == "redis" { RETRY_AFTER + 3.0 } else { 0.0 });
    let store = Store::open(&site.project(), None, Access::Read).unwrap();
    assert_eq!(store.locks.locks("").unwrap(), [], "locks were left behind");
    if matches!(site.kind, "sqlite" | "redis") {
        assert_eq!(site.column("pragma integrity_check"), ["ok"]);
    }
    let repeats = starts.values().filter(|count| **count > 1).count();
    println!(
        "{}: {} jobs accepted, {} of one try crashed, {repeats} repeated",
        site.kind,
        accepted.len() * GROUP,
        failed.len()
    );
}
