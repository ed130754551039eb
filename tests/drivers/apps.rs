//! A Laravel app's settings for its connections. None of these needs PHP.

use crate::site::{Site, on_stores, variable};
use claimtag::core::db::Access;

on_stores!([mysql]: pdo_options_decide_on_tls, failures_are_dated_in_the_connections_zone);
on_stores!([postgres]: the_search_path_is_laravels, the_apps_url_keeps_its_security_options);
on_stores!([redis]: redis_takes_phps_stream_options);

/// Makes the site an app whose default connection has this URL and these further keys.
fn configure<'s>(site: &'s Site, url: &str, keys: &str) -> &'s Site {
    site.write("artisan", "").configure("");
    let config =
        format!("<?php return ['default' => 'main', 'connections' => ['main' => ['url' => '{url}', {keys}]]];");
    site.write("composer.json", r#"{"require": {"laravel/framework": "^13.0"}}"#).write("config/database.php", config)
}

fn pdo_options_decide_on_tls(site: &Site) {
    site.ok("migrate");
    // The certificate names only the address.
    let (by_name, ca) = (site.url.replace("127.0.0.1", "localhost"), variable("ca"));
    let migrate = |url: &str, options: &str| configure(site, url, &format!("'options' => {options}")).run("migrate");
    let stock =
        "extension_loaded('pdo_mysql') ? array_filter([PDO::MYSQL_ATTR_SSL_CA => env('MYSQL_ATTR_SSL_CA')]) : []";
    site.write(".env", "MYSQL_ATTR_SSL_CA=absent.pem");
    migrate(&site.url, stock).exits(2).says(&["absent.pem"]);
    site.write(".env", format!("MYSQL_ATTR_SSL_CA={ca}"));
    migrate(&site.url, stock).exits(0);
    migrate(&by_name, stock).exits(2).says(&["not trusted"]);
    let unchecked = format!("[PDO::MYSQL_ATTR_SSL_VERIFY_SERVER_CERT => false, PDO::MYSQL_ATTR_SSL_CA => '{ca}']");
    migrate(&by_name, &unchecked).exits(0);
    migrate(&format!("{}?ssl-mode=VERIFY_IDENTITY", site.url), "[]").exits(2).says(&["not trusted"]);
}

fn failures_are_dated_in_the_connections_zone(site: &Site) {
    site.ok("migrate");
    site.sql("create table events (id int primary key, at timestamp null)");
    site.sql("insert into events values (1, '2026-07-04 17:32:30')");
    site.job("Fail", "run = 'echo \"at $ARG_EVENT_AT\"; exit 1'\n[args]\nevent = { model = 'Event' }");
    for zone in ["+09:00", "-09:00"] {
        configure(site, &site.url, &format!("'timezone' => '{zone}'")).dispatch("Fail event=1");
        site.run("queue:work --drain").exits(1).says(&["at 2026-07-04 17:32:30"]);

        // As artisan does, whose clock is in UTC.
        let artisan = site.db();
        artisan.execute("set time_zone = ?1", &[zone.into()]).unwrap();
        let recent =
            "select count(*) from failed_jobs where abs(timestampdiff(minute, failed_at, utc_timestamp())) < 30";
        assert_eq!(artisan.number(recent, &[]).unwrap(), Some(1));
        let insert = "insert into failed_jobs (uuid, connection, queue, payload, exception, failed_at)
            values (uuid(), 'database', 'default', '{}', '', utc_timestamp() - interval ?1 hour)";
        for hours in [0, 3] {
            artisan.transaction(Access::Write, || artisan.execute(insert, &[hours.into()])).unwrap();
        }
        site.ok("queue:prune-failed --hours 1");
        assert_eq!(site.number("select count(*) from failed_jobs"), 2);
        assert_eq!(artisan.number(recent, &[]).unwrap(), Some(2));
        site.sql("delete from failed_jobs");
    }
    configure(site, &site.url, "'timezone' => 'Nowhere/Else'").run("migrate").exits(2).says(&["Nowhere/Else"]);
}

fn the_search_path_is_laravels(site: &Site) {
    let paths = [("Billing", "'Billing'"), ("Sales", "'absent \"Sales\"'"), ("My Shop", "['absent', 'My Shop']")];
    for (schema, _) in paths {
        site.sql(&format!("create schema \"{schema}\""));
        site.ok(&format!("migrate --database '{}?schema={schema}'", site.url));
    }
    for (schema, path) in paths {
        configure(site, &site.url, &format!("'search_path' => {path}"));
        site.job("Greet", "run = ['true']").dispatch("Greet");
        assert_eq!(site.number(&format!("select count(*) from \"{schema}\".jobs")), 1);
    }
}

fn the_apps_url_keeps_its_security_options(site: &Site) {
    site.ok("migrate");
    configure(site, &format!("{}?ssl=true", site.url), "").run("migrate").exits(2).says(&["not trusted"]);
    configure(site, &site.url, "")
        .write(".env", "PGSSLMODE=verify-full")
        .run("migrate")
        .exits(2)
        .says(&["not trusted"]);
    site.write("ca.pem", std::fs::read(variable("ca")).unwrap());
    configure(site, &format!("{}?sslrootcert=ca.pem", site.url), "").ok("migrate");
}

fn redis_takes_phps_stream_options(site: &Site) {
    let (url, ca) = (variable("redis_tls"), variable("ca"));
    site.write("artisan", "")
        .write(".env", format!("QUEUE_CONNECTION=redis\nCACHE_STORE=file\nREDIS_PREFIX={}", site.name));
    site.write("composer.json", r#"{"require": {"laravel/framework": "^13.0"}}"#).write("database/database.sqlite", "");
    site.job("Greet", "run = ['true']").configure("");
    let dispatch = |keys: &str| {
        let redis = format!("'options' => ['prefix' => env('REDIS_PREFIX')], 'default' => ['url' => '{url}', {keys}]");
        site.write("config/database.php", format!("<?php return ['redis' => [{redis}]];")).run("dispatch Greet")
    };
    dispatch("").exits(2).says(&["not trusted"]);
    dispatch(&format!("'context' => ['stream' => ['cafile' => '{ca}']]")).exits(0);
    dispatch("'ssl' => ['verify_peer' => false]").exits(0);
    dispatch("'ssl' => ['verify_peer' => false, 'peer_fingerprint' => 'ab']").exits(2).says(&["is not supported"]);
}
