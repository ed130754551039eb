//! PostgreSQL, directly or behind a pooler in transaction mode.

mod catalog;
mod cells;
mod login;
mod messages;
mod numbers;
mod pipeline;
mod statement;
mod watch;

use super::server::{Batch, Catalog, Failure, Link, Rows, Status, Target, Transport};
use super::{Access, Dialect, Param, Watch};
use anyhow::Result;
use bytes::BytesMut;
use postgres_protocol::{Oid, message::frontend};
use statement::{Prepared, Statement, Translations};
use std::io;
use std::time::{Duration, Instant};

const DIRECT_WORKER_SETTINGS: [(&str, &str); 4] = [
    // A transaction may start without a `begin`, and cannot change its level afterwards.
    ("default_transaction_isolation", "read committed"),
    // The rows that a vanished worker had locked would otherwise stay so for two hours.
    ("tcp_keepalives_idle", "15"),
    ("tcp_keepalives_interval", "5"),
    ("tcp_keepalives_count", "3"),
];

pub struct Postgres {
    transport: Transport,
    status: Status,
    is_pooled: bool,
    is_owed_answer: bool,
    /// The first steps of the next batch, which have been sent already.
    started: Vec<pipeline::Step>,
    translations: Translations,
    prepared: Prepared,
    /// The types that the server gave the parameters of the last trial.
    inferred: Vec<Oid>,
    array_types: cells::ArrayTypes,
    settings: Vec<(String, String)>,
    /// Behind a pooler, which keeps no settings, the statement that makes them for each transaction.
    local_settings: Option<Statement>,
}

impl Postgres {
    fn number(&mut self, sql: &str) -> Result<i64, Failure> {
        let mut number = 0;
        self.each_row(sql, |row| number = row.int(0))?;
        Ok(number)
    }

    fn apply_settings(&mut self) -> Result<(), Failure> {
        if self.settings.is_empty() {
            return Ok(());
        }
        let settings = Statement::settings(&self.settings, self.is_pooled);
        if self.is_pooled {
            self.local_settings = Some(settings);
            return Ok(());
        }
        self.run(Batch::of(settings), &mut Rows::unwanted()).map(drop)
    }
}

impl Link for Postgres {
    type Statement = Statement;
    const DIALECT: Dialect = Dialect::Postgres;
    const CATALOG: Catalog = catalog::CATALOG;
    const NOTIFY: Option<&str> = Some(watch::NOTIFY);
    const COMMITS_IN_BATCH: bool = true;

    fn connect(target: &Target, access: Access) -> Result<Self> {
        let (transport, told_pid) = login::log_in(target)?;
        let mut postgres = Self {
            transport,
            status: Status::Idle,
            is_pooled: true,
            is_owed_answer: false,
            started: Vec::new(),
            translations: Translations::default(),
            prepared: Prepared::default(),
            inferred: Vec::new(),
            array_types: cells::ArrayTypes::default(),
            settings: url_settings(target),
            local_settings: None,
        };
        postgres.is_pooled = postgres.number("select pg_backend_pid()")? != i64::from(told_pid);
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
        if self.started.is_empty() { self.status } else { Status::InTransaction }
    }

    fn survey(&mut self) -> Result<(i64, Instant), Failure> {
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

    fn statement(&mut self, sql: &str, params: &[Param]) -> Result<Statement> {
        self.translations.statement(sql, params)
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

    fn start(&mut self, held: &[Statement]) -> io::Result<()> {
        // A pooler's transactions must begin with their settings.
        if self.is_pooled { Ok(()) } else { self.start_batch(held) }
    }

    fn run(&mut self, batch: Batch<Statement>, rows: &mut Rows) -> Result<u64, Failure> {
        self.run_batch(batch, rows)
    }

    fn end_snapshot(&mut self) -> io::Result<()> {
        let mut out = BytesMut::new();
        frontend::query("commit", &mut out)?;
        (self.status, self.is_owed_answer) = (Status::Idle, true);
        self.transport.write(&out)
    }

    fn catch_up(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_owed_answer) { self.skip_answers() } else { Ok(()) }
    }

    fn watch(&self, target: &Target) -> Option<Box<dyn Watch>> {
        if self.is_pooled { None } else { watch::start(target).ok() }
    }
}

/// Without a goodbye, the server logs an error and a pooler discards its own connection.
impl Drop for Postgres {
    fn drop(&mut self) {
        let mut out = BytesMut::new();
        frontend::terminate(&mut out);
        self.transport.deadline = Some(Instant::now() + Duration::from_secs(1));
        let _ = self.catch_up().and_then(|()| self.transport.write(&out));
    }
}

/// Those of libpq's `options=-c name=value`, and the search path under its many names.
fn url_settings(target: &Target) -> Vec<(String, String)> {
    let options = target.option(&["options"]).unwrap_or_default();
    // A backslash escapes the next character, and quotes are part of the value.
    let words = shlex::split(&options.replace('"', "\\\"").replace('\'', "\\'")).unwrap_or_default();
    let pairs = words.iter().filter_map(|word| word.trim_start_matches("-c").split_once('='));
    let mut settings: Vec<_> =
        pairs.map(|(name, value)| (name.trim_start_matches('-').replace('-', "_"), value.to_owned())).collect();
    if let Some(path) = target.option(&["search_path", "schema", "currentSchema"]) {
        // Quoted as Laravel does, so that a name keeps its capitals.
        let names = path.split(',').map(|name| Dialect::Postgres.quote(name.trim().trim_matches(['"', '\''])));
        settings.push(("search_path".into(), names.collect::<Vec<_>>().join(",")));
    }
    settings
}
