//! What is known of one connection.

use super::packets::Packets;
use crate::core::db::server::link::Stopper;
use std::time::Instant;

pub struct Mysql {
    pub(super) packets: Packets,
    pub(super) stopper: Stopper,
    pub(super) has_extended_metadata: bool,
    /// The status flags of the last answer that had them.
    pub(super) flags: u16,
    pub(super) is_mariadb: bool,
    pub(super) longest_query: usize,
    /// When the running statement is to be killed, until it has been.
    pub(super) kill_at: Option<Instant>,
    /// The statements that make our settings again after a reset.
    pub(super) settings: String,
    /// The statement that switches to the app's time zone, where the URL names one.
    pub(super) to_app_zone: Option<String>,
    pub(super) to_server_zone: String,
    pub(super) may_be_in_app_zone: bool,
    /// How many `signal` and `resignal` statements the session had run at its last error.
    pub(super) signals: Signals,
}

#[derive(Clone, Copy, Default)]
pub struct Signals {
    pub raised: i64,
    pub passed_on: i64,
}
