//! Mistakes get one clear message and change nothing.

use crate::site::Site;
use crate::support::recorded;
use std::os::unix::fs::PermissionsExt;

#[test]
fn a_wrong_command_line_names_its_cure() {
    let site = Site::tour_shop();
    site.refuses("dispatch ShipOrdr order=1", &["ShipOrdr", "ShipOrder"]);
    site.refuses("dispatch ShipOrder ordr=1", &["`ordr`", "`order`"]);
    site.refuses("dispatch ShipOrder", &["add `order=...`"]);
    site.refuses("dispatch ShipOrder 1", &["`order=1`"]);
    site.refuses("dispatch ShipOrder order=1 order=2", &["twice"]);
    site.refuses("dispatch SetTotal order=1 total=lots", &["`total`", "`lots` is not a whole number"]);
    site.refuses("dispatch ShipOrder order=99", &["no Order `99`"]);
    site.refuses("dispatch ShipOrder order=1x", &["no Order `1x`"]);
    site.refuses("dispatch ShipOrder order=1 --with order.itmes", &["`itmes`", "claimtag.toml"]);
    site.refuses("dispatch ShipOrder order=1 + ShipOrder order=99", &["no Order `99`"]);
}

#[test]
fn a_broken_file_is_named_with_its_line() {
    let site = Site::tour_shop();
    for (text, cause) in [
        ("run = 'true'\ntires = 3", "`tries`"),
        ("run = 'true'\ntries = 'many'", "many"),
        ("run = 'true'\ntimeout = '5 parsecs'", "parsecs"),
        ("run = 'true'\nqueue = \"open", "string"),
        ("run = 'true'\nsql = 'select 1'", "one handler"),
        ("run = 'true'\ntries =\u{a0}3", "no-break space"),
        ("[args]\nqueue = 'string'", "Laravel's own"),
        ("[args]\norder = { modle = 'Order' }", "`model`"),
    ] {
        site.job("Broken", text).refuses("dispatch Broken", &["jobs/Broken.toml:2", cause]);
    }
    site.configure("\ndatabse = 'x.sqlite'");
    site.refuses("dispatch ShipOrder order=1", &["claimtag.toml:2", "`database`"]);
}

#[test]
fn a_file_that_is_no_database_is_left_alone() {
    let site = Site::tour_shop();
    site.job("Plain", "run = 'true'").write("notes.txt", "These are notes, and long enough to be read. ".repeat(9));
    for line in ["dispatch Plain", "dispatch ShipOrder order=1", "queue:work --once", "queue:failed", "payload:inspect"]
    {
        site.refuses(&format!("{line} --database notes.txt"), &["notes.txt", "not a"]);
    }
}

#[test]
fn a_refused_command_creates_no_database() {
    let site = Site::new("sqlite");
    site.show("order = { model = 'Order' }");
    site.refuses("dispatch Show order=1", &["no database"]);
    site.refuses("queue:work --once", &["no database"]);
    assert!(!site.path(&site.url).exists());
}

#[test]
fn a_read_only_database_is_refused() {
    let site = Site::tour_shop();
    site.dispatch("ShipOrder order=1");
    // Permissions do not bind root, but a write version from the future makes SQLite read-only for anybody.
    let mut bytes = std::fs::read(site.path(&site.url)).unwrap();
    bytes[18] = 3;
    site.write(&site.url, bytes);
    std::fs::set_permissions(site.path(&site.url), PermissionsExt::from_mode(0o444)).unwrap();
    site.refuses("dispatch ShipOrder order=1", &["read-only"]);
    site.refuses("queue:work --once", &["read-only"]);
}

#[test]
fn a_jobs_table_that_is_not_a_queue_is_left_alone() {
    let site = Site::new("sqlite");
    site.job("Plain", "run = 'true'").sql("create table jobs (id integer primary key, title text, salary integer)");
    for line in ["dispatch Plain", "queue:work --once", "migrate"] {
        site.refuses(line, &["`jobs`", "table"]);
    }
}

#[test]
fn corrupt_payloads_fail_intact_and_the_worker_goes_on() {
    let site = Site::tour_shop();
    let sound = recorded("seed-ship-order");
    let corrupt = ["not json".into(), "[1]".into(), sound[..200].into(), sound.replace("i:1;", "i:x;")];
    for payload in corrupt.iter().chain([&recorded("seed-ship-order-changed")]) {
        site.insert(payload);
    }
    site.run("queue:work --stop-when-empty").exits(1).says(&["shipping order #2", "at byte"]);
    assert_eq!(site.column("select payload from failed_jobs order by id"), corrupt);
}

#[test]
fn a_class_in_a_payload_is_never_a_path() {
    let site = Site::tour_shop();
    site.write("Outside.toml", "run = 'touch ran'");
    let absolute = site.path("Outside").display().to_string();
    for job in ["../Outside", r"App\Jobs\..\Outside", r"..\Outside", &absolute] {
        site.insert(&serde_json::json!({"job": job, "data": {}}).to_string());
    }
    site.run("queue:work --stop-when-empty");
    site.refuses("dispatch ../Outside --sync", &["Outside"]);
    assert!(!site.path("ran").exists());
}

#[test]
fn sync_creates_the_database_that_its_statements_need() {
    let site = Site::new("sqlite");
    site.job("Make", "sql = 'create table things (id integer)'").ok("dispatch Make --sync").says(&["created"]);
    assert_eq!(site.number("select count(*) from things"), 0);
}

#[test]
fn sync_does_not_wait_for_a_database_that_hangs_up() {
    let (site, listener) = (Site::new("sqlite"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("postgres://shop@{}/shop", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    site.job("Make", "sql = 'select 1'").refuses(&format!("dispatch Make --sync --database {url}"), &["127.0.0.1"]);
}
