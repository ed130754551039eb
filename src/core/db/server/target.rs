//! What a URL says about a server and how to log in to it.

use crate::core::db::options::{Stated, percent_decoded, stated, url_option};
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
    /// On MySQL, the zone in which the app writes its timestamps, if not the server's.
    pub timezone: Option<String>,
    pub connect_timeout: Duration,
}

impl Target {
    pub fn parse(url: &Url) -> Result<Self> {
        let part = |names: &[&str], in_place: &str| url_option(url, names).unwrap_or_else(|| percent_decoded(in_place));
        let number = |name: &str| {
            let parsed = url_option(url, &[name]).map(|text| text.parse::<u16>()).transpose();
            parsed.map_err(|_| anyhow!("the URL's `{name}` is not valid: write a whole number below 65536"))
        };
        let dialect = Location::Server(url.clone()).dialect();
        let (is_postgres, is_redis) = (dialect == Some(Dialect::Postgres), dialect.is_none());
        let usual_port = match dialect {
            Some(Dialect::Postgres) => 5432,
            Some(_) => 3306,
            None => 6379,
        };
        let port = number("port")?.or(url.port()).unwrap_or(usual_port);
        let (host, path) = match url.scheme() {
            "redis+unix" => (url.path(), ""),
            _ => (url.host_str().unwrap_or("localhost"), url.path().trim_start_matches('/')),
        };
        let host = part(&["host", "socket", "unix_socket"], host);
        let address = match host.starts_with('/') {
            // PostgreSQL's URLs name the folder of the socket.
            true if is_postgres && !host.contains("/.s.PGSQL.") => {
                Address::Socket(PathBuf::from(host).join(format!(".s.PGSQL.{port}")))
            }
            true => Address::Socket(host.into()),
            false => Address::Tcp { host: host.trim_matches(['[', ']']).into(), port },
        };
        let is_tls_scheme = url.scheme() == "rediss";
        let mut tls = Tls::from_url(url, if is_tls_scheme { TlsMode::VerifyFull } else { TlsMode::Prefer })?;
        // Redis does not negotiate, so there is no merely preferring TLS.
        if is_redis && tls.mode == TlsMode::Prefer {
            tls.mode = if tls.identity.is_some() { TlsMode::VerifyFull } else { TlsMode::Disable };
        }
        if matches!(address, Address::Socket(_)) {
            tls.mode = TlsMode::Disable;
        }
        let password = Some(part(&["password", "pass"], url.password().unwrap_or_default()));
        let password = password.filter(|it| !it.is_empty()).or_else(|| Some(stated(url, &["password"]).pop()?.value));
        let usual_user = || if is_redis { "default".into() } else { std::env::var("USER").unwrap_or("root".into()) };
        let user = Some(part(&["user", "username"], url.username())).filter(|user| !user.is_empty());
        let seconds = number("connect_timeout")?.filter(|seconds| *seconds > 0);
        Ok(Self {
            url: url.clone(),
            address,
            user: user.unwrap_or_else(usual_user),
            password: password.unwrap_or_default(),
            database: part(&["dbname", "database", "db"], path),
            tls,
            timezone: url_option(url, &["timezone"]).filter(|_| dialect == Some(Dialect::Mysql)),
            connect_timeout: seconds.map_or(CONNECT_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
        })
    }

    /// Each mention of an option in the URL and in libpq's variables.
    pub(crate) fn stated(&self, name: &str) -> Vec<Stated> {
        stated(&self.url, &[name])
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
