//! The tables that we use, Laravel's as its migrations make them.

use crate::core::db::Dialect;

#[derive(Clone, Copy)]
pub enum Type {
    Serial,
    Name,
    /// A name that even MySQL compares exactly.
    Exact,
    Long,
    Medium,
    Attempts,
    Time,
    Int,
    BigInt,
    Timestamp,
}

/// Column names may end in `?` to allow null.
pub struct Definition {
    pub name: &'static str,
    pub columns: &'static [(&'static str, Type)],
    pub primary_key: &'static [&'static str],
    pub indexes: &'static [&'static [&'static str]],
    pub unique: Option<&'static str>,
}

const fn table(
    name: &'static str,
    primary_key: &'static [&'static str],
    columns: &'static [(&'static str, Type)],
) -> Definition {
    Definition { name, columns, primary_key, indexes: &[], unique: None }
}

use Type::*;

#[rustfmt::skip]
mod all {
    use super::*;

    pub const JOBS: Definition = Definition { indexes: &[&["queue"]], ..table("jobs", &[], &[
        ("id", Serial), ("queue", Name), ("payload", Long), ("attempts", Attempts),
        ("reserved_at?", Time), ("available_at", Time), ("created_at", Time),
    ]) };
    pub const FAILED: Definition = Definition {
        indexes: &[&["connection", "queue", "failed_at"]],
        unique: Some("uuid"),
        ..table("failed_jobs", &[], &[
            ("id", Serial), ("uuid", Name), ("connection", Name), ("queue", Name),
            ("payload", Long), ("exception", Long), ("failed_at", Timestamp),
        ])
    };
    pub const BATCHES: Definition = table("job_batches", &["id"], &[
        ("id", Name), ("name", Name), ("total_jobs", Int), ("pending_jobs", Int), ("failed_jobs", Int),
        ("failed_job_ids", Long), ("options?", Medium), ("cancelled_at?", Int), ("created_at", Int), ("finished_at?", Int),
    ]);
    pub const CACHE: Definition = Definition { indexes: &[&["expiration"]], ..table("cache", &["key"], &[
        ("key", Name), ("value", Medium), ("expiration", BigInt),
    ]) };
    pub const LOCKS: Definition = Definition { indexes: &[&["expiration"]], ..table("cache_locks", &["key"], &[
        ("key", Exact), ("owner", Name), ("expiration", BigInt),
    ]) };

    pub const WORKERS: Definition = table("claimtag_workers", &["id"], &[
        ("id", Name), ("jobs_table", Name), ("name", Name), ("host", Name), ("pid", BigInt), ("queues", Medium),
        ("slots", Int), ("started_at", BigInt), ("seen_at", BigInt), ("turn", BigInt), ("jobs", Medium),
    ]);
    pub const STARTS: Definition = table("claimtag_starts", &["limiter", "number"], &[
        ("limiter", Name), ("number", BigInt), ("at_ms", BigInt),
    ]);
    pub const BATCH_EXTRAS: Definition = table("claimtag_batches", &["id"], &[
        ("id", Name), ("connection", Name), ("allow_failures", Int), ("stuck", Int), ("fired", Int), ("callbacks", Long),
    ]);
    pub const HISTORY: Definition = Definition { indexes: &[&["written_ms"]], ..table("claimtag_history", &[], &[
        ("id", Serial), ("written_ms", BigInt), ("bytes_so_far", BigInt), ("finished", BigInt), ("errors", BigInt),
        ("unlisted", BigInt), ("longest_wait", BigInt), ("connection", Name), ("queue", Name), ("attempts", Long),
    ]) };
    pub const RECEIPTS: Definition = table("claimtag_receipts", &["uuid"], &[("uuid", Name), ("callbacks", Long)]);
    pub const OUTBOX: Definition = table("claimtag_outbox", &["id"], &[
        ("id", Name), ("connection", Name), ("kind", Name), ("owner", Name), ("created_ms", BigInt), ("work", Long),
    ]);
    pub const PUSHES: Definition = table("claimtag_pushes", &["id"], &[("id", Name), ("sender", Name), ("pushed_at", BigInt)]);
}

pub use all::*;

impl Definition {
    pub(super) fn statements(&self, table: &str, dialect: Dialect) -> Vec<String> {
        let quote =
            |name: &str| if dialect == Dialect::Mysql { dialect.quote(name) } else { Dialect::Postgres.quote(name) };
        let list = |columns: &[&str]| columns.iter().map(|column| quote(column)).collect::<Vec<_>>().join(", ");
        let mut parts = Vec::new();
        for (name, kind) in self.columns {
            parts.push(format!("{} {}", quote(name.trim_end_matches('?')), kind.sql(dialect, name.ends_with('?'))));
        }
        if !self.primary_key.is_empty() {
            parts.push(format!("primary key ({})", list(self.primary_key)));
        }
        let unique = self.unique.as_ref().map(|column| (std::slice::from_ref(column), "unique"));
        let mut indexes = Vec::new();
        for (columns, suffix) in self.indexes.iter().map(|columns| (*columns, "index")).chain(unique) {
            let name = quote(&format!("{table}_{}_{suffix}", columns.join("_")));
            let (kind, columns) = (if suffix == "unique" { "unique index" } else { "index" }, list(columns));
            match dialect {
                Dialect::Mysql => parts.push(format!("{kind} {name} ({columns})")),
                _ => indexes.push(format!("create {kind} if not exists {name} on {} ({columns})", quote(table))),
            }
        }
        let options = match dialect {
            Dialect::Mysql => " default character set utf8mb4 collate 'utf8mb4_unicode_ci'",
            // Reserving a job copies its row. With room for that on the same page, no index has to change.
            Dialect::Postgres if self.name == JOBS.name => " with (fillfactor = 50)",
            _ => "",
        };
        indexes.insert(0, format!("create table if not exists {} ({}){options}", quote(table), parts.join(", ")));
        indexes
    }
}

impl Type {
    fn sql(self, dialect: Dialect, is_nullable: bool) -> String {
        let [sqlite, postgres, mysql] = match self {
            Serial => [
                "integer primary key autoincrement",
                "bigserial primary key",
                "bigint unsigned auto_increment primary key",
            ],
            Name => ["varchar", "varchar(255)", "varchar(255)"],
            Exact => ["varchar", "varchar(255)", "varchar(255) collate utf8mb4_bin"],
            Long => ["text", "text", "longtext"],
            Medium => ["text", "text", "mediumtext"],
            Attempts => ["integer", "smallint", "smallint unsigned"],
            Time => ["integer", "integer", "int unsigned"],
            Int => ["integer", "integer", "int"],
            BigInt => ["integer", "bigint", "bigint"],
            Timestamp => ["datetime", "timestamp(0) without time zone", "timestamp"],
        };
        let name = match dialect {
            Dialect::Sqlite => sqlite,
            Dialect::Postgres => postgres,
            Dialect::Mysql => mysql,
        };
        let default = if matches!(self, Timestamp) { " default CURRENT_TIMESTAMP" } else { "" };
        format!("{name}{}{default}", if is_nullable { "" } else { " not null" })
    }
}
