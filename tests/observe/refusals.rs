//! Each request that the dashboard turns away.

use crate::support::*;

const FROM_PAGE: &str = "X-Claimtag: 1";

/// Runs `check` with every action, and then makes sure that none took effect.
fn changes_nothing(flags: &str, check: impl Fn(&Dashboard, &str)) {
    let site = Site::new("sqlite");
    let uuid = site.with_job_files().dispatch("Charge order=1");
    site.run("queue:work --once").exits(1);
    site.ok("queue:pause held");
    let dashboard = site.dashboard(flags);
    for action in
        [&format!("retry?uuid={uuid}"), &format!("forget?uuid={uuid}"), "pause?queue=default", "resume?queue=held"]
    {
        check(&dashboard, &format!("do/{action}"));
    }
    let queues = site.list("queue:monitor default,held");
    assert!(queues[0]["failed"] == 1 && queues[0]["paused"] == false && queues[1]["paused"] == true);
}

#[test]
fn a_missing_or_wrong_token() {
    changes_nothing("", |dashboard, action| {
        let headers = [&format!("Host: {}", dashboard.host), FROM_PAGE];
        for start in ["/".into(), "//".into(), format!("/{}/", "0".repeat(32)), format!("/{}/", &dashboard.token[1..])]
        {
            for (method, path) in [("GET", ""), ("GET", "app.js"), ("GET", "api/failed"), ("POST", action)] {
                dashboard.send(method, &format!("{start}{path}"), &headers).refuses(403, "the token is missing");
            }
        }
    });
}

#[test]
fn a_foreign_host() {
    changes_nothing("", |dashboard, action| {
        let page = format!("/{}/", dashboard.token);
        for host in
            ["Host: other.test", "Host: localhost.other.test:80", "Host: 127.0.0.1:80.other.test", "Accept: */*"]
        {
            dashboard.send("GET", &page, &[host]).refuses(403, "host name");
            dashboard.send("POST", &format!("{page}{action}"), &[host, FROM_PAGE]).refuses(403, "host name");
        }
        assert_eq!(dashboard.send("GET", &page, &["Host: localhost:9000"]).status, 200, "as through a tunnel");
    });
}

#[test]
fn a_post_from_another_site() {
    changes_nothing("", |dashboard, action| {
        dashboard.ask("POST", action, &[]).refuses(403, "another site");
        for header in
            ["Origin: http://other.test", "Origin: null", "Origin: http://127.0.0.1:1", "Sec-Fetch-Site: same-site"]
        {
            dashboard.ask("POST", action, &[FROM_PAGE, header]).refuses(403, "another site");
        }
    });
}

#[test]
fn a_change_by_any_method_but_post() {
    changes_nothing("", |dashboard, action| {
        for method in ["GET", "PUT", "OPTIONS"] {
            dashboard.ask(method, action, &[FROM_PAGE]).refuses(405, "use POST");
        }
    });
}

#[test]
fn any_change_when_read_only() {
    changes_nothing("--read-only", |dashboard, action| {
        dashboard.ask("POST", action, &[FROM_PAGE]).refuses(403, "read-only");
        assert_eq!(dashboard.items("failed").len(), 1);
    });
}

#[test]
fn a_request_that_makes_no_sense() {
    changes_nothing("", |dashboard, action| {
        dashboard.ask("POST", action.split('?').next().unwrap(), &[FROM_PAGE]).refuses(400, "`");
        dashboard.ask("GET", "api/jobs?limit=many", &[]).refuses(400, "give a whole number");
        dashboard.ask("GET", "api/jobs?connection=other", &[]).refuses(400, "no connection");
        dashboard.ask("GET", "claimtag.toml", &[]).refuses(404, "no such page");
        dashboard.ask("POST", "api/jobs", &[FROM_PAGE]).refuses(405, "use GET");
    });
}

#[test]
fn each_start_has_its_own_token_and_port_on_loopback() {
    let site = Site::new("sqlite");
    site.run("queue:dashboard").exits(2).says(&["there is no database"]);
    let [first, second] = [(); 2].map(|()| site.push("default", 1, 0).dashboard(""));
    assert!(first.token.len() == 32 && first.token != second.token);
    let port = first.host.strip_prefix("127.0.0.1:").unwrap();
    site.run(&format!("queue:dashboard --port {port}")).exits(2).says(&["choose another --port"]);
    assert!(first.ask("GET", "", &[]).head.contains("Content-Security-Policy: default-src 'none'; script-src 'self';"));
}
