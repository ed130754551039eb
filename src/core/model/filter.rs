//! The `where` of a query for rows.

use super::Model;
use super::record::as_uuid;
use crate::core::db::{ColumnKind, Dialect, Table};
use crate::core::payload::{Data, Key, Name};
use compact_str::{ToCompactString, format_compact};
use uuid::Uuid;

pub(super) enum Values {
    Ints(Vec<i64>),
    Texts(Vec<Name>),
}

pub(super) struct Filter {
    dialect: Dialect,
    tests: Vec<String>,
    pub values: Vec<Values>,
    pub matches_nothing: bool,
}

impl Filter {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, tests: Vec::new(), values: Vec::new(), matches_nothing: false }
    }

    /// Keeps rows whose column holds one of `keys`. A key that the column's type cannot hold matches no row.
    pub fn is_in(&mut self, table: &Table, column: &str, keys: &[Key]) {
        self.test(self.dialect.quote(column), kind_of(table, column), keys);
    }

    pub fn test(&mut self, column: String, kind: ColumnKind, keys: &[Key]) {
        let test = self.comparison(&column, kind, keys);
        self.require(test);
    }

    /// Keeps rows whose columns hold one of `ids`. The order of pivots is that of Laravel's query, so this is it.
    pub fn is_one_of(&mut self, table: &Table, columns: &[&str], ids: &[Vec<Key>]) {
        let terms = ids.iter().filter_map(|id| {
            let bound = self.values.len();
            let tests = columns.iter().zip(id).map(|(column, key)| {
                self.comparison(&self.dialect.quote(column), kind_of(table, column), std::slice::from_ref(key))
            });
            let term = tests.collect::<Option<Vec<_>>>().map(|tests| format!("({})", tests.join(" and ")));
            if term.is_none() {
                self.values.truncate(bound);
            }
            term
        });
        let test = either(terms.collect());
        self.require(test);
    }

    fn require(&mut self, test: Option<String>) {
        self.matches_nothing |= test.is_none();
        self.tests.extend(test);
    }

    fn comparison(&mut self, column: &str, kind: ColumnKind, keys: &[Key]) -> Option<String> {
        // Thirty-two decimal digits may be meant for a numeric column, which would refuse the other spellings.
        let is_number = |key: &&Key| matches!(key, Key::Text(text) if text.bytes().all(|byte| byte.is_ascii_digit()));
        let uuids: Vec<_> =
            keys.iter().filter(|key| kind == ColumnKind::Uuid || !is_number(key)).filter_map(as_uuid).collect();
        let as_int = |key: &Key| if let Key::Int(number) = key { Some(*number) } else { None };
        let ints = || Values::Ints(keys.iter().filter_map(as_int).collect());
        let long_numbers = || {
            let texts = keys.iter().map(Key::to_compact_string);
            Values::Texts(texts.filter(|text| text.len() > 18 && text.parse::<u64>().is_ok()).collect())
        };
        let lists = match kind {
            // Beyond 63 bits an unsigned key is text to us.
            ColumnKind::Integer if self.dialect == Dialect::Mysql => [Some(ints()), Some(long_numbers())],
            ColumnKind::Integer => [Some(ints()), None],
            ColumnKind::Uuid => [Some(Values::Texts(uuids.iter().map(Uuid::to_compact_string).collect())), None],
            ColumnKind::Untyped => [Some(ints()), Some(self.spellings(kind, keys, &uuids))],
            ColumnKind::Binary | ColumnKind::Other => [Some(self.spellings(kind, keys, &uuids)), None],
        };
        let mut tests = Vec::new();
        for values in lists.into_iter().flatten() {
            let number = self.values.len() + 1;
            tests.push(match values.len() {
                0 => continue,
                1 => format!("{column} = ?{number}"),
                // A prepared `= any` compares each row with every key where the table is small enough to be scanned.
                _ if self.dialect == Dialect::Postgres && matches!(values, Values::Ints(_)) => {
                    format!("{column} in (select unnest(cast(?{number} as bigint[])))")
                }
                _ => self.dialect.is_in(column, number),
            });
            self.values.push(values);
        }
        match (self.dialect, kind) {
            _ if uuids.is_empty() => {}
            // Any column may hold a blob. The spellings are the list that was bound last.
            (Dialect::Sqlite, ColumnKind::Untyped | ColumnKind::Other) => {
                tests.push(format!("{column} in (select unhex(value, '-') from json_each(?{}))", self.values.len()));
            }
            (Dialect::Mysql, ColumnKind::Binary) => {
                let literals: Vec<_> = uuids.iter().map(|uuid| format!("x'{}'", uuid.simple())).collect();
                tests.push(format!("{column} in ({})", literals.join(", ")));
            }
            _ => {}
        }
        either(tests)
    }

    /// The keys as text, and each uuid among them in the other ways in which programs store one.
    fn spellings(&self, kind: ColumnKind, keys: &[Key], uuids: &[Uuid]) -> Values {
        let is_bytea = (self.dialect, kind) == (Dialect::Postgres, ColumnKind::Binary);
        let mut texts: Vec<_> = keys.iter().filter(|key| **key != Key::Null).map(Key::to_compact_string).collect();
        for (dashed, bare) in uuids.iter().map(|uuid| (uuid.hyphenated(), uuid.simple())) {
            texts.extend([format_compact!("{dashed}"), format_compact!("{bare}")]);
            texts.extend([format_compact!("{dashed:X}"), format_compact!("{bare:X}")]);
            texts.extend(is_bytea.then(|| format_compact!(r"\x{bare}")));
        }
        Values::Texts(texts)
    }

    /// Adds SQL from a job file or the command line. The line break ends any comment in it.
    pub fn sql(&mut self, test: &str) {
        self.tests.push(format!("({test}{})", if test.contains(['-', '#']) { "\n" } else { "" }));
    }

    pub fn not_trashed(&mut self, model: &Model) {
        self.tests.extend(model.deleted_at.iter().map(|column| format!("{} is null", self.dialect.quote(column))));
    }

    pub fn to_sql(&self) -> String {
        if self.tests.is_empty() { String::new() } else { format!(" where {}", self.tests.join(" and ")) }
    }
}

pub(super) fn kind_of(table: &Table, column: &str) -> ColumnKind {
    table.column(column).map_or(ColumnKind::Other, |it| it.kind)
}

fn either(mut tests: Vec<String>) -> Option<String> {
    if tests.len() > 1 { Some(format!("({})", tests.join(" or "))) } else { tests.pop() }
}

impl Values {
    fn len(&self) -> usize {
        match self {
            Self::Ints(list) => list.len(),
            Self::Texts(list) => list.len(),
        }
    }

    pub fn texts(&self) -> Vec<&str> {
        if let Self::Texts(list) = self { list.iter().map(Name::as_str).collect() } else { Vec::new() }
    }

    pub fn to_data(&self) -> Vec<Data> {
        match self {
            Self::Ints(list) => list.iter().copied().map(Data::Int).collect(),
            Self::Texts(list) => list.iter().map(Data::text).collect(),
        }
    }
}
