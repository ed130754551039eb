//! How much memory a handler that stays has come to use.

use super::process::Process;

impl Process {
    pub fn resident_bytes(&self) -> u64 {
        resident_bytes(self.id())
    }
}

/// With its descendants, since a shell may stand between us and the real handler.
#[cfg(target_os = "linux")]
fn resident_bytes(pid: i32) -> u64 {
    let read = |file: String| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let pages = read("statm".into()).split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok()).unwrap_or(0);
    let children = read(format!("task/{pid}/children"));
    // SAFETY: `sysconf` only reads a constant.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    pages * page_size + children.split(' ').filter_map(|child| child.parse().ok()).map(resident_bytes).sum::<u64>()
}

#[cfg(target_os = "macos")]
fn resident_bytes(pid: i32) -> u64 {
    let mut children = [0; 256];
    // SAFETY: all zeroes is a valid `proc_taskinfo`, and neither call writes more than the size that it is given.
    let own = unsafe {
        libc::proc_listchildpids(pid, children.as_mut_ptr().cast(), size_of_val(&children) as i32);
        let mut info: libc::proc_taskinfo = std::mem::zeroed();
        libc::proc_pidinfo(pid, libc::PROC_PIDTASKINFO, 0, (&raw mut info).cast(), size_of_val(&info) as i32);
        info.pti_resident_size
    };
    own + children.into_iter().filter(|child| *child > 0).map(resident_bytes).sum::<u64>()
}
