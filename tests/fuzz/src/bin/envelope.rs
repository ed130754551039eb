//! The JSON envelope: reading it, and the edits in place that `queue:retry` and Redis make.
#![no_main]

use claimtag::core::broker::stamp;
use claimtag::core::payload::{Context, Data, Envelope, Keys, renew_retry_until};
use claimtag_fuzz::{APP_KEY, is_json, run};
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|input: &[u8]| -> Corpus { run(input, check) });

fn check(input: &[u8]) {
    let stamped = stamp::stamp(input, "\"id\"", 7);
    assert_eq!(is_json(&stamped), is_json(input));
    if stamped != input {
        assert_eq!(
            (stamp::id_text(&stamped), stamp::read_job("default", &stamped.clone().into(), 0).attempts),
            (Some("\"id\""), 7)
        );
    }
    assert!(stamp::read_job("default", &input.to_vec().into(), 1000).available_at <= 1000);
    let renewed = renew_retry_until(input, 1234);

    let Ok(envelope) = Envelope::parse(input) else { return };
    if let Some(renewed) = renewed {
        assert_eq!(Envelope::parse(&renewed).unwrap().options.retry_until, Some(1234));
    }
    let stamped = Envelope::parse(&stamped).unwrap();
    assert_eq!((stamped.name(), &stamped.uuid, &stamped.options), (envelope.name(), &envelope.uuid, &envelope.options));
    _ = (envelope.context.unique_lock(), envelope.context.unique_store());
    let args = envelope.open(&Keys::new(Some(APP_KEY), None)).map(|contents| contents.args);
    for fields in [args, Context::view(&envelope.context.data), Context::view(&envelope.context.hidden)] {
        assert!(is_json(Data::Map(fields.unwrap_or_default()).to_json().as_bytes()));
    }
}
