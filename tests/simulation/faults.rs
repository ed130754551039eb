//! What goes wrong. Each run has its own few kinds of fault, so that rare combinations come up often.

use crate::scheduler::{Millis, Process};
use crate::world::{World, trace};
use fastrand::Rng;
use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash,
    Freeze,
    /// One process can reach no store.
    CutOff,
    Outage,
    /// The request or the reply, with the connection.
    Lost,
    Late,
    /// The request arrives later, perhaps again, and after others that were sent since.
    Strayed,
    ClockForward,
    ClockBack,
    Signal,
}

#[derive(Debug)]
pub struct Faults {
    kinds: Vec<Fault>,
    /// One in so many chances is taken while a store is being changed. Idle polls get far fewer.
    rarity: u32,
    pub end_at: Millis,
    pub has_struck: Cell<bool>,
}

impl Faults {
    pub fn random(rng: &mut Rng) -> Self {
        use Fault::*;
        let all = [Crash, Freeze, CutOff, Outage, Lost, Late, Strayed, ClockForward, ClockBack, Signal];
        let kinds = all.into_iter().filter(|_| rng.u8(..5) < 2).collect();
        Self { kinds, rarity: 8 << rng.u32(..4), end_at: rng.u64(1000..8000), has_struck: false.into() }
    }

    pub fn has(&self, kind: Fault) -> bool {
        self.kinds.contains(&kind)
    }
}

impl World {
    /// A chance for a fault. One that concerns a request is left to the caller.
    pub fn tempt_fate(&self, process: &Process, is_busy: bool) -> Option<Fault> {
        let (Faults { kinds, rarity, end_at, has_struck }, now) = (&self.faults, self.now());
        if now >= *end_at || kinds.is_empty() || !self.one_in(if is_busy { *rarity } else { rarity * 8 }) {
            return None;
        }
        let fault = *self.pick(kinds);
        trace!(self, "{}: FAULT {fault:?}", process.name);
        has_struck.set(true);
        match fault {
            Fault::Crash => process.is_dead.set(true),
            Fault::Freeze => {
                process.frozen_until.set(now + self.length_of_trouble());
                process.has_had_trouble.set(true);
            }
            Fault::CutOff => process.cut_off_until.set(now + self.length_of_trouble()),
            Fault::Signal => process.signals.update(|count| count + self.random(1..3) as u32),
            Fault::ClockForward => self.step_clock(*self.pick(&[900, 4000, 100_000])),
            // Delayed jobs wait that much longer, unless the clock is put right again.
            Fault::ClockBack if self.faults.has(Fault::ClockForward) && self.one_in(2) => self.step_clock(-3_600_000),
            Fault::ClockBack => self.step_clock(-(self.random(1..2500) as i64)),
            Fault::Outage | Fault::Lost | Fault::Late | Fault::Strayed => {}
        }
        Some(fault)
    }

    /// A moment, or about as long as a lease, which is where the margins are tested.
    pub fn length_of_trouble(&self) -> Millis {
        let lease = self.retry_after.as_millis() as Millis;
        if self.one_in(2) { self.random(1..1500) } else { self.random(lease..lease + 6000) }
    }
}
