//! What `make:job` writes runs as it is.

use crate::site::Site;
use crate::support::{command_of, recorded};

fn runs_as_generated(language: &str) {
    for (name, flag) in [("Once", ""), ("Billing/Stays", "--serve")] {
        let site = Site::tour_shop();
        let arguments = "--model order:Order --snapshot sale:Order --arg note:string";
        site.ok(&format!("make:job {name} {arguments} --lang {language} {flag}"));
        for note in ["first", "second"] {
            site.dispatch(&format!("{name} order=1 sale=2 note={note}"));
        }
        let ran = site.ok("queue:work --stop-when-empty").says(&["running", "first", "second"]);
        assert_eq!(ran.statuses(), ["RUNNING", "DONE", "RUNNING", "DONE"]);
    }
}

#[test]
fn in_sh() {
    runs_as_generated("sh");
}

#[test]
#[ignore = "needs python3"]
fn in_python() {
    runs_as_generated("python");
}

#[test]
#[ignore = "needs node"]
fn in_node() {
    runs_as_generated("node");
}

#[test]
#[ignore = "needs php"]
fn in_php() {
    runs_as_generated("php");
}

#[test]
fn an_empty_folder_becomes_a_project() {
    let site = Site::new("sqlite");
    std::fs::remove_file(site.path("claimtag.toml")).unwrap();
    site.ok("make:job Hello").says(&["claimtag.toml"]);
    site.ok("dispatch Hello").says(&["created", "database.sqlite"]);
    site.ok("queue:work --once").says(&[r"running App\Jobs\Hello"]);
}

#[test]
fn a_mistake_writes_nothing() {
    let site = Site::tour_shop();
    site.refuses("make:job ShipOrder", &["--force"]);
    site.refuses("make:job ../Escape", &["cannot name a job"]);
    site.refuses("make:job New --arg note:strng", &["string"]);
    site.refuses("make:job New --arg queue:string", &["Laravel's own"]);
}

#[test]
fn a_job_made_from_a_payload_dispatches_the_same_command() {
    for (case, words) in [("seed-with-items", "order=6"), ("seed-private-model", "user=1")] {
        let site = Site::shop();
        site.pipe("make:job --from -", recorded(case)).exits(0).says(&["middleware", "casts", "failed()", "default"]);
        let name = site.ok("completions jobs").stdout;
        assert_eq!(command_of(&site.dispatch(&format!("{name} {words} --dry-run"))), command_of(&recorded(case)));
    }
}

#[test]
fn a_job_made_from_any_recorded_payload_runs_it() {
    for entry in std::fs::read_dir(crate::site::fixture("laravel/payloads")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let Some(case) = file.strip_suffix(".expected.json") else { continue };
        let site = Site::shop();
        site.set("[models.Order]\nrelations.buyer = { belongs_to = 'Customer', foreign_key = 'customer_id' }");
        site.write(".env", format!("APP_KEY={}", crate::encryption::KEY)).insert(&recorded(case));
        site.ok("make:job --from 1");
        let ran = site.run("queue:work --once --queue=default");
        let causes = ["running", "is gone", "too many times"];
        assert!(causes.iter().any(|cause| ran.stdout.contains(cause)), "{case}: {ran:?}");
    }
}
