//! `payload:inspect`.

use crate::site::{Ran, Site};
use crate::support::{command_of, recorded};

fn inspect(case: &str) -> Ran {
    Site::shop().pipe("payload:inspect -", recorded(case)).exits(0)
}

#[test]
fn a_job_is_found_by_uuid_id_or_file_and_after_it_failed() {
    let site = Site::tour_shop();
    let uuid = site.dispatch("ShipOrder order=4");
    let payload = site.column("select payload from jobs").remove(0);
    site.write("saved.json", format!("\u{feff}{payload}\r\n"));
    for source in ["", "1", &uuid, "saved.json"] {
        assert_eq!(site.ok(&format!("payload:inspect --raw {source}")).stdout, payload);
    }
    site.sql("delete from orders where id = 4").run("queue:work --once").exits(1);
    site.ok(&format!("payload:inspect {uuid}")).says(&["Order 4 is missing"]);
    site.refuses("payload:inspect", &["the queue is empty"]);
    site.write("notes.txt", "hello").refuses("payload:inspect notes.txt", &["neither a JSON envelope", "byte 0"]);
    site.refuses("payload:inspect 99", &["`99`"]);
}

#[test]
fn a_bare_command_needs_no_database() {
    let (site, command) = (Site::new("sqlite"), command_of(&recorded("seed-with-items")));
    let report = site.pipe("payload:inspect - --json", command.as_str().unwrap()).exits(0).json();
    assert_eq!((&report["job"], &report["tags"][0]["state"]), (&r"App\Jobs\ShipOrder".into(), &"unknown".into()));
    assert!(!site.path(&site.url).exists());
}

#[test]
fn a_wrapper_goes_by_the_class_inside() {
    for case in ["mailable", "notification", "listener", "broadcast"] {
        let command = command_of(&recorded(case));
        let bare = Site::shop().pipe("payload:inspect -", command.as_str().unwrap());
        for ran in [inspect(case), bare] {
            assert!(ran.stdout.starts_with(r"App\"), "{ran:?}");
        }
    }
}

#[test]
fn the_tree_shows_routes_chains_batches_and_context() {
    inspect("route-queue-connection-delay").says(&["─ queue ", "─ delay "]);
    inspect("chain").says(&["─ chain"]);
    inspect("batch-member").says(&["─ batch"]);
    inspect("context").says(&["trace_id \"abc-123\"", r"App\Models\User 1: found, 1 query"]);
}

#[test]
fn what_bites_in_production_is_a_warning() {
    for case in ["by-value-in-dto", "by-value-in-array", "by-value-no-trait"] {
        inspect(case).says(&["warning:", "by value: the job will see the row as it was"]);
    }
    inspect("seed-soft-deleted").says(&["Order 7 is trashed"]);
    inspect("collection-row-missing").says(&["partial", "Order 4 is missing"]);
    assert!(!inspect("seed-ship-order").stdout.contains("warning"));

    let site = Site::tour_shop();
    site.sql("with n(i) as (select 1 union select i + 1 from n where i < 600) insert into order_items select null, 1, i from n");
    site.dispatch("ShipOrder order=1 --with order.items");
    site.ok("payload:inspect").says(&["heavy relation tree", "600 related rows"]);
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let payload = r#"{"uuid":"\u001b[2J","job":"A\u001b[2J","data":{"\u0007\r":"\u001b]0;x\u009b\u007f"}}"#;
    let ran = Site::new("sqlite").pipe("payload:inspect -", payload).exits(0);
    assert!(!ran.stdout.contains(|letter: char| letter.is_control() && letter != '\n'), "{ran:?}");
}
