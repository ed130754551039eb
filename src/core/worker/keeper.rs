//! Keeps a worker's reservations alive, from a thread of its own so that nothing the worker waits on can let them lapse.
//!
//! The lease is the time until which no one else can take our jobs. Each reservation or renewal moves it on, and the
//! warden stops our handlers when it runs out.

use super::machine::Event;
use super::shared::{Message, Shared, lock};
use crate::core::broker::Broker;
use crate::core::clock;
use crate::core::coord::PresenceFile;
use crate::core::db::{Location, is_transient};
use crate::core::payload::Name;
use crate::core::rules::lease_length;
use crate::core::store::Store;
use anyhow::Result;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(250);
const RENEW_AFTER: Duration = Duration::from_millis(750);

pub struct Keeper {
    pub presence: PresenceFile,
    pub is_holding: AtomicBool,
}

impl Keeper {
    /// Says that every job that is running, or is about to be reserved, was reserved or renewed at or after this time.
    pub fn cover(&self, shared: &Shared, since: Duration) {
        let until = (since + lease_length(shared.connection.retry_after)).as_millis() as u64;
        // Spares a busy worker a write per job.
        if until >= shared.lease.load(SeqCst) + 50 {
            self.presence.set_lease(shared.lease.fetch_max(until, SeqCst).max(until));
        }
    }

    /// Until `stop` is dropped.
    pub fn run(&self, shared: &Shared, stop: &Receiver<()>) {
        let (mut broker, mut wait, mut renewed) = (None, TICK, clock::monotonic());
        // On SQLite our workers can see that we are alive, and leave our jobs however long the app holds its lock.
        // Laravel's cannot.
        let is_private = shared.options.sync.is_some();
        let is_safe_unrenewed =
            is_private || matches!(shared.connection.location, Location::File(_)) && shared.settings.laravel.is_none();
        while stop.recv_timeout(std::mem::replace(&mut wait, TICK)) == Err(RecvTimeoutError::Timeout) {
            let began = clock::monotonic();
            let announce = |leases| {
                shared.send([Message::Event(Event::Renewed { began, leases })]);
                self.cover(shared, began);
            };
            if !self.is_holding.load(SeqCst) {
                // A `failed` command may be running, which needs no reservation.
                renewed = began;
                self.cover(shared, began);
            } else if began >= renewed + RENEW_AFTER {
                if is_safe_unrenewed && !self.presence.is_fenced() {
                    announce(None);
                }
                match if is_private { Ok(None) } else { renew(shared, &mut broker).map(Some) } {
                    Ok(leases) => (renewed, ()) = (began, announce(leases)),
                    Err(error) if is_transient(&error) && !is_safe_unrenewed => wait = Duration::from_millis(20),
                    Err(error) => tracing::debug!("cannot renew reservations: {error:#}"),
                }
            }
        }
    }
}

fn renew(shared: &Shared, broker: &mut Option<Rc<dyn Broker>>) -> Result<Vec<Name>> {
    let worker = lock(&shared.record).id.clone();
    match broker {
        Some(broker) => broker.renew(&worker),
        None => broker.insert(Store::broker_for_renewing(&shared.connection)?).renew(&worker),
    }
}
