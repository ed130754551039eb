//! Reaching a site's store through the library.

pub(crate) use crate::site::{Daemon, Site, on_stores, variable, wait_until};
use crate::worker::Worker;
use anyhow::Result;
use claimtag::core::broker::{MemoryBroker, Search};
use claimtag::core::clock;
use claimtag::core::db::Access;
use claimtag::core::rules::{Attempt, Decision, Effect, End, Ending, Job, NewJob};
use claimtag::core::store::Store;
use claimtag::core::transaction::within;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Like `on_stores`, with the broker in memory too.
macro_rules! on_brokers {
    ($($test:ident),+ $(,)?) => {
        on_stores!($($test),+);
        mod memory {
            use crate::site::Site;
            $(#[test] fn $test() { super::$test(&Site { kind: "memory", ..Site::new("sqlite") }) })+
        }
    };
}
pub(crate) use on_brokers;

thread_local! {
    /// Each test has a thread of its own.
    static MEMORY: MemoryBroker = MemoryBroker::new(90, clock::now_ms);
}

impl Site {
    /// With connections of its own, like another process.
    pub fn open(&self) -> Store {
        match self.kind {
            "memory" => MEMORY.with(|broker| Store::in_memory(&self.project(), broker, None)).unwrap(),
            _ => Store::open(&self.project(), None, Access::Create).unwrap(),
        }
    }

    pub fn worker(&self) -> Worker {
        Worker::new(self.open())
    }

    /// As under `--drain`.
    pub fn patient_worker(&self) -> Worker {
        let mut worker = self.worker();
        worker.is_patient = true;
        worker
    }

    pub fn with_jobs(&self, names: &[&str]) -> Store {
        let store = self.open();
        push(&store, names.iter().map(|name| new_job(&store, "default", name, 0)));
        store
    }

    pub fn with_many(&self, names: &[String]) -> Store {
        self.with_jobs(&names.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// `Say word=x` prints `x`, and `Fail word=x` fails. `Hold` creates `held`, and runs until there is a file `go`.
    pub fn with_job_files(&self) -> &Self {
        self.job("Say", "run = 'echo $ARG_WORD'\n[args]\nword = 'string'");
        self.job("Fail", "run = 'exit 3'\n[args]\nword = 'string'");
        self.job("Hold", "run = 'echo holding; touch held; until [ -e go ]; do sleep 0.05; done'\ntries = 2")
    }

    pub fn redis(&self) -> redis::Connection {
        redis::Client::open(variable("redis")).unwrap().get_connection().unwrap()
    }
}

/// One of Laravel's keys for the default queue on Redis.
pub fn key(site: &Site, suffix: &str) -> String {
    format!("{}_queues:default{suffix}", site.name)
}

pub fn new_job(store: &Store, queue: &str, name: &str, delay: i64) -> NewJob {
    NewJob::new(queue, format!(r#"{{"uuid":"{name}","data":[]}}"#), store.broker.now(), delay)
}

pub fn atomically<T>(store: &Store, work: impl FnOnce() -> Result<T>) -> Result<T> {
    within(&*store.committer.transactions, work)
}

pub fn push(store: &Store, jobs: impl IntoIterator<Item = NewJob>) {
    atomically(store, || store.broker.push(&Vec::from_iter(jobs), None)).unwrap();
}

/// `start-1`, `start-2` and so on.
pub fn numbered(start: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{start}-{number}")).collect()
}

/// A column `n`, from 1 to `count`.
pub fn csv_of_numbers(count: usize) -> String {
    (1..=count).fold("n\n".to_owned(), |text, n| format!("{text}{n}\n"))
}

pub fn name(job: &Job) -> String {
    String::from_utf8_lossy(&job.payload).split('"').nth(3).unwrap_or("?").into()
}

pub fn names(jobs: &[Job]) -> Vec<String> {
    jobs.iter().map(name).collect()
}

pub fn find(store: &Store, search: Search) -> Vec<Job> {
    let mut jobs = Vec::new();
    let keep = |job| {
        jobs.push(job);
        Ok(true)
    };
    store.broker.each(search, keep).unwrap();
    jobs
}

pub fn all(store: &Store) -> Vec<Job> {
    find(store, Search::default())
}

pub fn ending(job: &Job, end: End) -> Ending {
    let attempt = Arc::new(Attempt { job: job.clone(), uuid: name(job).into(), ..Attempt::default() });
    Ending { attempt, decision: Decision::Done, end, effects: Vec::new() }
}

pub fn failing(job: &Job) -> Ending {
    let (decision, effects) = (Decision::Fail("boom".into()), vec![Effect::RecordFailure("boom".into())]);
    Ending { decision, effects, ..ending(job, End::Remove) }
}

pub fn lost_ids(endings: &[Ending], lost: Vec<bool>) -> Vec<i64> {
    endings.iter().zip(lost).filter(|(_, is_lost)| *is_lost).map(|(ending, _)| ending.attempt.job.id).collect()
}

/// As a command does. Returns the ids of the jobs that were lost.
pub fn end_waiting(store: &Store, endings: &[Ending]) -> Vec<i64> {
    lost_ids(endings, store.committer.end_waiting(endings).unwrap().0)
}

pub fn removing(jobs: &[Job]) -> Vec<Ending> {
    jobs.iter().map(|job| ending(job, End::Remove)).collect()
}

pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
