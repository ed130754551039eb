//! Whether this user may write the queue's tables and create those that are missing. It is asked, never tried.

use super::findings::{Findings, Level};
use crate::core::db::{Db, Dialect, Location, is_transient};
use anyhow::Result;
use std::path::Path;

const RIGHTS: [&str; 4] = ["select", "insert", "update", "delete"];

/// Each of `tables` is either in the database, or one that the first command to write would create.
pub fn check(db: &Db, location: &Location, tables: &[String], findings: &mut Findings) -> Result<()> {
    let mut report = |message: String, cure: String| findings.add(Level::Problem, "no-rights", message, cure);
    if let Location::File(path) = location {
        check_file(path, report);
        return Ok(());
    }
    let (dialect, existing) = (db.dialect(), db.table_names()?);
    let user = db.row("select current_user", &[], |row| row.text(0))?.unwrap_or_default();
    let grantee = match user.rsplit_once('@').filter(|_| dialect == Dialect::Mysql) {
        Some((name, host)) => format!("{}@{}", dialect.quote(name), dialect.quote(host)),
        None => dialect.quote(&user),
    };
    let (present, mut missing): (Vec<_>, Vec<_>) =
        tables.iter().map(String::as_str).partition(|table| existing.iter().any(|it| it.eq_ignore_ascii_case(table)));
    for table in present {
        let mut lacking = Vec::new();
        for right in RIGHTS {
            lacking.extend((!may(db, right, table)?).then_some(right));
        }
        if !lacking.is_empty() {
            let lacking = lacking.join(", ");
            let cure = format!("have its owner run `grant {lacking} on {} to {grantee}`", dialect.quote(table));
            report(format!("the user {user} lacks {lacking} on `{table}` in {location}"), cure);
        }
        if let Some(sequence) = forbidden_sequence(db, table)? {
            let cure = format!("have its owner run `grant usage on sequence {sequence} to {grantee}`");
            report(format!("the user {user} may not take ids for `{table}` in {location}"), cure);
        }
    }
    // MySQL can give that right table by table.
    let may_create = missing.iter().map(|table| may(db, "create", table)).collect::<Result<Vec<_>>>()?;
    missing = missing.into_iter().zip(may_create).filter_map(|(table, may)| (!may).then_some(table)).collect();
    if !missing.is_empty() {
        let place = match dialect {
            Dialect::Mysql => "select concat('`', database(), '`.*')",
            _ => "select 'schema ' || quote_ident(coalesce(current_schema(), 'public'))",
        };
        let place = db.row(place, &[], |row| row.text(0))?.unwrap_or_default();
        let cure = format!("run `claimtag migrate` as a user who may, or `grant create on {place} to {grantee}`");
        report(format!("the user {user} may not create `{}` in {location}", missing.join("`, `")), cure);
    }
    Ok(())
}

/// SQLite needs the folder for its journal or its WAL.
fn check_file(path: &Path, mut report: impl FnMut(String, String)) {
    let beside = |suffix| Path::new(&format!("{}{suffix}", path.display())).to_owned();
    let folder = path.parent().unwrap_or(path);
    for file in [path, folder, &beside("-wal"), &beside("-shm")] {
        // Claimtag heeds the database's permission bits even as root.
        let is_marked = file == path && path.metadata().is_ok_and(|it| it.permissions().readonly());
        let access = rustix::fs::access(file, rustix::fs::Access::WRITE_OK);
        if is_marked || access.is_err_and(|error| error != rustix::io::Errno::NOENT) {
            report(
                format!("{} is read-only to this user, who can neither queue nor run jobs", file.display()),
                "give this user write permission on it, or run `claimtag queue:doctor` as the workers' user".into(),
            );
        }
    }
}

fn may(db: &Db, right: &str, table: &str) -> Result<bool> {
    if db.dialect() == Dialect::Mysql {
        return mysql_prepares(db, right, table);
    }
    let answer = match right {
        "create" => db.number("select has_schema_privilege(current_schema(), 'create')::int", &[])?,
        _ => db.number("select has_table_privilege(quote_ident(?1), ?2)::int", &[table.into(), right.into()])?,
    };
    Ok(answer == Some(1))
}

/// MySQL's own lists of rights leave out those that come through a role, but it checks them all to prepare a statement.
fn mysql_prepares(db: &Db, right: &str, table: &str) -> Result<bool> {
    let quoted = db.dialect().quote(table);
    let statement = match right {
        "create" => format!("create table {quoted} (id int)"),
        "select" => format!("select 1 from {quoted}"),
        "insert" => format!("insert into {quoted} values ()"),
        "delete" => format!("delete from {quoted}"),
        _ => {
            let column = db.table(table)?.and_then(|table| table.columns.into_iter().next());
            format!("update {quoted} set {} = null", db.dialect().quote(&column.map(|it| it.name).unwrap_or_default()))
        }
    };
    db.execute("set @claimtag_probe = ?1", &[statement.as_str().into()])?;
    match db.execute("prepare claimtag_probe from @claimtag_probe", &[]) {
        Err(error) if is_transient(&error) => Err(error),
        // That this connection is read-only comes up only after the rights.
        result => Ok(!result.is_err_and(|error| error.to_string().contains("command denied"))),
    }
}

/// A `serial` column of PostgreSQL's takes its values by a right of its own.
fn forbidden_sequence(db: &Db, table: &str) -> Result<Option<String>> {
    if db.dialect() != Dialect::Postgres {
        return Ok(None);
    }
    let sql = "
        select name from (
            select pg_get_serial_sequence(quote_ident(?1), attname) as name from pg_catalog.pg_attribute
            where attrelid = to_regclass(quote_ident(?1)) and atthasdef and not attisdropped offset 0
        ) sequences where not has_sequence_privilege(name, 'usage, update')";
    db.row(sql, &[table.into()], |row| row.text(0))
}
