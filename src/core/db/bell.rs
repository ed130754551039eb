//! A watch that another thread rings.

use super::Watch;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// Both ends live and die together, so that ringing never raises SIGPIPE, and a thread that ends does not ring.
pub struct Bell {
    rung: UnixStream,
    heard: UnixStream,
}

impl Bell {
    pub fn new() -> io::Result<Arc<Self>> {
        let (rung, heard) = UnixStream::pair()?;
        rung.set_nonblocking(true)?;
        heard.set_nonblocking(true)?;
        Ok(Arc::new(Self { rung, heard }))
    }

    pub fn ring(&self) {
        // A full socket is already readable.
        let _ = (&self.rung).write(&[1]);
    }
}

impl Watch for Arc<Bell> {
    fn fd(&self) -> BorrowedFd<'_> {
        self.heard.as_fd()
    }

    fn drain(&self) {
        while matches!((&self.heard).read(&mut [0; 1024]), Ok(1024)) {}
    }
}
