//! The tour's seven steps, held against what Laravel wrote for the same story.

use crate::site::{Daemon, Site, fixture};
use crate::support::{command_of, recorded};
use serde_json::Value;

/// The queued payload is Laravel's, but for its uuid and time.
#[track_caller]
fn assert_queued(site: &Site, name: &str) {
    let (ours, theirs) = (site.column("select payload from jobs").remove(0), recorded(name));
    let field = |payload: &str, key: &str| serde_json::from_str::<Value>(payload).unwrap()[key].to_string();
    let swap = |payload: String, key| payload.replace(&field(&payload, key), &field(&theirs, key));
    assert_eq!(["uuid", "createdAt"].into_iter().fold(ours, swap), theirs);
}

fn discarding_shop(order: &str) -> Site {
    let site = Site::tour_shop();
    site.job("ShipOrder", &format!("run = 'cat; echo'\ndelete_when_missing_models = true\nargs.order = {order}"));
    site
}

#[test]
fn the_tour_plays_and_leaves_the_callers_database_alone() {
    let site = Site::new("sqlite");
    let mut tour = site.program("sh");
    tour.arg(fixture("shop/tour.sh")).env("CLAIMTAG_BIN", env!("CARGO_BIN_EXE_claimtag"));
    Daemon::start(tour.env("CLAIMTAG_DATABASE", site.path("mine.sqlite"))).finish().exits(0).says(&[
        "shipping order #1, total 100",
        "shipping order #2, total 999",
        "order #3, total 400",
        "Order 4 is gone",
        "discarded: Order 5 is gone",
        "packing order #6: Keyboard,Mouse",
        "packing order #6: no items loaded",
        "Order 7 is trashed",
    ]);
    assert!(!site.path("mine.sqlite").exists());
}

#[test]
fn a_job_carries_a_tag() {
    let site = Site::tour_shop();
    site.dispatch("ShipOrder order=1");
    assert_queued(&site, "seed-ship-order");
    let ran = site.ok("queue:work --once");
    assert_eq!((ran.statuses(), ran.output()), (vec!["RUNNING", "DONE"], vec!["shipping order #1, total 100"]));
    assert_eq!(site.number("select count(*) from jobs"), 0);
}

#[test]
fn a_tag_sees_the_present() {
    let site = Site::tour_shop();
    site.dispatch("ShipOrder order=2");
    assert_queued(&site, "seed-ship-order-changed");
    site.sql("update orders set total = 999").ok("queue:work --once").says(&["shipping order #2, total 999"]);
}

#[test]
fn a_snapshot_sees_the_past() {
    let site = Site::tour_shop();
    site.dispatch("RecordSale snapshot=3");
    assert_queued(&site, "seed-record-sale");
    site.sql("update orders set total = 999").ok("queue:work --once").says(&["order #3, total 400"]);
}

#[test]
fn a_missing_row_fails_the_job() {
    let site = Site::tour_shop();
    site.dispatch("ShipOrder order=4");
    assert_queued(&site, "seed-ship-order-missing");
    let ran = site.sql("delete from orders where id = 4").run("queue:work --once").exits(1);
    assert_eq!((ran.statuses(), ran.output()), (vec!["RUNNING", "FAIL"], vec![]));
    let laravels =
        r"Illuminate\Database\Eloquent\ModelNotFoundException: No query results for model [App\Models\Order].";
    assert!(site.errors()[0].starts_with(laravels), "{:?}", site.errors());
}

#[test]
fn a_missing_row_can_discard_the_job() {
    let site = discarding_shop("{ model = 'Order' }");
    site.dispatch("ShipOrder order=5");
    assert_queued(&site, "seed-delete-when-missing");
    let ran = site.sql("delete from orders where id = 5").ok("queue:work --once").says(&["discarded: Order 5 is gone"]);
    assert_eq!((ran.statuses(), ran.output(), site.errors()), (vec!["RUNNING", "DONE"], vec![], vec![]));
}

#[test]
fn a_relation_rides_as_a_name() {
    let site = discarding_shop("{ model = 'Order' }");
    site.dispatch("ShipOrder order=6 --with order.items");
    assert_queued(&site, "seed-with-items");
    assert_eq!(site.ok("queue:work --once -v").says(&["Keyboard", "Mouse"]).queries(), 2);
}

#[test]
fn without_relations_neither_writes_nor_reads_them() {
    let site = discarding_shop("{ model = 'Order', without_relations = true }");
    let payload = site.dispatch("ShipOrder order=6 --with order.items --dry-run");
    assert_eq!(command_of(&payload), command_of(&recorded("seed-without-relations")));
    assert_eq!(site.insert(&recorded("seed-with-items")).ok("queue:work --once -v").queries(), 1);
}

#[test]
fn a_trashed_row_ships_flagged() {
    let site = discarding_shop("{ model = 'Order' }");
    site.dispatch("ShipOrder order=7");
    site.ok("dispatch TrashOrder order=7 --sync");
    let document = site.ok("queue:work --once").says(&["Order 7 is trashed"]).document();
    assert_eq!(document["trashed"], serde_json::json!({"order": [7]}));
}
