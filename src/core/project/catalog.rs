//! The job files of a project, kept up to date while a worker runs.
//!
//! A class from a payload is only ever looked up among the files found here, so it never becomes a path.

use super::toml_file::TomlFile;
use super::{CONFIG_FILE, Config, JobFile, Project, names};
use anyhow::{Result, anyhow};
use foldhash::HashMap;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Default)]
pub struct Catalog {
    root: PathBuf,
    files: BTreeMap<String, Entry>,
    /// Each class and name, to the name of its file.
    names: HashMap<String, String>,
    /// Counts calls of `expire`. A file is checked against the disk once per round.
    round: u64,
    scanned_in: u64,
    config_stamp: Option<Stamp>,
    version: u64,
}

struct Entry {
    stamp: Option<Stamp>,
    checked_in: u64,
    /// The last class that the file was seen to have, which a broken file keeps.
    class: String,
    job: Result<Arc<JobFile>, Arc<str>>,
}

/// Changes when a file does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp(u64, u64, i64, i64);

#[derive(Clone)]
pub enum Lookup {
    Found(Arc<JobFile>),
    Broken(Arc<str>),
    Unknown,
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some(Self(file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    }
}

impl Catalog {
    pub fn new(project: &Project) -> Self {
        Self { root: project.root.clone(), round: 1, ..Self::default() }
    }

    /// With every file read.
    pub fn scanned(project: &Project) -> Self {
        let mut catalog = Self::new(project);
        catalog.scan();
        catalog
    }

    /// The job that a user names: `ShipOrder`, `Billing/Charge`, or its class.
    pub fn named(project: &Project, typed: &str) -> Result<Arc<JobFile>> {
        let name = typed.trim_start_matches('\\').trim_start_matches(r"App\Jobs\").replace('\\', "/");
        if name.split('/').all(names::is_identifier) && project.root.join(JobFile::path_of(&name)).is_file() {
            return read(&project.root, &name, &project.config).map(Arc::new);
        }
        let mut catalog = Self::scanned(project);
        match catalog.find(typed.trim_start_matches('\\')) {
            Lookup::Found(job) => Ok(job),
            Lookup::Broken(problem) => Err(anyhow!("{problem}")),
            Lookup::Unknown => Err(match names::suggest(&name, catalog.files.keys()) {
                none if none.is_empty() => {
                    let (path, root) = (JobFile::path_of(&name), project.root.display());
                    anyhow!("unknown job `{typed}`: there is no {path} in {root}; `claimtag make:job` creates one")
                }
                nearest => anyhow!("unknown job `{typed}`{nearest}"),
            }),
        }
    }

    /// Makes the next lookups consult the disk again.
    pub fn expire(&mut self) {
        self.round += 1;
    }

    /// Goes up whenever a file is added, changed or removed.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn find(&mut self, class: &str) -> Lookup {
        let round = self.round;
        let is_current = match self.names.get(class).and_then(|name| Some((name, self.files.get_mut(name)?))) {
            Some((_, entry)) if entry.checked_in == round => return entry.lookup(),
            Some((name, entry)) => {
                entry.checked_in = round;
                entry.job.is_ok() && entry.stamp == Stamp::of(&self.root.join(JobFile::path_of(name)))
            }
            None => false,
        };
        if !is_current {
            self.scan();
        }
        self.names.get(class).map_or(Lookup::Unknown, |name| self.files[name].lookup())
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, Lookup)> {
        self.files.iter().map(|(name, entry)| (name.as_str(), entry.lookup()))
    }

    /// The files that are not broken.
    pub fn found(&self) -> impl Iterator<Item = &JobFile> {
        self.files.values().filter_map(|entry| entry.job.as_deref().ok())
    }

    /// Looks for added, changed and removed files, at most once a round.
    pub fn scan(&mut self) {
        if std::mem::replace(&mut self.scanned_in, self.round) == self.round {
            return;
        }
        let mut found = BTreeMap::new();
        list(&self.root.join("jobs"), "", &mut found);
        // A file that names an unknown limiter is mended by an edit to the configuration.
        let config_stamp = Stamp::of(&self.root.join(CONFIG_FILE));
        let stamps = self.files.iter().map(|(name, entry)| (name, &entry.stamp));
        if std::mem::replace(&mut self.config_stamp, config_stamp) != config_stamp || !stamps.eq(&found) {
            self.reload(found);
        }
    }

    fn reload(&mut self, found: BTreeMap<String, Option<Stamp>>) {
        // Only a rate limit needs the configuration.
        let (bare, config) = (Config::default(), LazyCell::new(|| Config::load(&self.root)));
        let mut before = std::mem::take(&mut self.files);
        self.names.clear();
        for (name, stamp) in found {
            let old = before.remove(&name);
            let job = match &old {
                // An unchanged job keeps its identity, and with it any process that serves it.
                Some(Entry { stamp: old_stamp, job: Ok(job), .. })
                    if *old_stamp == stamp && job.rate_limit.is_none() =>
                {
                    Ok(job.clone())
                }
                _ => read(&self.root, &name, &bare)
                    .or_else(|_| read(&self.root, &name, config.as_ref().map_err(|error| anyhow!("{error:#}"))?))
                    .map(Arc::new)
                    .map_err(|error| format!("{error:#}").into()),
            };
            let class = match &job {
                Ok(job) => job.class.clone(),
                Err(_) => old.map_or_else(|| JobFile::conventional_class(&name), |old| old.class),
            };
            let mut entry = Entry { stamp, checked_in: self.round, class: class.clone(), job };
            if let Some(other) = self.names.insert(class.clone(), name.clone()) {
                let [first, second] = [&other, &name].map(|name| JobFile::path_of(name));
                entry.job = Err(format!("{first} and {second} both describe the class {class}: remove one").into());
            }
            self.files.insert(name, entry);
        }
        for name in self.files.keys() {
            for spelling in [name.clone(), name.replace('/', "\\")] {
                self.names.entry(spelling).or_insert_with(|| name.clone());
            }
        }
        self.version += 1;
    }
}

impl Entry {
    fn lookup(&self) -> Lookup {
        self.job.clone().map_or_else(Lookup::Broken, Lookup::Found)
    }
}

fn read(root: &Path, name: &str, config: &Config) -> Result<JobFile> {
    JobFile::parse(name, &TomlFile::read(root, Path::new(&JobFile::path_of(name)))?, config)
}

fn list(folder: &Path, prefix: &str, found: &mut BTreeMap<String, Option<Stamp>>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        // Editors keep their drafts under names that start with a dot.
        let Some(name) = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.')) else { continue };
        let may_hold_jobs = names::is_identifier(&name) && name != "node_modules" && prefix.matches('/').count() < 8;
        if let Some(stem) = name.strip_suffix(".toml") {
            found.insert(format!("{prefix}{stem}"), Stamp::of(&entry.path()));
        } else if may_hold_jobs && entry.path().is_dir() {
            list(&entry.path(), &format!("{prefix}{name}/"), found);
        }
    }
}
