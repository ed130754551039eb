//! What an engine's protocol must provide: one logged-in connection, which never reconnects.

use super::{Catalog, Rows, Target, Transport, rows::every};
use crate::core::db::{Access, Dialect, Param, Row, Transient, Watch};
use anyhow::Result;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long past a statement's limit the server may stay silent before the connection is given up.
pub const GRACE: Duration = Duration::from_secs(5);

/// Asks the server, over another connection, to stop what a link is running. Returns once the server has heard.
pub type Stopper = Arc<dyn Fn() -> Result<()> + Send + Sync>;

pub trait Link: Sized {
    /// A statement with its values, ready to be sent.
    type Statement;
    const DIALECT: Dialect;
    const CATALOG: Catalog;
    /// Yields 1 if the server lets a new session write.
    const IS_WRITABLE: &str;
    /// The statement that wakes whatever `watch` returns.
    const NOTIFY: Option<&str> = None;

    /// An `io::Error` means that the server is out of reach.
    fn connect(target: &Target, access: Access) -> Result<Self>;
    fn transport(&mut self) -> &mut Transport;
    /// As of the last answer.
    fn status(&self) -> Status;
    /// Reads again what is remembered about the server. Returns its clock in milliseconds, and when that was read.
    fn survey(&mut self) -> Result<(i64, Instant), Failure>;
    fn serve_worker(&mut self) -> Result<(), Failure>;
    /// Makes the session as it was after `connect` and `serve_worker`.
    fn reset(&mut self) -> Result<(), Failure>;
    fn stopper(&self) -> Stopper;

    fn statement(&mut self, sql: &str, params: &[Param]) -> Result<Self::Statement>;
    fn size(statement: &Self::Statement) -> usize;
    /// Whether the server might take a number of this statement for text.
    fn doubts_types(&mut self, _sql: &str, _params: &[Param]) -> bool {
        false
    }
    /// Ends that doubt, under the savepoint `claimtag_trial`.
    fn settle_types(&mut self, _sql: &str, _params: &[Param]) -> Result<(), Failure> {
        Ok(())
    }
    /// Sends the batch, which stops at its first error, and returns how many rows its last statement matched.
    fn run(&mut self, batch: Batch<Self::Statement>, rows: &mut Rows) -> Result<u64, Failure>;

    fn watch(&self, _target: &Target) -> Option<Box<dyn Watch>> {
        None
    }

    /// Runs a statement of the driver's own.
    fn run_alone(&mut self, sql: &str, rows: &mut Rows) -> Result<u64, Failure> {
        let last = self.statement(sql, &[]).map_err(Failure::Statement)?;
        self.run(Batch::of(last), rows)
    }

    fn each_row(&mut self, sql: &str, read: impl FnMut(&dyn Row)) -> Result<(), Failure> {
        self.run_alone(sql, &mut Rows::to(&mut every(read))).map(drop)
    }

    fn number(&mut self, sql: &str) -> Result<i64, Failure> {
        let mut number = 0;
        self.each_row(sql, |row| number = row.int(0))?;
        Ok(number)
    }

    fn command(&mut self, sql: &str) -> Result<(), Failure> {
        self.run_alone(sql, &mut Rows::unwanted()).map(drop)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Idle,
    InTransaction,
    /// In a transaction that takes nothing but a rollback.
    Aborted,
}

/// What goes out in one round trip.
pub struct Batch<S> {
    pub begin: Option<Access>,
    pub held: Vec<S>,
    pub last: S,
    /// Whether `last` is a user's.
    pub is_users: bool,
    /// Whether `last` takes timestamps in the URL's `timezone`.
    pub is_in_app_zone: bool,
    /// How long `last` may run.
    pub limit: Option<Duration>,
}

impl<S> Batch<S> {
    pub fn of(last: S) -> Self {
        Self { begin: None, held: Vec::new(), last, is_users: false, is_in_app_zone: false, limit: None }
    }
}

/// An error, by how much it has ruined.
pub enum Failure {
    Statement(anyhow::Error),
    Transaction(anyhow::Error),
    /// The statement's own fault, which has cost the connection too.
    Session(anyhow::Error),
    /// With the reason why it cannot be used again.
    Connection(String),
}

impl Failure {
    /// For a statement that was held back: its caller went on as if it had worked.
    pub fn of_transaction(self) -> Self {
        match self {
            Self::Statement(error) => Self::Transaction(error),
            failure => failure,
        }
    }
}

/// The server refused a write. Either it is a standby, or the transaction was meant only to read.
#[derive(Debug)]
pub struct ReadOnly(pub String);

impl_error!(ReadOnly, |error| error.0);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Connection(error.to_string().to_lowercase())
    }
}

impl From<Failure> for anyhow::Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Statement(error) | Failure::Transaction(error) | Failure::Session(error) => error,
            Failure::Connection(reason) => Transient(reason).into(),
        }
    }
}

/// Connects, with errors that name the server.
pub fn connect<L: Link>(target: &Target, prepare: impl FnOnce() -> Result<L>) -> Result<L> {
    let mut link = prepare().map_err(|error| match error.downcast_ref::<io::Error>() {
        Some(cause) => {
            let cause = cause.to_string().to_lowercase();
            let cure = "check that the server is running, and the URL's host and port";
            Transient(format!("cannot reach {target} ({cause}): {cure}")).into()
        }
        _ if error.is::<Transient>() => Transient(format!("cannot connect to {target}: {error:#}")).into(),
        _ => anyhow::anyhow!("cannot connect to {target}: {error:#}"),
    })?;
    link.transport().deadline = None;
    Ok(link)
}

pub const LOGIN_CURE: &str = "check the user and password in the URL, where any of / ? # @ % must be percent-encoded";
pub const DATABASE_CURE: &str = "create the database, or correct its name in the URL";

/// The value of placeholder `?number`.
pub fn param<'a>(params: &[Param<'a>], number: usize) -> Result<Param<'a>> {
    let param = number.checked_sub(1).and_then(|index| params.get(index));
    param.copied().ok_or_else(|| anyhow::anyhow!("the statement has no value for ?{number}"))
}
