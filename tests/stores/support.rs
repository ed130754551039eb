//! A project with a store of its own for each test.

use claimtag::core::db::{Access, Db, Location};
use claimtag::core::project::Project;
use claimtag::core::queue::{End, Job, NewJob, Search, Settlement, Store};
use std::path::Path;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Makes a test of each function for each store, in a module per store.
macro_rules! on_stores {
    ([$($store:ident),+]: $($test:ident),+ $(,)?) => { crate::support::on_stores!(@each [$($store),+] [$($test),+]); };
    (@each [$($store:ident),+] $tests:tt) => { $(crate::support::on_stores!(@one $store $tests);)+ };
    (@one sqlite [$($test:ident),+]) => {
        mod sqlite { $(#[test] fn $test() { super::$test(&crate::support::Site::new("sqlite")) })+ }
    };
    (@one $store:ident [$($test:ident),+]) => {
        mod $store {
            $(
                #[test]
                #[ignore = "needs tests/servers.sh"]
                fn $test() {
                    super::$test(&crate::support::Site::new(stringify!($store)))
                }
            )+
        }
    };
    ($($test:ident),+ $(,)?) => { crate::support::on_stores!([sqlite, postgres, mysql, redis]: $($test),+); };
}
pub(crate) use on_stores;

pub fn variable(name: &str) -> String {
    let name = format!("CLAIMTAG_TEST_{}", name.to_uppercase());
    std::env::var(&name).unwrap_or_else(|_| panic!("{name} is not set: run this under `sh tests/servers.sh`"))
}

pub struct Site {
    pub kind: &'static str,
    pub folder: TempDir,
    /// The database's name, or on Redis the prefix of keys.
    pub name: String,
    pub url: String,
}

impl Site {
    pub fn new(kind: &'static str) -> Self {
        let name = format!("test_{:x}", fastrand::u64(..));
        let url = match kind {
            "sqlite" => "queue.sqlite".into(),
            "redis" => variable(kind),
            _ => {
                let admin = Db::open(&Location::parse(&variable(kind), Path::new("")).unwrap(), Access::Write).unwrap();
                admin.execute(&format!("create database {name}"), &[]).unwrap();
                format!("{}/{name}", variable(kind).rsplit_once('/').unwrap().0)
            }
        };
        let site = Self { kind, folder: TempDir::new().unwrap(), name, url };
        if kind == "redis" {
            site.keep_queue_at(&site.url)
        } else {
            site.configure(&format!("database = '{}'", site.url))
        }
        site
    }

    pub fn configure(&self, toml: &str) {
        std::fs::write(self.folder.path().join("claimtag.toml"), toml).unwrap();
    }

    /// Leaves the books in a SQLite file of their own.
    pub fn keep_queue_at(&self, url: &str) {
        self.configure(&format!("[connections.database]\nurl = '{url}'\nprefix = '{}_'", self.name));
    }

    pub fn project(&self) -> Project {
        Project::find(Some(self.folder.path()), None).unwrap()
    }

    /// With connections of its own, like another process.
    pub fn open(&self) -> Store {
        Store::open(&self.project(), None, Access::Create).unwrap()
    }

    pub fn with_jobs(&self, names: &[&str]) -> Store {
        let store = self.open();
        push(&store, names.iter().map(|name| new_job(&store, "default", name, 0)));
        store
    }

    pub fn redis(&self) -> redis::Connection {
        redis::Client::open(variable("redis")).unwrap().get_connection().unwrap()
    }
}

pub fn new_job(store: &Store, queue: &str, name: &str, delay: i64) -> NewJob {
    NewJob::new(queue, format!(r#"{{"uuid":"{name}","data":[]}}"#), store.queue.now(), delay)
}

pub fn push(store: &Store, jobs: impl IntoIterator<Item = NewJob>) {
    let jobs: Vec<_> = jobs.into_iter().collect();
    store.queue.atomically(&mut || store.queue.push(&jobs)).unwrap();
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
