//! SQLite.

mod catalog;
mod errors;
mod flusher;
mod math;
mod sharing;
mod watch;

use super::{Access, Cell, Dialect, Driver, Param, Row, Table, Transient, Watch, WriteWindow};
use anyhow::{Result, bail};
use errors::{BUSY, explain, read_only};
use flusher::Flusher;
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, OpenFlags};
use sharing::Sharing;
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::core::clock;

pub struct Sqlite {
    // Declared first to close first: closing any other descriptor of the file drops SQLite's POSIX locks.
    connection: Connection,
    path: PathBuf,
    impatient: Arc<AtomicBool>,
    /// When statements are interrupted, in microseconds of the monotonic clock; 0 is never.
    deadline: Arc<AtomicU64>,
    /// From `begin` to `commit` or `rollback`, even if SQLite has given the transaction up in between.
    has_begun: std::cell::Cell<bool>,
    has_sync_level: std::cell::Cell<bool>,
    committed_changes: std::cell::Cell<u64>,
    flusher: OnceCell<Flusher>,
    sharing: OnceCell<Sharing>,
}

impl Sqlite {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let shown = path.display();
        let is_new = match path.metadata() {
            Ok(file) if file.is_dir() => bail!("{shown} is a folder, not a database: name a SQLite file"),
            // The permission bits count even for root, whom they would not stop.
            Ok(file) if access != Access::Read && file.permissions().readonly() => bail!(read_only(path)),
            Ok(_) => false,
            Err(_) if access == Access::Create => true,
            Err(_) => bail!(Transient(format!(
                "there is no database at {shown}: name yours with --database, or create it with `claimtag migrate`"
            ))),
        };
        // Readers open for writing too, so that whichever process closes last folds the WAL into the file.
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, is_new);
        let connection = Connection::open_with_flags(path, flags).map_err(|error| explain(error, path))?;
        let sqlite = Self::new(connection, path)?;
        if access == Access::Read {
            sqlite.execute("pragma query_only = on", &[])?;
        } else if sqlite.connection.is_readonly(rusqlite::MAIN_DB)? {
            bail!(read_only(path));
        }
        if is_new {
            // Changing the journal does not call the busy handler, and other processes may be creating the file too.
            while sqlite.execute("pragma journal_mode = wal", &[]).is_err_and(|error| error.to_string() == BUSY) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        // On macOS, `fsync` leaves the data in the drive's cache.
        if cfg!(target_os = "macos") {
            sqlite.execute("pragma fullfsync = on", &[])?;
        }
        Ok(sqlite)
    }

    pub fn in_memory() -> Result<Self> {
        Self::new(Connection::open_in_memory()?, Path::new(""))
    }

    fn new(mut connection: Connection, path: &Path) -> Result<Self> {
        let (impatient, deadline) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        connection.set_prepared_statement_cache_capacity(128);
        connection.busy_handler(Some(busy_handler(impatient.clone(), path.to_owned())))?;
        math::register(&connection)?;
        let limit = deadline.clone();
        connection.progress_handler(
            10_000,
            Some(move || matches!(limit.load(Relaxed), end @ 1.. if clock::monotonic().as_micros() as u64 >= end)),
        )?;
        Ok(Self {
            connection,
            // SQLite keeps its other files beside the target of a link, which may only now have been created.
            path: if path.is_symlink() { path.canonicalize()? } else { path.to_owned() },
            impatient,
            deadline,
            has_begun: false.into(),
            has_sync_level: false.into(),
            committed_changes: 0.into(),
            flusher: OnceCell::new(),
            sharing: OnceCell::new(),
        })
    }

    fn bound(&self, sql: &str, params: &[Param]) -> rusqlite::Result<CachedStatement<'_>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        for (index, param) in params.iter().enumerate().take(statement.parameter_count()) {
            let list;
            let value = match *param {
                Param::Null => ValueRef::Null,
                Param::Bool(flag) => ValueRef::Integer(flag.into()),
                Param::Int(number) => ValueRef::Integer(number),
                Param::Float(number) => ValueRef::Real(number),
                Param::Text(text) => ValueRef::Text(text.as_bytes()),
                Param::RawText(bytes) => ValueRef::Text(bytes),
                Param::Blob(bytes) => ValueRef::Blob(bytes),
                Param::Ints(numbers) => {
                    list = serde_json::to_vec(numbers).expect("numbers are JSON");
                    ValueRef::Text(&list)
                }
                Param::Texts(texts) => {
                    list = serde_json::to_vec(texts).expect("texts are JSON");
                    ValueRef::Text(&list)
                }
            };
            statement.raw_bind_parameter(index + 1, value)?;
        }
        Ok(statement)
    }

    fn set_sync_level(&self, level: &str) -> Result<()> {
        self.send(&format!("pragma synchronous = {level}"), &[]).map(|()| self.has_sync_level.set(true))
    }

    fn uses_wal(&self) -> bool {
        self.connection
            .pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))
            .is_ok_and(|mode| mode == "wal")
    }

    fn wal_path(&self) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push("-wal");
        path.into()
    }

    fn hurry_changes_to_disk(&self) {
        let changes = self.connection.total_changes() - self.committed_changes.get();
        if changes > 0 && !self.in_transaction() {
            self.committed_changes.set(self.connection.total_changes());
            self.flusher.get().into_iter().for_each(Flusher::flush_soon);
        }
    }
}

impl Driver for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn execute(&self, sql: &str, params: &[Param]) -> Result<u64> {
        self.query(sql, params, &mut |_| Ok(true))?;
        self.hurry_changes_to_disk();
        Ok(self.connection.changes())
    }

    fn query(&self, sql: &str, params: &[Param], each: &mut dyn FnMut(&dyn Row) -> Result<bool>) -> Result<()> {
        // Each statement would now commit by itself, without the work that came before it.
        if self.has_begun.get() && !self.in_transaction() {
            bail!(Transient("SQLite undid the transaction after an error".into()));
        }
        let mut statement = self.bound(sql, params).map_err(|error| explain(error, &self.path))?;
        if statement.parameter_count() > params.len() {
            bail!(
                "`{}` has no value here: write one in its place",
                statement.parameter_name(params.len() + 1).unwrap_or("?")
            );
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(|error| explain(error, &self.path))? {
            if !each(row)? {
                break;
            }
        }
        Ok(())
    }

    fn begin(&self, access: Access) -> Result<()> {
        // With a rollback journal, a commit is the journal's removal, which only this level syncs. Setting it can
        // wait for a lock, which opening must not.
        if access != Access::Read && !self.has_sync_level.get() {
            self.set_sync_level("extra")?;
        }
        // A deferred transaction that starts to write fails at once if another has written since it read.
        self.send(if access == Access::Read { "begin" } else { "begin immediate" }, &[])
            .map(|()| self.has_begun.set(true))
    }

    fn commit(&self) -> Result<()> {
        self.send("commit", &[]).map(|()| self.has_begun.set(false))
    }

    fn rollback(&self) {
        self.has_begun.set(false);
        if self.in_transaction() {
            let _ = self.send("rollback", &[]);
        }
    }

    fn in_transaction(&self) -> bool {
        !self.connection.is_autocommit()
    }

    fn table_names(&self) -> Result<Vec<String>> {
        catalog::table_names(self)
    }

    fn table(&self, name: &str) -> Result<Option<Table>> {
        catalog::table(self, name)
    }

    fn has_index(&self, table: &str, index: &str) -> Result<bool> {
        catalog::has_index(self, table, index)
    }

    fn schema_version(&self) -> Result<i64> {
        catalog::version(self)
    }

    fn limit_time(&self, limit: Option<Duration>) -> Result<()> {
        self.deadline.store(limit.map_or(0, |limit| (clock::monotonic() + limit).as_micros() as u64), Relaxed);
        Ok(())
    }

    fn canceller(&self) -> super::Canceller {
        let handle = self.connection.get_interrupt_handle();
        super::Canceller::new(move || handle.interrupt())
    }

    fn serve_worker(&self) -> Result<()> {
        self.impatient.store(true, Relaxed);
        // With a rollback journal, skipping an fsync risks corruption, not just the last commits.
        if self.flusher.get().is_none() && self.uses_wal() {
            self.set_sync_level("normal")?;
            self.send("pragma journal_size_limit = 33554432", &[])?;
            let _ = self.flusher.set(Flusher::new(self.wal_path()));
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.flusher.get().into_iter().for_each(Flusher::flush_now);
        Ok(())
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        watch::file(&if self.uses_wal() { self.wal_path() } else { self.path.clone() })
    }

    fn write_window(&self, contended: bool) -> WriteWindow {
        self.sharing.get_or_init(|| Sharing::new(&self.path, self.uses_wal())).window(contended)
    }
}

impl Row for rusqlite::Row<'_> {
    fn width(&self) -> usize {
        self.as_ref().column_count()
    }

    fn name(&self, index: usize) -> &str {
        self.as_ref().column_name(index).unwrap_or_default()
    }

    fn cell(&self, index: usize) -> Cell<'_> {
        match self.get_ref_unwrap(index) {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(number) => Cell::Int(number),
            ValueRef::Real(number) => Cell::Float(number),
            ValueRef::Text(bytes) => Cell::Text(bytes.into()),
            ValueRef::Blob(bytes) => Cell::Blob(bytes.into()),
        }
    }
}

/// Retries far more often than SQLite's own handler, whose growing sleeps starve the writer that has waited longest.
/// A command waits for as long as it takes; a worker comes up for air.
fn busy_handler(impatient: Arc<AtomicBool>, path: PathBuf) -> impl FnMut(i32) -> bool + Send + 'static {
    let (mut since, mut told) = (Instant::now(), false);
    move |tries| {
        if tries == 0 {
            since = Instant::now();
        }
        let waited = since.elapsed();
        if impatient.load(Relaxed) && waited > Duration::from_millis(100) {
            return false;
        }
        if waited > Duration::from_secs(10) && !std::mem::replace(&mut told, true) {
            tracing::warn!("waiting for another program to release its lock on {}", path.display());
        }
        let longest = (waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(3));
        std::thread::sleep(longest.mul_f32(fastrand::f32()));
        true
    }
}
