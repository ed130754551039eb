//! MySQL and MariaDB. A batch is one query of several statements, which the server stops at the first error.

mod catalog;
mod cells;
mod errors;
mod literals;
mod login;
mod packets;
mod results;
mod session;

pub use session::Mysql;

use super::server::link::Stopper;
use super::server::rows::every;
use super::server::{Batch, Catalog, Failure, Link, Rows, Status, Target, Transport};
use super::{Access, Dialect, Interrupted, Param, Row};
use anyhow::{Result, ensure};
use errors::ServerError;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

const IN_TRANSACTION: u16 = 1;
const NO_BACKSLASH_ESCAPES: u16 = 1 << 9;
/// Kept free in a packet for the statements that go along with a large one.
const HEADROOM: usize = 1024;
/// The line break ends any comment.
const SEPARATOR: &str = "\n;";
/// MariaDB's own limit misses some statements, such as `call`, so a kill follows it.
const KILL_DELAY: Duration = Duration::from_millis(250);

/// The server would hang up on a reader of many rows who stalls for a minute, as one behind a pager does.
const SETTINGS: &str = "
    set names utf8mb4 collate utf8mb4_unicode_ci;
    set autocommit = 1, completion_type = 0, net_write_timeout = 3600,
        sql_mode = concat_ws(',', nullif(@@sql_mode, ''), 'STRICT_TRANS_TABLES');
    set session transaction isolation level read committed";
const WORKER_SETTINGS: &str = "set innodb_lock_wait_timeout = 1, lock_wait_timeout = 1";
/// The zone that `init_connect` may have chosen, which a reset loses, and the role, which a reset leaves as it finds it.
const LOGIN_STATE: &str = "select @@time_zone /*!80000 , current_role() */
    /*M! , coalesce(concat('`', replace(current_role(), '`', '``'), '`'), 'none') */";

impl Mysql {
    fn exchange(&mut self, sql: &str, skipped: usize, rows: &mut Rows) -> io::Result<results::Outcome> {
        self.packets.command(packets::QUERY, sql)?;
        self.read_results(skipped, rows)
    }

    /// Runs `last` after `held`, whose failure ruins the transaction.
    fn run_joined(
        &mut self,
        held: &[String],
        last: &str,
        batch: &Batch<String>,
        rows: &mut Rows,
    ) -> Result<u64, Failure> {
        let mut sql = String::new();
        sql.extend(held.iter().flat_map(|statement| [statement, SEPARATOR]));
        let limit = batch.limit.map(|limit| match self.is_mariadb {
            true => {
                sql += &format!("set statement max_statement_time = {:.3} for ", limit.as_secs_f64());
                limit + KILL_DELAY
            }
            // MySQL's `max_execution_time` covers only selects.
            false => limit,
        });
        sql += last;
        self.kill_at = limit.map(|limit| Instant::now() + limit);
        let outcome = self.exchange(&sql, held.len(), rows);
        let was_killed = self.kill_at.take().is_none() && limit.is_some();
        let (index, error) = match outcome? {
            // A killed `sleep()` merely returns early.
            Ok(_) if was_killed => return Err(Failure::Statement(Interrupted.into())),
            Ok(count) => return Ok(count),
            Err(failed) => failed,
        };
        // An error has no flags to say whether the transaction survived it, so another statement must follow.
        let is_raised = match batch.is_users {
            true => self.was_raised(&error),
            false => self.ask("do 0", |_| ()).map(|()| false),
        };
        let Ok(is_raised) = is_raised else { return Err(Failure::Connection(error.message)) };
        Err(match index < held.len() {
            true => error.into_failure(false, false).of_transaction(),
            false if is_raised => Failure::Statement(anyhow::anyhow!(error.message)),
            false => error.into_failure(limit.is_some(), batch.is_users),
        })
    }

    /// `signal` can give an error any number and text, so only the session's counters tell it from the server's own.
    fn was_raised(&mut self, error: &ServerError) -> io::Result<bool> {
        let (before, mut now) = (self.signals, self.signals);
        self.ask("show session status like 'Com%signal'", |row| match row.text(0).as_str() {
            "Com_signal" => now.raised = row.int(1),
            _ => now.passed_on = row.int(1),
        })?;
        self.signals = now;
        // Procedures often catch a real deadlock or lock timeout only to pass it on.
        Ok(now.raised != before.raised || now.passed_on != before.passed_on && !error.asks_for_restart())
    }

    /// Runs a statement that a working connection cannot refuse.
    fn ask(&mut self, sql: &str, read: impl FnMut(&dyn Row)) -> io::Result<()> {
        let outcome = self.exchange(sql, 0, &mut Rows::to(&mut every(read)))?;
        outcome.map(drop).map_err(|(_, error)| io::Error::other(error.message))
    }
}

impl Link for Mysql {
    type Statement = String;
    const DIALECT: Dialect = Dialect::Mysql;
    const CATALOG: Catalog = catalog::CATALOG;
    /// MariaDB before 11.1 has another name than MySQL for the session's setting.
    const IS_WRITABLE: &str =
        "select @@read_only = 0 /*M! and @@tx_read_only = 0 */ /*!80000 and @@transaction_read_only = 0 */";

    fn connect(target: &Target, access: Access) -> Result<Self> {
        let (packets, greeting) = login::log_in(target)?;
        let (server, id) = (target.clone(), greeting.connection_id);
        let set_zone = |zone: &String| literals::fill_in("set time_zone = ?1", &[zone.into()], true);
        let mut mysql = Self {
            packets,
            stopper: Arc::new(move || login::kill_query(&server, id)),
            has_extended_metadata: greeting.has_extended_metadata,
            flags: 0,
            is_mariadb: false,
            longest_query: usize::MAX,
            kill_at: None,
            settings: format!("{SETTINGS}{}", if access == Access::Read { ", read only" } else { "" }),
            to_app_zone: target.timezone.as_ref().map(set_zone).transpose()?,
            to_server_zone: String::new(),
            may_be_in_app_zone: false,
            signals: Default::default(),
        };
        let (mut zone, mut role) = (String::new(), String::new());
        mysql
            .each_row(&format!("{LOGIN_STATE}; {}", mysql.settings), |row| (zone, role) = (row.text(0), row.text(1)))?;
        mysql.to_server_zone = set_zone(&zone)?;
        // A zone that the server does not know is better refused now than when a job fails.
        if let Some(to_app_zone) = &mysql.to_app_zone {
            mysql.command(&format!("{to_app_zone}; {}", mysql.to_server_zone))?;
        }
        mysql.settings += &format!("; {}", mysql.to_server_zone);
        if !role.is_empty() {
            mysql.settings += &format!("; set role {role}");
        }
        // A reset also keeps the database that `use` chose.
        if !target.database.is_empty() {
            mysql.settings += &format!("; use {}", Dialect::Mysql.quote(&target.database));
        }
        Ok(mysql)
    }

    fn transport(&mut self) -> &mut Transport {
        &mut self.packets.transport
    }

    fn status(&self) -> Status {
        if self.flags & IN_TRANSACTION == 0 { Status::Idle } else { Status::InTransaction }
    }

    fn survey(&mut self) -> Result<(i64, Instant), Failure> {
        // `unix_timestamp(now(3))` is ambiguous in the hour that the end of summer time repeats.
        let sql = "select timestampdiff(microsecond, '1970-01-01', utc_timestamp(6)) div 1000,
            @@max_allowed_packet, version() like '%MariaDB%'";
        let mut facts = [0; 3];
        self.each_row(sql, |row| facts = [0, 1, 2].map(|index| row.int(index)))?;
        let [now_ms, longest_packet, is_mariadb] = facts;
        (self.longest_query, self.is_mariadb) = ((longest_packet as usize).saturating_sub(HEADROOM), is_mariadb == 1);
        Ok((now_ms, Instant::now()))
    }

    fn serve_worker(&mut self) -> Result<(), Failure> {
        self.settings += &format!("; {WORKER_SETTINGS}");
        self.command(WORKER_SETTINGS)
    }

    fn reset(&mut self) -> Result<(), Failure> {
        self.packets.command(packets::RESET_CONNECTION, "")?;
        self.read_results(0, &mut Rows::unwanted())?.map_err(|(_, error)| Failure::Connection(error.message))?;
        (self.signals, self.may_be_in_app_zone) = (Default::default(), false);
        self.command(&self.settings.clone())
    }

    fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    fn statement(&mut self, sql: &str, params: &[Param]) -> Result<String> {
        let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        let statement = literals::fill_in(sql, params, self.flags & NO_BACKSLASH_ESCAPES == 0)?;
        // The server would hang up, which looks like an outage and would be retried for ever.
        let (bytes, cure) = (statement.len(), "raise its max_allowed_packet");
        ensure!(bytes <= self.longest_query, "a statement of {bytes} bytes is too large for the server: {cure}");
        Ok(statement)
    }

    fn size(statement: &String) -> usize {
        statement.len() + SEPARATOR.len()
    }

    fn run(&mut self, mut batch: Batch<String>, rows: &mut Rows) -> Result<u64, Failure> {
        let begin: &[&str] = match batch.begin {
            Some(Access::Read) => &["set transaction isolation level repeatable read", "start transaction read only"],
            Some(_) => &["start transaction"],
            None => &[],
        };
        let mut held: Vec<_> = begin.iter().map(ToString::to_string).chain(batch.held.drain(..)).collect();
        if batch.is_in_app_zone {
            held.extend(self.to_app_zone.clone());
        } else if self.may_be_in_app_zone {
            // First, so that no other statement's error can have it skipped.
            held.insert(0, self.to_server_zone.clone());
        }
        self.may_be_in_app_zone = batch.is_in_app_zone;
        // What is too large for one packet goes out a statement at a time.
        if held.iter().chain([&batch.last]).map(Self::size).sum::<usize>() > self.longest_query {
            for statement in held.drain(..) {
                self.run_joined(&[], &statement, &batch, &mut Rows::unwanted()).map_err(Failure::of_transaction)?;
            }
        }
        self.run_joined(&held, &batch.last, &batch, rows)
    }
}

/// Without a goodbye, the server logs a warning.
impl Drop for Mysql {
    fn drop(&mut self) {
        self.packets.transport.deadline = Some(Instant::now() + Duration::from_secs(1));
        let _ = self.packets.command(packets::QUIT, "");
    }
}
