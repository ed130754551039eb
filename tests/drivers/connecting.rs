//! URLs, logins and TLS.

use crate::support::{Scratch, on_engines, open, refusal, text, variable};
use claimtag::core::db::{Access, Location, Tls, TlsMode, is_transient};

on_engines!([postgres, pgbouncer, mysql]: a_refused_login_names_the_cure, certificates_are_checked_as_the_url_asks);
on_engines!([postgres, mysql]: sslmode_decides_on_encryption, sockets_can_be_named_in_several_ways);
on_engines!([postgres]: a_login_can_be_bound_to_the_channel, tls_is_only_preferred_by_default);

fn assert_refused(url: impl AsRef<str>, words: &str) {
    let error = refusal(url);
    let shown = format!("{error:?}");
    assert!(!is_transient(&error) && shown.contains(words), "{shown}");
    assert!(!["hunter2", "p%40ss", "p@ss"].iter().any(|password| shown.contains(password)), "{shown}");
}

fn a_refused_login_names_the_cure(scratch: &Scratch) {
    let mut url = scratch.url.clone();
    url.set_path("absent");
    assert_refused(&url, "create the database");
    url.set_path(scratch.url.path());
    url.set_password(Some("hunter2")).unwrap();
    assert_refused(&url, "check the user and password");
}

fn certificates_are_checked_as_the_url_asks(scratch: &Scratch) {
    let (url, ca) = (scratch.url.as_str(), variable("ca"));
    // The certificate names only the address.
    let by_name = url.replace("127.0.0.1", "localhost");
    let (full, chain_only) = scratch.pick(
        ("sslmode=verify-full&sslrootcert", "sslmode=verify-ca&sslrootcert"),
        ("ssl-mode=VERIFY_IDENTITY&ssl-ca", "ssl-mode=VERIFY_CA&ssl-ca"),
    );
    open(format!("{url}?{full}={ca}&prefix=app_"), Access::Read).unwrap();
    open(format!("{by_name}?{chain_only}={ca}"), Access::Read).unwrap();
    assert_refused(format!("{by_name}?{full}={ca}"), "not trusted");
    assert_refused(format!("{url}?sslmode=verify-full"), "not trusted");
    assert_refused(format!("{url}?{full}={ca}.absent"), "name a readable PEM file");
    assert_refused(format!("{url}?sslmode=verify"), "`sslmode` is unknown");
    assert_refused(format!("{url}?ssl=true"), "not trusted");
    assert_refused(format!("{url}?sslmod=verify-full"), "`sslmod` is not supported");
    assert_refused(format!("{url}?useSSL=true"), "is not supported");
    open(format!("{url}?sslsni=1"), Access::Read).unwrap();
}

fn sslmode_decides_on_encryption(scratch: &Scratch) {
    let sql =
        scratch.pick("select cipher from pg_stat_ssl where pid = pg_backend_pid()", "show status like 'Ssl_cipher'");
    for (query, is_encrypted) in [("", true), ("sslmode=require", true), ("ssl-mode=DISABLED", false)] {
        let db = open(format!("{}?{query}", scratch.url), Access::Read).unwrap();
        assert_eq!(!text(&db, sql).is_empty(), is_encrypted, "{query}");
    }
}

fn sockets_can_be_named_in_several_ways(scratch: &Scratch) {
    let (url, folder) = (&scratch.url, variable("servers"));
    let (login, path, port) = (format!("claimtag:{}", url.password().unwrap()), url.path(), url.port().unwrap());
    let urls = scratch.pick(
        [
            format!("postgresql://{login}@{path}?host={folder}&port={port}"),
            format!("postgres://{login}@{}:{port}{path}", folder.replace('/', "%2F")),
        ],
        [
            format!("mariadb://{login}@localhost{path}?socket={folder}/mysql.sock"),
            format!("mysql://{login}@{path}?unix_socket={folder}/mysql.sock"),
        ],
    );
    for url in urls {
        assert!(open(url, Access::Read).unwrap().table("items").unwrap().is_some());
    }
}

fn a_login_can_be_bound_to_the_channel(scratch: &Scratch) {
    open(format!("{}?channel_binding=require", scratch.url), Access::Read).unwrap();
    assert_refused(format!("{}?channel_binding=require&sslmode=disable", scratch.url), "needs TLS");
}

fn tls_is_only_preferred_by_default(scratch: &Scratch) {
    // The server lets nobody into this database over TLS.
    let mut url = scratch.url.clone();
    url.set_path("template1");
    open(&url, Access::Read).unwrap();
    assert_refused(format!("{url}?sslmode=require"), "pg_hba.conf");
}

#[test]
fn a_public_authority_must_vouch_for_the_host_too() {
    let mode = |query| Tls::from_url(&format!("mysql://db/?{query}").parse().unwrap(), TlsMode::Prefer).unwrap().mode;
    assert_eq!(mode("ssl-mode=VERIFY_CA"), TlsMode::VerifyFull);
    assert_eq!(mode("ssl-mode=VERIFY_CA&ssl-ca=ca.pem"), TlsMode::VerifyCa);
}

#[test]
fn a_password_that_would_pass_for_a_port_is_not_shown() {
    let error = Location::parse("postgres://app:1234?x@db/shop", "".as_ref()).unwrap_err().to_string();
    assert!(error.contains("percent-encode") && !error.contains("1234"), "{error}");
}
