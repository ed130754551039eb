//! Wakes an idle worker when a producer notifies, from a connection and a thread of its own.

use super::messages;
use crate::core::db::server::{Link, Target, link};
use crate::core::db::{Access, Bell, Watch};
use anyhow::Result;
use std::io::ErrorKind;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub const NOTIFY: &str = "notify claimtag";
/// How often the thread retries a server that is down, and looks whether it is still wanted.
const PAUSE: Duration = Duration::from_millis(500);

pub fn start<L: Link + Send + 'static>(target: &Target) -> Result<Box<dyn Watch>> {
    let bell = Bell::new()?;
    // Listening starts before this returns, so that nothing committed afterwards is missed.
    let mut listener = listen::<L>(target).ok();
    let (target, weak_bell) = (target.clone(), Arc::downgrade(&bell));
    std::thread::Builder::new().name("listen".into()).spawn(move || {
        while weak_bell.strong_count() > 0 {
            if let Some(listener) = listener.take() {
                relay(listener, &weak_bell);
            }
            std::thread::sleep(PAUSE);
            // Jobs may have arrived while nobody listened.
            listener = weak_bell.upgrade().and_then(|_| listen(&target).ok()).inspect(|_| ring(&weak_bell));
        }
    })?;
    Ok(Box::new(bell))
}

fn listen<L: Link>(target: &Target) -> Result<L> {
    link::connect(target, || {
        let mut listener = L::connect(target, Access::Read)?;
        listener.command("listen claimtag")?;
        Ok(listener)
    })
}

/// Returns when the connection or the bell is gone.
fn relay(mut listener: impl Link, bell: &Weak<Bell>) {
    while bell.strong_count() > 0 {
        listener.transport().deadline = Some(Instant::now() + PAUSE);
        match messages::next(listener.transport()) {
            Ok((b'A', _)) => ring(bell),
            Ok(_) => {}
            // The kernel's own timeout, which has a number, means that the host is gone.
            Err(error) if error.kind() == ErrorKind::TimedOut && error.raw_os_error().is_none() => {}
            Err(_) => return,
        }
    }
}

fn ring(bell: &Weak<Bell>) {
    bell.upgrade().iter().for_each(|bell| bell.ring());
}
