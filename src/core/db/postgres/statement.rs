//! Statements in PostgreSQL's form, and the memory of those that the server has prepared.

use super::cells::{BOOL, BYTEA, INT8, NUMERIC, TEXT};
use super::messages::ServerError;
use crate::core::db::server::link::param;
use crate::core::db::{Dialect, Param, Placeholder, replace_placeholders};
use anyhow::{Result, ensure};
use bytes::{BufMut, BytesMut};
use indexmap::IndexMap;
use postgres_protocol::{IsNull, Oid, message::frontend};
use std::{io, time::Duration};

const MOST_PREPARED: usize = 256;
/// Has the server infer a parameter's type, as it does that of a quoted literal.
const INFERRED: Oid = 0;

#[derive(Clone)]
pub struct Statement {
    pub sql: String,
    values: Vec<Value>,
}

#[derive(Clone)]
struct Value {
    text: Option<String>,
    /// Its type where the statement implies none.
    own_type: Oid,
}

impl Statement {
    /// Each placeholder becomes a parameter of its own, so that one value can meet columns of different types.
    pub fn new(sql: &str, params: &[Param]) -> Result<Self> {
        let mut values = Vec::new();
        let sql = replace_placeholders(sql, Dialect::Postgres, |placeholder| {
            let Placeholder::Number(number) = placeholder else { return None };
            values.push(param(params, number).map(Value::new));
            Some(format!("${}", values.len()))
        });
        ensure!(values.len() <= i16::MAX as usize, "the statement has over 32,767 placeholders: split it");
        ensure!(!sql.contains('\0'), "the statement holds a NUL character: remove it");
        Ok(Self { sql, values: values.into_iter().collect::<Result<_>>()? })
    }

    pub fn plain(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), values: Vec::new() }
    }

    /// Makes settings for the connection, or for the transaction alone.
    pub fn settings(settings: &[(String, String)], is_local: bool) -> Self {
        let call = |index| format!("set_config(${}, ${}, {is_local})", 2 * index + 1, 2 * index + 2);
        let calls: Vec<_> = (0..settings.len()).map(call).collect();
        let values = settings.iter().flat_map(|(name, value)| [Value::new(name.into()), Value::new(value.into())]);
        Self { sql: format!("select {}", calls.join(", ")), values: values.collect() }
    }

    pub fn time_limit(limit: Duration) -> Self {
        let milliseconds = limit.as_millis().min(i32::MAX as u128);
        Self::settings(&[("statement_timeout".into(), milliseconds.to_string())], true)
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty()
    }

    pub fn size(&self) -> usize {
        self.sql.len() + self.values.iter().flat_map(|value| &value.text).map(String::len).sum::<usize>()
    }

    pub fn write_bind(&self, name: &str, out: &mut BytesMut) -> io::Result<()> {
        let write = |value: &Value, out: &mut BytesMut| {
            out.put_slice(value.text.as_deref().unwrap_or_default().as_bytes());
            Ok(if value.text.is_some() { IsNull::No } else { IsNull::Yes })
        };
        // With no format codes, values and results are all text.
        frontend::bind("", name, [], &self.values, write, [], out).map_err(|_| io::Error::other("a value is too large"))
    }
}

impl Value {
    fn new(param: Param) -> Self {
        let (text, own_type) = match param {
            Param::Null => return Self { text: None, own_type: TEXT },
            // Digits suit boolean and integer columns alike.
            Param::Bool(flag) => (u8::from(flag).to_string(), BOOL),
            Param::Int(number) => (number.to_string(), INT8),
            Param::Float(number) => (number.to_string(), NUMERIC),
            Param::Text(text) => (text.into(), TEXT),
            Param::RawText(bytes) => (String::from_utf8_lossy(bytes).into_owned(), TEXT),
            Param::Blob(bytes) => (format!(r"\x{}", hex::encode(bytes)), BYTEA),
            Param::Ints(numbers) => (array(numbers.iter().map(i64::to_string)), TEXT),
            Param::Texts(texts) => {
                let quoted = |text: &&str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
                (array(texts.iter().map(quoted)), TEXT)
            }
        };
        Self { text: Some(if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text }), own_type }
    }
}

fn array(elements: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", elements.collect::<Vec<_>>().join(","))
}

#[derive(Default)]
struct Memory {
    /// The parameters that need their own type.
    typed: Vec<usize>,
    /// For each integer that has been looked into, whether it must be declared numeric.
    is_numeric: foldhash::HashMap<usize, bool>,
    /// The name under which the server keeps the statement, and the types that it was given.
    prepared: Option<(String, Vec<Oid>)>,
    /// The server has parsed it before.
    is_proven: bool,
}

#[derive(Default)]
pub struct Prepared {
    /// Behind a pooler, the next transaction may get another server process, so statements stay unnamed.
    pub keeps_names: bool,
    /// The oldest first.
    memories: IndexMap<String, Memory, foldhash::fast::RandomState>,
    to_close: Vec<String>,
    names_given: u64,
}

impl Prepared {
    /// Writes a Parse message unless the server has the statement. Returns its name, and whether it had.
    pub fn write_parse(&mut self, statement: &Statement, out: &mut BytesMut) -> io::Result<(String, bool)> {
        let types = self.types(statement);
        if let Some((name, prepared_types)) = &self.memory(statement).prepared
            && *prepared_types == types
        {
            return Ok((name.clone(), true));
        }
        self.forget(statement);
        let mut name = String::new();
        if self.keeps_names {
            self.names_given += 1;
            name = format!("claimtag_{}", self.names_given);
            self.memory(statement).prepared = Some((name.clone(), types.clone()));
        }
        frontend::parse(&name, &statement.sql, types, out)?;
        Ok((name, false))
    }

    /// Has the server parse and describe the statement, and no more.
    pub fn write_trial(&mut self, statement: &Statement, out: &mut BytesMut) -> io::Result<()> {
        frontend::parse("", &statement.sql, self.types(statement), out)?;
        frontend::describe(b'S', "", out)
    }

    /// Comes first in a batch, where no error can have it skipped.
    pub fn write_closes(&mut self, out: &mut BytesMut) -> io::Result<()> {
        self.to_close.drain(..).try_for_each(|name| frontend::close(b'S', &name, out))
    }

    pub fn is_proven(&self, statement: &Statement) -> bool {
        self.memories.get(&statement.sql).is_some_and(|memory| memory.is_proven)
    }

    pub fn prove(&mut self, statement: &Statement) {
        self.memory(statement).is_proven = true;
    }

    /// Notes the parameters that `error` shows to need a type. False if it shows nothing new.
    pub fn learn_types(&mut self, statement: &Statement, error: &ServerError) -> bool {
        if error.arose_while_running {
            return false;
        }
        let typed = &mut self.memory(statement).typed;
        let known = typed.len();
        for (index, value) in statement.values.iter().enumerate() {
            let needs_type = error.untyped_parameter() == Some(index) || error.is_ambiguous() && value.own_type == INT8;
            if needs_type && !typed.contains(&index) {
                typed.push(index);
            }
        }
        typed.len() > known
    }

    /// The places of the integers that have not been looked into.
    pub fn doubtful_numbers(&mut self, statement: &Statement) -> Vec<usize> {
        let judged = &self.memory(statement).is_numeric;
        let is_doubtful = |index: &usize| statement.values[*index].own_type == INT8 && !judged.contains_key(index);
        (0..statement.values.len()).filter(is_doubtful).collect()
    }

    pub fn judge_number(&mut self, statement: &Statement, index: usize, is_numeric: Option<bool>) {
        let judged = &mut self.memory(statement).is_numeric;
        match is_numeric {
            Some(is_numeric) => judged.insert(index, is_numeric),
            None => judged.remove(&index),
        };
    }

    pub fn forget(&mut self, statement: &Statement) {
        let prepared = self.memories.get_mut(&statement.sql).and_then(|memory| memory.prepared.take());
        self.to_close.extend(prepared.map(|(name, _)| name));
    }

    pub fn forget_all(&mut self) {
        self.to_close.extend(self.memories.values_mut().filter_map(|memory| Some(memory.prepared.take()?.0)));
    }

    fn types(&mut self, statement: &Statement) -> Vec<Oid> {
        let Memory { typed, is_numeric, .. } = self.memory(statement);
        let declared = |(index, value): (usize, &Value)| match value.own_type {
            own_type if typed.contains(&index) => own_type,
            // A fraction that met an integer column would be inferred to be an integer, and refused.
            NUMERIC => NUMERIC,
            INT8 if is_numeric.get(&index) == Some(&true) => NUMERIC,
            _ => INFERRED,
        };
        statement.values.iter().enumerate().map(declared).collect()
    }

    fn memory(&mut self, statement: &Statement) -> &mut Memory {
        if let Some(index) = self.memories.get_index_of(&statement.sql) {
            return &mut self.memories[index];
        }
        if self.memories.len() >= MOST_PREPARED {
            let oldest = self.memories.shift_remove_index(0).and_then(|(_, memory)| memory.prepared);
            self.to_close.extend(oldest.map(|(name, _)| name));
        }
        self.memories.entry(statement.sql.clone()).or_default()
    }
}
