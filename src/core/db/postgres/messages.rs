//! The framing of what PostgreSQL sends, and its errors.

use crate::core::db::server::link::ReadOnly;
use crate::core::db::server::reader::{Reader, garbled, lossy};
use crate::core::db::server::{Failure, Transport};
use crate::core::db::{Interrupted, Transient};
use anyhow::anyhow;
use std::io;

/// The most that the server can allocate for a message.
const LONGEST: usize = 1 << 30;

/// The tag and the body of the next message.
pub fn next(transport: &mut Transport) -> io::Result<(u8, &[u8])> {
    let length = u32::from_be_bytes(Reader(&transport.peek(5)?[1..]).array()?) as usize;
    if !(4..=LONGEST).contains(&length) {
        return Err(garbled());
    }
    let message = transport.take(1 + length)?;
    Ok((message[0], &message[5..]))
}

#[derive(Default)]
pub struct ServerError {
    /// The SQLSTATE, from appendix A of PostgreSQL's manual.
    pub code: String,
    pub message: String,
    pub is_fatal: bool,
    /// The statement itself was accepted, so the fault is in its data or in a function that it called.
    pub arose_while_running: bool,
    detail: Option<String>,
    routine: String,
}

impl ServerError {
    pub fn parse(body: &[u8]) -> io::Result<Self> {
        let (mut reader, mut error) = (Reader(body), Self::default());
        while let field @ 1.. = reader.byte()? {
            let value = lossy(reader.until_nul()?);
            match field {
                // `S` may be translated, but is all that PgBouncer sends.
                b'S' | b'V' => error.is_fatal |= value == "FATAL" || value == "PANIC",
                b'C' => error.code = value,
                b'M' => error.message = value,
                b'D' => error.detail = Some(value),
                b'R' => error.routine = value,
                _ => {}
            }
        }
        // PgBouncer hangs up after each error of its own, which names no routine of the server's.
        error.is_fatal |= error.code == "08P01" && error.routine.is_empty();
        Ok(error)
    }

    /// Whether a function asked for this error, which then says nothing of the server, whatever its code.
    fn is_raised(&self) -> bool {
        // Those of PL/pgSQL, PL/Python and PL/Tcl. An error that is caught and thrown again keeps its first routine.
        self.routine == "exec_stmt_raise" || self.routine.starts_with("PLy_") || self.routine == "throw_tcl_error"
    }

    pub fn is_transient(&self) -> bool {
        let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| self.code.starts_with(prefix));
        // A failed connection or a shutdown that leaves ours alive is another's, such as that of `dblink`.
        let is_outage = self.is_fatal && is_among(&["080", "57P"]);
        // Rolled-back transactions, exhausted resources, I/O errors and lock timeouts. A statement that passes a
        // configured limit, such as `temp_file_limit`, will do so every time.
        let is_busy = is_among(&["40001", "40P01", "53", "58030", "55P03"]) && self.code != "53400";
        is_outage || is_busy && !self.is_raised()
    }

    /// By a `statement_timeout` or on request.
    pub fn is_cancellation(&self) -> bool {
        self.code == "57014" && self.routine == "ProcessInterrupts"
    }

    /// The session was ended by `transaction_timeout`.
    pub fn is_transaction_timeout(&self) -> bool {
        self.code == "25P04" && self.is_fatal
    }

    /// Whether a statement that was prepared earlier may have been overtaken by a change of schema.
    pub fn may_be_stale(&self) -> bool {
        // It is gone, or the types that its parameters were given no longer fit.
        let no_longer_fits = matches!(self.code.as_str(), "26000" | "42883" | "42804");
        !self.arose_while_running && !self.is_raised() && (no_longer_fits || self.routine == "RevalidateCachedQuery")
    }

    /// The index of the parameter that the statement gives no type, as in `$1 is null`.
    pub fn untyped_parameter(&self) -> Option<usize> {
        let (_, after) = self.message.split_once('$').filter(|_| self.code == "42P18")?;
        after.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()?.checked_sub(1)
    }

    /// Whether the types of the parameters leave a choice of operators, as in `$1 + $2`.
    pub fn is_ambiguous(&self) -> bool {
        self.code == "42725"
    }

    /// A cancellation is taken for that of our own statement by a limit of the role's, which the next try may keep.
    pub fn into_failure(self, is_limited: bool) -> Failure {
        Failure::Statement(match &self.detail {
            _ if self.code == "25006" && !self.is_raised() => ReadOnly(self.message).into(),
            _ if self.is_cancellation() && is_limited => Interrupted.into(),
            _ if self.is_transient() || self.is_cancellation() => Transient(self.message).into(),
            Some(detail) => anyhow!("{} ({detail})", self.message),
            None => anyhow!(self.message),
        })
    }
}
