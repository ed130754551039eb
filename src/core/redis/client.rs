//! One connection to Redis, made when first needed and again after it breaks.

use super::scripts::Lua;
use crate::core::clock;
use crate::core::db::{Location, Target, TlsMode, Transient, Transport, Unanswered};
use anyhow::{Context, Result, anyhow, bail};
use redis::{Cmd, FromRedisValue, Parser, RedisError, ToRedisArgs, Value};
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

/// Long enough for a script that publishes millions of jobs.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that has rested this long is checked before its next use.
const REST: Duration = Duration::from_millis(500);
const CLOCK_INTERVAL: Duration = Duration::from_secs(30);
/// Refusals that pass by themselves or that an operator must cure.
const PASSING: [&str; 9] =
    ["LOADING", "BUSY", "OOM", "READONLY", "MISCONF", "MASTERDOWN", "NOREPLICAS", "TRYAGAIN", "CLUSTERDOWN"];

pub struct Client {
    pub location: Location,
    pub prefix: String,
    connection: RefCell<Option<Connection>>,
    /// The server's time in milliseconds, and when it was that. `None` until the first login.
    clock: Cell<Option<(i64, Instant)>>,
}

/// The crate's own takes any signal for a lost connection, and knows fewer TLS modes.
struct Connection {
    transport: Transport,
    parser: Parser,
}

impl Connection {
    /// An error with no code means that the connection is of no more use.
    fn ask(&mut self, command: &Cmd, patience: Duration) -> Result<Value, RedisError> {
        self.transport.write(&command.get_packed_command())?;
        self.transport.deadline = Some(Instant::now() + patience);
        self.parser.parse_value(&mut self.transport)?.extract_error()
    }
}

/// The arguments of a script.
#[derive(Default)]
pub struct Args(Vec<Vec<u8>>);

impl Args {
    pub fn of(values: impl ToRedisArgs) -> Self {
        Self(values.to_redis_args())
    }

    pub fn add(&mut self, values: impl ToRedisArgs) {
        values.write_redis_args(&mut self.0);
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl Client {
    pub fn new(location: &Location, prefix: &str) -> Self {
        Self { location: location.clone(), prefix: prefix.into(), connection: None.into(), clock: None.into() }
    }

    pub fn now_ms(&self) -> i64 {
        self.clock.get().map_or_else(clock::now_ms, |(then, when)| then + when.elapsed().as_millis() as i64)
    }

    /// Makes sure of a connection that works as far as can be told.
    pub fn connect(&self) -> Result<()> {
        let mut slot = self.connection.borrow_mut();
        let is_clock_fresh = self.clock.get().is_some_and(|(_, when)| when.elapsed() < CLOCK_INTERVAL);
        slot.take_if(|it| !(is_clock_fresh && it.transport.rest() < REST) && self.read_clock(it).is_err());
        if slot.is_none() {
            *slot = Some(self.log_in().map_err(|error| {
                let cause = error.downcast_ref::<RedisError>();
                // If the login worked before, whatever stops it now is no job's fault.
                let may_pass = self.clock.get().is_some()
                    || error.is::<std::io::Error>()
                    || cause.is_some_and(|it| it.is_io_error() || passes(it));
                let cure = if may_pass { "check that it is running" } else { "check the URL and its password" };
                let text = format!("cannot connect to {} ({error:#}): {cure}", self.location);
                if may_pass { Transient(text).into() } else { anyhow!(text) }
            })?);
        }
        Ok(())
    }

    fn log_in(&self) -> Result<Connection> {
        let Location::Server(url) = &self.location else { bail!("it is not a Redis server") };
        let target = Target::parse(url)?;
        let mut connection = Connection { transport: Transport::connect(&target)?, parser: Parser::new() };
        connection.transport.secure(&target, target.tls.mode != TlsMode::Disable)?;
        if !target.password.is_empty() {
            // Some hosted servers take only a password.
            let user = Some(&target.user).filter(|user| *user != "default");
            connection.ask(redis::cmd("AUTH").arg(user).arg(&target.password), target.connect_timeout)?;
        }
        if !matches!(&*target.database, "" | "0") {
            connection.ask(redis::cmd("SELECT").arg(&target.database), target.connect_timeout)?;
        }
        self.read_clock(&mut connection)?;
        Ok(connection)
    }

    fn read_clock(&self, connection: &mut Connection) -> Result<(), RedisError> {
        let (seconds, micros) = <(i64, i64)>::from_redis_value(connection.ask(&redis::cmd("TIME"), ANSWER_TIMEOUT)?)?;
        self.clock.set(Some((seconds * 1000 + micros / 1000, Instant::now())));
        Ok(())
    }

    fn send(&self, command: &Cmd) -> Result<Result<Value, RedisError>> {
        self.connect()?;
        let mut slot = self.connection.borrow_mut();
        match slot.as_mut().expect("just connected").ask(command, ANSWER_TIMEOUT) {
            Err(error) if error.code().is_none() => {
                *slot = None;
                bail!(Unanswered(format!("lost the connection to {}: {error}", self.location)))
            }
            // After a failover, the name leads to another server.
            Err(error) if has_code(&error, "READONLY") => {
                *slot = None;
                Ok(Err(error))
            }
            answer => Ok(answer),
        }
    }

    fn read<T: FromRedisValue>(&self, answer: Result<Value, RedisError>) -> Result<T> {
        let value = answer.map_err(|error| {
            let text = format!("{} refused a command: {error}", self.location);
            if passes(&error) { Transient(text).into() } else { anyhow!(text) }
        })?;
        T::from_redis_value(value).with_context(|| format!("cannot read the answer of {}", self.location))
    }

    pub fn command<T: FromRedisValue>(&self, name: &str, args: impl ToRedisArgs) -> Result<T> {
        self.read(self.send(redis::cmd(name).arg(args))?)
    }

    pub fn run<T: FromRedisValue>(&self, script: &Lua, args: &Args) -> Result<T> {
        let call = |name, script: &str| self.send(redis::cmd(name).arg(script).arg(0).arg(&self.prefix).arg(&args.0));
        match call("EVALSHA", &script.hash)? {
            Err(error) if error.code() == Some("NOSCRIPT") => self.read(call("EVAL", script.source)?),
            answer => self.read(answer),
        }
    }

    /// Streams what follows `start` in each key that has it after the prefix. A key may come twice.
    pub fn scan(&self, start: &str, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let start = format!("{}{start}", self.prefix);
        let pattern: String = start.chars().flat_map(|char| ['\\', char]).chain(['*']).collect();
        let mut cursor = 0;
        loop {
            let (next, keys): (u64, Vec<Vec<u8>>) = self.command("SCAN", (cursor, "MATCH", &pattern, "COUNT", 1000))?;
            keys.iter().filter_map(|key| str::from_utf8(key).ok()?.strip_prefix(&start)).try_for_each(&mut each)?;
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }
}

fn passes(error: &RedisError) -> bool {
    PASSING.iter().any(|code| has_code(error, code))
}

/// Before Redis 7, a script wraps the refusal of a command in an error of its own.
fn has_code(error: &RedisError, code: &str) -> bool {
    error.code() == Some(code) || error.detail().is_some_and(|detail| detail.contains(&format!(": -{code} ")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_refusal_inside_a_script_of_redis_6_passes() {
        let passes = |cause: &str| {
            let reply =
                format!("-ERR Error running script (call to f_0): @user_script:1: @user_script: 1: {cause}\r\n");
            super::passes(
                &redis::parse_redis_value(reply.as_bytes()).and_then(redis::Value::extract_error).unwrap_err(),
            )
        };
        assert!(passes("-OOM command not allowed when used memory > 'maxmemory'."));
        assert!(!passes("Wrong number of args calling Redis command From Lua script"));
    }
}
