//! A project in a scratch folder, with a store of its own, for one test. Every test binary includes this.
#![allow(dead_code, unused_macros, unused_imports, reason = "each test binary uses a part")]

mod run;

pub use run::{Daemon, Ran, wait_until};

use claimtag::core::db::{Access, Db, Location};
use claimtag::core::project::Project;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Makes a test of each function for each store, in a module per store.
macro_rules! on_stores {
    ([$($store:ident),+]: $($test:ident),+ $(,)?) => { crate::site::on_stores!(@each [$($store),+] [$($test),+]); };
    (@each [$($store:ident),+] $tests:tt) => { $(crate::site::on_stores!(@one $store $tests);)+ };
    (@one sqlite [$($test:ident),+]) => {
        mod sqlite { $(#[test] fn $test() { super::$test(&crate::site::Site::new("sqlite")) })+ }
    };
    (@one $store:ident [$($test:ident),+]) => {
        mod $store {
            $(
                #[test]
                #[ignore = "needs tests/servers.sh"]
                fn $test() {
                    super::$test(&crate::site::Site::new(stringify!($store)))
                }
            )+
        }
    };
    ($($test:ident),+ $(,)?) => { crate::site::on_stores!([sqlite, postgres, mysql, redis]: $($test),+); };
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

    /// With `orders` 1 to 5, whose totals are 100 to 500, on any store.
    pub fn with_orders(&self) -> &Self {
        let counter = if matches!(self.kind, "sqlite" | "redis") { "autoincrement" } else { "" };
        self.sql(&format!("create table orders (id integer primary key {counter}, customer varchar(100), total integer, deleted_at varchar(30))"));
        self.sql("insert into orders (id, customer, total) values (1, 'a', 100), (2, 'b', 200), (3, 'c', 300), (4, 'd', 400), (5, 'e', 500)")
    }

    /// Laravel's recorded shop, in SQLite.
    pub fn shop() -> Self {
        let site = Self::new("sqlite");
        site.sqlite().execute_batch(&std::fs::read_to_string(fixture("laravel/shop.sql")).unwrap()).unwrap();
        site
    }

    pub fn sqlite(&self) -> rusqlite::Connection {
        let file = if self.kind == "redis" { "database.sqlite" } else { &self.url };
        rusqlite::Connection::open(self.path(file)).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
        self
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn job(&self, name: &str, toml: &str) -> &Self {
        self.write(&format!("jobs/{name}.toml"), toml)
    }

    /// Adds to `claimtag.toml`: top-level keys first, tables last.
    pub fn set(&self, toml: &str) -> &Self {
        let old = self.read("claimtag.toml");
        self.write(
            "claimtag.toml",
            if toml.starts_with('[') { format!("{old}\n{toml}\n") } else { format!("{toml}\n{old}") },
        )
    }

    /// A new connection to the main database.
    pub fn db(&self) -> Db {
        Db::open(&self.project().main_database().unwrap().location, Access::Create).unwrap()
    }

    pub fn sql(&self, statement: &str) -> &Self {
        self.db().execute(statement, &[]).unwrap();
        self
    }

    /// The first column of each row, as text.
    pub fn column(&self, query: &str) -> Vec<String> {
        self.db().rows(query, &[], |row| row.text(0)).unwrap()
    }

    pub fn number(&self, query: &str) -> i64 {
        self.db().number(query, &[]).unwrap().unwrap_or(0)
    }

    /// The errors of the failed jobs, oldest first.
    pub fn errors(&self) -> Vec<String> {
        self.column("select exception from failed_jobs order by id")
    }

    /// As `queue:list --json` has them, and so on any store.
    pub fn waiting(&self) -> Vec<serde_json::Value> {
        serde_json::from_value(self.ok("queue:list --json").json()).unwrap()
    }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}
