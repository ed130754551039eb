//! Keeps the dashboard at its address. A child process answers the requests and is replaced if it dies, since nothing
//! within a process survives a panic of a release build, a stack overflow or a lack of memory.

use super::api::{Api, FindProject};
use super::guard::Guard;
use super::{http, routes};
use crate::core::db::Access;
use crate::core::store::Store;
use anyhow::{Context, Result, anyhow, ensure};
use std::convert::Infallible;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

/// The child is this same command under this name. Its stdout is the listener, and its stdin gives it the token.
const CHILD_NAME: &str = "claimtag-dashboard";

pub struct Server {
    listener: TcpListener,
    port: u16,
    token: String,
}

impl Server {
    pub fn bind(project: FindProject, port: u16) -> Result<Self> {
        Store::open(&project()?, None, Access::Read)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .map_err(|error| anyhow!("cannot listen on 127.0.0.1:{port} ({error}): choose another --port"))?;
        let mut token = [0; 16];
        getrandom::fill(&mut token)?;
        Ok(Self { port: listener.local_addr()?.port(), listener, token: hex::encode(token) })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    pub fn run(self) -> Result<Infallible> {
        // Found once: after an upgrade the system would name the old, deleted file.
        let program = std::env::current_exe().context("cannot find claimtag's own file, to answer requests with")?;
        let mut command = Command::new(&program);
        command.arg0(CHILD_NAME).args(std::env::args_os().skip(1));
        command.stdin(Stdio::piped()).stdout(OwnedFd::from(self.listener));
        loop {
            let mut child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
            // Open for as long as we live.
            let mut lifeline = child.stdin.take().expect("it is piped");
            let _ = writeln!(lifeline, "{}", self.token);
            let status = child.wait()?;
            ensure!(status.code() != Some(2), "the dashboard cannot go on: start it again");
            tracing::warn!("the process that answers requests ended ({status}), so another takes its place");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn is_child() -> bool {
        std::env::args_os().next().is_some_and(|name| name == CHILD_NAME)
    }

    pub fn run_child(project: FindProject, is_read_only: bool) -> Result<Infallible> {
        let token = io::stdin().lines().next().context("the dashboard has stopped")??;
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0)
        });
        let (guard, mut api) = (Guard { token, is_read_only }, Api::new(project, is_read_only));
        let listener = io::stdout().as_fd().try_clone_to_owned()?.into();
        http::serve(listener, |request| routes::answer(&guard, &mut api, request).unwrap_or_else(|refusal| refusal))
    }
}
