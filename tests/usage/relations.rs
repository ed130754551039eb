//! Relations, shapes and keys, on each kind of database.

use crate::site::{Site, on_stores};
use crate::support::pluck;
use serde_json::{Value, json};

on_stores!([sqlite, postgres, mysql]:
    all_seven_kinds_cost_one_query_per_level,
    a_shape_applies_to_each_parent,
    keys_keep_their_type,
    uuid_keys_join_and_a_malformed_one_is_missing,
    relations_are_configured_where_names_do_not_tell,
    a_collection_keeps_its_order_and_duplicates,
    a_hundred_thousand_ids_are_one_query,
    a_worker_notices_a_schema_change,
);

fn blog(site: &Site) -> &Site {
    let tables = [
        (
            "users",
            "id integer primary key, name text, email text, secret text",
            "(1, 'a', 'a@', 's'), (2, 'b', 'b@', 's')",
        ),
        ("profiles", "id integer primary key, user_id integer", "(5, 2)"),
        (
            "posts",
            "id integer primary key, user_id integer, title text, deleted_at text",
            "(1, 1, 'one', null), (2, 1, 'gone', 'yes'), (3, 2, 'three', null), (4, 1, 'four', null)",
        ),
        ("tags", "id integer primary key, name text", "(1, 'news'), (2, 'sale')"),
        ("post_tag", "post_id integer, tag_id integer, note text", "(1, 2, 'pinned'), (3, 1, null), (3, 2, null)"),
        ("comments", "id integer primary key, subject_type text, subject_id integer", "(1, 'post', 1), (2, 'user', 1)"),
        ("images", "id integer primary key, owner_type text, owner_id integer", "(8, 'post', 3), (9, 'user', 1)"),
        ("coupons", "code varchar(40) primary key, percent integer", "('007', 7), ('7', 70), ('01kwq32yhg5v8m', 1)"),
    ];
    for (table, columns, rows) in tables {
        let columns = if site.kind == "sqlite" {
            &columns.replace("integer primary key", "integer primary key autoincrement")
        } else {
            columns
        };
        site.sql(&format!("create table {table} ({columns})")).sql(&format!("insert into {table} values {rows}"));
    }
    site
}

/// The arguments that the handler gets, and how many queries they cost.
#[track_caller]
fn redeem(site: &Site, declared: &str, words: &str) -> (Value, usize) {
    site.show(declared).dispatch(&format!("Show {words}"));
    let ran = site.ok("queue:work --once -v");
    (ran.document()["args"].take(), ran.queries())
}

fn all_seven_kinds_cost_one_query_per_level(site: &Site) {
    let with = "['profile', 'posts.user', 'posts.tags', 'posts.comments', 'posts.image']";
    let (args, queries) = redeem(blog(site), &format!("users = {{ models = 'User', with = {with} }}"), "users=1,2");
    assert_eq!(queries, 7);
    assert_eq!(pluck(&args["users"], "profile"), json!([null, {"id": 5, "user_id": 2}]));
    let (first, second) = (&args["users"][0]["posts"], &args["users"][1]["posts"]);
    assert_eq!(pluck(first, "title"), json!(["one", "four"]));
    assert_eq!(second[0]["user"]["name"], "b");
    assert_eq!(
        first[0]["tags"],
        json!([{"id": 2, "name": "sale", "pivot": {"post_id": 1, "tag_id": 2, "note": "pinned"}}])
    );
    assert_eq!((pluck(&first[0]["comments"], "id"), &first[1]["comments"]), (json!([1]), &json!([])));
    assert_eq!((&first[0]["image"], &second[0]["image"]["id"]), (&json!(null), &json!(8)));

    let (args, queries) = redeem(site, "comments = { models = 'Comment', with = ['subject'] }", "comments=1,2");
    let subjects = pluck(&args["comments"], "subject");
    assert_eq!((&subjects[0]["title"], &subjects[1]["name"], queries), (&json!("one"), &json!("a"), 3));
}

fn a_shape_applies_to_each_parent(site: &Site) {
    let rows: Vec<_> = (1..=20).map(|id| format!("({id}, {})", id % 2 + 1)).collect();
    blog(site).sql("create table activities (id integer primary key, user_id integer)");
    site.sql(&format!("insert into activities values {}", rows.join(", ")));
    let declared = "[args.users]\nmodels = 'User'\ncolumns = ['id', 'name', 'email']
        with.posts = { columns = ['title'], where = \"title <> 'four'\" }
        with.activities = { columns = ['id'], order_by = 'id desc', limit = 5 }";
    let (args, queries) = redeem(site, declared, "users=1,2");
    let latest = [20, 18, 16, 14, 12].map(|id| json!({"id": id}));
    let first = json!({"id": 1, "name": "a", "email": "a@", "posts": [{"title": "one"}], "activities": latest});
    assert_eq!((&args["users"][0], queries), (&first, 3));
    assert_eq!(pluck(&args["users"][1]["activities"], "id"), json!([19, 17, 15, 13, 11]));
}

fn keys_keep_their_type(site: &Site) {
    let declared = "one.model = 'Coupon'\nmany.models = 'Coupon'\npivot.model = 'PostTag'";
    blog(site).set("[models.PostTag]\nkey = ['post_id', 'tag_id']");
    let (args, _) = redeem(site, declared, "one=007 many=7,01kwq32yhg5v8m,007 pivot=post_id:1:tag_id:2");
    assert_eq!((&args["one"]["percent"], pluck(&args["many"], "percent")), (&json!(7), json!([70, 1, 7])));
    assert_eq!(args["pivot"]["note"], "pinned");
    site.show("user.model = 'User'").refuses("dispatch Show user=1x", &["no User `1x`"]);
}

fn a_collection_keeps_its_order_and_duplicates(site: &Site) {
    let (args, queries) =
        redeem(site.with_orders(), "some.models = 'Order'\nnone.models = 'Order'", "some=3,1,3 none=");
    assert_eq!((pluck(&args["some"], "id"), &args["none"], queries), (json!([3, 1, 3]), &json!([]), 1));
}

fn a_hundred_thousand_ids_are_one_query(site: &Site) {
    let ids: Vec<_> = (1..=100_000).rev().collect();
    site.sql("create table things (id integer primary key)").set("models.Thing.identity = false");
    for chunk in ids.chunks(20_000) {
        let rows: Vec<_> = chunk.iter().map(|id| format!("({id})")).collect();
        site.sql(&format!("insert into things values {}", rows.join(",")));
    }
    site.write("ids.jsonl", json!({"things": ids}).to_string());
    let (args, queries) = redeem(site, "things.models = 'Thing'", "--from ids.jsonl");
    assert!(pluck(&args["things"], "id") == json!(ids));
    assert_eq!(queries, 1);
}

fn a_worker_notices_a_schema_change(site: &Site) {
    site.with_orders().show("order = { model = 'Order' }").dispatch("Show order=1");
    let worker = site.start("queue:work --sleep 0.05");
    worker.prints("DONE", 1);
    site.sql("alter table orders add column colour varchar(9) default 'teal'");
    site.sql("create table order_notes (id integer primary key, order_id integer)");
    site.sql("insert into order_notes values (77, 1)").dispatch("Show order=1 --with order.notes");
    worker.prints("DONE", 2);
    worker.stop().says(&[r#""colour":"teal""#, r#""notes":[{"id":77"#]);
}

fn uuid_keys_join_and_a_malformed_one_is_missing(site: &Site) {
    const ID: &str = "019f2e31-7a30-7c11-8a52-3d6f0b9e4c01";
    let uuid = if site.kind == "postgres" { "uuid" } else { "char(36)" };
    site.sql(&format!("create table invoices (id {uuid} primary key)"));
    site.sql(&format!("create table payments (id integer primary key, invoice_id {uuid})"));
    site.sql(&format!("insert into invoices values ('{ID}')")).sql(&format!("insert into payments values (4, '{ID}')"));
    let (args, _) = redeem(site, "it = { model = 'Invoice', with = ['payments.invoice'] }", &format!("it={ID}"));
    assert_eq!(args["it"]["payments"][0]["invoice"]["id"], ID);
    site.refuses("dispatch Show it=0", &["no Invoice `0`"]);
}

fn relations_are_configured_where_names_do_not_tell(site: &Site) {
    blog(site).set(
        "[models.Article]\ntable = 'posts'\nalias = 'post'
        relations.author = { belongs_to = 'User', foreign_key = 'user_id' }
        relations.labels = { belongs_to_many = 'Tag', pivot_table = 'post_tag', foreign_key = 'post_id' }
        relations.cover = { morph_one = 'Image', name = 'owner' }",
    );
    let with = "{ author = {}, cover = {}, labels = { columns = ['name'], order_by = 'name desc', limit = 1 } }";
    let (args, _) = redeem(site, &format!("it = {{ model = 'Article', with = {with} }}"), "it=3");
    assert_eq!((&args["it"]["author"]["name"], &args["it"]["cover"]["id"]), (&json!("b"), &json!(8)));
    assert_eq!(pluck(&args["it"]["labels"], "name"), json!(["sale"]));
}
