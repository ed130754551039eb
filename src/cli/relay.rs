//! Writes a worker's output from a thread of its own, so that a reader that stops reading stops no job.

use crate::core::worker::{Backlog, signals};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

/// Beyond this no job starts, and what the running ones print waits in a temporary file.
const MOST_IN_MEMORY: usize = 2 << 20;
const MOST_ON_DISK: u64 = 1 << 30;
/// For how long a worker that has been told to stop waits for a reader that takes nothing.
const LAST_WAIT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);
static CHANGED: Condvar = Condvar::new();

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<(Stream, Chunk)>,
    /// Both count the chunk that is being written.
    in_memory: usize,
    on_disk: u64,
    file: Option<File>,
    written: u64,
}

enum Chunk {
    Memory(Vec<u8>),
    Disk { offset: u64, length: usize },
}

fn queue() -> MutexGuard<'static, Option<Queue>> {
    QUEUE.lock().expect("no panic holds it")
}

impl Stream {
    /// Waits even if somebody has made the descriptor non-blocking.
    fn write_now(self, bytes: &[u8]) -> rustix::io::Result<usize> {
        let fd = if let Self::Out = self { rustix::stdio::stdout() } else { rustix::stdio::stderr() };
        loop {
            match rustix::io::write(fd, bytes) {
                Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None)),
                result => return result,
            }
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(queue) = queue().as_mut() {
            queue.push(*self, bytes);
            CHANGED.notify_all();
            return Ok(bytes.len());
        }
        Ok(self.write_now(bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Queue {
    fn push(&mut self, stream: Stream, bytes: &[u8]) {
        let chunk = if self.in_memory > MOST_IN_MEMORY && self.spill(bytes).is_ok() {
            self.on_disk += bytes.len() as u64;
            Chunk::Disk { offset: self.on_disk - bytes.len() as u64, length: bytes.len() }
        } else {
            self.in_memory += bytes.len();
            Chunk::Memory(bytes.into())
        };
        self.chunks.push_back((stream, chunk));
    }

    fn spill(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        file.write_all_at(bytes, self.on_disk)
    }
}

/// Runs `work` with both streams relayed, and then waits for their readers.
pub fn during<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    queue().replace(Queue::default());
    std::thread::Builder::new().spawn(pass_on).inspect_err(|_| drop(queue().take()))?;
    let (result, mut guard) = (work(), queue());
    let is_left = |queue: &mut Option<Queue>| queue.as_ref().is_some_and(|it| it.in_memory > 0 || it.on_disk > 0);
    while is_left(&mut guard) {
        let before = guard.as_ref().map(|queue| queue.written);
        guard = CHANGED.wait_timeout_while(guard, LAST_WAIT, is_left).expect("no panic holds it").0;
        if signals::stops() > 0 && guard.as_ref().map(|queue| queue.written) == before {
            // Whatever follows is dropped too, since writing it would block.
            return Ok(result);
        }
    }
    guard.take();
    Ok(result)
}

pub fn backlog() -> Backlog {
    match queue().as_ref() {
        Some(queue) if queue.on_disk > MOST_ON_DISK || queue.in_memory > 16 * MOST_IN_MEMORY => Backlog::Full,
        Some(queue) if queue.on_disk > 0 || queue.in_memory > MOST_IN_MEMORY => Backlog::Long,
        _ => Backlog::Short,
    }
}

fn pass_on() {
    let mut guard = queue();
    loop {
        let is_idle = |queue: &mut Option<Queue>| queue.as_ref().is_some_and(|it| it.chunks.is_empty());
        guard = CHANGED.wait_while(guard, is_idle).expect("no panic holds it");
        let Some(queue) = guard.as_mut() else { return };
        let Some((stream, chunk)) = queue.chunks.pop_front() else { return };
        let (in_memory, bytes) = match chunk {
            Chunk::Memory(bytes) => (bytes.len(), bytes),
            Chunk::Disk { offset, length } => {
                let mut bytes = vec![0; length];
                queue.file.iter().for_each(|file| drop(file.read_exact_at(&mut bytes, offset)));
                (0, bytes)
            }
        };
        drop(guard);
        let mut rest = &bytes[..];
        // A closed stream never stops a job.
        while !rest.is_empty()
            && let Ok(count) = stream.write_now(&rest[..rest.len().min(64 << 10)])
        {
            rest = &rest[count..];
            self::queue().iter_mut().for_each(|queue| queue.written += 1);
        }
        guard = self::queue();
        if let Some(queue) = guard.as_mut() {
            queue.in_memory -= in_memory;
            if queue.chunks.is_empty() {
                (queue.on_disk, queue.file) = (0, None);
                CHANGED.notify_all();
            }
        }
    }
}
