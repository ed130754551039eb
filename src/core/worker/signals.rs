//! Signals, noted by their handlers and acted on in the worker's loop.

use anyhow::Result;
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR2, c_int};
use signal_hook::low_level::register;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

pub struct Signals {
    wakes: PipeReader,
    pub state: Arc<State>,
}

pub struct State {
    waker: PipeWriter,
    stops: AtomicU32,
    is_paused: AtomicBool,
    has_child_exited: AtomicBool,
}

impl State {
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &[0]);
    }

    fn note(&self, signal: c_int) {
        match signal {
            SIGCHLD => self.has_child_exited.store(true, SeqCst),
            SIGUSR2 | SIGCONT => self.is_paused.store(signal == SIGUSR2, SeqCst),
            // A closing terminal sends this twice, and nobody means "now" by it.
            SIGHUP => drop(self.stops.fetch_max(1, SeqCst)),
            _ => drop(self.stops.fetch_add(1, SeqCst)),
        }
        self.wake();
    }
}

impl Signals {
    pub fn install() -> Result<Self> {
        let (wakes, waker) = std::io::pipe()?;
        rustix::io::ioctl_fionbio(&wakes, true)?;
        rustix::io::ioctl_fionbio(&waker, true)?;
        let state = Arc::new(State { waker, stops: 0.into(), is_paused: false.into(), has_child_exited: false.into() });
        // SAFETY: this installs no handler. It finds out whether `nohup` has asked for the signal to be ignored.
        let hangs_up = unsafe { libc::signal(SIGHUP, libc::SIG_IGN) } != libc::SIG_IGN;
        for signal in
            [SIGTERM, SIGINT, SIGQUIT, SIGUSR2, SIGCONT, SIGCHLD].into_iter().chain(hangs_up.then_some(SIGHUP))
        {
            let state = state.clone();
            // SAFETY: `note` only touches atomics and writes to a pipe that never blocks.
            unsafe { register(signal, move || state.note(signal)) }?;
        }
        Ok(Self { wakes, state })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.wakes.as_fd()
    }

    pub fn drain(&self) {
        let _ = rustix::io::read(&self.wakes, &mut [0; 256]);
    }

    /// How many times we have been asked to stop.
    pub fn stops(&self) -> u32 {
        self.state.stops.load(SeqCst)
    }

    pub fn is_paused(&self) -> bool {
        self.state.is_paused.load(SeqCst)
    }

    pub fn take_child_exit(&self) -> bool {
        self.state.has_child_exited.swap(false, SeqCst)
    }
}
