//! Where the SQL of the three engines differs.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    Mysql,
}

impl Dialect {
    /// That of the server which a URL with this scheme names.
    pub(super) fn of_scheme(scheme: &str) -> Option<Self> {
        match scheme {
            "postgres" | "postgresql" | "pgsql" => Some(Self::Postgres),
            "mysql" | "mariadb" => Some(Self::Mysql),
            _ => None,
        }
    }

    /// Laravel's name for the driver.
    pub fn driver_name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "pgsql",
            Self::Mysql => "mysql",
        }
    }

    pub fn quote(self, identifier: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", identifier.replace('"', "\"\"")),
            // SQLite reads a double-quoted name that matches no column as a string, and so hides the mistake.
            Self::Sqlite | Self::Mysql => format!("`{}`", identifier.replace('`', "``")),
        }
    }

    /// Tests `column` against the list that is bound as parameter `number`, however long it is.
    pub fn is_in(self, column: &str, number: usize) -> String {
        match self {
            // The plus drops the affinity of `value`, so that the column's own decides the comparison.
            Self::Sqlite => format!("{column} in (select +value from json_each(?{number}))"),
            Self::Postgres => format!("{column} = any(?{number})"),
            // The driver spreads the list.
            Self::Mysql => format!("{column} in (?{number})"),
        }
    }

    /// Names a table whose rows a statement will lock by their primary keys. MySQL scans a table that it takes for
    /// small, and waits for every row in it that another transaction holds.
    pub fn by_key(self, table: &str) -> String {
        if self == Self::Mysql { format!("{table} force index (primary)") } else { table.into() }
    }

    /// Ends a select whose rows the transaction will change. SQLite's write lock covers the whole file.
    pub fn for_update(self) -> &'static str {
        if self == Self::Sqlite { "" } else { " for update" }
    }

    /// Like `for_update`, passing over rows that another transaction has locked.
    pub fn skip_locked(self) -> &'static str {
        if self == Self::Sqlite { "" } else { " for update skip locked" }
    }

    /// An insert that counts 0 rows where a unique key is taken. `rest` is `table (columns) values (...)`.
    pub fn insert_if_new(self, rest: &str) -> String {
        match self {
            Self::Mysql => format!("insert ignore into {rest}"),
            _ => format!("insert into {rest} on conflict do nothing"),
        }
    }

    /// Tests whether `column` holds the text that is bound as parameter `number`, with no wildcards.
    pub fn contains(self, column: &str, number: usize) -> String {
        match self {
            Self::Sqlite => format!("instr({column}, ?{number}) > 0"),
            Self::Postgres => format!("strpos({column}, ?{number}) > 0"),
            // By the column's collation it would ignore case, and take many times as long.
            Self::Mysql => format!("instr(cast({column} as binary), cast(?{number} as binary)) > 0"),
        }
    }
}
