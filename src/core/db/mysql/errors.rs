//! What the error numbers of MySQL and MariaDB mean to us.

use crate::core::db::server::Failure;
use crate::core::db::server::link::{DATABASE_CURE, LOGIN_CURE, ReadOnly};
use crate::core::db::server::reader::{Reader, lossy};
use crate::core::db::{Interrupted, Transient};
use anyhow::anyhow;
use std::io;

const ACCESS_DENIED: [u16; 2] = [1045, 1698];
const UNKNOWN_DATABASE: u16 = 1049;
const DATABASE_DENIED: u16 = 1044;
const NO_DATABASE: u16 = 1046;
/// Too many connections (four ways), no thread to spare, not ready, shutdown, network errors, killed, idle too long.
const DISCONNECTED: [u16; 16] =
    [1040, 1203, 1226, 1129, 1135, 1047, 1053, 1152, 1158, 1159, 1160, 1161, 1184, 1927, 3169, 4031];
/// Lock wait timeout, deadlock, changed since read, lock not granted, table redefined, disk or table full, no memory.
const BUSY: [u16; 9] = [1205, 1213, 1020, 3572, 1412, 1021, 1114, 1037, 1041];
/// These name the operating system's error, of which 28 is a full disk.
const FILE_ERRORS: [u16; 4] = [3, 1026, 1030, 1180];
const READ_ONLY: [u16; 2] = [1792, 1836];
const OPTION_PREVENTS: u16 = 1290;
/// Killed, MariaDB's `max_statement_time`, MySQL's `max_execution_time`.
const STOPPED: [u16; 3] = [1317, 1969, 3024];

pub struct ServerError {
    code: u16,
    pub message: String,
}

impl ServerError {
    pub fn parse(packet: &[u8]) -> io::Result<Self> {
        let mut reader = Reader(&packet[1..]);
        let code = u16::from_le_bytes(reader.array()?);
        if reader.0.starts_with(b"#") {
            let _sqlstate = reader.bytes(6)?;
        }
        let mut message = lossy(reader.0);
        // "Unknown column" loses its capital, and "SAVEPOINT" keeps them.
        if message.as_bytes().get(1).is_some_and(u8::is_ascii_lowercase) {
            message[..1].make_ascii_lowercase();
        }
        Ok(Self { code, message })
    }

    pub fn into_login_error(self) -> anyhow::Error {
        let Self { code, message } = self;
        match code {
            _ if ACCESS_DENIED.contains(&code) => anyhow!("{message}: {LOGIN_CURE}"),
            UNKNOWN_DATABASE => anyhow!("{message}: {DATABASE_CURE}"),
            DATABASE_DENIED => anyhow!("{message}: grant it, or correct the database's name in the URL"),
            _ if DISCONNECTED.contains(&code) => Transient(message).into(),
            _ => anyhow!(message),
        }
    }

    /// As the server's own messages for a deadlock and a lock timeout do.
    pub fn asks_for_restart(&self) -> bool {
        self.message.ends_with("try restarting transaction")
    }

    pub fn into_failure(self, is_limited: bool, is_users: bool) -> Failure {
        let Self { code, message } = self;
        let is_standby = READ_ONLY.contains(&code) || code == OPTION_PREVENTS && message.contains("read-only");
        let is_disk_full = FILE_ERRORS.contains(&code) && message.contains(" 28 ");
        Failure::Statement(match code {
            _ if DISCONNECTED.contains(&code) => return Failure::Connection(message),
            _ if is_standby => ReadOnly(message).into(),
            _ if is_limited && STOPPED.contains(&code) => Interrupted.into(),
            // A shutdown kills the statements that are running.
            _ if BUSY.contains(&code) || is_disk_full || code == STOPPED[0] => Transient(message).into(),
            // A user's statement that outlasts a limit of the account's would do so again, but ours may not.
            _ if STOPPED.contains(&code) && !is_users => Transient(message).into(),
            NO_DATABASE => anyhow!("{message}: end the URL with /DATABASE"),
            _ => anyhow!(message),
        })
    }
}
