//! Wakes an idle worker when any process writes to the database.

use crate::core::db::Watch;
use std::path::Path;

#[cfg(target_os = "linux")]
pub fn file(path: &Path) -> Option<Box<dyn Watch>> {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

    struct Inotify(OwnedFd);

    impl Watch for Inotify {
        fn fd(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }

        fn drain(&self) {
            let _ = rustix::io::read(&self.0, &mut [0; 1024]);
        }

        /// A writer appends its pages, then syncs them, and only then marks them committed.
        fn signals_early(&self) -> bool {
            true
        }
    }

    let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    inotify::add_watch(&fd, path, WatchFlags::MODIFY).ok()?;
    Some(Box::new(Inotify(fd)))
}

#[cfg(not(target_os = "linux"))]
pub fn file(_: &Path) -> Option<Box<dyn Watch>> {
    None
}
