//! A database of its own for each test.

use claimtag::core::db::{Access, Db, Dialect, Location};
use std::path::Path;
use std::process::Command;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use url::Url;

/// Makes a test of each function for each engine.
macro_rules! on_engines {
    ($engines:tt: $($test:ident),+ $(,)?) => { $(crate::support::on_engines!(@one $test $engines);)+ };
    (@one $test:ident [$($engine:ident),+]) => {
        mod $test {
            $(
                #[test]
                #[ignore = "needs tests/servers.sh"]
                fn $engine() {
                    super::$test(&crate::support::Scratch::new(stringify!($engine)));
                }
            )+
        }
    };
}
pub(crate) use on_engines;

/// Tests share the servers, except those that disturb them.
static SERVERS: RwLock<()> = RwLock::new(());

pub fn variable(name: &str) -> String {
    let name = format!("CLAIMTAG_TEST_{}", name.to_uppercase());
    std::env::var(&name).unwrap_or_else(|_| panic!("{name} is not set: run this under `sh tests/servers.sh`"))
}

pub fn open(url: impl AsRef<str>, access: Access) -> anyhow::Result<Db> {
    Db::open(&Location::parse(url.as_ref(), Path::new(""))?, access)
}

pub fn refusal(url: impl AsRef<str>) -> anyhow::Error {
    open(url, Access::Write).err().expect("the connection should fail")
}

pub struct Scratch {
    pub engine: &'static str,
    pub url: Url,
    pub db: Db,
    share: std::cell::Cell<Option<RwLockReadGuard<'static, ()>>>,
}

impl Scratch {
    pub fn new(engine: &'static str) -> Self {
        let share = SERVERS.read().unwrap_or_else(PoisonError::into_inner);
        let name = format!("test_{:x}", fastrand::u64(..));
        // PgBouncer turns clients away for a moment after its server was down.
        let admin = open(variable(if engine == "mysql" { engine } else { "postgres" }), Access::Write).unwrap();
        let charset = if engine == "mysql" { "character set utf8mb4" } else { "" };
        admin.execute(&format!("create database {name} {charset}"), &[]).unwrap();
        let mut url = Url::parse(&variable(engine)).unwrap();
        url.set_path(&name);
        let db = open(&url, Access::Write).unwrap();
        db.execute("create table items (id int primary key, name varchar(100))", &[]).unwrap();
        Self { engine, url, db, share: Some(share).into() }
    }

    /// Keeps other tests off the servers until the guard is dropped.
    pub fn alone(&self) -> RwLockWriteGuard<'static, ()> {
        self.share.take();
        SERVERS.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn control_server(&self, action: &str) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers.sh");
        let status = Command::new("sh").args([script, action, self.pick("postgres", "mysql")]).status();
        assert!(status.unwrap().success());
    }

    pub fn pick<T>(&self, postgres: T, mysql: T) -> T {
        if self.db.dialect() == Dialect::Postgres { postgres } else { mysql }
    }

    pub fn connect(&self) -> Db {
        open(&self.url, Access::Write).unwrap()
    }

    pub fn run(&self, sql: &str) {
        self.db.execute(sql, &[]).unwrap();
    }

    /// The ids that have been committed.
    pub fn ids(&self) -> Vec<i64> {
        self.connect().rows("select id from items order by id", &[], |row| row.int(0)).unwrap()
    }
}

pub const INSERT: &str = "insert into items (id) values (?1)";

pub fn insert(db: &Db, id: i64) -> anyhow::Result<u64> {
    db.execute(INSERT, &[id.into()])
}

pub fn text(db: &Db, sql: &str) -> String {
    db.row(sql, &[], |row| row.text(row.width() - 1)).unwrap().unwrap()
}
