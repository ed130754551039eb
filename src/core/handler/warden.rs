//! The warden: a small process beside each worker that stops its handlers when the worker cannot.
//!
//! It acts when the worker dies, when the worker's lease on its jobs runs out, and when a timeout passes unenforced.
//! Its stdin is a socket to the worker, and its stdout is the worker's presence file, whose lock it keeps. Its
//! stderr holds the tripwires, which act if it dies too.

use super::{orphans, process::ask_to_stop, tripwire};
use crate::core::clock;
use crate::core::coord::PresenceFile;
use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// What it is started as. The name avoids ours, so that `pkill claimtag` leaves it to do its work.
pub const NAME: &str = "job-warden";
/// The deadline of a job that has no timeout.
pub const NO_DEADLINE: u64 = u64::MAX;

const TICK: Duration = Duration::from_millis(250);
/// The worker enforces timeouts itself if it can.
const TIMEOUT_SLACK_MS: u64 = 1000;
const GRACE: Duration = Duration::from_secs(2);
/// Others may take the jobs one second after the lease ends.
const GRACE_AFTER_LEASE: Duration = Duration::from_millis(500);

pub fn now() -> u64 {
    clock::monotonic().as_millis() as u64
}

/// The worker's side.
pub struct Warden {
    socket: UnixStream,
    pub pid: i32,
    /// Somebody has asked it to stop, and so has signalled all of the worker's processes.
    pub was_signalled: bool,
}

impl Warden {
    pub fn start(presence: &PresenceFile) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        presence.set_origin(orphans::origin(presence).unwrap_or(0));
        // A deployment may have replaced the file that we were started from.
        let binary = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(binary);
        command
            .arg0(NAME)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(presence.0.try_clone()?)
            .stderr(tripwire::share().map_or_else(Stdio::null, Stdio::from));
        // The worker reaps all of its children in one place.
        let child = command.spawn().context("cannot start the process that watches over handlers")?;
        Ok(Self { socket, pid: child.id() as i32, was_signalled: false })
    }

    /// The groups that it has stopped since the last call, each with whether the lease had lapsed, which it sends as
    /// a minus sign. It tells us before it signals them. A 0 says that it was signalled itself.
    pub fn stopped(&mut self) -> Vec<(i32, bool)> {
        let mut bytes = Vec::new();
        let _ = self.socket.read_to_end(&mut bytes);
        let groups = bytes.as_chunks().0.iter().map(|bytes| i32::from_ne_bytes(*bytes));
        groups.inspect(|group| self.was_signalled |= *group == 0).map(|group| (group.abs(), group < 0)).collect()
    }
}

pub fn main() -> Result<()> {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
        // SAFETY: the handler makes one `write`.
        unsafe { signal_hook::low_level::register(signal, || _ = rustix::io::write(rustix::stdio::stdin(), &[0; 4])) }?;
    }
    let mut worker = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let presence = PresenceFile(std::io::stdout().as_fd().try_clone_to_owned()?.into());
    let mut told = Vec::new();
    loop {
        let is_orphaned = poll(&mut [PollFd::new(&worker, PollFlags::IN)], Some(&Timespec::try_from(TICK)?))
            .is_ok_and(|ready| ready > 0);
        let (lease, watched) = (presence.lease(), presence.watched());
        if is_orphaned {
            let grace = GRACE.min(Duration::from_millis(lease.saturating_sub(now())) + GRACE_AFTER_LEASE);
            stop(&watched.iter().map(|it| it.group).collect::<Vec<_>>(), grace);
            return Ok(());
        }
        let has_lapsed = lease > 0 && now() >= lease;
        told.retain(|group| watched.iter().any(|it| it.group == *group));
        let overdue = watched
            .iter()
            .filter(|it| it.deadline > 0 && (has_lapsed || now() >= it.deadline.saturating_add(TIMEOUT_SLACK_MS)));
        let groups: Vec<_> = overdue.map(|it| it.group).filter(|group| !told.contains(group)).collect();
        // A handler that finished while its worker was away has earned its result.
        let running = groups.iter().filter(|group| is_running(**group));
        let _ = worker.write_all(
            &running.flat_map(|group| (if has_lapsed { -group } else { *group }).to_ne_bytes()).collect::<Vec<_>>(),
        );
        stop(&groups, GRACE_AFTER_LEASE);
        told.extend(groups);
        if has_lapsed {
            presence.fence(lease);
        }
    }
}

fn stop(groups: &[i32], grace: Duration) {
    let mut groups: Vec<_> = groups.iter().filter_map(|group| Pid::from_raw(*group)).collect();
    groups.iter().copied().for_each(ask_to_stop);
    let started = Instant::now();
    while !groups.is_empty() && started.elapsed() < grace {
        std::thread::sleep(Duration::from_millis(5));
        groups.retain(|group| test_kill_process_group(*group).is_ok());
    }
    groups.iter().for_each(|group| kill_process_group(*group, Signal::KILL).unwrap_or_default());
}

/// Whether the process is more than a zombie.
#[cfg(target_os = "linux")]
fn is_running(pid: i32) -> bool {
    orphans::status_field(pid, 0).is_none_or(|state| state != "Z")
}

#[cfg(not(target_os = "linux"))]
fn is_running(pid: i32) -> bool {
    // macOS refuses to signal a group of zombies.
    Pid::from_raw(pid).is_some_and(|group| test_kill_process_group(group).is_ok())
}
