//! What is wrong whatever is on the queue: job files, and the settings of databases, of Redis and of a Laravel app.

use super::findings::{Findings, Level};
use super::rights;
use crate::core::broker::missing_indexes;
use crate::core::clock;
use crate::core::db::{Access, Dialect, Location};
use crate::core::project::laravel::CacheStore;
use crate::core::project::{Catalog, Lookup, Project};
use crate::core::redis::Client;
use crate::core::store::{Home, Store};
use crate::core::tables::Table;
use anyhow::Result;

pub fn check_job_files(project: &Project, findings: &mut Findings) {
    for (_, lookup) in Catalog::scanned(project).all() {
        if let Lookup::Broken(problem) = lookup {
            let cure = "mend the file; its jobs wait until then, and workers notice the edit";
            findings.add(Level::Problem, "broken-job-file", &*problem, cure);
        }
    }
}

pub fn check_store(project: &Project, store: &Store, findings: &mut Findings) -> Result<()> {
    let location = &store.connection.location;
    if project.laravel.is_some() {
        check_app(project, store, findings);
    }
    check_journal(project, &project.main_database()?.location, findings)?;
    check_journal(project, location, findings)?;
    match &store.home {
        Home::Table(jobs) => check_table(project, store, jobs, findings),
        Home::Redis(client) => redis_settings(client).map(|settings| check_redis(location, &settings, findings)),
        Home::Memory => Ok(()),
    }
}

fn redis_settings(client: &Client) -> Result<Vec<(String, String)>> {
    // Hosted servers often refuse CONFIG, so all that INFO can tell comes from there.
    let mut settings: Vec<_> = client.command("CONFIG", ("GET", "appendfsync")).unwrap_or_default();
    let info: String = client.command("INFO", "default")?;
    settings.extend(info.lines().filter_map(|line| line.split_once(':')).map(|(a, b)| (a.into(), b.into())));
    Ok(settings)
}

/// Over the tables that a worker of this connection writes.
pub fn check_rights(project: &Project, store: &Store, findings: &mut Findings) -> Result<()> {
    let (queue, main, app) = (&store.connection, project.main_database()?, project.laravel.as_ref());
    let ledger = app.and_then(|app| app.failed_database.as_ref()).unwrap_or(&main.location);
    let mut tables = Vec::new();
    let mut add = |location, prefix: &str, names: &[&str]| {
        tables.extend(names.iter().map(|name| (location, format!("{prefix}{name}"))));
    };
    if queue.location.dialect().is_some() {
        add(&queue.location, &queue.prefix, &[&queue.table, "claimtag_workers", "claimtag_starts"]);
    }
    add(ledger, &main.prefix, &["claimtag_batches", "claimtag_history", "claimtag_outbox"]);
    if *ledger != queue.location {
        add(ledger, &main.prefix, &["claimtag_receipts"]);
        if queue.location.dialect().is_some() {
            add(&queue.location, &queue.prefix, &["claimtag_pushes"]);
        }
    }
    match app {
        Some(app) => add(ledger, "", &[&app.failed_table, &app.batch_table]),
        None => add(ledger, &main.prefix, &["failed_jobs", "job_batches", "cache", "cache_locks"]),
    }
    if let Some(CacheStore::Database { table, lock_table }) = app.map(|app| &app.cache) {
        add(&main.location, "", &[table, lock_table]);
    }
    for (index, (location, _)) in tables.iter().enumerate() {
        if tables[..index].iter().all(|(earlier, _)| earlier != location) {
            let db = project.open(location, Access::Read)?;
            let existing = db.table_names()?;
            // An app's own tables come from its migrations.
            let concerns_us = |name: &String| app.is_none() || name.contains("claimtag_") || existing.contains(name);
            let here = tables.iter().filter(|(at, name)| at == location && concerns_us(name));
            rights::check(&db, location, &here.map(|(_, name)| name.clone()).collect::<Vec<_>>(), findings)?;
        }
    }
    Ok(())
}

fn check_table(project: &Project, store: &Store, jobs: &Table, findings: &mut Findings) -> Result<()> {
    let Table { db, name: table, .. } = jobs;
    if !jobs.exists {
        let (level, cure) = match project.laravel {
            Some(_) => (Level::Problem, "create it with artisan's migrations"),
            None => (Level::Warning, "run `claimtag migrate`, or dispatch a job"),
        };
        findings.add(level, "missing-table", format!("{} has no `{table}` table", store.connection.location), cure);
        return Ok(());
    }
    // Old apps have the second.
    let by_queue = format!("{table}_queue_index");
    if !db.has_index(table, &by_queue)? && !db.has_index(table, &format!("{table}_queue_reserved_at_index"))? {
        let message = format!("`{table}` lacks Laravel's index on `queue`, so a claim reads past other queues' jobs");
        let cure = format!("run `create index {by_queue} on {table} (queue)`");
        findings.add(Level::Warning, "missing-index", message, cure);
    }
    let missing: Vec<_> = missing_indexes(jobs)?.into_iter().map(|(name, _)| name).collect();
    if !missing.is_empty() {
        let message = format!("`{table}` lacks {}, so a claim reads past delayed jobs", missing.join(" and "));
        findings.add(Level::Warning, "missing-index", message, "run `claimtag migrate`");
    }
    Ok(())
}

fn check_journal(project: &Project, location: &Location, findings: &mut Findings) -> Result<()> {
    if location.dialect() == Some(Dialect::Sqlite) {
        let mode = project.open(location, Access::Read)?.row("pragma journal_mode", &[], |row| row.text(0))?;
        if let Some(mode) = mode.filter(|mode| mode != "wal") {
            let message = format!(
                "{location} has the journal mode `{mode}`, in which commits are slow and readers hold up writers"
            );
            findings.add(Level::Warning, "journal-mode", message, "run `claimtag migrate --wal`");
        }
    }
    Ok(())
}

fn check_redis(location: &Location, settings: &[(String, String)], findings: &mut Findings) {
    let setting = |wanted: &str| settings.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let cure = "set `appendonly yes` and `appendfsync always` in redis.conf";
    if setting("aof_enabled") == Some("0") {
        let message =
            format!("{location} keeps no append-only file, so a crash loses every job since its last snapshot");
        findings.add(Level::Problem, "redis-durability", message, cure);
    } else if let Some(policy) = setting("appendfsync").filter(|policy| *policy != "always") {
        let message = format!("{location} has `appendfsync {policy}`, so a power cut loses the newest jobs");
        findings.add(Level::Warning, "redis-durability", message, cure);
    }
    if let Some(policy) = setting("maxmemory_policy").filter(|policy| *policy != "noeviction") {
        let lost = if policy.starts_with("allkeys") { "whole queues" } else { "locks and flags" };
        let level = if setting("maxmemory") == Some("0") { Level::Warning } else { Level::Problem };
        let risk = format!("it drops {lost} when it reaches a `maxmemory`");
        let cure = "set `maxmemory-policy noeviction` in redis.conf, or give the queue a server of its own";
        findings.add(level, "redis-eviction", format!("{location} has `maxmemory-policy {policy}`, so {risk}"), cure);
    }
}

fn check_app(project: &Project, store: &Store, findings: &mut Findings) {
    for file in Catalog::scanned(project).found() {
        if file.connection.as_deref().unwrap_or(project.default_connection()) == store.connection.name
            && let Some(timeout) = file.timeout.filter(|timeout| *timeout >= store.connection.retry_after)
        {
            report_timeout(&file.class, &clock::span(clock::whole_seconds(timeout)), store, findings);
        }
    }
    let Some(app) = project.laravel.as_ref().filter(|app| app.database.dialect() == Some(Dialect::Sqlite)) else {
        return;
    };
    if app.transaction_mode.as_ref().is_none_or(|mode| mode.eq_ignore_ascii_case("deferred")) {
        findings.add(
            Level::Warning,
            "deferred-transactions",
            "the app's SQLite transactions are deferred, so outside a job one that reads and then writes fails with \"database is locked\" if a worker commits in between",
            "set `'transaction_mode' => 'IMMEDIATE'` for the connection in config/database.php; where Laravel or PHP is too old for that, begin such transactions with a write",
        );
    }
}

pub fn report_timeout(job: &str, timeout: &str, store: &Store, findings: &mut Findings) {
    let (connection, retry_after) =
        (&store.connection.name, clock::span(clock::whole_seconds(store.connection.retry_after)));
    findings.add(
        Level::Problem,
        "timeout-above-retry-after",
        format!("{job} may run for {timeout} but `retry_after` is {retry_after}, so under artisan's worker it can run twice at once"),
        format!("raise `retry_after` of the connection `{connection}` in config/queue.php above {timeout}, or run only claimtag's workers"),
    );
}

#[cfg(test)]
mod tests {
    use super::{Level::*, *};

    #[test]
    fn redis_must_keep_what_it_is_given() {
        let found = |aof: &str, fsync: &str, policy: &str, limit: &str| {
            let settings =
                [("aof_enabled", aof), ("appendfsync", fsync), ("maxmemory_policy", policy), ("maxmemory", limit)];
            let mut findings = Findings::default();
            check_redis(&Location::Memory, &settings.map(|(name, value)| (name.into(), value.into())), &mut findings);
            findings.0.iter().map(|finding| (finding.check, finding.level)).collect::<Vec<_>>()
        };
        assert_eq!(found("1", "always", "noeviction", "1000"), []);
        assert_eq!(found("0", "everysec", "noeviction", "0"), [("redis-durability", Problem)]);
        assert_eq!(found("1", "everysec", "noeviction", "0"), [("redis-durability", Warning)]);
        assert_eq!(found("1", "always", "allkeys-lru", "1000"), [("redis-eviction", Problem)]);
        assert_eq!(found("1", "always", "allkeys-lru", "0"), [("redis-eviction", Warning)]);
    }
}
