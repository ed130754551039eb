//! What the inspector works with, and what it reports.

use crate::core::clock::Seconds;
use crate::core::model::{Models, Query};
use crate::core::payload::{Data, Ids, Keys, Name, Step};
use crate::core::project::Catalog;
use indexmap::IndexMap;
use serde::Serialize;

pub struct Inspector<'a> {
    pub catalog: &'a mut Catalog,
    /// `None` leaves an encrypted command shut.
    pub keys: Option<&'a Keys>,
    /// `None` where there is no database.
    pub models: Option<&'a Models>,
    pub shows_rows: bool,
}

#[derive(Default, Serialize)]
pub struct Inspection {
    pub uuid: Option<Name>,
    pub job: String,
    /// The wrapper, for a mailable, notification, listener, broadcast or closure.
    pub class: Name,
    pub bytes: usize,
    /// Null for a bare command.
    pub envelope: Data,
    pub encrypted: bool,
    pub tries: u32,
    pub backoff: Vec<Seconds>,
    pub timeout: Option<f64>,
    #[serde(serialize_with = "crate::core::clock::as_rfc3339")]
    pub retry_until: Option<Seconds>,
    /// Where the command names one.
    pub queue: Option<Name>,
    pub delay: Option<Seconds>,
    pub batch: Option<Name>,
    pub args: Data,
    pub chained: Vec<Link>,
    pub context: Data,
    pub tags: Vec<TagReport>,
    pub warnings: Vec<String>,
    /// Bytes per argument, as serialized, and for the chain, the Context and the rest.
    pub sizes: IndexMap<String, usize>,
    #[serde(skip)]
    pub command: Option<Vec<u8>>,
}

#[derive(Serialize)]
pub struct Link {
    pub job: Name,
    pub queue: Option<Name>,
    pub args: Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TagState {
    Found,
    Trashed,
    Partial,
    Missing,
    Unknown,
}

#[derive(Serialize)]
pub struct TagReport {
    pub path: Vec<Step>,
    pub class: Option<Name>,
    pub id: Ids,
    pub relations: Vec<Name>,
    pub connection: Option<Name>,
    pub state: TagState,
    pub queries: Vec<Query>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Data>,
}
