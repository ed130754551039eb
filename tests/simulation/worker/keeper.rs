//! Stands in for `core::worker::keeper`.

use super::Worker;
use crate::scheduler::Millis;
use crate::stores::Connections;
use crate::world::World;
use claimtag::core::worker::machine::Event;
use std::rc::Rc;
use std::time::Duration;

const TICK: Millis = 250;
const RENEW_AFTER: Duration = Duration::from_millis(750);

pub fn run(world: &Rc<World>, worker: &Rc<Worker>) {
    let (broker, mut renewed) =
        (Connections::open(world, &worker.process).committer.broker, world.scheduler.monotonic());
    while world.scheduler.sleep(TICK) {
        let began = world.scheduler.monotonic();
        let announce = |leases| {
            worker.inbox.send(Event::Renewed { began, leases });
            worker.cover(world, began);
        };
        if !worker.is_holding.get() {
            renewed = began;
            worker.cover(world, began);
        } else if began >= renewed + RENEW_AFTER {
            if world.is_one_host && !worker.is_fenced() {
                announce(None);
            }
            if let Ok(leases) = broker.renew(&worker.record.id) {
                renewed = began;
                announce(Some(leases));
            }
        }
    }
}
