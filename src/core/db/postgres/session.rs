//! What is known of one connection.

use super::cells::ArrayTypes;
use super::statement::{Prepared, Statement};
use crate::core::db::server::link::Stopper;
use crate::core::db::server::{Status, Transport};
use postgres_protocol::Oid;

pub struct Postgres {
    pub(super) transport: Transport,
    pub(super) stopper: Stopper,
    pub(super) status: Status,
    pub(super) is_pooled: bool,
    /// Behind a pooler, whether a user's statement has run in this transaction.
    pub(super) must_tidy: bool,
    pub(super) prepared: Prepared,
    /// The types that the server gave the parameters of the last trial.
    pub(super) inferred: Vec<Oid>,
    pub(super) array_types: ArrayTypes,
    /// When those were read.
    pub(super) newest_type: Oid,
    pub(super) login_settings: Vec<(String, String)>,
    pub(super) settings: Vec<(String, String)>,
}

impl Postgres {
    /// Makes our settings. A pooler keeps none, so there they last only for the transaction.
    pub(super) fn settings_statement(&self) -> Option<Statement> {
        (!self.settings.is_empty()).then(|| Statement::settings(&self.settings, self.is_pooled))
    }
}
