//! PostgreSQL, directly or behind a pooler in transaction mode.

mod catalog;
mod cells;
mod login;
mod messages;
mod numbers;
mod pipeline;
mod session;
mod settings;
mod statement;
mod watch;

pub use session::Postgres;

use super::server::link::Stopper;
use super::server::{Batch, Catalog, Failure, Link, Rows, Status, Target, Transport};
use super::{Access, Dialect, Param, Watch};
use anyhow::Result;
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use statement::{Prepared, Statement};
use std::sync::Arc;
use std::time::{Duration, Instant};

const DIRECT_WORKER_SETTINGS: [(&str, &str); 4] = [
    // A transaction may start without a `begin`, and cannot change its level afterwards.
    ("default_transaction_isolation", "read committed"),
    // The rows that a vanished worker had locked would otherwise stay so for two hours.
    ("tcp_keepalives_idle", "15"),
    ("tcp_keepalives_interval", "5"),
    ("tcp_keepalives_count", "3"),
];

impl Postgres {
    fn apply_settings(&mut self) -> Result<(), Failure> {
        let Some(settings) = self.settings_statement().filter(|_| !self.is_pooled) else { return Ok(()) };
        self.run(Batch::of(settings), &mut Rows::unwanted()).map(drop)
    }
}

impl Link for Postgres {
    type Statement = Statement;
    const DIALECT: Dialect = Dialect::Postgres;
    const CATALOG: Catalog = catalog::CATALOG;
    const NOTIFY: Option<&str> = Some(watch::NOTIFY);
    const IS_WRITABLE: &str = "select current_setting('transaction_read_only') = 'off'";

    fn connect(target: &Target, access: Access) -> Result<Self> {
        let (transport, key) = login::log_in(target)?;
        let server = target.clone();
        let mut postgres = Self {
            transport,
            stopper: Arc::new(move || login::cancel(&server, key)),
            status: Status::Idle,
            is_pooled: true,
            must_tidy: false,
            prepared: Prepared::default(),
            inferred: Vec::new(),
            array_types: cells::ArrayTypes::default(),
            newest_type: u32::MAX,
            login_settings: settings::at_login(target),
            settings: Vec::new(),
        };
        postgres.is_pooled = postgres.number("select pg_backend_pid()")? != i64::from(key.pid);
        postgres.settings = settings::in_url(target);
        postgres.prepared.keeps_names = !postgres.is_pooled;
        if access == Access::Read {
            let name = if postgres.is_pooled { "transaction_read_only" } else { "default_transaction_read_only" };
            postgres.settings.push((name.into(), "on".into()));
        }
        postgres.apply_settings()?;
        Ok(postgres)
    }

    fn transport(&mut self) -> &mut Transport {
        &mut self.transport
    }

    fn status(&self) -> Status {
        self.status
    }

    fn survey(&mut self) -> Result<(i64, Instant), Failure> {
        self.newest_type = self.number("select max(oid) from pg_catalog.pg_type")? as u32;
        let mut array_types = cells::ArrayTypes::default();
        self.each_row(catalog::ARRAY_TYPES, |row| array_types.extend([(row.int(0) as u32, row.int(1) as u32)]))?;
        self.array_types = array_types;
        Ok((self.number("select (extract(epoch from clock_timestamp()) * 1000)::bigint")?, Instant::now()))
    }

    fn serve_worker(&mut self) -> Result<(), Failure> {
        let extra: &[_] = if self.is_pooled { &[] } else { &DIRECT_WORKER_SETTINGS };
        let settings = extra.iter().chain(&[("lock_timeout", "1s")]);
        self.settings.extend(settings.map(|(name, value)| (name.to_string(), value.to_string())));
        self.apply_settings()
    }

    /// A pooler's next server process may be another, so there the session is tidied as each transaction ends.
    fn reset(&mut self) -> Result<(), Failure> {
        if self.is_pooled {
            return Ok(());
        }
        let discard = Statement::plain("discard all");
        let mut held = vec![discard.clone()];
        held.extend(self.settings_statement());
        let last = held.pop().expect("it has the discard");
        // It also removes every prepared statement, itself included.
        self.prepared.forget_all();
        self.run(Batch { held, ..Batch::of(last) }, &mut Rows::unwanted())?;
        self.prepared.forget(&discard);
        Ok(())
    }

    fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    fn statement(&mut self, sql: &str, params: &[Param]) -> Result<Statement> {
        Statement::new(sql, params)
    }

    fn size(statement: &Statement) -> usize {
        statement.size()
    }

    fn doubts_types(&mut self, sql: &str, params: &[Param]) -> bool {
        self.statement(sql, params).is_ok_and(|statement| !self.prepared.doubtful_numbers(&statement).is_empty())
    }

    fn settle_types(&mut self, sql: &str, params: &[Param]) -> Result<(), Failure> {
        let statement = self.statement(sql, params).map_err(Failure::Statement)?;
        self.keep_numbers_numeric(&statement)
    }

    fn run(&mut self, batch: Batch<Statement>, rows: &mut Rows) -> Result<u64, Failure> {
        self.run_batch(batch, rows)
    }

    fn watch(&self, target: &Target) -> Option<Box<dyn Watch>> {
        if self.is_pooled { None } else { watch::start::<Self>(target).ok() }
    }
}

/// Without a goodbye, the server logs an error and a pooler discards its own connection.
impl Drop for Postgres {
    fn drop(&mut self) {
        let mut out = BytesMut::new();
        frontend::terminate(&mut out);
        self.transport.deadline = Some(Instant::now() + Duration::from_secs(1));
        let _ = self.transport.write(&out);
    }
}
