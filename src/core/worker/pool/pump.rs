//! Takes in what processes have printed and answered, and how they ended.

use super::{Event, Pool};
use crate::core::handler::warden::{self, Warden};
use crate::core::handler::{Channel, Reply};
use crate::core::queue::Watched;
use crate::core::rules::{Outcome, exception};
use crate::core::worker::runner::{Kind, Stop};
use crate::core::worker::{Observer, desk::Desk};
use rustix::process::{WaitOptions, wait};
use std::time::{Duration, Instant};

impl Pool {
    /// Deals with what `poll` found, with exits, and with whatever time has brought.
    pub fn pump(
        &mut self,
        ready: &mut impl Iterator<Item = bool>,
        has_child_exited: bool,
        desk: &Desk,
        observer: &mut dyn Observer,
    ) {
        let mut replies = Vec::new();
        for index in 0..self.runners.len() {
            self.runners[index].process.pump(ready, &mut sink(observer, &mut replies));
            self.take_replies(index, &mut replies, desk, observer);
        }
        if has_child_exited {
            self.reap();
        }
        let (now, warden_now) = (Instant::now(), warden::now());
        for index in (0..self.runners.len()).rev() {
            let runner = &mut self.runners[index];
            if !runner.process.has_exited() && runner.stopped.is_none() {
                if runner.deadline > 0 && warden_now >= runner.deadline {
                    runner.stop(Stop::TimedOut);
                } else if runner.server().is_some() && !runner.process.can_reply() {
                    runner.server().into_iter().for_each(|server| server.is_retiring = true);
                    runner.process.dismiss();
                }
            }
            if runner.process.is_over(now) {
                runner.process.drain(&mut sink(observer, &mut replies));
                self.take_replies(index, &mut replies, desk, observer);
                self.bury(index);
            }
        }
    }

    fn reap(&mut self) {
        // Every child, and so also the orphans that come to us if we are a container's first process.
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_nonzero().get();
            self.runners
                .iter_mut()
                .filter(|runner| runner.process.id() == pid)
                .for_each(|runner| runner.process.exited(status));
            if self.warden.as_ref().is_some_and(|warden| warden.pid == pid) {
                self.warden = self.presence.as_ref().and_then(|presence| Warden::start(&presence.file).ok());
            }
        }
        for (group, has_lapsed) in self.warden.as_mut().map(Warden::stopped).unwrap_or_default() {
            for runner in self.runners.iter_mut().filter(|runner| runner.process.id() == group) {
                runner.stop(if has_lapsed { Stop::Frozen } else { Stop::TimedOut });
            }
        }
    }

    fn take_replies(&mut self, index: usize, replies: &mut Vec<u8>, desk: &Desk, observer: &mut dyn Observer) {
        if replies.is_empty() {
            return;
        }
        let runner = &mut self.runners[index];
        for channel in [Channel::Stdout, Channel::Stderr] {
            runner.process.flush(channel, &mut |channel, lines| observer.output(channel, lines));
        }
        for line in replies.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            if matches!(runner.stopped, Some(Stop::Misbehaved(_))) {
                break;
            }
            let answered = Reply::parse(line).map_err(|error| error.to_string()).and_then(|mut reply| {
                let Kind::Server(server) = &mut runner.kind else { return Ok(()) };
                server.is_retiring |= reply.exiting;
                match (server.is_php, reply.ready.take(), &reply.uuid) {
                    (true, Some(settings), _) => {
                        server.is_booting = false;
                        runner.restart_clock();
                        self.events.push(Event::Ready(settings))
                    }
                    (true, None, None) => server.complaint = reply.message,
                    _ if reply.status.is_none() => {
                        return Err("malformed reply on descriptor 3: it has no `status`".into());
                    }
                    _ => {
                        let output = reply.output.take();
                        let (mut task, outcome) = runner.answer(reply)?;
                        task.output = output;
                        self.last_answer_took =
                            if runner.tasks.is_empty() { task.started.elapsed() } else { Duration::MAX };
                        runner.server().into_iter().for_each(|server| server.has_replied = true);
                        if let Some(left) = self.wary.get_mut(&runner.file.name) {
                            *left = left.saturating_sub(1);
                        }
                        self.events.push(Event::Ended(task, outcome));
                    }
                }
                Ok(())
            });
            if let Err(how) = answered {
                runner.stop(Stop::Misbehaved(how));
            }
        }
        replies.clear();
        self.wary.retain(|_, left| *left > 0);
        runner.retire_if_over(desk.options.memory, Instant::now());
    }

    fn bury(&mut self, index: usize) {
        let runner = self.runners.remove(index);
        self.last_answer_took = Duration::MAX;
        self.presence.iter().for_each(|presence| presence.file.watch(runner.index, Watched { group: 0, deadline: 0 }));
        let (file, is_hook) = (runner.file.clone(), matches!(runner.kind, Kind::Hook));
        if runner.tasks.len() > 1 {
            self.wary.insert(file.name.clone(), runner.tasks.len());
        }
        if let (true, Some(Stop::Misbehaved(how))) = (runner.tasks.is_empty(), &runner.stopped) {
            tracing::warn!("the handler of {} was stopped: {how}", file.name);
        }
        let (outcomes, omen) = runner.aftermath();
        self.events.extend(omen.map(|omen| Event::Omen(file, omen)));
        for (task, outcome) in outcomes {
            match outcome {
                Outcome::Error(error) | Outcome::Fail(error) | Outcome::TimedOut(error) if is_hook => {
                    tracing::warn!(
                        "the `failed` command of {} itself failed: {}",
                        task.name(),
                        exception::split(&error).1
                    );
                }
                _ if is_hook => {}
                outcome => self.events.push(Event::Ended(task, outcome)),
            }
        }
    }
}

fn sink(observer: &mut dyn Observer, replies: &mut Vec<u8>) -> impl FnMut(Channel, &[u8]) {
    move |channel, lines| match channel {
        Channel::Replies => replies.extend_from_slice(lines),
        _ => observer.output(channel, lines),
    }
}
