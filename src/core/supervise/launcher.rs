//! Starts workers so that they cannot outlive us.
//!
//! They share a process group with a small shell, the lifeline, which reads a pipe that closes when we die. The group
//! also keeps a terminal's Ctrl-C from reaching them twice, once directly and once through us.

use super::lookout::Site;
use crate::core::project::{CONFIG_FILE, DATABASE_VARIABLE, ROOT_VARIABLE, Supervisor};
use anyhow::{Context, Result};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// Workers get ten seconds to finish their jobs, and must then put them back.
const LIFELINE: &str = "trap '' HUP INT TERM; read _; kill -HUP 0; sleep 10; kill -TERM 0";
/// Under Linux's limit on one variable.
const LONGEST_CONFIG: usize = 100 << 10;

pub struct Launcher {
    /// Found once: after an upgrade the system would name the old, deleted file.
    program: PathBuf,
    site: Site,
    flags: Vec<String>,
    last_good_config: Option<String>,
    lifeline: Child,
}

impl Launcher {
    pub fn new(site: Site, flags: Vec<String>) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find claimtag's own file, to start workers from")?;
        let lifeline = Command::new("/bin/sh")
            .args(["-c", LIFELINE])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh, which stops the workers if the supervisor is killed")?;
        Ok(Self { program, site, flags, last_good_config: None, lifeline })
    }

    /// Notes the file that has just loaded, for workers that must start while a later one does not.
    pub fn remember_config(&mut self) {
        let text = std::fs::read_to_string(self.site.root.join(CONFIG_FILE));
        self.last_good_config = text.ok().filter(|text| text.len() <= LONGEST_CONFIG);
    }

    pub fn start(&self, arguments: &[String]) -> Result<Child> {
        Command::new(&self.program)
            .arg("queue:work")
            .args(arguments)
            .args(&self.flags)
            .current_dir(&self.site.root)
            .env(ROOT_VARIABLE, &self.site.root)
            // Not a flag, since anyone can read a command line and the URL may hold a password.
            .env(DATABASE_VARIABLE, self.site.database.as_deref().unwrap_or_default())
            .envs(self.last_good_config.iter().map(|text| (Supervisor::LAST_GOOD_VARIABLE, text)))
            .stdin(Stdio::null())
            .process_group(self.lifeline.id() as i32)
            .spawn()
            .with_context(|| format!("cannot start {}", self.program.display()))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = self.lifeline.kill();
            let _ = self.lifeline.wait();
        }
    }
}
