//! The ledger of one queue connection, in SQL.

use super::batches::{Batches, StoredCallback};
use super::failed::FailedJobs;
use super::history::History;
use super::interface::{Advanced, Failure, Ledger, Receipt};
use super::outbox::{OutboxEntry, Owed, OwedKind};
use crate::core::db::{Db, Param};
use crate::core::payload::Name;
use crate::core::rules::{BatchStep, NewJob};
use crate::core::tables::Table;
use crate::core::transaction::Transactions;
use anyhow::Result;
use foldhash::HashMap;

const RECEIPTS: [(Receipt, &str); 3] =
    [(Receipt::Done, "done"), (Receipt::Discarded, "discarded"), (Receipt::Failed, "failed")];

pub struct SqlLedger {
    pub connection: String,
    pub failed: FailedJobs,
    pub batches: Batches,
    pub history: History,
    pub receipts: Table,
    pub outbox: Table,
}

fn texts(names: &[Name]) -> Vec<&str> {
    names.iter().map(Name::as_str).collect()
}

impl SqlLedger {
    pub fn db(&self) -> &Db {
        &self.outbox.db
    }

    fn read_receipts(&self, keys: &[&str]) -> Result<HashMap<String, String>> {
        let Table { db, quoted, .. } = &self.receipts;
        let sql = format!("select uuid, callbacks from {quoted} where {}", db.dialect().is_in("uuid", 1));
        Ok(self.receipts.rows(&sql, &[Param::Texts(keys)], |row| (row.text(0), row.text(1)))?.into_iter().collect())
    }
}

impl Ledger for SqlLedger {
    fn transactions(&self) -> &dyn Transactions {
        self.db()
    }

    fn now_ms(&self) -> i64 {
        self.db().now_ms()
    }

    fn record_failures(&self, failures: &[Failure]) -> Result<()> {
        self.failed.record(&self.connection, failures)
    }

    fn forget_failures(&self, ids: &[i64]) -> Result<()> {
        self.failed.forget(ids).map(drop)
    }

    fn advance_batch(&self, id: &str, steps: &[(&str, BatchStep)]) -> Result<Advanced> {
        let (earned, is_just_cancelled) = self.batches.advance(id, steps, &self.failed)?;
        Ok(Advanced { earned: earned.iter().map(|it| it.to_job(self.db().now())).collect(), is_just_cancelled })
    }

    fn forget_batch(&self, id: &str) -> Result<()> {
        self.batches.forget(&[id])
    }

    fn take_receipts(&self, receipts: &[(Name, Receipt)]) -> Result<Vec<Option<Receipt>>> {
        let Table { db, quoted, .. } = &self.receipts;
        let row = |(key, receipt): &'_ (Name, Receipt)| (key.clone(), RECEIPTS[*receipt as usize].1);
        let rows: Vec<_> = receipts.iter().map(row).collect();
        // Many at once are refused if another writer wins a race for one, and the committer then sends them singly.
        let insert = db.dialect().insert_if_new(&format!("{quoted} (uuid, callbacks) values (?1, ?2)"));
        if let [(key, word)] = &rows[..]
            && db.execute(&insert, &[key.as_str().into(), (*word).into()])? > 0
        {
            return Ok(vec![None]);
        }
        let found = self.read_receipts(&Vec::from_iter(rows.iter().map(|(key, _)| key.as_str())))?;
        let new = rows.iter().filter(|(key, _)| !found.contains_key(key.as_str()));
        let new: Vec<_> = new.map(|(key, word)| [key.as_str().into(), (*word).into()]).collect();
        self.receipts.send_rows("uuid, callbacks", &new)?;
        let read = |word: &String| RECEIPTS.iter().find(|(_, known)| known == word).map(|(receipt, _)| *receipt);
        Ok(rows.iter().map(|(key, _)| found.get(key.as_str()).and_then(read)).collect())
    }

    fn take_receipt_of_0_1(&self, uuid: &str) -> Result<Option<(Receipt, Vec<NewJob>)>> {
        let Some(json) = self.read_receipts(&[uuid])?.remove(uuid) else { return Ok(None) };
        let callbacks: Vec<StoredCallback> = serde_json::from_str(&json)?;
        self.discard_receipts(&[uuid.into()])?;
        let receipt = if self.failed.find(uuid)?.is_some() { Receipt::Failed } else { Receipt::Done };
        Ok(Some((receipt, callbacks.iter().map(|callback| callback.to_job(self.db().now())).collect())))
    }

    fn discard_receipts(&self, keys: &[Name]) -> Result<()> {
        self.receipts.delete_listed("uuid", Param::Texts(&texts(keys))).map(drop)
    }

    fn owe(&self, entry: &OutboxEntry, owed: &Owed) -> Result<()> {
        let (kind, work) = (OwedKind::NAMES[entry.kind as usize].1, serde_json::to_string(owed)?);
        let [id, connection, kind, owner, work] =
            [&entry.id, &*self.connection, kind, &entry.owner, &work].map(Param::Text);
        let row = [id, connection, kind, owner, entry.created_ms.into(), work];
        self.outbox.send_rows("id, connection, kind, owner, created_ms, work", &[row])
    }

    fn outbox(&self) -> Result<Vec<OutboxEntry>> {
        let (table, oldest) = (&self.outbox.quoted, "order by created_ms limit 1000");
        let sql = format!("select id, kind, owner, created_ms from {table} where connection = ?1 {oldest}");
        let entries = self.outbox.rows(&sql, &[(&self.connection).into()], |row| {
            let (kind, _) = *OwedKind::NAMES.iter().find(|(_, name)| *name == row.text(1))?;
            Some(OutboxEntry { id: row.text(0).into(), kind, owner: row.text(2).into(), created_ms: row.int(3) })
        })?;
        Ok(entries.into_iter().flatten().collect())
    }

    fn take_over(&self, entry: &OutboxEntry, owner: &str) -> Result<Option<Owed>> {
        let (Table { db, quoted, .. }, params) = (&self.outbox, [&entry.id, &entry.owner, owner].map(Param::Text));
        if db.execute(&format!("update {quoted} set owner = ?3 where id = ?1 and owner = ?2"), &params)? == 0 {
            return Ok(None);
        }
        let work = db.row(&format!("select work from {quoted} where id = ?1"), &params, |row| row.text(0))?;
        Ok(work.map(|work| serde_json::from_str(&work)).transpose()?)
    }

    fn settle(&self, ids: &[Name]) -> Result<u64> {
        self.outbox.delete_listed("id", Param::Texts(&texts(ids)))
    }
}
