//! The ways in which people name a database.

use crate::site::{Site, on_stores};

on_stores!([postgres]: a_schema_can_have_any_name, a_variable_can_hold_any_password);
on_stores!([mysql]: a_variable_can_hold_any_password);

fn files(site: &Site) -> Vec<String> {
    let entries = std::fs::read_dir(site.folder.path()).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name != "claimtag.toml" && !name.ends_with("-wal") && !name.ends_with("-shm")).collect()
}

#[test]
fn sqlite_addresses_of_other_programs_name_the_plain_file() {
    for address in [
        "file:my db.sqlite",
        "file:my%20db.sqlite?cache=shared&_busy_timeout=5000",
        "my db.sqlite?mode=rwc",
        "sqlite://my db.sqlite?mode=rwc",
        "sqlite3:my db.sqlite",
        "file://FOLDER/my%20db.sqlite",
        "file://localhostFOLDER/my%20db.sqlite",
    ] {
        let site = Site::new("sqlite");
        site.ok(&format!("migrate --database '{}'", address.replace("FOLDER", site.folder.path().to_str().unwrap())));
        assert_eq!(files(&site), ["my db.sqlite"], "{address}");
    }
}

#[test]
fn other_addresses_are_refused_unshown() {
    let site = Site::new("sqlite");
    for (address, cure) in [
        ("host=127.0.0.1 user=app password=hunter2", "postgres://USER"),
        ("pgsql:host=127.0.0.1;password=hunter2", "postgres://USER"),
        ("Server=127.0.0.1;Pwd=hunter2", "postgres://USER"),
        ("app:hunter2@tcp(127.0.0.1:1)/shop", "postgres://USER"),
        ("//app:hunter2@127.0.0.1:1/shop", "postgres://USER"),
        ("postgres:/app:hunter2@127.0.0.1:1/shop", "postgres://USER"),
        ("postgres://127.0.0.1:1/shop&password=hunter2", "after a `?`"),
        ("db.sqlite?key=hunter2", "the path alone"),
        ("file:db.sqlite?mode=ro", "the path alone"),
        ("file:hunter2?mode=memory", "outlasts a command"),
        ("file::memory:", "outlasts a command"),
    ] {
        let ran = site.run(&format!("migrate --database '{address}'")).exits(2).says(&[cure]);
        assert!(!ran.stderr.contains("hunter2") && files(&site).is_empty(), "{address}: {}", ran.stderr);
    }
}

#[test]
fn a_file_with_an_odd_name_reaches_handlers() {
    for address in ["./a=b:c@d.sqlite", "file:what%3F.sqlite"] {
        let site = Site::new("sqlite");
        site.job("Outer", &format!("run = ['{}', 'dispatch', 'Inner']", env!("CARGO_BIN_EXE_claimtag")));
        site.job("Inner", "run = ['echo', 'inner ran']").dispatch(&format!("Outer --database {address}"));
        site.ok(&format!("queue:work --drain --database {address}")).says(&["inner ran"]);
    }
}

fn a_schema_can_have_any_name(site: &Site) {
    for (schema, option) in [
        ("Billing", "schema=Billing"),
        ("a,b", "schema=%22a,b%22,public"),
        ("say \"hi\"", "search_path=%22say%20%22%22hi%22%22%22"),
        ("My Shop", "options=-c%20search_path=%22My%20Shop%22"),
        ("#1 shop", "options=-csearch_path=%22%231%5C%20shop%22"),
    ] {
        let quoted = site.db().dialect().quote(schema);
        site.sql(&format!("create schema {quoted}")).ok(&format!("migrate --database '{}?{option}'", site.url));
        assert_eq!(site.column(&format!("select count(*) from {quoted}.jobs")), ["0"]);
    }
}

fn a_variable_can_hold_any_password(site: &Site) {
    let (name, password) = (&site.name, "a&b#c?d");
    match site.kind {
        "postgres" => site.sql(&format!("create role {name} superuser login password '{password}'")),
        _ => site
            .sql(&format!("create user {name} identified by '{password}'"))
            .sql(&format!("grant all on {name}.* to {name}")),
    };
    site.configure(&format!("database = '{}?user={name}&password=${{SECRET}}'", site.url));
    site.write(".env", format!("SECRET='{password}'")).ok("migrate");
}
