//! The parameters of a request.

use crate::core::manage::Filter;
use anyhow::Result;
use std::collections::BTreeMap;

const FIRST_PAGE: usize = 50;
const MOST_LISTED: usize = 1000;

pub struct Query(BTreeMap<String, String>);

/// The request is at fault, not the store.
#[derive(Debug)]
pub struct Invalid(pub String);

impl_error!(Invalid, |error| error.0);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(url::form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn require(&self, name: &str) -> Result<&str> {
        Ok(self.get(name).ok_or_else(|| Invalid(format!("`{name}` is missing: add it to the request")))?)
    }

    pub fn number(&self, name: &str) -> Result<Option<i64>> {
        let parse =
            |text: &str| text.parse().map_err(|_| Invalid(format!("`{name}` is `{text}`: give a whole number")));
        Ok(self.get(name).map(parse).transpose()?)
    }

    pub fn limit(&self) -> Result<usize> {
        Ok(self.number("limit")?.map_or(FIRST_PAGE, |limit| limit.clamp(1, MOST_LISTED as i64) as usize))
    }

    pub fn filter(&self) -> Filter {
        let text = |name| self.get(name).map(String::from);
        Filter {
            job: text("job"),
            queue: text("queue"),
            error: text("error"),
            model: text("model"),
            group: text("class").map(|class| (class, text("cause").unwrap_or_default())),
            leaves_encrypted_shut: true,
            ..Filter::default()
        }
    }
}
