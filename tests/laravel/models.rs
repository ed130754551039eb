//! `laravel:models`.

use crate::support::{App, on_stacks};
use serde_json::{Value, json};

on_stacks!([sqlite, postgres]: its_lines_make_the_apps_relations_redeem);

fn its_lines_make_the_apps_relations_redeem(app: &App) {
    app.sql("insert into comments (subject_type, subject_id) values ('order', 1)");
    app.job(
        "Show",
        "run = 'cat'\n[args]\norder = { model = 'Order', with = ['buyer', 'items', 'tags', 'comments.subject'] }",
    );
    app.run("dispatch Show order=1 --sync").says(&["buyer"]);
    app.ok("laravel:models").says(&["Order::keyboards can be loaded only in PHP"]);
    let written = app.read("claimtag.toml");
    assert!(!written.contains("items"), "convention finds it:\n{written}");

    let document: Value = serde_json::from_str(app.ok("dispatch Show order=1 --sync").output()[0]).unwrap();
    let found = ["buyer/name", "items/1/name", "tags/0/code", "tags/0/pivot/note", "comments/0/subject/total"]
        .map(|path| document.pointer(&format!("/args/order/{path}")));
    assert_eq!(json!(found), json!(["Customer 1", "Mouse", "gift", "wrap it", 100]));

    assert!(!app.ok("laravel:models").stderr.contains("is yours"));
    assert_eq!(app.read("claimtag.toml"), written);
    assert!(app.take_journal().is_empty(), "a method that is no relation was called");
}

#[test]
#[ignore = "needs PHP"]
fn it_keeps_what_is_written_already() {
    let app = App::new("sqlite");
    let own = "# ours\n[models.Order]\nalias = \"order\"\n";
    app.configure(own);
    let lines = app.ok("laravel:models --dry-run").stdout;
    assert_eq!(app.read("claimtag.toml"), own);
    app.ok("laravel:models");
    assert_eq!(app.read("claimtag.toml"), format!("{own}\n{lines}"));
    assert_eq!(app.ok("laravel:models --dry-run").stdout, "");
}
