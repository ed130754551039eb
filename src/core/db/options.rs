//! The options of a server's URL, with the variables of libpq that stand for them.

use super::Dialect;
use anyhow::{Result, ensure};
use std::fmt;
use url::Url;

/// Those that bear on security, each with its option.
const LIBPQ_VARIABLES: [(&str, &str); 15] = [
    ("PGSSLMODE", "sslmode"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGPASSWORD", "password"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSERVICE", "service"),
];

pub fn libpq_variables() -> impl Iterator<Item = &'static str> {
    LIBPQ_VARIABLES.into_iter().map(|(variable, _)| variable)
}

/// Whether, by its name in some client's URLs, the option could make a connection safer.
pub fn is_security_option(name: &str) -> bool {
    const PARTS: [&str; 10] =
        ["ssl", "tls", "cert", "verify", "encrypt", "secure", "unauthorized", "gssenc", "binding", "require"];
    let name = name.to_ascii_lowercase();
    PARTS.iter().any(|part| name.contains(part))
}

/// One mention of an option. Its `Display` leaves the value out.
pub struct Stated {
    /// In lower case.
    pub option: String,
    pub value: String,
    pub variable: Option<&'static str>,
}

impl fmt::Display for Stated {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.variable {
            Some(variable) => write!(f, "the variable {variable}"),
            None => write!(f, "the URL's `{}`", self.option),
        }
    }
}

/// As in libpq, a `+` is not a space.
fn pairs(url: &Url) -> impl Iterator<Item = (String, String)> {
    let pairs = url.query().unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (percent_decoded(name), percent_decoded(value)))
}

/// Every option of the URL, and then for PostgreSQL every variable. A URL can carry those of a `.env` file.
pub fn all_stated(url: &Url) -> Vec<Stated> {
    let (carried, own): (Vec<_>, Vec<_>) = pairs(url).partition(|(name, _)| libpq_variables().any(|it| it == name));
    let in_url = own.into_iter().map(|(name, value)| Stated { option: name.to_lowercase(), value, variable: None });
    let is_postgres = Dialect::of_scheme(url.scheme()) == Some(Dialect::Postgres);
    let variables = LIBPQ_VARIABLES.into_iter().filter(|_| is_postgres).filter_map(|(variable, option)| {
        let carried = carried.iter().find(|(name, _)| name == variable).map(|(_, value)| value.clone());
        let value = carried.or_else(|| std::env::var(variable).ok()).filter(|value| !value.is_empty())?;
        Some(Stated { option: option.into(), value, variable: Some(variable) })
    });
    in_url.chain(variables).collect()
}

pub fn stated(url: &Url, names: &[&str]) -> Vec<Stated> {
    all_stated(url).into_iter().filter(|it| names.contains(&&*it.option)).collect()
}

/// An option that can have only one value. As in libpq, the URL's beats the variable's.
pub fn stated_once(url: &Url, names: &[&str]) -> Result<Option<Stated>> {
    let mut found = stated(url, names).into_iter().filter(|it| !it.value.is_empty());
    let Some(first) = found.next() else { return Ok(None) };
    let agrees = found.all(|other| other.variable.is_some() || other.value == first.value);
    ensure!(agrees, "{first} is given twice, with different values: take one out");
    Ok(Some(first))
}

/// The last query parameter that has one of `names` and a value.
pub fn url_option(url: &Url, names: &[&str]) -> Option<String> {
    let is_wanted = |name: &str| names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
    pairs(url).filter(|(name, value)| !value.is_empty() && is_wanted(name)).map(|(_, value)| value).last()
}

pub fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}
