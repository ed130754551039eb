//! Each recorded tag redeems to the rows that Laravel restored, in as many queries.

use crate::site::{Site, fixture};
use crate::support::{KEY, cases};
use serde_json::Value;

/// What Laravel restored, as a handler would see it.
fn as_rows(restored: &Value) -> Value {
    if let Some(models) = restored["models"].as_array() {
        return models.iter().map(as_rows).collect();
    }
    let mut row = restored["row"].clone();
    for (name, related) in restored["relations"].as_object().into_iter().flatten() {
        row[name] = as_rows(related);
    }
    row
}

#[test]
fn every_tag_redeems_to_what_laravel_restored() {
    let site = Site::shop();
    site.set("[models.Order]\nrelations.buyer = { belongs_to = 'Customer', foreign_key = 'customer_id' }");
    site.write(".env", format!("APP_KEY={KEY}"));
    for case in cases() {
        let file = fixture(&format!("laravel/payloads/{}.json", case.name));
        let report = site.ok(&format!("payload:inspect --redeem --json '{}'", file.display())).json();
        let (ours, theirs) = (report["tags"].as_array().unwrap(), case.expected["tags"].as_array().unwrap());
        assert_eq!(ours.len(), theirs.len(), "{}", case.name);
        for expected in theirs {
            let place = format!("{} at {}: {}", case.name, expected["path"], report["warnings"]);
            let tag = ours.iter().find(|tag| tag["path"] == expected["path"]).expect(&place);
            assert_eq!(tag["value"], as_rows(&expected["restored"]), "{place}");
            assert_eq!(tag["state"] == "missing", !expected["error"].is_null(), "{place}");
            let queries = |tag: &Value| tag["queries"].as_array().unwrap().len();
            assert!(queries(tag) <= queries(expected), "{place}: {}", tag["queries"]);
        }
    }
}
