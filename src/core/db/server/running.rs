//! The statement that a server is running, as other threads see it.

use super::link::{Failure, GRACE, Link, Stopper};
use crate::core::db::Interrupted;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

/// A request that overtakes its statement is ignored, and a procedure can catch one, so it is repeated.
const REPEAT: Duration = Duration::from_millis(200);

type Outcome<T> = Result<T, Failure>;

#[derive(Default)]
pub struct Running(Mutex<Option<Arc<Statement>>>);

struct Statement {
    stopper: Stopper,
    socket: Weak<socket2::Socket>,
    is_cancelled: AtomicBool,
    /// Locked while a request is on its way, so that none can hit the next statement.
    has_ended: Mutex<bool>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Running {
    /// Runs `work` so that `cancel` can stop it.
    pub fn during<L: Link, T>(&self, link: &mut L, work: impl FnOnce(&mut L) -> Outcome<T>) -> Outcome<T> {
        let (stopper, socket) = (link.stopper(), link.transport().socket());
        let statement = Arc::new(Statement { stopper, socket, is_cancelled: false.into(), has_ended: false.into() });
        *lock(&self.0) = Some(statement.clone());
        let result = work(link);
        *lock(&self.0) = None;
        *lock(&statement.has_ended) = true;
        if !statement.is_cancelled.load(SeqCst) {
            return result;
        }
        Err(match result {
            // MySQL's `sleep()` merely returns early when it is killed.
            Ok(_) | Err(Failure::Statement(_)) => Failure::Statement(Interrupted.into()),
            Err(Failure::Transaction(_)) => Failure::Transaction(Interrupted.into()),
            Err(Failure::Connection(_) | Failure::Session(_)) => Failure::Session(Interrupted.into()),
        })
    }

    pub fn cancel(&self) {
        let Some(statement) = lock(&self.0).clone().filter(|it| !it.is_cancelled.swap(true, SeqCst)) else { return };
        let stopped = statement.clone();
        if std::thread::Builder::new().name("cancel".into()).spawn(move || stopped.stop()).is_err() {
            statement.hang_up();
        }
    }
}

impl Statement {
    fn stop(&self) {
        let began = Instant::now();
        while began.elapsed() < GRACE {
            match lock(&self.has_ended) {
                has_ended if *has_ended => return,
                _held => drop((self.stopper)()),
            }
            std::thread::sleep(REPEAT);
        }
        self.hang_up();
    }

    fn hang_up(&self) {
        let has_ended = lock(&self.has_ended);
        if let Some(socket) = self.socket.upgrade().filter(|_| !*has_ended) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
