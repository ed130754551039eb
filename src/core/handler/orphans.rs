//! Kills the handlers of a worker that died together with its warden, where no tripwire has.
//!
//! Its presence file lists their groups by number. A number counts only if it still means the same process.

use crate::core::coord::PresenceFile;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

/// A file's time is taken from a coarser clock than a process's.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

/// Differs in a copy of the file, on another machine and in another container, where its numbers mean nothing.
pub(super) fn origin(presence: &PresenceFile) -> Option<u64> {
    let file = presence.0.metadata().ok().filter(|file| file.uid() == geteuid().as_raw())?;
    let namespace = if cfg!(target_os = "linux") { std::fs::metadata("/proc/self/ns/pid").ok()?.ino() } else { 0 };
    let numbers = [file.dev(), file.ino(), namespace].map(u64::to_ne_bytes);
    Some(xxhash_rust::xxh3::xxh3_64(&[numbers.as_flattened(), rustix::system::uname().nodename().to_bytes()].concat()))
}

/// Only for a file whose lock is free.
pub fn kill(presence: &PresenceFile) {
    let Ok(listed_at) = presence.0.metadata().and_then(|file| file.modified()) else { return };
    if origin(presence) != Some(presence.origin()) {
        return;
    }
    for group in presence.watched().iter().filter_map(|it| Pid::from_raw(it.group)) {
        // Whoever has the number next was started after the file's last word on it.
        if started_at(group.as_raw_pid()).is_some_and(|started| started <= listed_at + CLOCK_SLACK) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// A field of `/proc/PID/stat`, counted from the one after the name, which is in brackets and may hold anything.
#[cfg(target_os = "linux")]
pub(super) fn status_field(pid: i32, index: usize) -> Option<String> {
    let status = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    Some(String::from_utf8_lossy(&status).rsplit_once(')')?.1.split_whitespace().nth(index)?.into())
}

#[cfg(target_os = "linux")]
fn started_at(pid: i32) -> Option<SystemTime> {
    use rustix::time::{ClockId, clock_gettime};
    let ticks: f64 = status_field(pid, 19)?.parse().ok()?;
    // SAFETY: `sysconf` only reads a constant.
    let after_boot = Duration::try_from_secs_f64(ticks / unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as f64).ok()?;
    Some(SystemTime::now() - Duration::try_from(clock_gettime(ClockId::Boottime)).ok()? + after_boot)
}

#[cfg(target_os = "macos")]
fn started_at(pid: i32) -> Option<SystemTime> {
    // SAFETY: all zeroes is a valid `proc_bsdinfo`, and the call writes no more than its size.
    let (info, is_read) = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let size = size_of_val(&info) as i32;
        let length = libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size);
        (info, length == size)
    };
    let since_1970 = Duration::from_secs(info.pbi_start_tvsec) + Duration::from_micros(info.pbi_start_tvusec);
    is_read.then(|| SystemTime::UNIX_EPOCH + since_1970)
}
