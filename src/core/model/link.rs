//! How the rows of a relation join their parent.

use crate::core::project::RelationKind;

#[derive(Debug, PartialEq)]
pub struct Relation {
    pub kind: RelationKind,
    /// Empty for `morph_to`, where each row names its own.
    pub model: String,
    /// The parent's column.
    pub local: String,
    /// The related table's column; its key if `None`.
    pub remote: Option<String>,
    pub link: Link,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Direct,
    /// The column that names a model: the parent's for `morph_to`, else the related table's.
    Typed(String),
    Pivot {
        table: String,
        columns: Vec<String>,
        to_parent: String,
        to_related: String,
    },
}

impl Relation {
    pub fn is_many(&self) -> bool {
        matches!(self.kind, RelationKind::HasMany | RelationKind::MorphMany | RelationKind::BelongsToMany)
    }

    /// As `claimtag.toml` would say it.
    pub(super) fn setting(&self) -> String {
        let remote = self.remote.as_deref().unwrap_or_default();
        let detail = match (&self.link, self.kind) {
            (Link::Pivot { table, .. }, _) => format!("pivot_table = \"{table}\""),
            (Link::Typed(column), _) => format!("name = \"{}\"", column.trim_end_matches("_type")),
            (_, RelationKind::BelongsTo) => format!("foreign_key = \"{}\"", self.local),
            _ => format!("foreign_key = \"{remote}\""),
        };
        format!("{{ {} = \"{}\", {detail} }}", self.kind.name(), self.model)
    }
}
