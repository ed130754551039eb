//! Reads the payloads of the next jobs on another core, while this one runs the SQL of those before them.
//!
//! The worker never waits for it: a job that is not ready in time is read as any other.

use crate::core::payload::{Contents, Envelope, Keys};
use crate::core::queue::Job;
use std::cell::LazyCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};

/// Jobs per message. The worker gets through about this many before a sleeping thread has woken.
const RUN: usize = 8;
/// A larger payload is not worth a copy.
const LARGEST: usize = 16 << 10;

/// Jobs are numbered in the order in which they are shown to us, so that one id cannot stand for two payloads.
type Numbered<T> = Vec<(u64, T)>;

/// The number and the length of each payload, and then their bytes. One block is cheaper for another thread to free.
type Run = (Numbered<usize>, Vec<u8>);

pub struct Read {
    pub envelope: Envelope,
    /// `None` where that takes a key.
    pub contents: Option<Contents>,
}

struct Reader {
    payloads: Sender<Run>,
    results: Receiver<Numbered<Read>>,
    /// The number of the job that the worker has come to.
    reached: Arc<AtomicU64>,
}

pub struct ReadAhead {
    reader: LazyCell<Option<Reader>>,
    shown: u64,
    expected: VecDeque<(u64, i64)>,
    ready: VecDeque<(u64, Read)>,
}

impl Default for ReadAhead {
    fn default() -> Self {
        Self { reader: LazyCell::new(Reader::start), shown: 0, expected: VecDeque::new(), ready: VecDeque::new() }
    }
}

impl ReadAhead {
    /// `jobs` are the next to be asked for, in order.
    pub fn expect(&mut self, jobs: &[Job]) {
        self.forget();
        for run in jobs.chunks(RUN).skip(1) {
            let Some(reader) = &*self.reader else { return };
            let run = run.iter().filter(|job| (1..LARGEST).contains(&job.payload.len()));
            let mut bytes = Vec::with_capacity(run.clone().map(|job| job.payload.len()).sum());
            let mut lengths = Vec::with_capacity(RUN);
            for job in run {
                self.shown += 1;
                self.expected.push_back((self.shown, job.id));
                lengths.push((self.shown, job.payload.len()));
                bytes.extend_from_slice(&job.payload);
            }
            let _ = reader.payloads.send((lengths, bytes));
        }
    }

    pub fn forget(&mut self) {
        self.expected.clear();
        self.ready.clear();
        // A turn may end before it comes to any of them.
        if let Some(Some(reader)) = LazyCell::get(&self.reader) {
            reader.reached.store(self.shown, Relaxed);
            reader.results.try_iter().for_each(drop);
        }
    }

    pub fn take(&mut self, id: i64) -> Option<Read> {
        while self.expected.pop_front_if(|(_, next)| *next < id).is_some() {}
        let (number, _) = self.expected.pop_front_if(|(_, next)| *next == id)?;
        let reader = self.reader.as_ref()?;
        while self.ready.back().is_none_or(|(last, _)| *last < number) {
            self.ready.clear();
            let Ok(run) = reader.results.try_recv() else {
                reader.reached.store(number, Relaxed);
                return None;
            };
            self.ready = run.into();
        }
        while self.ready.pop_front_if(|(next, _)| *next < number).is_some() {}
        self.ready.pop_front_if(|(next, _)| *next == number).map(|(_, read)| read)
    }
}

impl Reader {
    fn start() -> Option<Self> {
        std::thread::available_parallelism().ok().filter(|cores| cores.get() > 1)?;
        let ((payloads, inbox), (outbox, results)) = (channel::<Run>(), channel());
        let reached = Arc::new(AtomicU64::new(0));
        let (passed, no_keys) = (reached.clone(), Keys::default());
        let read_run = move |(lengths, bytes): Run| {
            let mut rest = &bytes[..];
            let read = |(number, length)| {
                let payload = rest.split_off(..length).filter(|_| number > passed.load(Relaxed))?;
                let envelope = Envelope::parse(payload).ok()?;
                Some((number, Read { contents: envelope.open(&no_keys).ok(), envelope }))
            };
            lengths.into_iter().filter_map(read).collect()
        };
        let work = move || inbox.iter().try_for_each(|run| outbox.send(read_run(run)));
        // As deep as the main thread's, for payloads that nest to the limit.
        std::thread::Builder::new().stack_size(8 << 20).spawn(work).ok()?;
        Some(Self { payloads, results, reached })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_no_turn_came_to_is_thrown_away() {
        let ((payloads, _inbox), (outbox, results)) = (channel(), channel());
        thread_local!(static READER: std::cell::Cell<Option<Reader>> = const { std::cell::Cell::new(None) });
        READER.set(Some(Reader { payloads, results, reached: Arc::default() }));
        let mut ahead = ReadAhead { reader: LazyCell::new(|| READER.take()), ..ReadAhead::default() };
        let jobs: Vec<_> = (0..64).map(|id| Job { id, payload: b"{}".into(), ..Job::default() }).collect();
        ahead.expect(&jobs);
        outbox.send(Vec::new()).unwrap();
        ahead.forget();
        let reader = ahead.reader.as_ref().unwrap();
        assert_eq!((reader.results.try_iter().count(), reader.reached.load(Relaxed)), (0, 56));
    }
}
