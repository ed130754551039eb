//! Starts a process in a session of its own, where opening `/dev/tty` fails instead of stopping it.
//!
//! `std::process` will not do: the child must tell the warden its group before it runs anything, or a worker killed
//! at that moment would leave it unwatched, and asking `std` for that costs a full `fork` on every job.

use super::tripwire::Tripwire;
use crate::core::coord::{PresenceFile, Watched};
use libc::{c_char, c_int, c_void};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::null;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// Those that the worker handles or ignores, which a child must get back as they are by default.
const RESET_SIGNALS: [c_int; 8] = [
    libc::SIGPIPE,
    libc::SIGTERM,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGHUP,
    libc::SIGUSR2,
    libc::SIGCONT,
    libc::SIGCHLD,
];

/// The limit on open files as it was, which a child gets back, and as we have raised it.
static OPEN_FILES: LazyLock<(Rlimit, usize)> = LazyLock::new(|| {
    let before = getrlimit(Resource::Nofile);
    // macOS allows no more than this, whatever its hard limit says.
    let wanted = before.maximum.unwrap_or(u64::MAX).min(10_240);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: before.current.map(|it| it.max(wanted)), ..before });
    (before, getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize))
});

pub fn open_files() -> usize {
    OPEN_FILES.1
}

pub struct Spawn<'a> {
    pub program: &'a CStr,
    pub arguments: Vec<&'a CStr>,
    pub environment: Vec<&'a CStr>,
    pub folder: &'a CStr,
    /// What become descriptors 0, 1 and so on. All are above 2, and close on exec.
    pub descriptors: &'a [RawFd],
    pub presence: &'a PresenceFile,
    pub index: usize,
    pub deadline: u64,
}

struct Child<'a> {
    spawn: &'a Spawn<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    tripwire: Option<Tripwire>,
    open_files: Rlimit,
    error: AtomicI32,
}

impl Spawn<'_> {
    pub fn start(&self) -> io::Result<libc::pid_t> {
        let pointers = |list: &[&CStr]| list.iter().map(|text| text.as_ptr()).chain([null()]).collect();
        let child = Child {
            spawn: self,
            arguments: pointers(&self.arguments),
            environment: pointers(&self.environment),
            tripwire: Tripwire::of_slot(self.index),
            open_files: OPEN_FILES.0,
            error: 0.into(),
        };
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: signals stay blocked until the child has dropped our handlers, so none runs in it.
        let (pid, error) = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            let started = (split(&child), io::Error::last_os_error());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
            started
        };
        match (pid, child.error.load(SeqCst)) {
            (..0, _) => Err(error),
            (_, 0) => Ok(pid),
            (_, code) => Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Shares our memory and suspends us until the child has called `exec`, as `posix_spawn` does.
#[cfg(target_os = "linux")]
unsafe fn split(child: &Child) -> libc::pid_t {
    let mut stack = MaybeUninit::<[u128; 4096]>::uninit();
    // SAFETY: the stack and `child` outlive the child's use of them, since we wait.
    unsafe {
        let top = stack.as_mut_ptr().add(1).cast();
        libc::clone(
            become_handler,
            top,
            libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD,
            std::ptr::from_ref(child).cast_mut().cast(),
        )
    }
}

/// A failed `exec` shows here as exit status 127.
#[cfg(not(target_os = "linux"))]
unsafe fn split(child: &Child) -> libc::pid_t {
    // SAFETY: the child makes only async-signal-safe calls.
    unsafe {
        match libc::fork() {
            0 => become_handler(std::ptr::from_ref(child).cast_mut().cast()),
            pid => {
                // A signal to the group would miss a child that has yet to make it.
                while pid > 0 && libc::getpgid(pid) == libc::getpgrp() {
                    std::thread::yield_now();
                }
                pid
            }
        }
    }
}

extern "C" fn become_handler(child: *mut c_void) -> c_int {
    // SAFETY: `child` is the live `Child` from `start`. Nothing here allocates, locks or unwinds.
    unsafe {
        let Child { spawn, arguments, environment, tripwire, open_files, error } = &*child.cast::<Child>();
        libc::setsid();
        let _ = setrlimit(Resource::Nofile, *open_files);
        let group = libc::getpid();
        spawn.presence.watch(spawn.index, Watched { group, deadline: spawn.deadline });
        if let Some(tripwire) = tripwire {
            tripwire.aim_at(group);
        }
        for (target, &source) in (0..).zip(spawn.descriptors) {
            if source == target {
                libc::fcntl(source, libc::F_SETFD, 0)
            } else {
                libc::dup2(source, target)
            };
        }
        for signal in RESET_SIGNALS {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = MaybeUninit::uninit();
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
        if libc::chdir(spawn.folder.as_ptr()) == 0 {
            libc::execve(spawn.program.as_ptr(), arguments.as_ptr(), environment.as_ptr());
        }
        error.store(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL), SeqCst);
        libc::_exit(127)
    }
}
