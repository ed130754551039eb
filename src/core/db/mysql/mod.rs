//! MySQL and MariaDB. A batch is one query of several statements, which the server stops at the first error.

mod catalog;
mod cells;
mod errors;
mod literals;
mod login;
mod packets;
mod results;

use super::server::{Batch, Catalog, Failure, Link, Rows, Status, Target, Transport};
use super::{Access, Dialect, Interrupted, Param};
use anyhow::{Result, ensure};
use packets::Packets;
use std::io;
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

pub struct Mysql {
    packets: Packets,
    greeting: login::Greeting,
    target: Target,
    /// The status flags of the last answer that had them.
    flags: u16,
    is_mariadb: bool,
    longest_query: usize,
    is_owed_answer: bool,
    /// When the running statement is to be killed, until it has been.
    kill_at: Option<Instant>,
}

impl Mysql {
    fn exchange(&mut self, sql: &str, skipped: usize, rows: &mut Rows) -> io::Result<results::Outcome> {
        // The protocol has no pipelining, and the answer is usually in by now.
        self.catch_up()?;
        self.packets.query(sql)?;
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
        let failure = error.into_failure(limit.is_some(), batch.read_only);
        let Failure::Statement(error) = failure else { return Err(failure) };
        // An error has no flags to say whether the transaction survived it.
        if self.flags & IN_TRANSACTION != 0 {
            self.exchange("do 0", 0, &mut Rows::unwanted())?
                .map_err(|(_, error)| Failure::Connection(error.message))?;
        }
        Err(if index < held.len() { Failure::Transaction(error) } else { Failure::Statement(error) })
    }
}

impl Link for Mysql {
    type Statement = String;
    const DIALECT: Dialect = Dialect::Mysql;
    const CATALOG: Catalog = catalog::CATALOG;

    fn connect(target: &Target, access: Access) -> Result<Self> {
        let (packets, greeting) = login::log_in(target)?;
        let mut mysql = Self {
            packets,
            greeting,
            target: target.clone(),
            flags: 0,
            is_mariadb: false,
            longest_query: usize::MAX,
            is_owed_answer: false,
            kill_at: None,
        };
        let mode = if access == Access::Read { ", read only" } else { "" };
        mysql.command(&format!("{SETTINGS}{mode}"))?;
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
        self.command("set innodb_lock_wait_timeout = 1, lock_wait_timeout = 1")
    }

    fn statement(&mut self, sql: &str, params: &[Param]) -> Result<String> {
        let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        let statement = literals::fill_in(sql, params, self.flags & NO_BACKSLASH_ESCAPES == 0)?;
        // The server would hang up, which looks like an outage and would be retried for ever.
        ensure!(
            statement.len() <= self.longest_query,
            "a statement of {} bytes is too large for the server: raise its max_allowed_packet",
            statement.len()
        );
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
        // What is too large for one packet goes out a statement at a time.
        if held.iter().chain([&batch.last]).map(Self::size).sum::<usize>() > self.longest_query {
            for statement in held.drain(..) {
                self.run_joined(&[], &statement, &batch, &mut Rows::unwanted()).map_err(Failure::of_transaction)?;
            }
        }
        self.run_joined(&held, &batch.last, &batch, rows)
    }

    fn end_snapshot(&mut self) -> io::Result<()> {
        (self.flags, self.is_owed_answer) = (self.flags & !IN_TRANSACTION, true);
        self.packets.query("commit")
    }

    fn catch_up(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_owed_answer) {
            self.read_results(0, &mut Rows::unwanted())?.map_err(|(_, error)| io::Error::other(error.message))?;
        }
        Ok(())
    }
}

/// Without a goodbye, the server logs a warning.
impl Drop for Mysql {
    fn drop(&mut self) {
        self.packets.transport.deadline = Some(Instant::now() + Duration::from_secs(1));
        let _ = self.catch_up().and_then(|()| self.packets.quit());
    }
}
