//! Wakes an idle worker: a thread blocks on the `notify` lists, and puts back the entry that it gets.

use crate::core::db::{Bell, Location, Watch};
use crate::core::redis::Client;
use std::cell::RefCell;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

pub struct Watcher {
    location: Location,
    keys: RefCell<Vec<String>>,
    thread: RefCell<Option<Sender<Vec<String>>>>,
}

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
        let bell = Bell::new().ok()?;
        let ((sender, orders), location, rung) = (channel(), self.location.clone(), bell.clone());
        sender.send(self.keys.borrow().clone()).ok()?;
        std::thread::Builder::new().spawn(move || listen(&Client::new(&location, ""), &orders, &rung)).ok()?;
        self.thread.replace(Some(sender));
        Some(Box::new(bell))
    }
}

fn listen(client: &Client, orders: &Receiver<Vec<String>>, bell: &Bell) {
    while let Ok(mut keys) = orders.recv() {
        loop {
            match orders.try_recv() {
                Ok(newer) => keys = newer,
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) if keys.is_empty() => break,
                Err(TryRecvError::Empty) => match client.command::<Option<(String, String)>>("BLPOP", (&keys, 1)) {
                    Ok(None) => {}
                    Ok(Some(entry)) => {
                        bell.ring();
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
