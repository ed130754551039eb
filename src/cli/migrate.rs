//! `migrate`.

use super::{Console, Exit};
use crate::core::broker::missing_indexes;
use crate::core::db::{Access, Dialect};
use crate::core::project::Project;
use crate::core::store::{Home, Store};
use anyhow::{Result, ensure};
use clap::Args;

/// Create the queue's tables, and the indexes that keep claims quick
#[derive(Args)]
#[command(after_help = "Example:\n  claimtag migrate --wal")]
pub struct Migrate {
    /// Also switch SQLite files to the write-ahead log, which is much faster and lets readers work beside a writer
    #[arg(long)]
    wal: bool,
}

impl Migrate {
    pub fn run(self, project: &Project, out: &mut Console) -> Result<Exit> {
        let (mut indexes, mut switched, mut locations) =
            (Vec::new(), Vec::new(), vec![project.main_database()?.location]);
        project.connection_names().into_iter().try_for_each(|name| project.connection(Some(name)).map(drop))?;
        for name in project.connection_names() {
            let store = Store::open(project, Some(name), Access::Create)?;
            out.note_change();
            if let Home::Table(table) = &store.home {
                for (name, statement) in missing_indexes(table)? {
                    table.db.execute(&statement, &[])?;
                    indexes.push(name);
                }
            }
            locations.push(store.connection.location);
        }
        for location in locations.iter().filter(|location| self.wal && location.dialect() == Some(Dialect::Sqlite)) {
            let db = project.open(location, Access::Write)?;
            let mode = |sql| db.row(sql, &[], |row| row.text(0)).map(Option::unwrap_or_default);
            if mode("pragma journal_mode")? != "wal" {
                let is_switched = mode("pragma journal_mode = wal")? == "wal";
                ensure!(is_switched, "{location} cannot use WAL: its file system must support shared memory");
                switched.push(location.to_string());
            }
        }
        let mut sentence = String::from("The queue's tables are in place.");
        sentence.extend(indexes.iter().map(|index| format!(" Added the index [{index}].")));
        sentence.extend(switched.iter().map(|file| format!(" Switched [{file}] to WAL.")));
        out.outcome(sentence, &serde_json::json!({"indexes": indexes, "wal": switched})).map(|()| Exit::Success)
    }
}
