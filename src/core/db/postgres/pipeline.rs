//! Running a batch in one round trip. It has a single Sync message, so the server skips all that follows an error.

use super::messages::{self, ServerError};
use super::statement::Statement;
use super::{cells, session::Postgres};
use crate::core::db::server::reader::{Reader, garbled};
use crate::core::db::server::{Batch, Failure, Link, Rows, Status};
use crate::core::db::{Access, Transient};
use anyhow::anyhow;
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use std::io;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Held back, or the driver's own.
    Aside,
    /// Parsed under a savepoint and not run, to find out which parameters need a type.
    Trial,
    Main,
    /// Follows the end of the transaction, whose outcome its failure does not change.
    Tidying,
}

struct Step {
    statement: Statement,
    role: Role,
    was_prepared: bool,
}

impl Step {
    fn new(role: Role, statement: Statement) -> Self {
        Self { statement, role, was_prepared: false }
    }

    fn aside(sql: impl Into<String>) -> Self {
        Self::new(Role::Aside, Statement::plain(sql))
    }
}

/// How many rows the main step matched, or the index of the step that failed.
type Outcome = Result<u64, (usize, ServerError)>;

impl Postgres {
    pub(super) fn run_batch(&mut self, batch: Batch<Statement>, rows: &mut Rows) -> Result<u64, Failure> {
        let (is_limited, is_users) = (batch.limit.is_some(), batch.is_users);
        let can_start_over = self.status == Status::Idle;
        let (mut steps, mut was_stale) = (self.steps(batch), false);
        loop {
            let (index, error) = match self.exchange(&mut steps, rows)? {
                Ok(count) => return Ok(count),
                Err(failed) => failed,
            };
            // A user's statement that outlasts a limit of the role's would do so again.
            let is_users_fault = is_users && steps.get(index).is_some_and(|step| step.role == Role::Main);
            match is_users_fault {
                true if error.is_transaction_timeout() => return Err(Failure::Session(anyhow!(error.message))),
                _ if error.is_fatal => return Err(Failure::Connection(error.message)),
                true if error.is_cancellation() && !is_limited => {
                    return Err(Failure::Statement(anyhow!(error.message)));
                }
                _ => {}
            }
            // Past the last step, it is the commit of a statement outside a transaction that failed.
            let Some(step) = steps.get(index) else { return Err(error.into_failure(is_limited)) };
            let (role, is_stale) = (step.role, step.was_prepared && !was_stale && error.may_be_stale());
            let has_learned = self.prepared.learn_types(&step.statement, &error);
            for skipped in &steps[index..] {
                self.prepared.forget(&skipped.statement);
            }
            if is_stale {
                self.prepared.forget_all();
                was_stale = true;
            }

            if (is_stale || has_learned) && can_start_over {
                if self.status != Status::Idle {
                    self.command("rollback")?;
                }
            } else if has_learned && role == Role::Trial {
                steps.splice(..index, [Step::aside("rollback to savepoint claimtag_trial")]);
            } else if is_stale || has_learned {
                let cause = format!("a statement had to be prepared again ({})", error.message);
                return Err(Failure::Transaction(Transient(cause).into()));
            } else {
                let failure = error.into_failure(is_limited);
                return Err(if role == Role::Aside { failure.of_transaction() } else { failure });
            }
        }
    }

    /// Returns the server's objection, if any.
    pub(super) fn try_to_parse(&mut self, statement: &Statement) -> io::Result<Option<ServerError>> {
        let outcome = self.exchange(&mut [Step::new(Role::Trial, statement.clone())], &mut Rows::unwanted())?;
        match outcome {
            Err((_, error)) if error.is_fatal => Err(io::Error::other(error.message)),
            outcome => Ok(outcome.err().map(|(_, error)| error)),
        }
    }

    fn steps(&mut self, batch: Batch<Statement>) -> Vec<Step> {
        let mut steps = Vec::from_iter(batch.begin.map(|access| match access {
            Access::Read => Step::aside("begin isolation level repeatable read, read only"),
            _ => Step::aside("begin isolation level read committed"),
        }));
        if self.is_pooled && self.status == Status::Idle {
            steps.extend(self.settings_statement().map(|settings| Step::new(Role::Aside, settings)));
        }
        steps.extend(batch.held.into_iter().map(|held| Step::new(Role::Aside, held)));
        if self.status == Status::InTransaction && batch.last.has_values() && !self.prepared.is_proven(&batch.last) {
            steps.push(Step::aside("savepoint claimtag_trial"));
            steps.push(Step::new(Role::Trial, batch.last.clone()));
            steps.push(Step::aside("release savepoint claimtag_trial"));
        }
        let limit = batch.limit.filter(|_| self.status != Status::Aborted);
        steps.extend(limit.map(|limit| Step::new(Role::Aside, Statement::time_limit(limit))));
        let ends_transaction = matches!(&*batch.last.sql, "commit" | "rollback");
        steps.push(Step::new(Role::Main, batch.last));
        // After an error, the rollback lifts the limit.
        if limit.is_some() && (batch.begin.is_some() || self.status != Status::Idle) {
            steps.push(Step::aside("set local statement_timeout to default"));
        }
        self.must_tidy |= self.is_pooled && batch.is_users;
        // After the Sync, the pooler hands the server process to anybody.
        if ends_transaction && std::mem::take(&mut self.must_tidy) {
            let tidying = [Statement::plain("discard all"), Statement::settings(&self.login_settings, false)];
            steps.extend(tidying.map(|statement| Step::new(Role::Tidying, statement)));
        }
        steps
    }

    fn exchange(&mut self, steps: &mut [Step], rows: &mut Rows) -> io::Result<Outcome> {
        let mut out = self.encode(steps, rows.are_wanted())?;
        frontend::sync(&mut out);
        self.transport.write(&out)?;
        self.read_answers(steps, rows)
    }

    fn encode(&mut self, steps: &mut [Step], wants_rows: bool) -> io::Result<BytesMut> {
        let mut out = BytesMut::with_capacity(1024);
        self.prepared.write_closes(&mut out)?;
        for step in steps {
            if step.role == Role::Trial {
                self.prepared.write_trial(&step.statement, &mut out)?;
                continue;
            }
            let name;
            (name, step.was_prepared) = self.prepared.write_parse(&step.statement, &mut out)?;
            step.statement.write_bind(&name, &mut out)?;
            if step.role == Role::Main && wants_rows {
                frontend::describe(b'P', "", &mut out)?;
            }
            frontend::execute("", 0, &mut out)?;
        }
        Ok(out)
    }

    fn read_answers(&mut self, steps: &[Step], rows: &mut Rows) -> io::Result<Outcome> {
        let (mut index, mut bound_index, mut outcome) = (0, None, Ok(0));
        loop {
            let step = steps.get(index);
            let (tag, body) = messages::next(&mut self.transport)?;
            match (tag, step.map(|step| step.role)) {
                (b'2', _) => bound_index = Some(index),
                (b't', _) => {
                    let (types, _) = body.get(2..).ok_or_else(garbled)?.as_chunks();
                    self.inferred = types.iter().copied().map(u32::from_be_bytes).collect();
                }
                (b'T', Some(Role::Main)) if rows.are_wanted() => {
                    rows.fields = cells::fields(body, &self.array_types, self.newest_type)?
                }
                (b'T', Some(Role::Main)) => {}
                (b'D', Some(Role::Main)) => rows.deliver(body.get(2..).ok_or_else(garbled)?, cells::value_length)?,
                (b'C' | b'I', Some(Role::Main)) => {
                    outcome = Ok(row_count(body));
                    self.prepared.prove(&steps[index].statement);
                    index += 1;
                }
                (b'C' | b'I', _) | (b'1', Some(Role::Trial)) => index += 1,
                (b'E', Some(Role::Tidying)) => {}
                (b'E', _) => match ServerError::parse(body)? {
                    error if error.is_fatal => return Ok(Err((index, error))),
                    mut error => {
                        error.arose_while_running = bound_index == Some(index);
                        outcome = Err((index, error));
                    }
                },
                // The server ignored our Sync while it waited for the data.
                (b'G', _) => {
                    let mut out = BytesMut::new();
                    frontend::copy_fail("there is no input to copy from", &mut out)?;
                    frontend::sync(&mut out);
                    self.transport.write(&out)?;
                }
                (b'Z', _) => {
                    self.status = match Reader(body).byte()? {
                        b'I' => Status::Idle,
                        b'T' => Status::InTransaction,
                        _ => Status::Aborted,
                    };
                    return Ok(outcome);
                }
                _ => {}
            }
        }
    }
}

/// The number that ends a tag such as `UPDATE 3` or `INSERT 0 1`.
fn row_count(tag: &[u8]) -> u64 {
    let last_word = str::from_utf8(tag).ok().and_then(|tag| tag.trim_end_matches('\0').rsplit(' ').next());
    last_word.and_then(|word| word.parse().ok()).unwrap_or(0)
}
