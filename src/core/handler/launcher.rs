//! Turns a job file's command into a process: its shell, its words and its environment.

use super::process::Process;
use super::spawn::Spawn;
use crate::core::coord::PresenceFile;
use crate::core::project::{CommandLine, DATABASE_VARIABLE, Project, ROOT_VARIABLE};
use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CString, OsStr, OsString};
use std::io::pipe;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Linux's limit on one variable, with its name.
const LONGEST_VARIABLE: usize = 128 * 1024 - 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// One job, whose document ends its input.
    Once,
    /// Stays, and replies on descriptor 3.
    Server,
}

/// The program that a command starts is absent, or cannot be run.
#[derive(Debug)]
pub struct NoProgram(String);

impl std::fmt::Display for NoProgram {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "cannot start `{}`", self.0)
    }
}

impl CommandLine {
    pub(super) fn is_program_from_values(&self) -> bool {
        matches!(self, Self::Words(words) if words[0].contains('{'))
    }
}

pub struct Launcher {
    root: PathBuf,
    folder: CString,
    inherited: Vec<CString>,
    path: OsString,
    /// How many bytes a job's own variables may take.
    room: usize,
    /// Where each program was on a PATH, remembered as a shell does.
    found: RefCell<HashMap<(String, OsString), PathBuf>>,
}

fn variable(name: &OsStr, value: &OsStr) -> Option<CString> {
    CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
        .ok()
        .filter(|text| text.count_bytes() <= LONGEST_VARIABLE)
}

impl Launcher {
    pub fn new(project: &Project) -> Result<Self> {
        // Under cron, PATH lacks the folder that we were started from.
        let own_folder = std::env::current_exe().ok().and_then(|binary| Some(binary.parent()?.to_owned()));
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let path = std::env::join_paths(std::env::split_paths(&path).chain(own_folder)).unwrap_or(path);
        let mut ours: Vec<(OsString, OsString)> = vec![
            ("PATH".into(), path.clone()),
            ("PWD".into(), project.root.clone().into()),
            (ROOT_VARIABLE.into(), project.root.clone().into()),
        ];
        ours.extend(
            project
                .database_override
                .iter()
                .map(|location| (DATABASE_VARIABLE.into(), location.to_secret_string().into())),
        );

        // A worker started by a handler must not pass that job's values on to its own.
        let is_stale = |name: &OsStr| {
            const JOB: [&str; 6] = ["JOB_UUID", "JOB_NAME", "JOB_QUEUE", "JOB_ATTEMPT", "JOB_ERROR", DATABASE_VARIABLE];
            ["ARG_", "JOB_BATCH_"].iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
                || JOB.iter().any(|it| name == *it)
        };
        let kept: Vec<_> = std::env::vars_os()
            .filter(|(name, _)| !is_stale(name) && ours.iter().all(|(own, _)| own != name))
            .collect();
        let inherited: Vec<_> = kept.iter().chain(&ours).filter_map(|(name, value)| variable(name, value)).collect();
        // SAFETY: `sysconf` only reads a limit.
        let limit = usize::try_from(unsafe { libc::sysconf(libc::_SC_ARG_MAX) }).unwrap_or(256 << 10);
        // Half is left for the command lines that the handler builds in its turn.
        let room = (limit / 2).min(1 << 20).saturating_sub(inherited.iter().map(|text| text.count_bytes() + 9).sum());
        Ok(Self {
            root: project.root.clone(),
            folder: CString::new(project.root.as_os_str().as_bytes())?,
            inherited,
            path,
            room,
            found: RefCell::default(),
        })
    }

    /// The words of a command, where `fill` puts a job's values into those that have no shell to read them.
    pub fn words(&self, command: &CommandLine, fill: impl Fn(&str) -> Result<String>) -> Result<Vec<String>> {
        match command {
            CommandLine::Words(words) => words.iter().map(|word| fill(word)).collect(),
            CommandLine::Shell(script) => {
                let shell = if self.find("bash", &self.path).is_some() { "bash" } else { "sh" };
                Ok([shell, "-euo", "pipefail", "-c", script].map(String::from).into())
            }
        }
    }

    /// The files that a command names, whose change means that its process is out of date.
    pub fn scripts(&self, command: &CommandLine) -> Vec<PathBuf> {
        let words = match command {
            CommandLine::Words(words) => words.clone(),
            // What follows a redirection is written to, and changes all the time.
            CommandLine::Shell(script) => shlex::split(script)
                .unwrap_or_default()
                .into_iter()
                .take_while(|word| !word.contains(['>', '|']))
                .collect(),
        };
        let is_script = |path: &PathBuf| {
            const ENDINGS: [&str; 12] = ["py", "js", "mjs", "cjs", "ts", "php", "rb", "pl", "sh", "bash", "lua", "jar"];
            path.is_file()
                && (is_program(path) || path.extension().is_some_and(|ending| ENDINGS.iter().any(|it| ending == *it)))
        };
        words.iter().map(|word| self.root.join(word.trim_end_matches(';'))).filter(is_script).collect()
    }

    /// Whether a shell that exited with 126 or 127 and this stderr did so at its first command, and so ran nothing.
    pub fn lacks_first_program(&self, command: &CommandLine, own: &[(String, String)], stderr: &str) -> bool {
        let CommandLine::Shell(script) = command else { return false };
        let is_prefix =
            |word: &String| word == "exec" || word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
        shlex::Shlex::new(script).find(|word| !is_prefix(word)).is_some_and(|word| {
            let word = word.trim_end_matches(';');
            stderr.contains(&format!("{}: ", word.trim_start_matches("./")))
                && !self.find(word, self.path_for(own)).is_some_and(|file| is_program(&file))
        })
    }

    fn path_for<'l>(&'l self, own: &'l [(String, String)]) -> &'l OsStr {
        own.iter().find(|(name, _)| name == "PATH").map_or(&*self.path, |(_, path)| path.as_ref())
    }

    fn find(&self, program: &str, path: &OsStr) -> Option<PathBuf> {
        if program.contains('/') {
            return Some(self.root.join(program));
        }
        let (mut found, key) = (self.found.borrow_mut(), (program.to_owned(), path.to_owned()));
        if let Some(file) = found.get(&key).filter(|file| is_program(file)) {
            return Some(file.clone());
        }
        let file = std::env::split_paths(path)
            .map(|folder| self.root.join(folder).join(program))
            .find(|file| is_program(file))?;
        Some(found.entry(key).insert_entry(file).get().clone())
    }

    /// Starts `words`, watched at `index` of the presence file until `deadline`.
    pub fn start(
        &self,
        words: &[String],
        own: &[(String, String)],
        mut values: Vec<(String, Cow<str>)>,
        role: Role,
        (presence, index, deadline): (&PresenceFile, usize, u64),
    ) -> Result<Process> {
        let name = &words[0];
        let program = self.find(name, self.path_for(own)).context("there is no such program on the PATH");
        let program = program.with_context(|| NoProgram(name.clone()))?;
        let arguments = words.iter().map(|word| CString::new(&**word)).collect::<Result<Vec<_>, _>>();
        let arguments = arguments.map_err(|_| {
            anyhow!("cannot start `{name}`: a value with a NUL byte cannot be an argument; read it from stdin")
        })?;

        // The shortest first, so that one huge value cannot crowd out the ids.
        values.sort_by_key(|(_, value)| value.len());
        let mut room = self.room;
        let fits = |text: &CString| room.checked_sub(text.count_bytes() + 9).map(|left| room = left).is_some();
        let mut added: Vec<_> = values
            .iter()
            .filter_map(|(name, value)| variable(name.as_ref(), (**value).as_ref()))
            .filter(fits)
            .collect();
        added.extend(
            own.iter()
                .filter(|(name, _)| values.iter().all(|(set, _)| set != name))
                .filter_map(|(name, value)| variable(name.as_ref(), value.as_ref())),
        );
        let is_overridden = |text: &CString| {
            own.iter().any(|(name, _)| {
                text.as_bytes().strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
            })
        };

        let ((child_in, stdin), (stdout, child_out), (stderr, child_err)) = (pipe()?, pipe()?, pipe()?);
        let replies = (role == Role::Server).then(pipe).transpose()?;
        let mut descriptors = vec![child_in.as_raw_fd(), child_out.as_raw_fd(), child_err.as_raw_fd()];
        descriptors.extend(replies.as_ref().map(|(_, child)| child.as_raw_fd()));
        let spawn = Spawn {
            program: &CString::new(program.as_os_str().as_bytes())?,
            arguments: arguments.iter().map(CString::as_c_str).collect(),
            environment: self
                .inherited
                .iter()
                .filter(|text| !is_overridden(text))
                .chain(&added)
                .map(CString::as_c_str)
                .collect(),
            folder: &self.folder,
            descriptors: &descriptors,
            presence,
            index,
            deadline,
        };
        let pid = spawn.start().map_err(|error| match error.raw_os_error() {
            Some(libc::ENOENT | libc::EACCES | libc::ENOEXEC | libc::ENOTDIR) => {
                anyhow!(error).context(NoProgram(name.clone()))
            }
            _ => anyhow!(error).context(format!("cannot start `{name}`")),
        })?;
        Process::new(
            pid,
            stdin,
            (role == Role::Server).then_some(child_in),
            [Some(stdout), Some(stderr), replies.map(|(ours, _)| ours)],
        )
    }
}

fn is_program(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
