//! Where a store is: a file or a server's URL.

use super::Dialect;
use super::options::{libpq_variables, percent_decoded, url_option};
use super::tls::names_a_file;
use anyhow::{Result, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::{fmt, path::Path, path::PathBuf};
use url::Url;

/// Its `Display` is safe to print: it holds no password.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Location {
    File(PathBuf),
    Server(Url),
    Memory,
}

impl Location {
    /// A URL, or the path of a SQLite file. Relative paths start at `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let path = match text.split_once("://") {
            Some((scheme, _)) if !matches!(scheme, "sqlite" | "sqlite3" | "file") => {
                return Self::parse_url(scheme, text, base);
            }
            _ => sqlite_path(text, base)?,
        };
        // Two names for one file would get two connections, of which one would wait for the other's lock.
        let path = base.join(path);
        let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        Ok(Self::File(path.canonicalize().ok().or_else(in_real_folder).unwrap_or(path)))
    }

    fn parse_url(scheme: &str, text: &str, base: &Path) -> Result<Self> {
        let is_known =
            Dialect::of_scheme(scheme).is_some() || matches!(scheme, "redis" | "rediss" | "redis+unix" | "valkey");
        let kinds = "a file path, postgres://, mysql://, mariadb://, redis:// or rediss://";
        ensure!(is_known, "unknown kind of database URL: use {kinds}");
        let cure = "percent-encode any of / ? # @ in the password";
        // libpq allows a user with no host, for a socket; the URL standard does not.
        let url = Url::parse(text).or_else(|_| Url::parse(&text.replacen("@/", "@localhost/", 1)));
        let url = url.map_err(|error| anyhow!("the {scheme} URL cannot be read ({error}): {cure}"))?;
        let cut_at_question_mark = url.query_pairs().any(|(name, _)| name.contains('@'));
        if url.path().contains('@') || url.fragment().is_some() || cut_at_question_mark {
            bail!("the {scheme} URL is ambiguous: {cure}");
        }
        // This part is shown in messages, and could hold a `password=` that is out of place.
        let is_misplaced = url[url::Position::BeforeHost..url::Position::AfterPath].contains('=');
        let cure = "put options after a `?`, joined by `&`";
        ensure!(!is_misplaced, "the {scheme} URL has an option in its host or path: {cure}");
        Ok(Self::Server(with_files_under(base, url)))
    }

    /// Has a PostgreSQL URL carry those of libpq's variables that `lookup` knows, as if this process had them.
    pub fn with_variables(mut self, lookup: impl Fn(&str) -> Option<String>) -> Self {
        if let (Some(Dialect::Postgres), Self::Server(url)) = (self.dialect(), &mut self) {
            for name in libpq_variables() {
                let Some(value) = lookup(name).filter(|_| url_option(url, &[name]).is_none()) else { continue };
                let others = url.query().map_or(String::new(), |query| format!("{query}&"));
                url.set_query(Some(&format!("{others}{name}={}", utf8_percent_encode(&value, NON_ALPHANUMERIC))));
            }
        }
        self
    }

    /// `None` for Redis.
    pub fn dialect(&self) -> Option<Dialect> {
        match self {
            Self::File(_) | Self::Memory => Some(Dialect::Sqlite),
            Self::Server(url) => Dialect::of_scheme(url.scheme()),
        }
    }

    pub fn is_absent_file(&self) -> bool {
        matches!(self, Self::File(path) if !path.exists())
    }

    /// The text that `parse` reads back, password included.
    pub fn to_secret_string(&self) -> String {
        match self {
            Self::Server(url) => url.to_string(),
            Self::File(path) if let (true, Ok(url)) = (self.to_string().contains('?'), Url::from_file_path(path)) => {
                url.into()
            }
            _ => self.to_string(),
        }
    }
}

fn with_files_under(base: &Path, mut url: Url) -> Url {
    let resolve = |option: &str| match option.split_once('=').map(|(name, value)| (name, percent_decoded(value))) {
        Some((name, path)) if names_a_file(name) && !matches!(&*path, "" | "system") && !path.starts_with('/') => {
            format!("{name}={}", utf8_percent_encode(&base.join(path).to_string_lossy(), NON_ALPHANUMERIC))
        }
        _ => option.to_owned(),
    };
    let query = url.query().map(|query| query.split('&').map(resolve).collect::<Vec<_>>().join("&"));
    url.set_query(query.as_deref());
    url
}

/// The path in a bare path, a `sqlite:` URL or a `file:` URI. No error shows the text, which may hold a password.
fn sqlite_path(text: &str, base: &Path) -> Result<String> {
    let schemes = ["sqlite://", "sqlite3://", "sqlite:", "sqlite3:"];
    let text = schemes.into_iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(text);
    // A folder's name can hold a question mark.
    let is_in_folder = |options: &str| options.contains('/') && base.join(text).parent().is_some_and(Path::is_dir);
    let (path, options) = text.split_once('?').filter(|(_, options)| !is_in_folder(options)).unwrap_or((text, ""));
    let path = match path.strip_prefix("file:") {
        Some(path) if let Some(after_slashes) = path.strip_prefix("//") => {
            let path = after_slashes.strip_prefix("localhost").unwrap_or(after_slashes);
            ensure!(path.starts_with('/'), "a `file://` address cannot name a host: write file:PATH or file:///PATH");
            percent_decoded(path)
        }
        Some(path) => percent_decoded(path),
        None => {
            // Such as `host=db password=secret`, PDO's `mysql:host=db`, `db:5432/shop` and `app@db/shop`.
            let start = path.strip_prefix("//").unwrap_or(path).split('/').next().unwrap_or_default();
            ensure!(
                path == ":memory:" || !start.contains(['=', ':', '@']),
                "the database's address is neither a URL nor a path: write postgres://USER:PASSWORD@HOST/DATABASE, \
                 the same with mysql:// or redis://, or ./NAME for a file whose name has one of = : @"
            );
            path.into()
        }
    };
    let is_lasting = !path.is_empty() && path != ":memory:" && !options.split('&').any(|it| it == "mode=memory");
    ensure!(is_lasting, "that names no database that outlasts a command: give the path of a SQLite file, or a URL");
    let are_harmless = options.split('&').all(is_harmless_to_sqlite);
    let cure = "give the path alone, with any `?` of its own as %3F after `file:`";
    ensure!(are_harmless, "the SQLite address has an option that is not supported: {cure}");
    Ok(path)
}

/// These only tune another program's connection. Others would have it read only, decrypt or lock in its own way.
fn is_harmless_to_sqlite(option: &str) -> bool {
    let (name, value) = option.split_once('=').unwrap_or((option, ""));
    match name.trim_start_matches('_') {
        "mode" => matches!(value, "rw" | "rwc"),
        "pragma" => !value.to_ascii_lowercase().contains("key") && !value.to_ascii_lowercase().contains("query_only"),
        "" | "cache" | "uri" | "timeout" | "busy_timeout" | "socket_timeout" | "connection_limit" | "pool" => true,
        "journal" | "journal_mode" | "sync" | "synchronous" | "fk" | "foreign_keys" | "txlock" => true,
        _ => false,
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Memory => f.write_str("memory"),
            Self::Server(url) => {
                write!(f, "{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
