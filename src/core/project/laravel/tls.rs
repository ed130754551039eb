//! An app's TLS settings, as the options of a URL.

use super::config::Section;
use super::evaluate::UNKNOWN;
use serde_json::{Map, Value};
use std::path::Path;

pub type Options = Vec<(String, String)>;

fn file(root: &Path, option: &str, name: &str) -> (String, String) {
    (option.into(), if name == "system" { name.into() } else { root.join(name).display().to_string() })
}

/// `setting` reads one of the connection's keys.
pub fn postgres(root: &Path, mode: Option<String>, setting: impl Fn(&str) -> Option<String>) -> Options {
    let is_off = mode.as_deref() == Some("disable");
    let files = ["sslrootcert", "sslcert", "sslkey"].into_iter().filter(|_| !is_off);
    let files = files.filter_map(|key| Some(file(root, key, &setting(key)?)));
    mode.filter(|mode| mode != "prefer").map(|mode| ("sslmode".into(), mode)).into_iter().chain(files).collect()
}

/// PHP encrypts if any of PDO's options for TLS is set, and then checks the authority and the name unless told not to.
pub fn mysql(root: &Path, connection: Section) -> Options {
    let stock = connection.env.get("MYSQL_ATTR_SSL_CA").filter(|name| !name.is_empty());
    let options = connection.section("write").section("options").entries().or(connection.section("options").entries());
    let is_stock = connection.entries().is_none_or(|entries| entries.get("options") == Some(&UNKNOWN));
    let fallback =
        Map::from_iter(stock.iter().filter(|_| is_stock).map(|name| ("ATTR_SSL_CA".into(), (&**name).into())));
    let options = options.unwrap_or(&fallback);

    // A cached configuration has numbers for keys, which are all one lower from PHP 8.5. That a key and its
    // certificate come together tells the two apart.
    let is_text = |key: &str| options.get(key).is_some_and(Value::is_string);
    let is_lower = is_text("1006") || is_text("1008") && !is_text("1007") && !is_text("1009");
    let get = |name: &str, number: u32| {
        let value = options.get(name).or_else(|| options.get(&(number - u32::from(is_lower)).to_string()));
        value.filter(|value| !value.is_null() && *value != "")
    };
    let [key, certificate, ca, ca_folder, ciphers] =
        [("KEY", 1007), ("CERT", 1008), ("CA", 1009), ("CAPATH", 1010), ("CIPHER", 1011)]
            .map(|(name, number)| get(&format!("ATTR_SSL_{name}"), number).filter(|value| **value != false));
    if [key, certificate, ca, ca_folder, ciphers].iter().all(Option::is_none) {
        return Vec::new();
    }
    let verifies =
        get("ATTR_SSL_VERIFY_SERVER_CERT", 1014).is_none_or(|flag| *flag != false && *flag != 0 && *flag != "0");
    let ca = ca.or(ca_folder).and_then(|ca| ca.as_str().or(stock.as_deref()));
    // Apps that want no check often name something that is no file, only to turn TLS on.
    let ca = ca.filter(|name| verifies || root.join(name).is_file());
    let files =
        [("ssl-ca", ca), ("ssl-cert", certificate.and_then(Value::as_str)), ("ssl-key", key.and_then(Value::as_str))];
    let files = files.into_iter().filter_map(|(option, name)| Some(file(root, option, name?)));
    let mode = if verifies { "VERIFY_IDENTITY" } else { "REQUIRED" };
    [("ssl-mode".into(), mode.into())].into_iter().chain(files).collect()
}

/// Reads the options of PHP's TLS streams, wherever phpredis or Predis takes them. `in_url` reads the URL's own.
pub fn redis(root: &Path, servers: Section, name: &str, in_url: impl Fn(&str) -> Option<String>) -> Options {
    let (connection, shared) = (servers.section(name), servers.section("options"));
    let homes = [connection.section("options"), connection, shared, shared.section("parameters")];
    let sections = homes.map(|home| {
        let context = home.section("context");
        [context.section("stream"), context.section("ssl"), context, home.section("ssl")]
    });
    let get = |key: &str| {
        let in_url = ["context[stream]", "ssl"].iter().find_map(|array| in_url(&format!("{array}[{key}]")));
        in_url.or_else(|| sections.as_flattened().iter().find_map(|section| section.get(key)))
    };
    let flag = |key| get(key).map(|value| !matches!(&*value, "" | "0" | "false"));
    let text = |key| get(key).filter(|value| !value.is_empty());

    let ca = text("cafile").or_else(|| text("capath"));
    let checks_nothing = flag("verify_peer") == Some(false) || flag("allow_self_signed") == Some(true) && ca.is_none();
    let skips_name = flag("verify_peer_name") == Some(false);
    let mode = if checks_nothing { Some("require") } else { skips_name.then_some("verify-ca") };
    let ca = ca.filter(|_| !checks_nothing);
    let files = [("sslrootcert", ca), ("sslcert", text("local_cert")), ("sslkey", text("local_pk"))];
    let mut options = Vec::from_iter(files.into_iter().filter_map(|(option, name)| Some(file(root, option, &name?))));
    options.extend(mode.map(|mode| ("sslmode".into(), mode.into())));
    // We cannot check it, and so have it refused.
    options.extend(text("peer_fingerprint").map(|_| ("ssl_peer_fingerprint".into(), String::new())));
    options
}
