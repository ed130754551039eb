//! What the threads of a worker have in common, and how they reach its main one.

use super::machine::{Event, Limits, Turned};
use crate::core::broker::MemoryBroker;
use crate::core::db::Access;
use crate::core::handler::{Task, Tasks};
use crate::core::payload::Name;
use crate::core::project::{Connection, Project, Settings};
use crate::core::rules::{Defaults, Key, Stop, WorkerRecord};
use crate::core::store::Store;
use anyhow::Result;
use foldhash::{HashMap, HashSet};
use std::io::PipeWriter;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone, Default)]
pub struct Options {
    pub name: String,
    pub connection: Option<String>,
    pub queues: Queues,
    pub limits: Limits,
    pub defaults: Defaults,
    /// In bytes, for a handler that stays; 0 is no limit.
    pub memory: u64,
    /// Work even in maintenance mode.
    pub force: bool,
    pub shows_queries: bool,
    pub sync: Option<Sync>,
}

impl Options {
    pub fn resolve_connection(&self, project: &Project) -> Result<Connection> {
        if self.sync.is_some() { Ok(Connection::sync()) } else { project.connection(self.connection.as_deref()) }
    }
}

/// For `dispatch --sync`, which gives each job one attempt.
#[derive(Clone)]
pub struct Sync {
    pub broker: MemoryBroker,
    /// Its jobs pass the locks and limiters of the real connection.
    pub is_gated: bool,
}

#[derive(Clone, Default, PartialEq)]
pub enum Queues {
    /// The connection's default, then each that a job file with a handler names.
    #[default]
    Usual,
    /// These, then the usual, and then every other that has a job.
    All(Vec<Name>),
    Named(Vec<Name>),
}

pub struct Shared {
    pub settings: Arc<Settings>,
    pub options: Options,
    pub connection: Connection,
    pub record: Mutex<WorkerRecord>,
    /// The app has booted, and its settings are the ones that we read.
    pub is_php_checked: AtomicBool,
    /// Until when, on the warden's clock, nobody else can take our jobs.
    pub lease: AtomicU64,
    /// The jobs that the crew is to stop.
    pub stops: Mutex<HashMap<Key, Stop>>,
    /// Something that the user must mend has held jobs back.
    pub has_problem: AtomicBool,
    pub mentioned: Mutex<HashSet<String>>,
    pub inbox: Sender<Message>,
    pub bell: PipeWriter,
}

pub enum Message {
    Event(Event),
    /// With the tasks of its jobs and `failed` commands.
    Turned(Turned, Tasks),
    /// The crew is done with a task, and this is what came of it.
    Returned(Box<Task>, Event),
    /// This member of the crew is free again.
    Idle(usize),
    /// Jobs of this kind must wait, for this reason, which is nobody's fault.
    Blocked(Name, String),
    Paused(Name, bool),
    WantsPhp,
    /// Readable when the store may have changed. With `true`, that can be before the change is visible.
    Watch(OwnedFd, bool),
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic holds it")
}

impl Shared {
    pub fn send(&self, messages: impl IntoIterator<Item = Message>) {
        messages.into_iter().for_each(|message| drop(self.inbox.send(message)));
        let _ = rustix::io::write(&self.bell, &[0]);
    }

    /// Says, once, why jobs are being left as they are.
    pub fn complain(&self, problem: &str) {
        self.has_problem.store(true, SeqCst);
        self.mention(problem);
    }

    pub fn mention(&self, problem: &str) {
        if lock(&self.mentioned).insert(problem.into()) {
            tracing::error!("{problem}");
        }
    }

    /// On connections of the calling thread's own.
    pub fn open_store(&self, project: &Project) -> Result<Store> {
        let real = || Store::open(project, self.options.connection.as_deref(), Access::Write);
        match &self.options.sync {
            Some(Sync { broker, is_gated }) => Store::in_memory(project, broker, is_gated.then(real).transpose()?),
            None => real().and_then(|store| store.serve_worker().map(|()| store)),
        }
    }
}
