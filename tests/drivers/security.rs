//! No way of stating a security setting is ignored.

use crate::site::{Daemon, Ran, Site, on_stores, variable};

on_stores!([mysql]: the_strictest_option_wins_in_any_order, options_that_conflict_are_refused);
on_stores!([postgres]:
    the_strictest_option_wins_in_any_order,
    options_that_conflict_are_refused,
    libpq_variables_are_heeded,
    libpq_variables_count_in_dotenv,
    libpq_has_an_authority_at_home,
);
on_stores!([redis]: redis_can_have_a_private_authority);

fn migrate(site: &Site, url: &str, variables: &[(&str, &str)]) -> Ran {
    Daemon::start(site.command("migrate").env("CLAIMTAG_DATABASE", url).envs(variables.iter().copied())).finish()
}

fn the_strictest_option_wins_in_any_order(site: &Site) {
    for query in [
        "ssl-mode=VERIFY_IDENTITY&ssl-mode=REQUIRED",
        "ssl-mode=REQUIRED&ssl-mode=VERIFY_IDENTITY",
        "ssl=true&sslmode=prefer",
        "sslmode=verify-full&tls=preferred",
        "ssl%6Dode=verify-full",
    ] {
        migrate(site, &format!("{}?{query}", site.url), &[]).exits(2).says(&["not trusted"]);
    }
}

fn options_that_conflict_are_refused(site: &Site) {
    let ca = variable("ca");
    for (query, complaint) in [
        ("sslmode=verify-full&ssl=false", "turns TLS off"),
        ("ssl-mode=DISABLED&ssl-mode=REQUIRED", "turns TLS off"),
        (&format!("ssl-ca={ca}&sslmode=disable"), "turns TLS off"),
        (&format!("sslrootcert=other.pem&ssl-ca={ca}"), "given twice"),
        ("ssl", "is unknown"),
        ("verifyServerCertificate=true", "is not supported"),
        ("gssencmode=require", "is not supported"),
        ("channel_binding=required", "`channel_binding` is"),
    ] {
        migrate(site, &format!("{}?{query}", site.url), &[]).exits(2).says(&[complaint]);
    }
}

fn libpq_variables_are_heeded(site: &Site) {
    let (url, ca) = (&site.url, variable("ca"));
    for (query, variables, complaint) in [
        ("", &[("PGSSLMODE", "verify-full")][..], "not trusted"),
        ("sslmode=require", &[("PGSSLMODE", "verify-full")], "not trusted"),
        ("sslmode=verify-full", &[("PGSSLMODE", "disable")], "not trusted"),
        ("sslmode=disable", &[("PGSSLMODE", "require")], "the variable PGSSLMODE asks"),
        ("sslmode=disable", &[("PGREQUIRESSL", "1")], "the variable PGREQUIRESSL asks"),
        ("", &[("PGSSLROOTCERT", "absent.pem")], "absent.pem"),
        ("sslmode=disable", &[("PGCHANNELBINDING", "require")], "needs TLS"),
        ("", &[("PGREQUIREAUTH", "md5,none")], "rules out"),
        ("require_auth=!scram-sha-256", &[], "rules out"),
        ("", &[("PGSSLCRL", "revoked.pem")], "PGSSLCRL is not supported"),
        ("", &[("PGSERVICE", "shop")], "PGSERVICE is not supported"),
    ] {
        migrate(site, &format!("{url}?{query}"), variables).exits(2).says(&[complaint]);
    }
    let mut bare = url::Url::parse(url).unwrap();
    let password = percent_encoding::percent_decode_str(bare.password().unwrap()).decode_utf8_lossy().into_owned();
    bare.set_password(None).unwrap();
    let variables = [
        ("PGPASSWORD", &*password),
        ("PGSSLMODE", "verify-full"),
        ("PGSSLROOTCERT", &ca),
        ("PGSSLCERT", "absent.pem"),
        ("PGSSLMINPROTOCOLVERSION", "TLSv1.3"),
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGGSSENCMODE", "disable"),
    ];
    migrate(site, bare.as_str(), &variables).exits(0);
}

fn libpq_variables_count_in_dotenv(site: &Site) {
    site.write(".env", "PGSSLMODE=verify-full").run("migrate").exits(2).says(&["not trusted"]);
    migrate(site, &site.url, &[]).exits(2).says(&["not trusted"]);
    site.write(".env", format!("PGSSLMODE=verify-full\nPGSSLROOTCERT={}", variable("ca"))).ok("migrate");
}

fn libpq_has_an_authority_at_home(site: &Site) {
    let home = [("HOME", site.folder.path().to_str().unwrap())];
    site.write(".postgresql/root.crt", std::fs::read(variable("ca")).unwrap());
    migrate(site, &format!("{}?sslmode=verify-full", site.url), &home).exits(0);
    site.write(".postgresql/root.crt", "");
    migrate(site, &format!("{}?sslmode=require", site.url), &home).exits(2).says(&["root.crt"]);
}

fn redis_can_have_a_private_authority(site: &Site) {
    let (url, ca) = (variable("redis_tls"), variable("ca"));
    let dispatch = |query: &str| {
        site.keep_queue_at(&format!("{url}?{query}"));
        site.job("Greet", "run = ['true']").run("dispatch Greet")
    };
    let pinned = format!("sslrootcert={}/server.pem", variable("servers"));
    for query in [&format!("sslrootcert={ca}"), &format!("ssl_ca_certs={ca}"), &pinned, "ssl_cert_reqs=none"] {
        dispatch(query).exits(0);
    }
    for query in ["", "sslmode=prefer"] {
        dispatch(query).exits(2).says(&["not trusted", "sslrootcert=FILE"]);
    }
    site.write("ca.pem", std::fs::read(&ca).unwrap()).keep_queue_at(&format!("{url}?sslrootcert=ca.pem"));
    Daemon::start(site.command("dispatch Greet").current_dir(site.path("jobs"))).finish().exits(0);
    dispatch("sslmode=disable").exits(2).says(&["turns TLS off"]);
}
