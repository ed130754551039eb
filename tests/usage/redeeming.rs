//! What becomes of a job whose rows have changed, and payloads that other programs write.

use crate::site::Site;
use crate::support::{pluck, recorded};
use serde_json::json;

/// A shop in which `change` happened after the dispatch.
fn changed(declared: &str, ids: &str, change: &str) -> Site {
    let site = Site::tour_shop();
    site.job("Show", &format!("run = 'cat; echo'\ntries = 2\nargs.it = {{ {declared} }}"));
    site.dispatch(&format!("Show it={ids}"));
    site.sql(change);
    site
}

const DELETE: &str = "delete from orders where id = 2";
const TRASH: &str = "update orders set deleted_at = 'now' where id = 2";

#[test]
fn a_missing_row_fails_at_once_whatever_tries_remain() {
    for (declared, change) in [
        ("model = 'Order'", DELETE),
        ("models = 'Order', missing = 'fail'", DELETE),
        ("model = 'Order', trashed = 'missing'", TRASH),
    ] {
        let site = changed(declared, "2", change);
        site.run("queue:work --once").exits(1).says(&["ModelNotFoundException", "Order 2"]);
        assert_eq!(site.number("select count(*) from jobs"), 0);
    }
}

#[test]
fn a_missing_row_can_be_discarded_null_or_skipped() {
    changed("model = 'Order', missing = 'discard'", "2", DELETE).ok("queue:work --once").says(&["discarded"]);
    let document = changed("model = 'Order', missing = 'null'", "2", DELETE).work_show();
    assert_eq!((&document["args"], &document["missing"]), (&json!({"it": null}), &json!({"it": [2]})));
    let document = changed("models = 'Order'", "3,2,1", DELETE).work_show();
    assert_eq!((pluck(&document["args"]["it"], "id"), &document["missing"]), (json!([3, 1]), &json!({"it": [2]})));
}

#[test]
fn a_retry_reads_the_rows_again() {
    let site = changed("model = 'Order', missing = 'retry'", "2", DELETE);
    assert_eq!(site.ok("queue:work --once").statuses(), ["RUNNING", "FAIL"]);
    let document = site.sql("insert into orders (id, customer, total) values (2, 'back', 1)").work_show();
    assert_eq!((&document["args"]["it"]["customer"], &document["attempt"]), (&json!("back"), &json!(2)));
}

#[test]
fn unchanged_watches_only_its_columns() {
    let declared = "model = 'Order', columns = ['id'], unchanged = ['total']";
    assert_eq!(changed(declared, "2", "update orders set status = 'paid'").work_show()["args"]["it"], json!({"id": 2}));
    changed(declared, "2", "update orders set total = 1").run("queue:work --once").exits(1).says(&["`total`"]);
}

#[test]
fn no_transaction_stays_open_while_a_handler_runs() {
    let site = Site::tour_shop();
    // Without WAL, even a reader's open transaction would block the handler's write.
    site.sqlite().execute_batch("pragma journal_mode = delete").unwrap();
    site.job("Outer", "run = 'claimtag dispatch SetTotal order=1 total=5 --sync'\nargs.order.model = 'Order'");
    site.shell("claimtag dispatch Outer order=6 --with order.items && claimtag queue:work --once").exits(0);
    assert_eq!(site.number("select total from orders where id = 1"), 5);
}

#[test]
fn a_tag_is_redeemed_in_its_own_database_or_not_at_all() {
    let (site, archive) = (Site::tour_shop(), Site::new("sqlite"));
    archive.with_orders().sql("update orders set total = 77");
    let uuid = site.dispatch("ShipOrder order=1");
    site.sql(r#"update jobs set payload = replace(payload, 'sqlite', 'stored')"#);
    site.run("queue:work --once").exits(1).says(&["[databases]", "stored"]);
    site.set(&format!("[databases]\nstored = '{}'", archive.path(&archive.url).display()));
    site.ok(&format!("queue:retry {uuid}"));
    site.ok("queue:work --once").says(&["total 77"]);
    site.set("[models.Order]\ndatabase = 'stored'").ok("dispatch ShipOrder order=2 --sync").says(&["total 77"]);
}

#[test]
fn a_morph_alias_names_its_model() {
    let site = Site::tour_shop();
    site.set("[models.Order]\nalias = 'sales'")
        .insert(&recorded("morph-map").replace(r#"order\";s:2"#, r#"sales\";s:2"#));
    site.ok("queue:work --once").says(&["shipping order #1, total 100"]);
}

#[test]
fn what_convention_cannot_tell_is_never_guessed() {
    let site = Site::tour_shop();
    site.sql("create table swaps (id integer primary key, given references orders (id), taken references orders (id))");
    site.refuses("dispatch ShipOrder order=1 --with order.swaps", &["ambiguous", "[models.Order]", "given", "taken"]);
    site.show("it.model = 'Parcel'").refuses("dispatch Show it=1", &["`parcels`", "[models.Parcel]"]);
}

#[test]
fn plain_json_is_read_through_the_job_file() {
    let site = Site::tour_shop();
    site.insert(r#"{"uuid":"mine","job":"ShipOrder","data":{"order":6}}"#);
    site.insert(r#"{"job":"ShipOrder","data":{"order":"1"}}"#);
    site.insert(r#"{"job":"ShipOrder","data":{"order":99}}"#);
    site.insert(r#"{"job":"ShipOrder","data":{}}"#);
    site.insert(r#"{"job":"SetTotal","data":{"order":1,"total":"lots"}}"#);
    site.run("queue:work --stop-when-empty").exits(1).says(&["#6, total 540", "#1, total 100"]);
    let errors = site.errors().join("\n");
    assert!(["Order 99", "lacks the argument `order`", "`lots`"].iter().all(|it| errors.contains(it)), "{errors}");
    assert_eq!(site.number("select count(distinct uuid) from failed_jobs"), 3);
}
