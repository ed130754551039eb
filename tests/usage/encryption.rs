//! Encrypted jobs, ours and Laravel's.

use crate::site::Site;
use crate::support::{command_of, recorded};
use aes_gcm::{Aes256Gcm, KeyInit, aead::Aead};
use base64::prelude::*;

pub const KEY: &str = "base64:dGhyb3dhd2F5LXRlc3Qta2V5LW5vdC1hLXNlY3JldCE=";
const OTHER_KEY: &str = "another-throwaway-key-of-32-byte";

fn site_with_a_secret() -> Site {
    let site = Site::new("sqlite");
    site.job("Secret", "run = 'echo \"got $ARG_NOTE\"'\nencrypted = true\nargs.note = 'string'");
    site.refuses("dispatch Secret note=hidden", &["APP_KEY"]);
    site.write(".env", format!("APP_KEY={KEY}")).dispatch("Secret note=hidden");
    site
}

#[test]
fn the_payload_hides_the_arguments() {
    let site = site_with_a_secret();
    assert!(!site.ok("payload:inspect --raw").stdout.contains("hidden"));
    site.ok("queue:work --once").says(&["got hidden"]);
}

#[test]
fn a_wrong_or_absent_key_loses_no_job_and_a_previous_one_opens_it() {
    for settings in [String::new(), format!("APP_KEY={OTHER_KEY}")] {
        let site = site_with_a_secret();
        let payloads = site.column("select payload from jobs");
        let ran = site.write(".env", settings).run("queue:work --once").says(&["APP_KEY"]);
        assert!(!format!("{ran:?}").contains(OTHER_KEY));
        assert_eq!(site.column("select payload from jobs union all select payload from failed_jobs"), payloads);
        site.write(".env", format!("APP_KEY={OTHER_KEY}\nAPP_PREVIOUS_KEYS={KEY}")).ok("queue:retry all");
        site.sql("update jobs set available_at = 0").ok("queue:work --once").says(&["got hidden"]);
    }
}

#[test]
fn gcm_is_read() {
    let (site, payload, nonce) = (Site::tour_shop(), recorded("seed-ship-order"), [7; 12]);
    let command = command_of(&payload);
    let plain = format!("s:{}:\"{}\";", command.as_str().unwrap().len(), command.as_str().unwrap());
    let cipher = Aes256Gcm::new_from_slice(OTHER_KEY.as_bytes()).unwrap();
    let mut value = cipher.encrypt(&nonce.into(), plain.as_bytes()).unwrap();
    let tag = value.split_off(plain.len());
    let [iv, value, tag] = [&nonce[..], &value, &tag].map(|bytes| BASE64_STANDARD.encode(bytes));
    let sealed = serde_json::json!({"iv": iv, "value": value, "mac": "", "tag": tag}).to_string();
    site.insert(&payload.replace(&command.to_string(), &format!("\"{}\"", BASE64_STANDARD.encode(sealed))));
    site.write(".env", format!("APP_KEY={KEY}\nAPP_PREVIOUS_KEYS={OTHER_KEY}"));
    site.ok("queue:work --once").says(&["shipping order #1"]);
}
