//! Turns the connections of `config/database.php` into locations.

use super::config::Section;
use super::tls::{self, Options};
use crate::core::db::{Dialect, Location, is_security_option};
use anyhow::{Result, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use std::{collections::HashMap, path::Path};
use url::Url;

pub struct Servers<'a> {
    pub config: Section<'a>,
    pub major: u32,
    pub root: &'a Path,
}

impl Servers<'_> {
    pub fn database(&self, name: &str) -> Result<Location> {
        let section = self.config.section("connections").section(name);
        let (url_variable, database, user) =
            if self.major >= 11 { ("DB_URL", "laravel", "root") } else { ("DATABASE_URL", "forge", "forge") };
        let connection = Connection::new(section, url_variable, name)?;
        let scheme = match connection.get("driver", "", Some(name)).unwrap_or_default().as_str() {
            "sqlite" | "sqlite3" => {
                return Ok(match connection.get("database", "DB_DATABASE", None).as_deref() {
                    Some(":memory:") => Location::Memory,
                    path => Location::File(self.root.join(path.unwrap_or("database/database.sqlite"))),
                });
            }
            "pgsql" | "postgres" | "postgresql" => "postgres",
            "mysql" | "mysql2" | "mariadb" => "mysql",
            driver => bail!(
                "the app's database connection `{name}` has the driver `{driver}`: \
                 set DB_CONNECTION to one that uses sqlite, pgsql, mysql or mariadb"
            ),
        };
        let mut host = connection.get("host", "DB_HOST", Some("127.0.0.1")).unwrap_or_default();
        let (mut query, setting) = (Options::new(), |key: &str| connection.get(key, "", None));
        if scheme == "mysql" {
            query.extend(connection.get("unix_socket", "DB_SOCKET", None).map(|socket| ("socket".into(), socket)));
            query.extend(setting("timezone").map(|zone| ("timezone".into(), zone)));
            query.extend(tls::mysql(self.root, section));
        } else {
            if host.starts_with('/') {
                query.push(("host".into(), std::mem::take(&mut host)));
            }
            let mode = connection.get("sslmode", if self.major >= 12 { "DB_SSLMODE" } else { "" }, None);
            query.extend(tls::postgres(self.root, mode, setting));
            query.extend(connection.search_path().map(|path| ("search_path".into(), path)));
        }
        connection.add_security_options(&mut query);
        let port = connection.get("port", "DB_PORT", None);
        let port = port.as_deref().unwrap_or(if scheme == "mysql" { "3306" } else { "5432" });
        let username = connection.get("username", "DB_USERNAME", Some(user));
        let login = login(username, connection.get("password", "DB_PASSWORD", None));
        let database = encode(&connection.get("database", "DB_DATABASE", Some(database)).unwrap_or_default());
        let found = location(&format!("{scheme}://{login}{}:{port}/{database}", url_host(&host)), &query);
        found.map(|found| section.env.carried_by(found)).ok_or_else(|| {
            anyhow!("the app's database connection `{name}` has no usable address: check DB_HOST and DB_PORT")
        })
    }

    /// What Laravel puts before the name of each table on this connection.
    pub fn table_prefix(&self, name: &str) -> String {
        self.config.section("connections").section(name).get("prefix").unwrap_or_default()
    }

    pub fn redis(&self, name: &str) -> Result<Location> {
        let connection = Connection::new(self.config.section("redis").section(name), "REDIS_URL", name)?;
        let (variable, number) = if name == "cache" { ("REDIS_CACHE_DB", "1") } else { ("REDIS_DB", "0") };
        let database = connection.get("database", variable, Some(number)).unwrap_or_else(|| "0".into());
        let user = connection.get("username", "REDIS_USERNAME", None);
        let password = connection.get("password", "REDIS_PASSWORD", None);
        let host = connection.get("host", "REDIS_HOST", None).unwrap_or_else(|| "127.0.0.1".into());
        // Either can ask for TLS.
        let schemes = ["driver", "scheme"].into_iter().filter_map(|key| connection.get(key, "", None));
        let scheme = schemes.min_by_key(|scheme| !is_tls(scheme));
        let (scheme, host) = host.split_once("://").unwrap_or((scheme.as_deref().unwrap_or("tcp"), &host));
        let socket = connection.get("path", "", None).filter(|_| scheme == "unix");
        let found = if let Some(socket) = socket.as_deref().or(host.starts_with('/').then_some(host)) {
            let query = [("db", Some(database)), ("user", user), ("pass", password)];
            let query: Vec<_> = query.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
            location(&format!("redis+unix://{socket}"), &query)
        } else {
            let scheme = if is_tls(scheme) { "rediss" } else { "redis" };
            let port = connection.get("port", "REDIS_PORT", None).unwrap_or_else(|| "6379".into());
            let mut query = Options::new();
            if scheme == "rediss" {
                let in_url = |key: &str| connection.from_url.get(key).cloned();
                query = tls::redis(self.root, self.config.section("redis"), name, in_url);
            }
            connection.add_security_options(&mut query);
            location(&format!("{scheme}://{}{}:{port}/{database}", login(user, password), url_host(host)), &query)
        };
        found.ok_or_else(|| {
            anyhow!("the app's Redis connection `{name}` has no usable address: check REDIS_HOST and REDIS_PORT")
        })
    }
}

/// A connection's settings in Laravel's order: those for writing, its URL's parts, and the rest.
struct Connection<'a> {
    section: Section<'a>,
    from_url: HashMap<String, String>,
    /// The options of its URL that bear on security, apart from arrays.
    security_options: Options,
}

impl<'a> Connection<'a> {
    fn new(section: Section<'a>, url_variable: &str, name: &str) -> Result<Self> {
        let (mut from_url, mut security_options) = (HashMap::new(), Options::new());
        if let Some(text) = section.get_or("url", url_variable, None).filter(|text| !text.is_empty()) {
            let url = Url::parse(&text).map_err(|error| {
                let cure = format!("check {url_variable}, and percent-encode any of / ? # @ in its password");
                anyhow!("the URL of the app's connection `{name}` cannot be read ({error}): {cure}")
            })?;
            let port = url.port().map(|port| port.to_string());
            let parts = [
                ("driver", url.scheme()),
                ("host", url.host_str().unwrap_or_default()),
                ("port", port.as_deref().unwrap_or_default()),
                ("username", url.username()),
                ("password", url.password().unwrap_or_default()),
                ("database", url.path().strip_prefix('/').unwrap_or(url.path())),
            ];
            for (key, part) in parts.into_iter().filter(|(_, part)| !part.is_empty()) {
                from_url.insert(key.to_owned(), percent_decode_str(part).decode_utf8_lossy().into_owned());
            }
            from_url.extend(url.query_pairs().into_owned());
            let is_wanted = |(name, _): &(String, String)| is_security_option(name) && !name.contains('[');
            security_options.extend(url.query_pairs().into_owned().filter(is_wanted));
        }
        Ok(Self { section, from_url, security_options })
    }

    /// Laravel ignores most of them, but whoever wrote one into the URL meant it.
    fn add_security_options(&self, query: &mut Options) {
        let has = |(name, value): &(String, String)| query.iter().any(|it| it.0 == *name && it.1.ends_with(value));
        let missing: Options = self.security_options.iter().filter(|option| !has(option)).cloned().collect();
        query.extend(missing);
    }

    /// Each name in quotes, split as Laravel's `ParsesSearchPath` does. `None` for the usual path.
    fn search_path(&self) -> Option<String> {
        let (key, text) =
            ["search_path", "schema"].into_iter().find_map(|key| Some((key, self.get(key, "", None)?)))?;
        let names: Vec<_> = match self.section.section(key).entries().filter(|_| !self.from_url.contains_key(key)) {
            Some(list) => list.values().filter_map(|name| Some(name.as_str()?.trim_matches(['"', '\'']))).collect(),
            None => text.split([' ', '\t', '\n', ',', '"', '\'']).filter(|name| !name.is_empty()).collect(),
        };
        let quoted: Vec<_> = names.iter().map(|name| Dialect::Postgres.quote(name)).collect();
        (names != ["public"]).then(|| quoted.join(","))
    }

    /// Empty counts as absent.
    fn get(&self, key: &str, variable: &str, default: Option<&str>) -> Option<String> {
        let found = self.section.section("write").get(key).or_else(|| self.from_url.get(key).cloned());
        found.or_else(|| self.section.get_or(key, variable, default)).filter(|text| !text.is_empty())
    }
}

/// PHP also has schemes such as `tlsv1.2`.
fn is_tls(scheme: &str) -> bool {
    let scheme = scheme.to_ascii_lowercase();
    ["tls", "ssl", "rediss"].iter().any(|start| scheme.starts_with(start))
}

fn encode(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn login(user: Option<String>, password: Option<String>) -> String {
    let user = encode(&user.unwrap_or_default());
    match password {
        Some(password) => format!("{user}:{}@", encode(&password)),
        None if user.is_empty() => user,
        None => user + "@",
    }
}

fn url_host(host: &str) -> String {
    match host {
        "" => "localhost".into(),
        _ if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]"),
        _ => host.into(),
    }
}

fn location(address: &str, query: &[(String, String)]) -> Option<Location> {
    let mut url = Url::parse(address).ok()?;
    if !query.is_empty() {
        // A form's `+` for a space would be read back as a plus.
        let pairs: Vec<_> = query.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect();
        url.set_query(Some(&pairs.join("&")));
    }
    Some(Location::Server(url))
}
