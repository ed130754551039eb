//! Laravel's `DatabaseStore` and `DatabaseLock`.
//!
//! On MySQL the `key` column may take two keys for one, as its collation ignores case, accents or trailing spaces, or
//! may be unable to hold a key. Such a key is stored under a second spelling, which ends in its hash.

use super::cache::{Cache, Flag};
use crate::core::clock::Seconds;
use crate::core::db::{Dialect, Param, Row};
use crate::core::payload::Lock;
use crate::core::tables::Table;
use anyhow::{Result, bail};
use xxhash_rust::xxh3::xxh3_64;

pub struct SqlCache {
    values: Table,
    locks: Table,
    prefix: String,
    /// A reserved word on MySQL.
    key: String,
}

/// A row of either table.
struct Entry {
    key: String,
    text: String,
    is_live: bool,
}

impl SqlCache {
    pub fn new(values: Table, locks: Table, prefix: &str) -> Self {
        Self { key: values.db.dialect().quote("key"), values, locks, prefix: prefix.into() }
    }

    /// The usual one first, unless utf8mb3 could not hold it.
    fn spellings(&self, key: &str) -> Vec<String> {
        let usual = format!("{}{key}", self.prefix);
        if self.values.db.dialect() != Dialect::Mysql {
            return vec![usual];
        }
        let start: String = usual.chars().filter(char::is_ascii).take(100).collect();
        let mut spellings = vec![usual.clone(), format!("{start}#{:016x}", xxh3_64(usual.as_bytes()))];
        spellings.rotate_left(usual.chars().any(|letter| letter.len_utf16() > 1).into());
        spellings
    }

    /// The rows that the database takes these keys to name.
    fn read(&self, table: &Table, column: &str, keys: &[String]) -> Result<Vec<Entry>> {
        let Table { db, quoted, .. } = table;
        let key = &self.key;
        // MySQL refuses to compare a narrower column with a character that it cannot hold.
        let can_compare = |key: &&String| db.dialect() != Dialect::Mysql || key.chars().all(|it| it.len_utf16() == 1);
        let keys: Vec<_> = keys.iter().filter(can_compare).map(String::as_str).collect();
        let sql = format!("select {key}, {column}, expiration from {quoted} where {}", db.dialect().is_in(key, 1));
        let entry = |row: &dyn Row| Entry { key: row.text(0), text: row.text(1), is_live: row.int(2) > db.now() };
        table.rows(&sql, &[Param::Texts(&keys)], entry)
    }

    /// The spelling to write a key under, and its row if it has one.
    fn place(&self, table: &Table, column: &str, key: &str) -> Result<(String, Option<Entry>)> {
        let mut spellings = self.spellings(key);
        let (mut own, others): (Vec<_>, Vec<_>) =
            self.read(table, column, &spellings)?.into_iter().partition(|entry| spellings.contains(&entry.key));
        own.sort_by_key(|entry| entry.is_live);
        Ok(match own.pop() {
            Some(entry) => (entry.key.clone(), Some(entry)),
            None => (spellings.swap_remove(others.len().min(spellings.len() - 1)), None),
        })
    }

    /// Runs a statement on the row of one key, which is `?1`, and whose owner, if that is known, is `?2`.
    fn change(&self, table: &Table, start: &str, lock: &Lock, rest: &str, time: Seconds) -> Result<()> {
        let mut spellings = self.spellings(&lock.key);
        if spellings.len() > 1 {
            let rows = self.read(table, "''", &spellings)?;
            spellings.retain(|spelling| rows.iter().any(|entry| entry.key == *spelling));
        }
        let owner = if lock.owner.is_some() { " and owner = ?2" } else { "" };
        let sql = format!("{start} where {} = ?1{owner}{rest}", self.key);
        spellings.iter().try_for_each(|key| table.db.send(&sql, &[key.into(), lock.owner.as_ref().into(), time.into()]))
    }
}

impl Cache for SqlCache {
    fn get(&self, keys: &[String]) -> Result<Vec<Option<Flag>>> {
        let spellings: Vec<_> = keys.iter().map(|key| self.spellings(key)).collect();
        let rows = self.read(&self.values, "value", &spellings.concat())?;
        let flag =
            |own: &Vec<String>| Flag::from_php(&rows.iter().find(|it| it.is_live && own.contains(&it.key))?.text);
        Ok(spellings.iter().map(flag).collect())
    }

    fn put(&self, key: &str, value: Flag, lifetime: Seconds) -> Result<()> {
        let (Table { db, quoted, .. }, column) = (&self.values, &self.key);
        let conflict = match db.dialect() {
            Dialect::Mysql => "on duplicate key update".into(),
            _ => format!("on conflict ({column}) do update set"),
        };
        let insert = format!("insert into {quoted} ({column}, value, expiration) values (?1, ?2, ?3)");
        let sql = format!("{insert} {conflict} value = ?2, expiration = ?3");
        let (stored, _) = self.place(&self.values, "''", key)?;
        db.send(&sql, &[(&stored).into(), (&value.to_php()).into(), (db.now() + lifetime).into()])
    }

    fn forget(&self, key: &str) -> Result<()> {
        let anybodys = Lock { key: key.into(), owner: None };
        self.change(&self.values, &format!("delete from {}", self.values.quoted), &anybodys, "", 0)
    }

    fn lock(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<Option<String>> {
        let (Table { db, quoted: table, name, .. }, column) = (&self.locks, &self.key);
        // The holder may let go between any two of these statements.
        for _ in 0..100 {
            // Looking first spares MySQL a deadlock: each failed insert holds a shared lock on the row.
            let (stored, entry) = self.place(&self.locks, "owner", key)?;
            let sql = match entry {
                Some(entry) if entry.is_live && entry.text != owner => return Ok(Some(entry.text)),
                Some(_) => format!(
                    "update {table} set owner = ?2, expiration = ?3 where {column} = ?1 and (owner = ?2 or expiration <= ?4)"
                ),
                None => {
                    db.dialect().insert_if_new(&format!("{table} ({column}, owner, expiration) values (?1, ?2, ?3)"))
                }
            };
            // MySQL's `insert ignore` cuts a value to fit, and apps narrow their columns to 191 or 125 characters.
            let may_be_cut = db.dialect() == Dialect::Mysql && stored.len() > 125;
            let params = [(&stored).into(), owner.into(), (db.now() + lifetime).into(), db.now().into()];
            if db.execute(&sql, &params)? > 0 && (!may_be_cut || self.holder(key)?.is_some()) {
                return Ok(None);
            }
        }
        bail!("the lock `{}{key}` is too long for `{name}`: widen its `key` column to 255", self.prefix)
    }

    fn holder(&self, key: &str) -> Result<Option<String>> {
        Ok(self.place(&self.locks, "owner", key)?.1.filter(|entry| entry.is_live).map(|entry| entry.text))
    }

    fn extend(&self, lock: &Lock, lifetime: Seconds) -> Result<()> {
        let update = format!("update {} set expiration = ?3", self.locks.quoted);
        self.change(&self.locks, &update, lock, " and expiration < ?3", self.locks.db.now() + lifetime)
    }

    fn unlock(&self, lock: &Lock) -> Result<()> {
        self.change(&self.locks, &format!("delete from {}", self.locks.quoted), lock, "", 0)
    }

    fn locks(&self, prefix: &str) -> Result<Vec<Lock>> {
        let (table, stored) = (&self.locks, format!("{}{prefix}", self.prefix));
        let (key, contains) = (&self.key, table.db.dialect().contains(&self.key, 1));
        let sql = format!("select {key}, owner from {} where {contains} and expiration > ?2", table.quoted);
        let locks = table.rows(&sql, &[(&stored).into(), table.db.now().into()], |row| {
            Some(Lock { key: format!("{prefix}{}", row.text(0).strip_prefix(&stored)?), owner: Some(row.text(1)) })
        })?;
        Ok(locks.into_iter().flatten().collect())
    }
}
