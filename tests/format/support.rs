//! The recorded cases.

use crate::site::fixture;
use claimtag::core::payload::{Envelope, Keys};
use serde_json::Value;

pub const KEY: &str = "base64:dGhyb3dhd2F5LXRlc3Qta2V5LW5vdC1hLXNlY3JldCE=";

pub struct Case {
    pub name: String,
    pub payload: String,
    pub expected: Value,
}

impl Case {
    pub fn envelope(&self) -> Envelope {
        Envelope::parse(self.payload.as_bytes()).unwrap()
    }

    /// Decrypted. A string job has none.
    pub fn command(&self) -> Option<Vec<u8>> {
        self.envelope().command(&keys()).unwrap().map(Into::into)
    }
}

pub fn keys() -> Keys {
    Keys::new(Some(KEY), None)
}

pub fn cases() -> Vec<Case> {
    let folder = fixture("laravel/payloads");
    let read = |name: String| std::fs::read_to_string(folder.join(name)).unwrap();
    let files = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = files.filter_map(|file| file.strip_suffix(".expected.json").map(String::from)).collect();
    names.sort();
    assert!(names.len() > 60, "the recorded payloads are missing");
    let case = |name| Case {
        payload: read(format!("{name}.json")),
        expected: serde_json::from_str(&read(format!("{name}.expected.json"))).unwrap(),
        name,
    };
    names.into_iter().map(case).collect()
}
