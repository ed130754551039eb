//! Seeded round trips, and damaged input.

use crate::support::{cases, keys};
use claimtag::core::payload::php::{self, ArrayKey, Object, Value};
use claimtag::core::payload::{Context, Draft, Envelope, Extras, Options, view};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn values() -> impl Strategy<Value = Value<'static>> {
    const CLASS: &str = r"[A-Z][a-zé]{0,5}(\\[A-Z][a-z]{0,5}){0,2}";
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        proptest::num::f64::ANY.prop_map(Value::float),
        vec(any::<u8>(), 0..20).prop_map(Value::owned_text),
        (CLASS, "[A-Z]{1,5}").prop_map(|(class, case)| Value::Enum { class: class.into(), case: case.into() }),
    ];
    scalar.prop_recursive(5, 60, 6, |inner| {
        let text_key = vec(any::<u8>(), 0..8).prop_map(|bytes| ArrayKey::String(bytes.into()));
        let entries = vec((prop_oneof![any::<i64>().prop_map(ArrayKey::Int), text_key], inner), 0..6).boxed();
        let object = |(class, properties): (String, _)| Value::Object(Object { class: class.into(), properties });
        prop_oneof![entries.clone().prop_map(Value::Array), (CLASS, entries).prop_map(object)]
    })
}

/// A recorded text with a few bytes replaced, mostly by ones that mean something in the format.
fn mutated(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), select(&b"0123456789-:;{}\"\\aOCErRsidbN"[..])];
    (select(samples), vec((any::<Index>(), byte), 1..4)).prop_map(|(mut bytes, edits)| {
        edits.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        bytes
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_value_survives_writing_and_reading(value in values()) {
        let bytes = value.to_bytes();
        prop_assert_eq!(php::read(&bytes).unwrap(), value);
    }

    #[test]
    fn a_float_keeps_its_bits(number in any::<f64>()) {
        let Value::Float(spelling) = Value::float(number) else { unreachable!() };
        prop_assert_eq!(spelling.parse::<f64>().unwrap().to_bits(), number.to_bits());
    }

    #[test]
    fn any_text_survives_the_envelope(text in "(?s).{0,30}[\u{0}-\u{1f}/\u{2028}\u{2029}\"\\\\]{0,4}") {
        let mut job = Object::new("Job");
        job.push("text", Value::text(&text));
        let draft = Draft {
            uuid: "u",
            class: "Job",
            command: &Value::Object(job).to_bytes(),
            encrypt_with: None,
            options: &Options::default(),
            batch_id: None,
            created_at: 1,
            delay: None,
            context: &Context::default(),
            extras: &Extras::default(),
        };
        let contents = Envelope::parse(draft.to_json().unwrap().as_bytes()).unwrap().open(&keys()).unwrap();
        prop_assert_eq!(contents.args[0].1.as_str(), Some(&*text));
    }

    #[test]
    fn a_mutated_command_is_read_or_refused_at_a_byte(
        bytes in mutated(cases().iter().filter_map(|case| case.command()).collect())
    ) {
        match php::read(&bytes) {
            Ok(value) => {
                let written = value.to_bytes();
                prop_assert_eq!(&php::read(&written).unwrap(), &value);
                prop_assert!(view(&value).err().is_none_or(|error| error.to_string().contains("back-reference")));
            }
            Err(error) => prop_assert!(error.offset <= bytes.len()),
        }
    }

    #[test]
    fn a_mutated_envelope_is_read_or_refused_with_a_cause(
        bytes in mutated(cases().into_iter().map(|case| case.payload.into_bytes()).collect())
    ) {
        if let Err(error) = Envelope::parse(&bytes).and_then(|envelope| envelope.open(&keys())) {
            let message = format!("{error:#}");
            let causes = ["byte ", "`job`", "`data.command`", "APP_KEY", "back-reference"];
            prop_assert!(causes.iter().any(|cause| message.contains(cause)), "{}", message);
        }
    }
}

#[test]
fn every_truncation_is_refused_at_a_byte() {
    for case in cases() {
        let command = case.command().unwrap_or_default();
        for end in 0..command.len() {
            assert!(php::read(&command[..end]).unwrap_err().offset <= end, "{} cut at {end}", case.name);
        }
        for end in (0..case.payload.len()).step_by(17) {
            let error = Envelope::parse(&case.payload.as_bytes()[..end]).unwrap_err();
            assert!(format!("{error:#}").contains("byte "), "{}: {error:#}", case.name);
        }
    }
}
