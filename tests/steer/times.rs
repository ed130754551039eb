//! People see local time, and JSON has RFC 3339.

use crate::site::{Daemon, Site, on_stores};

on_stores!(times_are_local_and_json_has_their_offset);

fn times_are_local_and_json_has_their_offset(site: &Site) {
    let in_india = |line: &str| Daemon::start(site.command(line).env("TZ", "IST-5:30")).finish().exits(0);
    let uuid = site.job("Job", "run = 'false'").dispatch("Job");
    site.run("queue:work --drain").exits(1);
    site.dispatch("Job --batch b");
    site.sql("update failed_jobs set failed_at = '2026-07-04 15:50:05'");
    for line in ["queue:failed", "queue:failed --group", &format!("queue:failed {uuid}")] {
        in_india(line).says(&["2026-07-04 21:20:05"]);
        in_india(&format!("{line} --json")).says(&[r#""failed_at":"2026-07-04T21:20:05+05:30""#]);
    }
    for (line, key) in [
        ("queue:list", "available_at"),
        ("queue:list", "created_at"),
        ("batch:list", "created_at"),
        ("queue:history", "ended_at"),
    ] {
        let time = in_india(&format!("{line} --json")).json()[0][key].take();
        let local =
            time.as_str().and_then(|time| time.strip_suffix("+05:30")).unwrap_or_else(|| panic!("{line}: {time}"));
        in_india(line).says(&[&local.replace('T', " ")]);
    }
}
