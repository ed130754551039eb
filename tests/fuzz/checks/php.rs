//! The PHP format: reading, writing back, the handlers' view, chains and encryption.

use claimtag::core::payload::{Contents, Keys, command, php, view};

const APP_KEY: &str = "base64:dGhyb3dhd2F5LXRlc3Qta2V5LW5vdC1hLXNlY3JldCE=";

/// Returns whether the input could be read.
pub fn check(input: &[u8]) -> bool {
    let packed = command::read_any(input);
    let Ok(value) = php::read(input) else {
        assert!(packed.is_err());
        assert!(Keys::new(Some(APP_KEY), None).decrypt(input).map_or(true, |plain| plain.len() < input.len()));
        return false;
    };
    assert_eq!(php::read(&value.to_bytes()).as_ref(), Ok(&value));
    if let Ok(data) = view(&value) {
        serde_json::from_str::<serde::de::IgnoredAny>(&data.to_json()).unwrap();
        assert_eq!(view(&packed.unwrap()).unwrap().to_json(), data.to_json());
        data.walk(&mut Vec::new(), &mut |_, part| _ = part.is_model());
        assert!(!data.to_php().to_bytes().is_empty());
    }
    _ = Contents::of_command(input);
    if let Ok(object) = command::read(input)
        && let Ok(Some(link)) = command::next_link(&object)
    {
        _ = Contents::of_command(&php::Value::Object(link).to_bytes());
    }
    true
}
