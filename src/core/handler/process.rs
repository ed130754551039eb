//! A handler's process group: its pipes, which never block the worker, and its end.

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitStatus, kill_process_group, test_kill_process_group};
use std::io::{PipeReader, PipeWriter};
use std::time::{Duration, Instant};

const TAIL_BYTES: usize = 64 << 10;
/// A longer line of output is passed on in pieces.
const LONGEST_LINE: usize = 1 << 20;
const LONGEST_REPLY: usize = 16 << 20;
/// For what a handler leaves behind, such as the reader of a process substitution, to end by itself.
const LINGER: Duration = Duration::from_secs(1);
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
/// No signal says when a group that is not our child has emptied.
const RECHECK: Duration = Duration::from_millis(5);

/// URG, which programs ignore, tells the PHP handler that this TERM is ours and not a service manager's. Without
/// CONT, a stopped process would not see TERM until it was killed.
pub(super) fn ask_to_stop(group: Pid) {
    for signal in [Signal::URG, Signal::TERM, Signal::CONT] {
        let _ = kill_process_group(group, signal);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Stdout,
    Stderr,
    Replies,
}

pub struct Process {
    pid: Pid,
    stdin: Option<PipeWriter>,
    /// A server's own end of its input, kept to learn how much of it has been read.
    unread: Option<PipeReader>,
    input: Vec<u8>,
    written: usize,
    total_written: u64,
    is_input_complete: bool,
    /// By `Channel`, each with the start of a line that has not ended.
    pipes: [(Option<PipeReader>, Vec<u8>); 3],
    stderr_tail: Vec<u8>,
    status: Option<WaitStatus>,
    next_signal: Option<(Signal, Instant)>,
    is_killed: bool,
}

impl Process {
    pub(super) fn new(
        pid: i32,
        stdin: PipeWriter,
        unread: Option<PipeReader>,
        pipes: [Option<PipeReader>; 3],
    ) -> Result<Self> {
        rustix::io::ioctl_fionbio(&stdin, true)?;
        pipes.iter().flatten().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self {
            pid: Pid::from_raw(pid).expect("a child's id is positive"),
            stdin: Some(stdin),
            unread,
            input: Vec::new(),
            written: 0,
            total_written: 0,
            is_input_complete: false,
            pipes: pipes.map(|pipe| (pipe, Vec::new())),
            stderr_tail: Vec::new(),
            status: None,
            next_signal: None,
            is_killed: false,
        })
    }

    pub fn id(&self) -> i32 {
        self.pid.as_raw_nonzero().get()
    }

    /// Where to put more input. `feed` sends it.
    pub fn input(&mut self) -> &mut Vec<u8> {
        &mut self.input
    }

    /// How many bytes of input there have been in all.
    pub fn input_length(&self) -> u64 {
        self.total_written + (self.input.len() - self.written) as u64
    }

    /// How many of those a server has taken.
    pub fn input_read(&self) -> u64 {
        self.total_written - self.unread.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0)
    }

    pub fn end_input(&mut self) {
        self.is_input_complete = true;
        self.feed();
    }

    pub fn feed(&mut self) {
        while let Some(stdin) = self.stdin.as_ref().filter(|_| self.written < self.input.len()) {
            match rustix::io::write(stdin, &self.input[self.written..]) {
                Ok(count) => {
                    (self.written, self.total_written) = (self.written + count, self.total_written + count as u64)
                }
                Err(Errno::AGAIN | Errno::INTR) => {
                    // Under `prefetch`, more may come for ever before all of this has gone.
                    if self.written > self.input.len() / 2 {
                        self.input.drain(..std::mem::take(&mut self.written));
                    }
                    return;
                }
                // A handler need not read its document.
                Err(_) => self.stdin = None,
            }
        }
        self.input.clear();
        self.input.shrink_to(LONGEST_LINE);
        self.written = 0;
        if self.is_input_complete {
            self.stdin = None;
        }
    }

    /// Adds what to wait for. `pump` takes the results in the same order.
    pub fn interests<'p>(&'p self, fds: &mut Vec<PollFd<'p>>, takes_output: bool) {
        let flags =
            |at| if takes_output || at == Channel::Replies as usize { PollFlags::IN } else { PollFlags::empty() };
        fds.extend(self.stdin.iter().filter(|_| !self.input.is_empty()).map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        // Replies first: `poll` looks in order, so output that was written before a reply is seen with it.
        fds.extend(
            self.pipes
                .iter()
                .enumerate()
                .rev()
                .filter_map(|(at, (pipe, _))| Some(PollFd::new(pipe.as_ref()?, flags(at)))),
        );
    }

    /// Moves what can be moved, and passes on whole lines: output first, then replies.
    pub fn pump(&mut self, ready: &mut impl Iterator<Item = bool>, sink: &mut impl FnMut(Channel, &[u8])) {
        if self.stdin.is_some() && !self.input.is_empty() && ready.next() == Some(true) {
            self.feed();
        }
        let [replies, stderr, stdout] =
            [2, 1, 0].map(|index| self.pipes[index].0.is_some() && ready.next() == Some(true));
        for (channel, _) in [(Channel::Stdout, stdout), (Channel::Stderr, stderr), (Channel::Replies, replies)]
            .into_iter()
            .filter(|it| it.1)
        {
            self.read(channel, sink);
        }
    }

    /// Returns whether there may be more to read at once.
    fn read(&mut self, channel: Channel, sink: &mut impl FnMut(Channel, &[u8])) -> bool {
        let (Some(pipe), pending) = &mut self.pipes[channel as usize] else { return false };
        let start = pending.len();
        // All that a pipe holds, so that output is never left behind by the reply that follows it.
        pending.reserve(64 << 10);
        let count = match rustix::io::read(pipe, rustix::buffer::spare_capacity(pending)) {
            Err(Errno::AGAIN | Errno::INTR) => return false,
            result => result.unwrap_or(0),
        };
        if channel == Channel::Stderr {
            self.stderr_tail.extend_from_slice(&pending[start..]);
            if self.stderr_tail.len() > 2 * TAIL_BYTES {
                self.stderr_tail.drain(..self.stderr_tail.len() - TAIL_BYTES);
            }
        }
        let longest = if channel == Channel::Replies { LONGEST_REPLY } else { LONGEST_LINE };
        let end = memchr::memrchr(b'\n', &pending[start..])
            .map(|at| start + at + 1)
            .or((pending.len() > longest).then_some(pending.len()));
        if let Some(end) = end {
            sink(channel, &pending[..end]);
            pending.drain(..end);
        }
        if count == 0 {
            self.pipes[channel as usize].0 = None;
        }
        count > 0
    }

    /// Passes on the last line of a channel even if it has no end.
    pub fn flush(&mut self, channel: Channel, sink: &mut impl FnMut(Channel, &[u8])) {
        let pending = &mut self.pipes[channel as usize].1;
        if !pending.is_empty() {
            pending.push(b'\n');
            sink(channel, &std::mem::take(pending));
        }
    }

    /// Reads all that a process that has ended left in its pipes.
    pub fn drain(&mut self, sink: &mut impl FnMut(Channel, &[u8])) {
        for channel in [Channel::Stdout, Channel::Stderr, Channel::Replies] {
            // Bounded, as a process that left the group may write for ever.
            let _ = (0..32).find(|_| !self.read(channel, sink));
            self.flush(channel, sink);
        }
    }

    pub fn take_stderr(&mut self) -> String {
        let tail = std::mem::take(&mut self.stderr_tail);
        String::from_utf8_lossy(&tail[tail.len().saturating_sub(TAIL_BYTES)..]).into_owned()
    }

    pub fn can_reply(&self) -> bool {
        self.pipes[Channel::Replies as usize].0.is_some()
    }

    pub fn exited(&mut self, status: WaitStatus) {
        self.status = Some(status);
        self.dismiss();
    }

    pub fn has_exited(&self) -> bool {
        self.status.is_some()
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.status?.exit_status()
    }

    /// Whether TERM ended it, or the program that it ran as a shell.
    pub fn was_terminated(&self) -> bool {
        self.status.and_then(WaitStatus::terminating_signal) == Some(libc::SIGTERM) || self.exit_code() == Some(143)
    }

    /// `exited with status 3`, or `was killed by signal 9 (SIGKILL)`.
    pub fn describe_end(&self) -> String {
        match (self.exit_code(), self.status.and_then(WaitStatus::terminating_signal)) {
            (Some(code), _) => format!("exited with status {code}"),
            (_, Some(signal)) => format!(
                "was killed by signal {signal} ({})",
                signal_hook::low_level::signal_name(signal).unwrap_or("unknown")
            ),
            _ => "ended".into(),
        }
    }

    /// Ends its input, and stops it if it does not then end by itself.
    pub fn dismiss(&mut self) {
        self.dismiss_within(LINGER);
    }

    pub fn dismiss_within(&mut self, patience: Duration) {
        self.end_input();
        let due = Instant::now() + patience;
        if let (Signal::TERM, at) = self.next_signal.get_or_insert((Signal::TERM, due)) {
            *at = due.min(*at);
        }
    }

    /// TERM now, and KILL if need be.
    pub fn stop(&mut self) {
        if !matches!(self.next_signal, Some((Signal::KILL, _))) {
            ask_to_stop(self.pid);
            self.next_signal = Some((Signal::KILL, Instant::now() + GRACE));
        }
    }

    /// Sends any signal that is due. Returns whether nothing of the group is left.
    pub fn is_over(&mut self, now: Instant) -> bool {
        match self.next_signal {
            Some((Signal::TERM, at)) if now >= at => self.stop(),
            Some((_, at)) if now >= at => {
                self.is_killed = kill_process_group(self.pid, Signal::KILL).is_ok() || self.has_exited()
            }
            _ => {}
        }
        // After KILL, whatever remains is a zombie that its new parent has yet to reap.
        self.has_exited() && (self.is_killed || test_kill_process_group(self.pid).is_err())
    }

    /// When `is_over` should next be asked, short of a child's exit.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        self.next_signal.map(|(_, at)| if self.has_exited() || at <= now { now + RECHECK } else { at })
    }
}
