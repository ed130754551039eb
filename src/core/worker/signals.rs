//! Signals, noted by their handlers and acted on in the worker's loop.

use anyhow::Result;
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR2, c_int};
use signal_hook::low_level::register;
use std::io::PipeWriter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

static STOPS: AtomicU32 = AtomicU32::new(0);
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
static HAS_CHILD_EXITED: AtomicBool = AtomicBool::new(false);

fn note(signal: c_int) {
    match signal {
        SIGCHLD => HAS_CHILD_EXITED.store(true, SeqCst),
        SIGUSR2 | SIGCONT => IS_PAUSED.store(signal == SIGUSR2, SeqCst),
        // A closing terminal sends this twice, and nobody means "now" by it.
        SIGHUP => drop(STOPS.fetch_max(1, SeqCst)),
        _ => drop(STOPS.fetch_add(1, SeqCst)),
    }
}

/// Each signal writes a byte to `bell`, which must never block.
pub(super) fn install(bell: PipeWriter) -> Result<()> {
    // SAFETY: this installs no handler. It finds out whether `nohup` has asked for the signal to be ignored.
    let (hangs_up, bell) = (unsafe { libc::signal(SIGHUP, libc::SIG_IGN) } != libc::SIG_IGN, Arc::new(bell));
    for signal in [SIGTERM, SIGINT, SIGQUIT, SIGUSR2, SIGCONT, SIGCHLD].into_iter().chain(hangs_up.then_some(SIGHUP)) {
        let bell = bell.clone();
        let handler = move || {
            note(signal);
            let _ = rustix::io::write(&*bell, &[0]);
        };
        // SAFETY: it only touches atomics and writes to a pipe.
        unsafe { register(signal, handler) }?;
    }
    Ok(())
}

/// How many times we have been asked to stop.
pub fn stops() -> u32 {
    STOPS.load(SeqCst)
}

pub(super) fn is_paused() -> bool {
    IS_PAUSED.load(SeqCst)
}

pub(super) fn take_child_exit() -> bool {
    HAS_CHILD_EXITED.swap(false, SeqCst)
}
