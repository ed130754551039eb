//! Wakes an idle worker: a thread blocks on the `notify` lists, and puts back the entry that it gets.

use crate::core::db::{Location, Watch};
use crate::core::redis::Client;
use std::cell::RefCell;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

pub struct Watcher {
    location: Location,
    keys: RefCell<Vec<String>>,
    thread: RefCell<Option<Sender<Vec<String>>>>,
}

/// Keeps a writing end too, so that it does not stay readable once the thread has ended.
struct Bell(UnixStream, #[expect(dead_code, reason = "only kept open")] UnixStream);

impl Watcher {
    pub fn new(location: &Location) -> Self {
        Self { location: location.clone(), keys: RefCell::default(), thread: RefCell::default() }
    }

    /// Asks for one signal. A list that is not empty would otherwise signal without end.
    pub fn arm(&self, keys: Vec<String>) {
        self.thread.borrow_mut().take_if(|thread| thread.send(keys.clone()).is_err());
        self.keys.replace(keys);
    }

    pub fn start(&self) -> Option<Box<dyn Watch>> {
        let (bell, rope) = UnixStream::pair().ok()?;
        bell.set_nonblocking(true).and_then(|()| rope.set_nonblocking(true)).ok()?;
        let ((sender, orders), location, kept) = (channel(), self.location.clone(), rope.try_clone().ok()?);
        sender.send(self.keys.borrow().clone()).ok()?;
        std::thread::Builder::new().spawn(move || listen(&Client::new(&location, ""), &orders, &rope)).ok()?;
        self.thread.replace(Some(sender));
        Some(Box::new(Bell(bell, kept)))
    }
}

fn listen(client: &Client, orders: &Receiver<Vec<String>>, mut rope: &UnixStream) {
    while let Ok(mut keys) = orders.recv() {
        loop {
            match orders.try_recv() {
                Ok(newer) => keys = newer,
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) if keys.is_empty() => break,
                Err(TryRecvError::Empty) => match client.command::<Option<(String, String)>>("BLPOP", (&keys, 1)) {
                    Ok(None) => {}
                    Ok(Some(entry)) => {
                        let _ = rope.write(&[1]);
                        let _ = client.command::<()>("LPUSH", entry);
                        break;
                    }
                    // The worker's own poll covers an outage.
                    Err(_) => break,
                },
            }
        }
    }
}

impl Watch for Bell {
    fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn drain(&self) {
        while (&self.0).read(&mut [0; 64]).is_ok_and(|count| count > 0) {}
    }
}
