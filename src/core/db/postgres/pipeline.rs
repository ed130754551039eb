//! Running a batch in one round trip. It has a single Sync message, so the server skips all that follows an error.

use super::messages::{self, ServerError};
use super::statement::Statement;
use super::{Postgres, cells};
use crate::core::db::server::reader::{Reader, garbled};
use crate::core::db::server::{Batch, Failure, Link, Rows, Status};
use crate::core::db::{Access, Transient};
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
}

pub struct Step {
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
        let (is_limited, is_read_only) = (batch.limit.is_some(), batch.read_only);
        let can_start_over = self.status == Status::Idle;
        let (mut sent, mut steps, mut was_stale) = (self.started.len(), self.steps(batch), false);
        loop {
            let (index, error) = match self.exchange(&mut steps, std::mem::take(&mut sent), rows)? {
                Ok(count) => return Ok(count),
                Err(failed) => failed,
            };
            // Past the last step, it is the commit of a statement outside a transaction that failed.
            let Some(step) = steps.get(index) else { return Err(error.into_failure(is_limited, is_read_only)) };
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
                let failure = error.into_failure(is_limited, is_read_only);
                return Err(if role == Role::Aside { failure.of_transaction() } else { failure });
            }
        }
    }

    /// Returns the server's objection, if any.
    pub(super) fn try_to_parse(&mut self, statement: &Statement) -> io::Result<Option<ServerError>> {
        let outcome = self.exchange(&mut [Step::new(Role::Trial, statement.clone())], 0, &mut Rows::unwanted())?;
        Ok(outcome.err().map(|(_, error)| error))
    }

    /// Until a Sync comes, the server keeps a transaction open for these, which a later `begin` takes over.
    pub(super) fn start_batch(&mut self, held: &[Statement]) -> io::Result<()> {
        let mut steps: Vec<_> =
            held[self.started.len()..].iter().map(|held| Step::new(Role::Aside, held.clone())).collect();
        let out = self.encode(&mut steps, self.started.is_empty(), false)?;
        self.started.extend(steps);
        self.transport.write(&out)
    }

    fn steps(&mut self, batch: Batch<Statement>) -> Vec<Step> {
        let (sent, mut steps) = (self.started.len(), std::mem::take(&mut self.started));
        // A batch is a transaction by itself, and so one that holds a whole transaction needs neither of its ends.
        let is_whole = batch.commits && batch.begin.is_some() && batch.limit.is_none();
        steps.extend(batch.begin.filter(|_| !is_whole).map(|access| match access {
            Access::Read => Step::aside("begin isolation level repeatable read, read only"),
            _ => Step::aside("begin isolation level read committed"),
        }));
        if self.status == Status::Idle {
            steps.extend(self.local_settings.clone().map(|settings| Step::new(Role::Aside, settings)));
        }
        steps.extend(batch.held.into_iter().skip(sent).map(|held| Step::new(Role::Aside, held)));
        if self.status == Status::InTransaction && batch.last.has_values() && !self.prepared.is_proven(&batch.last) {
            steps.push(Step::aside("savepoint claimtag_trial"));
            steps.push(Step::new(Role::Trial, batch.last.clone()));
            steps.push(Step::aside("release savepoint claimtag_trial"));
        }
        let limit = batch.limit.filter(|_| self.status != Status::Aborted);
        steps.extend(limit.map(|limit| Step::new(Role::Aside, Statement::time_limit(limit))));
        steps.push(Step::new(Role::Main, batch.last));
        // After an error, the rollback lifts the limit.
        if limit.is_some() && (batch.begin.is_some() || self.status != Status::Idle) {
            steps.push(Step::aside("set local statement_timeout to default"));
        }
        steps.extend((batch.commits && !is_whole).then(|| Step::aside("commit")));
        steps
    }

    /// The first `sent` steps are with the server already.
    fn exchange(&mut self, steps: &mut [Step], sent: usize, rows: &mut Rows) -> io::Result<Outcome> {
        // A pooler hands the server process to another client as soon as it sees a transaction end.
        if self.is_pooled {
            self.catch_up()?;
        }
        let mut out = self.encode(&mut steps[sent..], sent == 0, rows.are_wanted())?;
        frontend::sync(&mut out);
        self.transport.write(&out)?;
        self.catch_up()?;
        self.read_answers(steps, rows)
    }

    fn encode(&mut self, steps: &mut [Step], begins_batch: bool, wants_rows: bool) -> io::Result<BytesMut> {
        let mut out = BytesMut::with_capacity(1024);
        if begins_batch {
            self.prepared.write_closes(&mut out)?;
        }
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

    pub(super) fn skip_answers(&mut self) -> io::Result<()> {
        self.read_answers(&[], &mut Rows::unwanted())?.map(drop).map_err(|(_, error)| io::Error::other(error.message))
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
                (b'T', Some(Role::Main)) => rows.fields = cells::fields(body, &self.array_types)?,
                (b'D', Some(Role::Main)) => rows.deliver(body.get(2..).ok_or_else(garbled)?, cells::value_length)?,
                (b'C' | b'I', Some(Role::Main)) => {
                    outcome = Ok(row_count(body));
                    self.prepared.prove(&steps[index].statement);
                    index += 1;
                }
                (b'C' | b'I', _) | (b'1', Some(Role::Trial)) => index += 1,
                (b'E', _) => match ServerError::parse(body)? {
                    error if error.is_fatal => {
                        return Err(io::Error::other(error.message));
                    }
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
