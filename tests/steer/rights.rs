//! The doctor and a user whose rights fall short.

use crate::site::{Site, on_stores};

on_stores!([postgres, mysql]: the_doctor_finds_missing_rights_and_its_cures_work);

fn the_doctor_finds_missing_rights_and_its_cures_work(site: &Site) {
    let (user, is_postgres) = (&site.name, site.kind == "postgres");
    let mut url = url::Url::parse(&site.url).unwrap();
    url.set_username(user).and(url.set_password(Some("secret"))).unwrap();
    if is_postgres {
        site.sql(&format!("create role {user} login password 'secret'"))
            .sql("revoke create on schema public from public");
    } else {
        site.sql(&format!("create user {user} identified by 'secret'"))
            .sql(&format!("grant select on {user}.* to {user}"));
    }
    let findings = || {
        let mut report = site.run(&format!("queue:doctor --json --database {url}")).json();
        let all = report["findings"].as_array_mut().unwrap().drain(..).filter(|it| it["check"] == "no-rights");
        all.map(|it| ["message", "cure"].map(|key| it[key].as_str().unwrap().to_owned())).collect::<Vec<_>>()
    };
    let [[message, _]] = &findings()[..] else { panic!("{:?}", findings()) };
    assert!(message.contains("may not create `jobs`, `claimtag_workers`"), "{message}");

    site.job("Job", "run = 'true'").ok("migrate");
    site.sql(&format!("grant select, insert on jobs to {user}"));
    let found = findings();
    assert!(found[0][0].contains("lacks update, delete on `jobs`"), "{found:?}");
    for [_, cure] in found {
        site.sql(cure.split_once('`').unwrap().1.strip_suffix('`').unwrap());
    }
    assert_eq!(findings().len(), 0);
    for line in ["dispatch Job", "queue:work --drain", "queue:doctor"] {
        site.ok(&format!("{line} --database {url}"));
    }
}
