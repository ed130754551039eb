//! A transaction of pushes and locks: they gather in a hidden list, which one script then publishes.

use super::client::{Args, Client};
use super::scripts;
use crate::core::clock::Seconds;
use crate::core::db::Unanswered;
use crate::core::transaction::Transactions;
use anyhow::{Context, Result, ensure};
use std::cell::{RefCell, RefMut};
use std::{rc::Rc, time::Instant};

const MOST_ENTRIES: usize = 1000;
const MONTH: Seconds = 30 * 86_400;
const MOST_BYTES: usize = 4 << 20;

/// Another sender has pushed under this key, so this push was not made.
#[derive(Debug)]
pub struct Repeated;

impl_error!(Repeated, |_| "nothing was queued, as this command stalled and a worker took it for dead: run it again");

pub struct Staging {
    pub client: Rc<Client>,
    /// Until they are published, locks last only this long.
    pub lease: Seconds,
    open: RefCell<Option<List>>,
}

#[derive(Default)]
struct List {
    id: String,
    /// A key and its sender.
    once: Option<(String, String)>,
    /// How many values it has on the server, at three to a job or a lock.
    staged: usize,
    locks_renewed: Option<Instant>,
    unsent: Args,
    entries: usize,
    bytes: usize,
}

impl Staging {
    pub fn new(client: Rc<Client>, lease: Seconds) -> Self {
        Self { client, lease, open: RefCell::default() }
    }

    fn list(&self) -> Result<RefMut<'_, List>> {
        RefMut::filter_map(self.open.borrow_mut(), Option::as_mut).ok().context("no transaction is open")
    }

    /// `at` is when the job becomes ready, or 0.
    pub fn push(&self, queue: &str, at: Seconds, payload: &[u8]) -> Result<()> {
        let mut list = self.list()?;
        if list.entries >= MOST_ENTRIES || list.bytes >= MOST_BYTES {
            list.stage(&self.client)?;
        }
        list.unsent.add((queue, at, payload));
        (list.entries, list.bytes) = (list.entries + 1, list.bytes + payload.len());
        Ok(())
    }

    /// Makes the commit fail with [`Repeated`] if another sender has used this key, and do nothing if this one has.
    pub fn only_once(&self, key: &str, sender: &str) -> Result<()> {
        self.list().map(|mut list| list.once = Some((key.into(), sender.into())))
    }

    /// Gives a lock that was taken for `lease` its full life with the commit.
    pub fn keep_lock(&self, key: &str, owner: &str, lifetime: Seconds) -> Result<()> {
        let mut list = self.list()?;
        list.unsent.add((key, -lifetime.max(1), owner));
        list.entries += 1;
        Ok(())
    }

    /// Keeps those locks from lapsing meanwhile, if it is called often enough.
    pub fn renew_locks(&self) -> Result<()> {
        let mut list = self.list()?;
        if list.locks_renewed.get_or_insert_with(Instant::now).elapsed().as_secs() as Seconds >= self.lease / 3 {
            list.locks_renewed = Some(Instant::now());
            list.stage(&self.client)?;
            self.client.run::<()>(&scripts::RENEW_STAGED, &Args::of((&list.id, self.lease)))?;
        }
        Ok(())
    }
}

impl List {
    fn stage(&mut self, client: &Client) -> Result<()> {
        let mut args = Args::of(&self.id);
        args.append(std::mem::take(&mut self.unsent));
        (self.staged, self.entries, self.bytes) = (self.staged + 3 * self.entries, 0, 0);
        client.run(&scripts::STAGE, &args)
    }
}

impl Transactions for Staging {
    fn begin(&self) -> Result<()> {
        self.open.replace(Some(List { id: uuid::Uuid::new_v4().simple().to_string(), ..List::default() }));
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        let mut list = self.list()?;
        if list.entries + list.staged > 0 || list.once.is_some() {
            // A key of its own lets the script be sent again if its answer is lost.
            let once =
                list.once.take().map_or((list.id.clone(), String::new(), 120), |(key, sender)| (key, sender, MONTH));
            let (client, mut args) = (&self.client, Args::of((&list.id, once, list.staged)));
            args.append(std::mem::take(&mut list.unsent));
            client.connect()?;
            let is_first: bool = match client.run(&scripts::PUBLISH, &args) {
                Err(error) if error.is::<Unanswered>() => {
                    client.run(&scripts::PUBLISH, &args).context(Unanswered("the answer to the commit was lost".into()))
                }
                result => result,
            }?;
            ensure!(is_first, Repeated);
        }
        drop(list);
        self.open.take();
        Ok(())
    }

    fn rollback(&self) {
        if let Some(list) = self.open.take().filter(|list| list.staged > 0) {
            // It expires if this fails too.
            let _ = self.client.command::<()>("UNLINK", format!("{}claimtag:staged:{}", self.client.prefix, list.id));
        }
    }

    fn is_open(&self) -> bool {
        self.open.borrow().is_some()
    }
}
