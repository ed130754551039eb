//! The short languages: `serve` replies, SQL placeholders and statements, templates, durations, dates and URLs.
#![no_main]

use claimtag::core::clock;
use claimtag::core::db::{Dialect, Location, Target, replace_placeholders};
use claimtag::core::handler::{Reply, Statements};
use claimtag::core::payload::{Data, Fields};
use claimtag::core::project::{Shape, render};
use claimtag::core::rules::{Limit, exception};
use claimtag_fuzz::run;
use libfuzzer_sys::{Corpus, fuzz_target};
use std::path::Path;

fuzz_target!(|input: &[u8]| -> Corpus { run(input, check) });

thread_local! {
    static ARGS: Fields = Data::from_json(br#"{"order":{"id":6,"items":[{"id":1}],"note":null},"n":1.5}"#)
        .unwrap()
        .unpack()
        .into_owned()
        .into_fields();
}

fn check(input: &[u8]) {
    if let Ok(reply) = Reply::parse(input) {
        assert!(reply.after().unwrap_or(0) >= 0);
    }
    let Ok(text) = str::from_utf8(input) else { return };
    for dialect in [Dialect::Sqlite, Dialect::Postgres, Dialect::Mysql] {
        assert_eq!(replace_placeholders(text, dialect, |_| None), text);
        _ = Statements::new(&[text.into()], dialect);
    }
    assert_eq!(render(text, &[]).unwrap(), text);
    _ = ARGS.with(|args| render(text, args));
    _ = Shape::default().relation(text);
    _ = (exception::exit_status(text), exception::stderr_tail(text, 3));
    times(text);
    address(text);
}

fn times(text: &str) {
    if let Ok(duration) = clock::parse_duration(text) {
        let seconds = clock::whole_seconds(duration);
        assert!(clock::parse_duration(&clock::span(seconds)).is_ok_and(|again| again.as_secs() == seconds as u64));
    }
    if let Ok(limit) = Limit::try_from(text.to_owned()) {
        assert!(limit.memory_ms() > 0);
    }
    let (date, zone) = text.split_once('|').unwrap_or((text, "UTC"));
    _ = clock::php_date_to_rfc3339(date, zone);
    if let Some(time) = clock::parse_local(date) {
        _ = (clock::local_datetime(time), clock::datetime_in(time, zone));
    }
}

fn address(text: &str) {
    let Ok(location @ Location::Server(url)) = &Location::parse(text, Path::new("/")) else { return };
    // Handlers are given the database in this form.
    assert!(Location::parse(&location.to_secret_string(), Path::new("/")).is_ok_and(|again| again == *location));
    assert!(!location.to_string().contains('@'));
    if let Ok(target) = Target::parse(url) {
        assert!(target.to_string().starts_with(&location.to_string()));
    }
}
