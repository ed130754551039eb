//! Takes in what a pool's processes have printed and answered, and how they ended.

use super::pool::{News, Pool};
use super::process::Channel;
use super::reply::Reply;
use super::runner::{Cause, Defect, Runner};
use super::warden::{self, Warden};
use crate::core::coord::Watched;
use crate::core::payload::Name;
use crate::core::project::Handler;
use rustix::process::{WaitOptions, wait};
use std::time::{Duration, Instant};

/// A server that dies over this many different jobs in a row, answering none, is itself what is wrong.
const UNANSWERED_LIMIT: usize = 5;
/// For a service manager to signal each process of a control group in turn.
const SIGNAL_SPREAD: Duration = Duration::from_millis(250);

type Output<'o> = &'o mut dyn FnMut(Channel, &[u8]);

impl Pool {
    /// Deals with what `poll` found, with exits, and with whatever time has brought.
    pub fn pump(&mut self, ready: &mut impl Iterator<Item = bool>, has_child_exited: bool, output: Output) {
        let mut replies = Vec::new();
        for index in 0..self.runners.len() {
            self.runners[index].process.pump(ready, &mut sink(output, &mut replies));
            self.take_replies(index, &mut replies, output);
        }
        if has_child_exited {
            self.reap();
        }
        let (now, warden_now) = (Instant::now(), warden::now());
        for index in (0..self.runners.len()).rev() {
            let runner = &mut self.runners[index];
            if !runner.process.has_exited() && runner.stopped.is_none() {
                if runner.deadline > 0 && warden_now >= runner.deadline {
                    runner.stop(Cause::TimedOut);
                } else if runner.server.is_some() && !runner.process.can_reply() {
                    runner.retire_if(|_| true);
                    runner.process.dismiss();
                }
            }
            if runner.process.is_over(now) {
                runner.process.drain(&mut sink(output, &mut replies));
                self.take_replies(index, &mut replies, output);
                if self.is_explained(index, now) {
                    self.bury(index);
                }
            }
        }
    }

    fn reap(&mut self) {
        // Every child, and so also the orphans that come to us if we are a container's first process.
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_nonzero().get();
            self.runners.iter_mut().filter(|it| it.process.id() == pid).for_each(|it| it.process.exited(status));
            if self.warden.as_ref().is_some_and(|warden| warden.pid == pid) {
                self.warden = Warden::start(&self.presence).ok();
            }
        }
        self.hear_warden();
    }

    fn hear_warden(&mut self) {
        for (group, has_lapsed) in self.warden.as_mut().map(Warden::stopped).unwrap_or_default() {
            for runner in self.runners.iter_mut().filter(|runner| runner.process.id() == group) {
                runner.stop(if has_lapsed { Cause::Frozen } else { Cause::TimedOut });
            }
        }
    }

    /// A handler that fails because TERM went to all of the worker's processes is not to blame.
    fn is_explained(&mut self, index: usize, now: Instant) -> bool {
        let Runner { process, tasks, stopped, server, .. } = &self.runners[index];
        let (was_terminated, has_succeeded) =
            (process.was_terminated(), server.is_none() && process.exit_code() == Some(0));
        if tasks.is_empty() || stopped.is_some() || has_succeeded || !(was_terminated || self.is_worker_signalled) {
            return true;
        }
        self.hear_warden();
        let runner = &mut self.runners[index];
        if self.is_worker_signalled && (was_terminated || self.warden.as_ref().is_some_and(|it| it.was_signalled)) {
            runner.stopped.get_or_insert(Cause::WithWorker);
        }
        runner.stopped.is_some() || now >= *runner.unexplained_until.get_or_insert(now + SIGNAL_SPREAD)
    }

    fn take_replies(&mut self, index: usize, replies: &mut Vec<u8>, output: Output) {
        if replies.is_empty() {
            return;
        }
        let runner = &mut self.runners[index];
        for channel in [Channel::Stdout, Channel::Stderr] {
            runner.process.flush(channel, &mut |channel, lines| output(channel, lines));
        }
        for line in std::mem::take(replies).split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            if matches!(runner.stopped, Some(Cause::Misbehaved(_))) {
                break;
            }
            match Reply::parse(line).map_err(|error| error.to_string()).and_then(|reply| take_reply(runner, reply)) {
                Ok(news) => self.news.extend(news),
                Err(how) => runner.stop(Cause::Misbehaved(how)),
            }
        }
        if runner.server.as_ref().is_some_and(|server| server.has_replied) {
            self.unanswered.remove(&runner.file.name);
        }
        runner.retire_if_over(self.memory_limit, Instant::now());
    }

    fn bury(&mut self, index: usize) {
        let runner = self.runners.remove(index);
        self.presence.watch(runner.index, Watched { group: 0, deadline: 0 });
        let (file, is_hook) = (runner.file.clone(), runner.tasks.iter().any(|(task, _)| task.error.is_some()));
        if let (true, Some(Cause::Misbehaved(how))) = (runner.tasks.is_empty(), &runner.stopped) {
            tracing::warn!("the handler of {} was stopped: {how}", file.name);
        }
        let (outcomes, defect) = runner.aftermath(|stderr| match &file.handler {
            Some(Handler::Run(command)) if !is_hook => self.launcher.lacks_first_program(command, &file.env, stderr),
            _ => false,
        });
        let why = match defect {
            Some(Defect::CannotStart(cause)) => Some(format!("cannot start: {cause}")),
            Some(Defect::DiedUnanswered(cause)) => {
                let (jobs, uuid) = (self.unanswered.entry(file.name.clone()).or_default(), &outcomes[0].0.attempt.uuid);
                jobs.extend((!jobs.contains(uuid) && jobs.len() < UNANSWERED_LIMIT).then(|| uuid.clone()));
                let why = format!("has ended over {UNANSWERED_LIMIT} jobs in a row and answered none: {cause}");
                (jobs.len() >= UNANSWERED_LIMIT).then_some(why)
            }
            None => None,
        };
        self.news.extend(why.map(|why| News::Broken(Name::new(&file.name), why)));
        self.news.extend(outcomes.into_iter().map(|(task, outcome)| News::Ended(task, outcome, false)));
    }
}

fn take_reply(runner: &mut Runner, mut reply: Reply) -> Result<Option<News>, String> {
    let Some(server) = &mut runner.server else { return Ok(None) };
    server.is_retiring |= reply.exiting;
    match (server.is_php, reply.ready.take(), &reply.uuid) {
        (true, Some(settings), _) => {
            server.is_booting = false;
            runner.restart_clock();
            return Ok(Some(News::Ready(settings)));
        }
        (true, None, None) => server.complaint = reply.message,
        _ if reply.status.is_none() => return Err("malformed reply on descriptor 3: it has no `status`".into()),
        _ => {
            let (task, outcome, is_counted_by_php) = runner.answer(reply)?;
            runner.server.iter_mut().for_each(|server| server.has_replied = true);
            return Ok(Some(News::Ended(task, outcome, is_counted_by_php)));
        }
    }
    Ok(None)
}

fn sink(output: Output, replies: &mut Vec<u8>) -> impl FnMut(Channel, &[u8]) {
    move |channel, lines| match channel {
        Channel::Replies => replies.extend_from_slice(lines),
        _ => output(channel, lines),
    }
}
