//! Tells the row that a tag was made for from a later one that has been given its key.

use super::record::as_uuid;
use super::schema::section;
use super::{Model, Record, Rows};
use crate::core::db::{Dialect, tokens};
use crate::core::payload::{Data, Key, Name, Tag, Witness};
use crate::core::project::CONFIG_FILE;
use anyhow::{Context, Result, bail};
use compact_str::format_compact;
use xxhash_rust::xxh3::xxh3_64;

/// Columns that are set once, best first, without case or underscores.
const USUAL_COLUMNS: [&str; 13] = [
    "uuid",
    "guid",
    "ulid",
    "createdat",
    "insertedat",
    "created",
    "createdon",
    "createdtime",
    "createtime",
    "creationtime",
    "creationdate",
    "datecreated",
    "datejoined",
];

/// Only a key that stands for the rowid is numbered by SQLite, and such a key has no index of its own.
const SQLITE_ROWID_TABLE: &str = "
    select sql from sqlite_schema where type = 'table' and name = ?1 collate nocase
        and not exists (select 1 from pragma_index_list(?1) where origin = 'pk')";

/// These two yield a row if a counter numbers column `?2` of table `?1`, and say whether that counter starts over.
const POSTGRES_COUNTER: &str = "
    select coalesce((select seqcycle from pg_catalog.pg_sequence
        where seqrelid = to_regclass(pg_get_serial_sequence(quote_ident(?1), attname))), false)
    from pg_catalog.pg_attribute left join pg_catalog.pg_attrdef on adrelid = attrelid and adnum = attnum
    where attrelid = to_regclass(quote_ident(?1)) and attname::text = ?2
        and (attidentity <> '' or pg_get_expr(adbin, adrelid) like 'nextval(%')";
/// InnoDB has kept its counter through restarts since MySQL 8.0 and MariaDB 10.2.
const MYSQL_COUNTER: &str = "
    select (select engine = 'MEMORY' from information_schema.tables where table_schema = database() and table_name = ?1)
    from information_schema.columns where table_schema = database() and table_name = ?1 and column_name = ?2
        and (extra like '%auto_increment%' or column_default like 'nextval(%')";

/// Where the keys of a table's new rows come from.
#[derive(PartialEq)]
enum Numbering {
    /// A counter that only goes up.
    Fresh,
    /// The database itself hands out the keys of deleted rows.
    Reused,
    /// The app chooses them.
    Chosen,
}

/// What `dispatch` records beside a model's tags.
#[derive(Default)]
pub struct Identity {
    /// None where the key is enough.
    pub columns: Vec<String>,
    /// A tag without a witness is not safe.
    pub is_required: bool,
}

impl Model {
    /// Fails for a table that reuses keys and has nothing to tell its rows apart.
    pub fn identity(&self) -> Result<Identity> {
        if let Some(columns) = &self.settings.identity {
            let place = || format!("`identity` under `{}` in {CONFIG_FILE}", section(&self.name));
            columns.iter().try_for_each(|column| self.require_column(column)).with_context(place)?;
            return Ok(Identity { columns: columns.clone(), is_required: !columns.is_empty() });
        }
        let is_named = |column: &str, usual: &str| column.replace('_', "").eq_ignore_ascii_case(usual);
        let others = || self.table.column_names().filter(|column| self.key.iter().all(|key| key != column));
        let usual = USUAL_COLUMNS.iter().find_map(|usual| others().find(|column| is_named(column, usual)));
        match (self.numbering()?, usual) {
            (Numbering::Fresh, _) | (Numbering::Chosen, None) => Ok(Identity::default()),
            (Numbering::Reused, None) => bail!(
                "the table `{}` can give a deleted row's id to a new row, and has no uuid or creation time to tell the two apart: {}",
                self.table.name,
                self.identity_cure()
            ),
            (numbering, Some(column)) => {
                Ok(Identity { columns: vec![column.into()], is_required: numbering == Numbering::Reused })
            }
        }
    }

    pub fn identity_cure(&self) -> String {
        format!(
            "in {CONFIG_FILE}, add the lines `{}` and `identity = [\"COLUMN\"]`, naming columns that never change, or `identity = false` if ids are never reused",
            section(&self.name)
        )
    }

    fn numbering(&self) -> Result<Numbering> {
        let ([key], true) = (&self.key[..], self.has_integer_key()) else { return Ok(Numbering::Chosen) };
        let (db, table) = (&self.db, (&self.table.name).into());
        let starts_over = match db.dialect() {
            Dialect::Sqlite if self.key != self.table.primary_key => None,
            Dialect::Sqlite => db.row(SQLITE_ROWID_TABLE, &[table], |row| {
                !tokens(&row.text(0), Dialect::Sqlite).any(|(word, _)| word.eq_ignore_ascii_case("autoincrement"))
            })?,
            Dialect::Postgres => db.row(POSTGRES_COUNTER, &[table, key.into()], |row| row.int(0) == 1)?,
            Dialect::Mysql => db.row(MYSQL_COUNTER, &[table, key.into()], |row| row.int(0) == 1)?,
        };
        Ok(match starts_over {
            Some(true) => Numbering::Reused,
            Some(false) => Numbering::Fresh,
            None => Numbering::Chosen,
        })
    }
}

impl Identity {
    pub fn witness(&self, model: &Model, keys: &[Key], rows: &Rows) -> Result<Option<Witness>> {
        if self.columns.is_empty() || !self.is_required && keys.iter().all(is_universal) {
            return Ok(None);
        }
        let hash_of = |(key, row): (&Key, &Option<Record>)| match row.as_ref().map(|row| hash(row, &self.columns)) {
            Some(None) if self.is_required => bail!(
                "{} `{key}` has no `{}`, so nothing would tell it from a later row with its id: fill that in, or {}",
                model.name,
                self.columns.join("` or `"),
                model.identity_cure()
            ),
            hash => Ok(hash.flatten()),
        };
        let hashes: Vec<_> = keys.iter().zip(rows).map(hash_of).collect::<Result<_>>()?;
        Ok(hashes.iter().any(Option::is_some).then(|| Witness { columns: self.columns.clone(), hashes }))
    }
}

/// A uuid or a ULID, which no other row will get.
fn is_universal(key: &Key) -> bool {
    let is_ulid =
        |text: &str| text.len() == 26 && text.starts_with('0') && text.bytes().all(|it| it.is_ascii_alphanumeric());
    as_uuid(key).is_some() || matches!(key, Key::Text(text) if is_ulid(text))
}

fn hash(row: &Record, columns: &[String]) -> Option<Name> {
    let values: Vec<_> = columns.iter().map(|column| row.get(column)).collect();
    let json = values.iter().any(|value| **value != Data::Null).then(|| serde_json::to_vec(&values))?.ok()?;
    Some(format_compact!("{:016x}", xxh3_64(&json)))
}

/// Counts as missing each row that has the key of the tag's but is another.
pub(super) fn drop_successors(tag: &Tag, rows: &mut Rows) {
    let Some(witness) = &tag.witness else { return };
    for (row, then) in rows.iter_mut().zip(&witness.hashes) {
        row.take_if(|row| then.is_some() && hash(row, &witness.columns) != *then);
    }
}
