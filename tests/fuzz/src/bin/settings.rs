//! A Laravel app's settings. The input is its `.env`, a form feed, and one config file that stands for all.
#![no_main]

use claimtag::core::project::{Env, laravel::Laravel};
use claimtag_fuzz::run;
use libfuzzer_sys::{Corpus, fuzz_target};
use std::{fs, os::unix::fs::FileExt};
use tempfile::TempDir;

fuzz_target!(|input: &[u8]| -> Corpus { run(input, |input| APP.with(|app| app.check(input))) });

thread_local!(static APP: App = App::new());

struct App {
    root: TempDir,
    files: [fs::File; 2],
}

impl App {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { files: [".env", "config.php"].map(|name| fs::File::create(root.path().join(name)).unwrap()), root }
    }

    fn check(&self, input: &[u8]) {
        let mut parts = input.splitn(2, |byte| *byte == b'\x0c');
        for file in &self.files {
            let part = parts.next().unwrap_or_default();
            file.write_all_at(part, 0).and_then(|()| file.set_len(part.len() as u64)).unwrap();
        }
        // The process's variable wins, so that no input can name another file.
        let load = || Env::load_under(self.root.path(), [("APP_CONFIG_CACHE".into(), "config.php".into())].into());
        // Without `artisan`, the file is read by other rules.
        let artisan = self.root.path().join("artisan");
        _ = (fs::remove_file(&artisan), load(), fs::write(&artisan, ""));
        let Ok(env) = load() else { return };
        if let Ok(app) = Laravel::read(self.root.path(), &env) {
            _ = app.disagreements(&serde_json::json!({}));
        }
    }
}
