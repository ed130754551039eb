//! The `sql` handler.

use super::document::Document;
use super::{sql_effects, sql_text};
use crate::core::db::{Db, Dialect, Param};
use crate::core::payload::Data;
use anyhow::{Context, Result, anyhow};
use base64::prelude::*;
use std::borrow::Cow;
use std::time::{Duration, Instant};

/// A job file's statements, with their named parameters numbered.
pub struct Statements {
    list: Vec<Statement>,
    may_change_session: bool,
    /// As they were written. Only on MySQL, which cannot list them.
    temporary_tables: Vec<String>,
}

/// A job file's statements, as one worker runs them.
pub struct Program {
    pub statements: Statements,
    /// They commit with the end of their job.
    pub is_atomic: bool,
}

struct Statement {
    sql: String,
    /// As `names::variable` spells them.
    parameters: Vec<String>,
}

impl Statements {
    pub fn new(written: &[String], dialect: Dialect) -> Result<Self> {
        let mut statements = Self { list: Vec::new(), may_change_session: false, temporary_tables: Vec::new() };
        for text in written.iter().flat_map(|text| sql_text::split(text, dialect)) {
            let effects = sql_effects::examine(&text, dialect)?;
            let (sql, parameters) = sql_text::number_parameters(&text, dialect)?;
            statements.list.push(Statement { sql, parameters });
            statements.may_change_session |= effects.may_change_session;
            statements.temporary_tables.extend(effects.temporary_table);
        }
        Ok(statements)
    }

    /// False only if every statement just reads and writes rows. What the database's triggers do cannot be seen.
    pub fn may_change_session(&self) -> bool {
        self.may_change_session
    }

    /// Runs them in the open transaction. Past `timeout`, the error is [`crate::core::db::Interrupted`].
    pub fn run(&self, db: &Db, document: &Document, timeout: Option<Duration>) -> Result<()> {
        let started = (self.list.len() > 1).then(Instant::now);
        let result = self.list.iter().try_for_each(|statement| {
            let spent = started.map_or(Duration::ZERO, |started| started.elapsed());
            db.limit_time(timeout.map(|timeout| timeout.saturating_sub(spent).max(Duration::from_millis(1))))?;
            statement.run(db, document)
        });
        let lifted = db.limit_time(None);
        // After a failure too, since on MySQL no rollback drops them.
        let tidied = if self.may_change_session { self.drop_temporary_objects(db) } else { Ok(()) };
        result.and(lifted).and(tidied)
    }

    /// The next job might take them for real ones.
    fn drop_temporary_objects(&self, db: &Db) -> Result<()> {
        let dialect = db.dialect();
        let drops = match dialect {
            Dialect::Sqlite => {
                // Those without pages go first: a virtual table cannot be dropped after the tables that hold it.
                let sql =
                    "select type, name from temp.sqlite_schema where name not glob 'sqlite_*' order by rootpage > 0";
                db.rows(sql, &[], |row| format!("drop {} if exists temp.{}", row.text(0), dialect.quote(&row.text(1))))?
            }
            Dialect::Postgres => vec!["discard temp".into()],
            Dialect::Mysql => {
                self.temporary_tables.iter().map(|name| format!("drop temporary table if exists {name}")).collect()
            }
        };
        drops.iter().try_for_each(|sql| db.execute(sql, &[]).map(drop))
    }
}

impl Statement {
    fn run(&self, db: &Db, document: &Document) -> Result<()> {
        let value = |name: &String| match document.parameter(name) {
            Some(value) if db.dialect() == Dialect::Postgres && value.has_raw_bytes() => Err(anyhow!(
                "`:{}` holds NUL or bytes that are not UTF-8, which PostgreSQL cannot take as text: pass it encoded",
                name.to_ascii_lowercase()
            )),
            Some(value) if value.is_scalar() => Ok(value),
            Some(value) => Ok(Cow::Owned(Data::text(value.to_json()))),
            None => {
                Err(anyhow!("the parameter `:{}` names no argument, column or job value", name.to_ascii_lowercase()))
            }
        };
        let values = self.parameters.iter().map(value).collect::<Result<Vec<_>>>()?;
        let decode = |value: &Cow<Data>| match &**value {
            Data::Binary(text) => BASE64_STANDARD.decode(text),
            _ => Ok(Vec::new()),
        };
        let has_binary = values.iter().any(|value| matches!(**value, Data::Binary(_)));
        let bytes = values.iter().filter(|_| has_binary).map(decode).collect::<Result<Vec<_>, _>>()?;
        let params = values.iter().enumerate().map(|(index, value)| match &**value {
            Data::Binary(_) => Param::Blob(&bytes[index]),
            Data::Bytes(bytes) if db.dialect() == Dialect::Sqlite => Param::RawText(bytes),
            Data::Bytes(bytes) => Param::Blob(bytes),
            Data::Bool(flag) => Param::Bool(*flag),
            Data::Int(number) => Param::Int(*number),
            Data::Float(number) => Param::Float(*number),
            Data::Text(text) => Param::Text(text),
            Data::Json(text) => Param::Text(text),
            _ => Param::Null,
        });
        db.execute_users(&self.sql, &params.collect::<Vec<_>>()).map(drop).context("the statement failed")
    }
}
