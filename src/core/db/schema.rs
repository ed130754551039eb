//! What a database says of its tables.

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    /// Those of a single column.
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
}

/// As much of a column's type as decides which keys it can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    Integer,
    /// A native UUID, which the engine refuses to compare with other text.
    Uuid,
    /// Bytes, on a server. SQLite keeps them in any column.
    Binary,
    /// A SQLite column of no type, in which the number 7 and the text `7` differ.
    Untyped,
    Other,
}

#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub column: String,
    pub table: String,
    /// `None` where the key just names the table, and so its primary key.
    pub references: Option<String>,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.column(name).is_some()
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }
}
