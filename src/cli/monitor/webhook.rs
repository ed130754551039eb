//! Posts a message as Slack's incoming webhooks take it. The URL is a secret, so only its host is ever shown.

use crate::cli::console::clean;
use crate::core::project::Project;
use anyhow::{Context, Result, bail};
use std::sync::Arc;
use std::time::Duration;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use url::Url;

const MOST_LINES: usize = 20;

pub struct Webhook {
    url: Url,
    timeout: Duration,
    heading: String,
}

impl Webhook {
    pub fn new(url: &str, timeout: Duration, project: &Project) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("the webhook is not a URL: give one that starts with https:// or http://")?;
        let (folder, machine) = (project.root.file_name().unwrap_or_default(), rustix::system::uname());
        let heading = format!("Queue alert from {} on {}", folder.display(), machine.nodename().to_string_lossy());
        Ok(Self { url, timeout, heading })
    }

    pub fn post(&self, lines: &[String]) -> Result<()> {
        let more = (lines.len() > MOST_LINES).then(|| format!("and {} more", lines.len() - MOST_LINES));
        let shown = [&self.heading].into_iter().chain(lines.iter().take(MOST_LINES)).chain(&more);
        let text = shown.map(|line| plain(line)).collect::<Vec<_>>().join("\n");
        let body = serde_json::json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false});
        let cause = match self.agent().post(self.url.as_str()).content_type("application/json").send(body.to_string()) {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => format!("it answered {}", response.status()),
            Err(ureq::Error::Timeout(_)) => format!("no answer within {}", humantime::format_duration(self.timeout)),
            // Its text would repeat the URL.
            Err(ureq::Error::BadUri(_)) => "the URL cannot be used".into(),
            Err(error) => error.to_string(),
        };
        let host = self.url.host_str().unwrap_or_default();
        bail!("the alert was not delivered to {host} ({cause}): check the webhook's URL and that it is reachable")
    }

    fn agent(&self) -> ureq::Agent {
        #[allow(deprecated, reason = "the provider that the SQL drivers use")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let trusted = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> = trusted.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        ureq::Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::new_with_certs(&roots)).build())
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            // Following one would turn the post into a GET, whose success would mean nothing.
            .max_redirects(0)
            .user_agent(concat!("claimtag/", env!("CARGO_PKG_VERSION")))
            .build()
            .into()
    }
}

/// Slack reads `<...>` as a link or a mention even where formatting is off.
fn plain(line: &str) -> String {
    clean(line).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
