//! What the topics share beyond a site.

use crate::site::{Daemon, Ran, Site, fixture};
use serde_json::Value;
use std::path::Path;
use std::process::{Command, Stdio};

impl Site {
    /// A copy of `fixtures/shop` with its rows loaded.
    pub fn tour_shop() -> Self {
        let mut site = Self::new("sqlite");
        site.url = "database.sqlite".into();
        site.write("claimtag.toml", std::fs::read(fixture("shop/claimtag.toml")).unwrap());
        for entry in std::fs::read_dir(fixture("shop/jobs")).unwrap().map(Result::unwrap) {
            site.write(&format!("jobs/{}", entry.file_name().display()), std::fs::read(entry.path()).unwrap());
        }
        site.ok("migrate");
        site.ok("dispatch OpenShop --sync");
        site
    }

    /// A program with this site's environment, and `claimtag` on its PATH.
    pub fn program(&self, program: &str) -> Command {
        let folder = Path::new(env!("CARGO_BIN_EXE_claimtag")).parent().unwrap();
        let mut command = Command::new(program);
        for (name, _) in self.command("").get_envs() {
            command.env_remove(name);
        }
        command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub fn shell(&self, script: &str) -> Ran {
        Daemon::start(self.program("sh").args(["-c", script])).finish()
    }

    /// Defines the job `Show`, whose handler prints its document.
    pub fn show(&self, args: &str) -> &Self {
        self.job("Show", &format!("run = 'cat; echo'\n[args]\n{args}"))
    }

    /// The document that `Show` gets for the next job.
    #[track_caller]
    pub fn work_show(&self) -> Value {
        self.ok("queue:work --once").document()
    }

    /// Queues a payload as another program would.
    pub fn insert(&self, payload: &str) -> &Self {
        self.ok("migrate");
        let insert =
            "insert into jobs (queue, payload, attempts, available_at, created_at) values ('default', ?, 0, 0, 0)";
        self.sqlite().execute(insert, [payload]).unwrap();
        self
    }

    /// The command exits 2 with one message that holds each of `texts`, and changes no file.
    #[track_caller]
    pub fn refuses(&self, line: &str, texts: &[&str]) {
        let before = contents(self.folder.path());
        let ran = self.run(line).exits(2).says(texts);
        assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("", 1), "{line}: {}", ran.stderr);
        assert!(before == contents(self.folder.path()), "`{line}` changed a file");
    }
}

impl Ran {
    #[track_caller]
    pub fn document(&self) -> Value {
        let line = self.output().into_iter().find(|line| line.starts_with('{'));
        serde_json::from_str(line.unwrap_or_else(|| panic!("no document in {self:?}"))).unwrap()
    }

    /// How many queries `-v` showed.
    pub fn queries(&self) -> usize {
        self.stdout.lines().filter(|line| line.starts_with("    select ")).count()
    }
}

/// Leaves out what SQLite makes beside a file even to read it.
fn contents(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.display().to_string();
        if path.is_dir() {
            files.extend(contents(&path));
        } else if !name.contains(".sqlite-") {
            files.push((name, std::fs::read(path).unwrap()));
        }
    }
    files.sort();
    files
}

/// A payload that Laravel wrote.
pub fn recorded(name: &str) -> String {
    std::fs::read_to_string(fixture(&format!("laravel/payloads/{name}.json"))).unwrap()
}

pub fn command_of(payload: &str) -> Value {
    serde_json::from_str::<Value>(payload).unwrap()["data"]["command"].take()
}

/// One column of a list of rows.
pub fn pluck(rows: &Value, column: &str) -> Value {
    rows.as_array().unwrap_or_else(|| panic!("not a list: {rows}")).iter().map(|row| row[column].clone()).collect()
}
