//! Writes an envelope, byte for byte as Laravel 13 does.

use super::envelope::{CONTEXT_KEY, HANDLER};
use super::{Context, Extras, Fields, Keys, Options, check_size};
use crate::core::clock::Seconds;
use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

pub struct Draft<'a> {
    pub uuid: &'a str,
    pub class: &'a str,
    pub command: &'a [u8],
    pub encrypt_with: Option<&'a Keys>,
    pub options: &'a Options,
    pub batch_id: Option<&'a str>,
    pub created_at: Seconds,
    pub delay: Option<Seconds>,
    pub context: &'a Context,
    pub extras: &'a Extras,
}

impl Draft<'_> {
    pub fn to_json(&self) -> Result<String> {
        check_size(self.command.len())?;
        let options = self.options;
        let backoff =
            options.backoff.as_ref().map(|list| list.iter().map(i64::to_string).collect::<Vec<_>>().join(","));
        let mut json = Json(Vec::with_capacity(self.command.len() + self.command.len() / 4 + 448));
        json.raw(r#"{"uuid":"#).text(self.uuid).raw(r#","displayName":"#).text(self.class);
        json.raw(r#","job":"#).text(HANDLER);
        json.raw(r#","maxTries":"#).number(options.tries).raw(r#","maxExceptions":"#).number(options.max_exceptions);
        json.raw(r#","failOnTimeout":"#).flag(options.fail_on_timeout);
        json.raw(r#","backoff":"#).optional_text(backoff.as_deref()).raw(r#","timeout":"#).number(options.timeout);
        json.raw(r#","retryUntil":"#).number(options.retry_until);
        json.raw(r#","deleteWhenMissingModels":"#).flag(options.delete_when_missing_models);
        json.raw(r#","data":{"commandName":"#).text(self.class).raw(r#","command":"#);
        match self.encrypt_with {
            Some(keys) => json.text(&keys.encrypt(self.command)?),
            None => json.text(str::from_utf8(self.command).context("a command that is not UTF-8 must be encrypted")?),
        };
        json.raw(r#","batchId":"#).optional_text(self.batch_id).raw(r#"},"createdAt":"#).number(Some(self.created_at));
        if !self.context.is_empty() {
            json.raw(",").text(CONTEXT_KEY).raw(r#":{"data":"#).group(&self.context.data);
            json.raw(r#","hidden":"#).group(&self.context.hidden).raw("}");
        }
        json.raw(r#","delay":"#).number(self.delay);
        if *self.extras != Extras::default() {
            let extras = serde_json::to_string(self.extras)?;
            json.raw(r#","claimtag":"#);
            match self.encrypt_with {
                Some(keys) => json.text(&keys.encrypt(extras.as_bytes())?),
                None => json.raw(&extras),
            };
        }
        json.raw("}");
        check_size(json.0.len())?;
        Ok(String::from_utf8(json.0)?)
    }
}

/// `payload` with a new `retryUntil` and every other byte as it was.
pub fn renew_retry_until(payload: &[u8], until: Seconds) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Field<'a> {
        #[serde(borrow, rename = "retryUntil")]
        value: &'a RawValue,
    }
    let old = serde_json::from_slice::<Field>(payload).ok()?.value.get();
    let start = old.as_ptr().addr() - payload.as_ptr().addr();
    Some([&payload[..start], until.to_string().as_bytes(), &payload[start + old.len()..]].concat())
}

/// PHP's `json_encode` with `JSON_UNESCAPED_UNICODE`, which escapes more than serde does.
struct Json(Vec<u8>);

impl Json {
    fn raw(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn flag(&mut self, flag: bool) -> &mut Self {
        self.raw(if flag { "true" } else { "false" })
    }

    fn number(&mut self, number: Option<impl itoa::Integer>) -> &mut Self {
        match number {
            Some(number) => self.raw(itoa::Buffer::new().format(number)),
            None => self.raw("null"),
        }
    }

    fn optional_text(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.text(text),
            None => self.raw("null"),
        }
    }

    fn text(&mut self, text: &str) -> &mut Self {
        // 0xE2 starts the two line separators, among other characters.
        if memchr::memchr2(b'/', 0xE2, text.as_bytes()).is_none() {
            serde_json::to_writer(&mut self.0, text).expect("text is JSON");
            return self;
        }
        let json = serde_json::to_string(text).expect("text is JSON");
        self.raw(&json.replace('/', r"\/").replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029"))
    }

    fn group(&mut self, fields: &Fields) -> &mut Self {
        for (index, (name, value)) in fields.iter().enumerate() {
            self.raw(if index == 0 { "{" } else { "," }).text(name).raw(":").text(&value.to_plain_text());
        }
        self.raw(if fields.is_empty() { "[]" } else { "}" })
    }
}
