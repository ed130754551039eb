//! Reaching a site's store through the library.

pub(crate) use crate::site::{Site, on_stores, variable};
use claimtag::core::db::Access;
use claimtag::core::queue::{End, Job, NewJob, Search, Settlement, Store};
use std::time::{Duration, Instant};

impl Site {
    /// With connections of its own, like another process.
    pub fn open(&self) -> Store {
        Store::open(&self.project(), None, Access::Create).unwrap()
    }

    pub fn with_jobs(&self, names: &[&str]) -> Store {
        let store = self.open();
        push(&store, names.iter().map(|name| new_job(&store, "default", name, 0)));
        store
    }

    pub fn with_many(&self, names: &[String]) -> Store {
        self.with_jobs(&names.iter().map(String::as_str).collect::<Vec<_>>())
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
    NewJob::new(queue, format!(r#"{{"uuid":"{name}","data":[]}}"#), store.queue.now(), delay)
}

pub fn push(store: &Store, jobs: impl IntoIterator<Item = NewJob>) {
    let jobs: Vec<_> = jobs.into_iter().collect();
    store.queue.atomically(&mut || store.queue.push(&jobs)).unwrap();
}

/// `start-1`, `start-2` and so on.
pub fn numbered(start: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{start}-{number}")).collect()
}

pub fn name(job: &Job) -> String {
    String::from_utf8_lossy(&job.payload).split('"').nth(3).unwrap_or("?").into()
}

pub fn names(jobs: &[Job]) -> Vec<String> {
    jobs.iter().map(name).collect()
}

pub fn find(store: &Store, search: &Search) -> Vec<Job> {
    let mut jobs = Vec::new();
    let mut keep = |job| {
        jobs.push(job);
        Ok(true)
    };
    store.queue.each(search, &mut keep).unwrap();
    jobs
}

pub fn all(store: &Store) -> Vec<Job> {
    find(store, &Search::default())
}

pub fn ending(job: &Job, end: End) -> Settlement {
    Settlement { job: job.clone(), uuid: name(job).into(), end, unlock: Vec::new(), next: None, batch: None }
}

pub fn removing(jobs: &[Job]) -> Vec<Settlement> {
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
