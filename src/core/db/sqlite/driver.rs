//! One connection to SQLite.

use super::connection::{self, EXISTING, Limits};
use super::errors::{BUSY, Replaced, disk_full, explain, read_only};
use super::files::{Files, has_moved};
use super::flusher::Flusher;
use super::guest::{self, Guest};
use super::sharing::Sharing;
use super::wal_size::{self, WalSize};
use super::{catalog, leftovers, watch};
use crate::core::db::{Access, Canceller, Cell, Dialect, Driver, Param, Row, Table, Transient, Watch, WriteWindow};
use anyhow::{Context, Result, bail};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags};
use std::cell::{self, OnceCell, Ref, RefCell};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// A command waits for a lock for as long as it takes. A worker comes up for air.
const WORKERS_PATIENCE: Duration = Duration::from_millis(100);

pub struct Sqlite {
    // These two close first, and in this order: closing any other descriptor of the file drops SQLite's POSIX locks.
    guest: Option<Guest>,
    connection: RefCell<Connection>,
    files: Files,
    limits: Arc<Limits>,
    serves_worker: cell::Cell<bool>,
    /// From `begin` to `commit` or `rollback`, even if SQLite has given the transaction up in between.
    has_begun: cell::Cell<bool>,
    has_sync_level: cell::Cell<bool>,
    is_replaced: cell::Cell<bool>,
    /// Whether the disk has refused a write since the WAL was last seen to.
    lacked_space: cell::Cell<bool>,
    /// The size of the database when a command's write transaction began, in WAL mode.
    pages_before: cell::Cell<Option<i64>>,
    committed_changes: cell::Cell<u64>,
    wal_size: WalSize,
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
        let flags = if is_new { EXISTING | OpenFlags::SQLITE_OPEN_CREATE } else { EXISTING };
        let connection = Connection::open_with_flags(path, flags).map_err(|error| explain(error, path))?;
        let mut sqlite = Self::new(connection, path)?;
        if !sqlite.connection().is_readonly(rusqlite::MAIN_DB)? {
            leftovers::clear(&sqlite.connection(), &sqlite.files)?;
        } else if access != Access::Read {
            bail!(read_only(path));
        }
        if access == Access::Read {
            sqlite.connection().pragma_update(None, "query_only", true)?;
            sqlite.guest = guest::is_needed(&sqlite.files.database).then(|| Guest::new(path)).transpose()?;
        }
        if is_new {
            // Changing the journal does not call the busy handler, and other processes may be creating the file too.
            while sqlite.execute("pragma journal_mode = wal", &[]).is_err_and(|error| error.to_string() == BUSY) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(sqlite)
    }

    pub fn in_memory() -> Result<Self> {
        Self::new(Connection::open_in_memory()?, Path::new(""))
    }

    fn new(connection: Connection, path: &Path) -> Result<Self> {
        let limits = Arc::default();
        Ok(Self {
            guest: None,
            connection: connection::set_up(connection, path, &limits)?.into(),
            files: Files::of(path),
            limits,
            serves_worker: false.into(),
            has_begun: false.into(),
            has_sync_level: false.into(),
            is_replaced: false.into(),
            lacked_space: false.into(),
            pages_before: None.into(),
            committed_changes: 0.into(),
            wal_size: WalSize::default(),
            flusher: OnceCell::new(),
            sharing: OnceCell::new(),
        })
    }

    fn connection(&self) -> Ref<'_, Connection> {
        self.connection.borrow()
    }

    fn set_sync_level(&self, level: &str) -> Result<()> {
        self.send(&format!("pragma synchronous = {level}"), &[]).map(|()| self.has_sync_level.set(true))
    }

    fn uses_wal(&self) -> bool {
        let mode = self.connection().pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0));
        mode.is_ok_and(|mode| mode == "wal")
    }

    fn explain(&self, error: rusqlite::Error) -> anyhow::Error {
        if matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)) {
            self.lacked_space.set(true);
        }
        explain(error, &self.files.database)
    }

    /// What comes before each use outside a transaction.
    fn catch_up(&self) -> Result<()> {
        self.check_files()?;
        if let Some(guest) = &self.guest
            && let Ok(mut connection) = self.connection.try_borrow_mut()
            && let Some(new) = guest.reconnect(&self.files)?
        {
            new.pragma_update(None, "query_only", true)?;
            *connection = connection::set_up(new, &self.files.database, &self.limits)?;
        }
        Ok(())
    }

    fn check_files(&self) -> Result<()> {
        if !self.is_replaced.get() && !self.files.are_replaced(&self.connection()) {
            return Ok(());
        }
        if !self.in_transaction() && !self.is_replaced.replace(true) {
            self.abandon();
        }
        bail!(Replaced(self.files.database.clone()))
    }

    /// SQLite leaves the WAL of a moved database as it is. Its commits would be missing from the file that was moved,
    /// and be applied to the one that has taken its place.
    fn abandon(&self) {
        let connection = self.connection();
        // Closing must not delete a WAL by its name, which may be another's by now.
        let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        if !self.files.holds_wal() {
            return;
        }
        if has_moved(&connection)
            && let Ok(successor) = Connection::open_with_flags(&self.files.database, EXISTING)
        {
            let _ = leftovers::clear(&successor, &self.files);
        }
        if !self.files.are_mixed_with_new_ones(&connection) {
            wal_size::fold(&connection, &self.limits);
        }
    }

    fn ensure_durable(&self) -> Result<()> {
        self.flusher.get().map_or(Ok(()), |flusher| flusher.recover(&self.connection(), &self.limits))
    }

    /// What follows a commit or a rollback.
    fn tidy_wal(&self) {
        let connection = self.connection();
        if self.lacked_space.take() {
            wal_size::fold(&connection, &self.limits);
        }
        if self.committed_changes.replace(connection.total_changes()) != connection.total_changes() {
            self.flusher.get().into_iter().for_each(Flusher::flush_soon);
            if self.files.holds_wal() {
                self.wal_size.trim(&connection, &self.files, &self.limits);
            }
        }
    }

    fn run(&self, sql: &str, params: &[Param], each: &mut dyn FnMut(&dyn Row) -> Result<bool>) -> Result<()> {
        let connection = self.connection();
        let mut statement = bound(&connection, sql, params).map_err(|error| self.explain(error))?;
        if statement.parameter_count() > params.len() {
            let name = statement.parameter_name(params.len() + 1).unwrap_or("?");
            bail!("`{name}` has no value here: write one in its place");
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(|error| self.explain(error))? {
            if !each(row)? {
                break;
            }
        }
        Ok(())
    }

    /// SQLite reports that as a full disk.
    fn table_out_of_ids(&self) -> Option<String> {
        let sql = "select name from sqlite_sequence where seq = 9223372036854775807";
        self.connection().query_row(sql, [], |row| row.get(0)).ok()
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        if self.in_transaction() {
            self.rollback();
        }
        if self.flusher.get().is_some_and(Flusher::has_been_used)
            && let Err(error) = self.flush()
        {
            tracing::warn!("{error}");
        }
        // Again if need be, since another connection may have kept the WAL from being folded.
        if self.is_replaced.get() || self.files.are_replaced(&self.connection()) {
            self.abandon();
        }
    }
}

fn bound<'c>(connection: &'c Connection, sql: &str, params: &[Param]) -> rusqlite::Result<CachedStatement<'c>> {
    let mut statement = connection.prepare_cached(sql)?;
    for (index, param) in params.iter().enumerate().take(statement.parameter_count()) {
        let mut list = None;
        let value = match *param {
            Param::Null => ValueRef::Null,
            Param::Bool(flag) => ValueRef::Integer(flag.into()),
            Param::Int(number) => ValueRef::Integer(number),
            Param::Float(number) => ValueRef::Real(number),
            Param::Text(text) => ValueRef::Text(text.as_bytes()),
            Param::RawText(bytes) => ValueRef::Text(bytes),
            Param::Blob(bytes) => ValueRef::Blob(bytes),
            Param::Ints(numbers) => ValueRef::Text(list.insert(serde_json::to_vec(numbers).expect("numbers are JSON"))),
            Param::Texts(texts) => ValueRef::Text(list.insert(serde_json::to_vec(texts).expect("texts are JSON"))),
        };
        statement.raw_bind_parameter(index + 1, value)?;
    }
    Ok(statement)
}

impl Driver for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn execute(&self, sql: &str, params: &[Param]) -> Result<u64> {
        if !self.in_transaction() {
            self.ensure_durable()?;
        }
        let result = self.query(sql, params, &mut |_| Ok(true)).map(|()| self.connection().changes());
        if !self.in_transaction() && !self.is_replaced.get() {
            self.tidy_wal();
        }
        result
    }

    fn execute_users(&self, sql: &str, params: &[Param]) -> Result<u64> {
        let full = || disk_full(&self.files.database).to_string();
        let error = match self.query(sql, params, &mut |_| Ok(true)) {
            Ok(()) => return Ok(self.connection().changes()),
            Err(error) => error,
        };
        if error.to_string() == full()
            && self.files.free_space() > 1 << 20
            && let Some(table) = self.table_out_of_ids()
        {
            bail!("the table `{table}` has used its highest id: lower its row in sqlite_sequence");
        }
        Err(error)
    }

    fn query(&self, sql: &str, params: &[Param], each: &mut dyn FnMut(&dyn Row) -> Result<bool>) -> Result<()> {
        if !self.in_transaction() {
            // Each statement would now commit by itself, without the work that came before it.
            if self.has_begun.get() {
                bail!(Transient("SQLite undid the transaction after an error".into()));
            }
            self.catch_up()?;
        }
        let Some(guest) = &self.guest else { return self.run(sql, params, each) };
        // SQLite has been told to ignore the WAL, and so would deny that there is one.
        let sql = if guest.reads_alone() && sql == "pragma journal_mode" { "select 'wal'" } else { sql };
        let result = self.run(sql, params, each);
        guest.confirm_read(&self.files).and(result)
    }

    fn begin(&self, access: Access) -> Result<()> {
        if access == Access::Read {
            return self.query("begin", &[], &mut |_| Ok(true)).map(|()| self.has_begun.set(true));
        }
        // With a rollback journal, a commit is the journal's removal, which only this level syncs. Setting it can
        // wait for a lock, which opening must not.
        if !self.has_sync_level.get() {
            self.set_sync_level("extra")?;
        }
        // A deferred transaction that starts to write fails at once if another has written since it read.
        self.send("begin immediate", &[])?;
        self.has_begun.set(true);
        self.files.note_wal();
        let may_be_large = !self.serves_worker.get() && self.files.holds_wal();
        self.pages_before.set(may_be_large.then(|| wal_size::page_count(&self.connection()).ok()).flatten());
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        // A command would report as done what it has written to a file that nobody reads any more.
        if !self.serves_worker.get() {
            self.check_files()?;
        }
        if let Some(pages) = self.pages_before.take().filter(|_| self.in_transaction())
            && !wal_size::leaves_room(&self.connection(), &self.files, pages).map_err(|error| self.explain(error))?
        {
            return Err(disk_full(&self.files.database));
        }
        self.send("commit", &[]).map(|()| self.has_begun.set(false))
    }

    fn rollback(&self) {
        self.has_begun.set(false);
        self.pages_before.take();
        if self.in_transaction() {
            let _ = self.run("rollback", &[], &mut |_| Ok(true));
        }
        if self.check_files().is_ok() {
            self.tidy_wal();
        }
    }

    fn in_transaction(&self) -> bool {
        !self.connection().is_autocommit()
    }

    fn table_names(&self) -> Result<Vec<String>> {
        let names = (self as &dyn Driver).rows(catalog::TABLE_NAMES, &[], |row| row.text(0))?;
        if !self.guest.as_ref().is_some_and(Guest::reads_alone) {
            self.files.note_wal();
        }
        Ok(names)
    }

    fn table(&self, name: &str) -> Result<Option<Table>> {
        catalog::table(self, name)
    }

    fn has_index(&self, table: &str, index: &str) -> Result<bool> {
        Ok(!(self as &dyn Driver).rows(catalog::INDEX, &[table.into(), index.into()], |_| ())?.is_empty())
    }

    fn schema_version(&self) -> Result<i64> {
        Ok((self as &dyn Driver).rows("pragma schema_version", &[], |row| row.int(0))?.pop().unwrap_or(0))
    }

    fn limit_time(&self, limit: Option<Duration>) -> Result<()> {
        self.limits.interrupt_after(limit);
        Ok(())
    }

    fn canceller(&self) -> Canceller {
        let limits = self.limits.clone();
        Canceller::new(move || limits.interrupt())
    }

    fn serve_worker(&self) -> Result<()> {
        self.serves_worker.set(true);
        self.limits.wait_at_most(WORKERS_PATIENCE);
        // With a rollback journal, skipping an fsync risks corruption, not just the last commits.
        if self.flusher.get().is_none() && self.guest.is_none() && self.uses_wal() {
            self.files.note_wal();
            self.check_files()?;
            let wal = &self.files.wal;
            let flusher = Flusher::new(wal).with_context(|| format!("cannot open {}", wal.display()))?;
            self.set_sync_level("normal")?;
            self.flusher.get_or_init(|| flusher);
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.flusher.get().into_iter().for_each(Flusher::flush_now);
        self.ensure_durable()
    }

    fn watch(&self) -> Option<Box<dyn Watch>> {
        watch::file(if self.uses_wal() { &self.files.wal } else { &self.files.database })
    }

    fn write_window(&self, contended: bool) -> WriteWindow {
        self.sharing.get_or_init(|| Sharing::new(&self.files.database, self.uses_wal())).window(contended)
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
