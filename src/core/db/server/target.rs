//! What a URL says about a server and how to log in to it.

use crate::core::db::location::{percent_decoded, url_option};
use crate::core::db::{Dialect, Location, Tls, TlsMode};
use anyhow::{Result, anyhow};
use std::{fmt, path::PathBuf, time::Duration};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Socket(PathBuf),
}

/// Its `Display` is safe to print: it holds no password.
#[derive(Clone)]
pub struct Target {
    url: Url,
    pub address: Address,
    pub user: String,
    pub password: String,
    /// Empty where the URL names none.
    pub database: String,
    pub tls: Tls,
    pub connect_timeout: Duration,
}

impl Target {
    pub fn parse(url: &Url, dialect: Dialect) -> Result<Self> {
        let part = |names: &[&str], in_place: &str| url_option(url, names).unwrap_or_else(|| percent_decoded(in_place));
        let number = |name: &str| {
            let parsed = url_option(url, &[name]).map(|text| text.parse::<u16>()).transpose();
            parsed.map_err(|_| anyhow!("the URL's `{name}` is not valid: write a whole number below 65536"))
        };
        let is_postgres = dialect == Dialect::Postgres;
        let port = number("port")?.or(url.port()).unwrap_or(if is_postgres { 5432 } else { 3306 });
        let host = part(&["host", "socket", "unix_socket"], url.host_str().unwrap_or("localhost"));
        let address = match host.starts_with('/') {
            // PostgreSQL's URLs name the folder of the socket.
            true if is_postgres && !host.contains("/.s.PGSQL.") => {
                Address::Socket(PathBuf::from(host).join(format!(".s.PGSQL.{port}")))
            }
            true => Address::Socket(host.into()),
            false => Address::Tcp { host: host.trim_matches(['[', ']']).into(), port },
        };
        let mut tls = Tls::from_url(url, TlsMode::Prefer)?;
        if matches!(address, Address::Socket(_)) {
            tls.mode = TlsMode::Disable;
        }
        let user = Some(part(&["user", "username"], url.username())).filter(|user| !user.is_empty());
        let seconds = number("connect_timeout")?.filter(|seconds| *seconds > 0);
        Ok(Self {
            url: url.clone(),
            address,
            user: user.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "root".into()),
            password: part(&["password"], url.password().unwrap_or_default()),
            database: part(&["dbname", "database"], url.path().trim_start_matches('/')),
            tls,
            connect_timeout: seconds.map_or(CONNECT_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
        })
    }

    pub fn option(&self, names: &[&str]) -> Option<String> {
        url_option(&self.url, names)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Location::Server(self.url.clone()).fmt(f)?;
        match &self.address {
            Address::Socket(path) => write!(f, " (socket {})", path.display()),
            Address::Tcp { .. } => Ok(()),
        }
    }
}
