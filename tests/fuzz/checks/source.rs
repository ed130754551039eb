//! `dispatch --from`, as CSV and as JSON Lines. Whatever it accepts must make jobs that a worker can read.

use claimtag::core::db::Access;
use claimtag::core::dispatch::source::{Format, Source};
use claimtag::core::dispatch::{Dispatcher, Plan, Route};
use claimtag::core::model::Models;
use claimtag::core::payload::{Envelope, Keys};
use claimtag::core::project::Project;
use std::{fs, os::unix::fs::FileExt, rc::Rc};
use tempfile::{NamedTempFile, TempDir};

const JOB: &str = r#"[args]
name = "string"
total = { type = "int", default = 0 }
rate = { type = "float", default = 1.5 }
paid = { type = "bool", default = false }
data = { type = "json", default = [] }
orders = { models = "Order", default = [] }
"#;

pub struct Shop {
    project: Rc<Project>,
    models: Models,
    plan: Plan,
    file: NamedTempFile,
    _root: TempDir,
}

impl Shop {
    pub fn open() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("jobs")).unwrap();
        fs::write(root.path().join("jobs/Job.toml"), JOB).unwrap();
        fs::write(root.path().join("claimtag.toml"), "").unwrap();
        let project = Rc::new(Project::find(Some(root.path()), Some("shop.sqlite")).unwrap());
        let db = project.open(&project.main_database().unwrap().location, Access::Create).unwrap();
        db.execute("create table orders (id integer primary key autoincrement)", &[]).unwrap();
        db.execute("insert into orders values (1), (2), (3)", &[]).unwrap();
        Self {
            models: Models::new(project.clone(), Access::Read),
            plan: Plan::parse(&project, &["Job".into()], Route::default(), &[]).unwrap(),
            file: NamedTempFile::new_in(&root).unwrap(),
            project,
            _root: root,
        }
    }

    /// Returns whether either format accepted the input.
    pub fn check(&self, input: &[u8]) -> bool {
        let file = self.file.as_file();
        file.write_all_at(input, 0).and_then(|()| file.set_len(input.len() as u64)).unwrap();
        let connection = self.project.connection(None).unwrap();
        let outcomes = [Format::Csv, Format::Jsonl].map(|format| {
            Source::file(&self.plan, self.file.path(), Some(format))
                .and_then(|source| {
                    Dispatcher::new(&self.project, &self.models, &self.plan, source, None)?.rehearse(
                        &connection,
                        None,
                        |job| {
                            assert_eq!(
                                Envelope::parse(&job.payload).unwrap().open(&Keys::default()).unwrap().args.len(),
                                6
                            );
                            Ok(())
                        },
                    )
                })
                .is_ok()
        });
        outcomes.contains(&true)
    }
}
