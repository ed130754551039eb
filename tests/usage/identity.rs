//! A tag redeems the row that it was made for, or none.

use crate::site::{Site, on_stores};
use crate::support::{command_of, pluck, recorded};
use serde_json::{Value, json};

on_stores!(a_later_row_with_the_same_id_counts_as_missing);

fn people(site: &Site) -> &Site {
    site.sql("create table people (id integer primary key, name varchar(9), created_at varchar(30))")
        .sql("insert into people values (1, 'Alice', '2026-01-01'), (2, 'Bob', '2026-01-02')")
        .job("Greet", "run = 'echo $ARG_PERSON_NAME'\nargs.person.model = 'Person'")
}

fn replace_bob(site: &Site) -> &Site {
    site.sql("delete from people where id = 2").sql("insert into people values (2, 'Carol', '2026-01-03')")
}

fn a_later_row_with_the_same_id_counts_as_missing(site: &Site) {
    people(site).write(".env", format!("APP_KEY={}", crate::encryption::KEY)).write("in.csv", "person\n1\n2\n");
    site.job("Secret", "run = 'echo $ARG_PERSON_NAME'\nencrypted = true\nargs.person.model = 'Person'");
    site.job("Narrow", "run = 'echo $ARG_PERSON_NAME'\nargs.person = { model = 'Person', columns = ['name'] }");
    site.job("Rename", "sql = \"update people set name = 'x' where id = :person_id\"\nargs.person.model = 'Person'");
    for words in [
        "Greet person=2",
        "Secret person=2",
        "Narrow person=2",
        "Rename person=2",
        "Greet --each person",
        "Greet --from in.csv",
        "Greet person=1 + Greet person=1 + Greet person=2",
        "Narrow --each person --where 'id = 1' --batch b --then 'Greet person=2'",
    ] {
        site.dispatch(words);
    }
    replace_bob(site).sql("update people set name = 'Alicia' where id = 1");
    assert_eq!(site.run("queue:work --drain").exits(1).output(), ["Alicia"; 5]);
    let errors = site.errors();
    assert!(errors.len() == 8 && errors.iter().all(|error| error.contains("Person 2 is gone")), "{errors:?}");

    site.ok("queue:retry all");
    assert!(site.run("queue:work --drain").exits(1).output().is_empty());
    assert_eq!(site.column("select name from people where id = 2"), ["Carol"]);
}

#[test]
fn a_collection_skips_a_later_row() {
    let site = Site::new("sqlite");
    people(&site).show("all.models = 'Person'").dispatch("Show all=2,1");
    let document = replace_bob(&site).work_show();
    assert_eq!(
        (pluck(&document["args"]["all"], "name"), &document["missing"]),
        (json!(["Alice"]), &json!({"all": [2]}))
    );
}

#[test]
fn the_inspector_and_the_doctor_know_a_later_row() {
    let site = Site::new("sqlite");
    people(&site).dispatch("Greet person=2 + Greet person=2");
    assert!(!site.run("queue:doctor").stdout.contains("later one"));
    let report = replace_bob(&site).ok("payload:inspect --json").json();
    assert_eq!(pluck(&report["tags"], "state"), json!(["missing", "missing"]));
    site.insert(r#"{"job":"Greet","data":{"person":1}}"#);
    site.run("queue:doctor").exits(1).says(&["--model Person:2", "1 tag of Person cannot tell its row"]);
}

#[test]
fn a_job_for_a_later_row_is_no_duplicate() {
    let site = Site::new("sqlite");
    people(&site).job("Once", "run = 'echo $ARG_PERSON_NAME'\nunique = true\nargs.person.model = 'Person'");
    site.dispatch("Once person=2");
    site.ok("dispatch Once person=2").says(&["already queued"]);
    replace_bob(&site).dispatch("Once person=2");
    assert_eq!(site.run("queue:work --drain").exits(1).output(), ["Carol"]);
}

#[test]
fn a_table_that_reuses_ids_needs_a_witness_or_a_promise() {
    let site = Site::new("sqlite");
    site.sql("create table notes (id integer primary key /* no autoincrement */, slug text, body text)");
    site.sql("insert into notes values (1, 'a', 'first'), (2, null, 'second')").ok("migrate");
    let lines = ["[models.Note]", "identity = [", "identity = false"];
    site.ok("make:job Read --model note:Note").says(&lines);
    for words in ["note=1", "--each note", "note=1 --sync"] {
        site.refuses(&format!("dispatch Read {words}"), &lines);
    }
    site.run("queue:doctor --json").exits(1).says(&["reused-ids", "identity = false"]);
    site.show("note.snapshot = 'Note'").ok("dispatch Show note=1 --sync");

    let configure =
        |identity: &str| site.configure(&format!("database = 'queue.sqlite'\nmodels.Note.identity = {identity}"));
    for (identity, says) in [("true", "never change"), ("[]", "never change"), ("['slg']", "`slug`")] {
        configure(identity);
        site.refuses("dispatch Read note=1", &[says]);
    }
    configure("['slug']");
    site.ok("queue:doctor");
    site.refuses("dispatch Read --each note", &["Note `2` has no `slug`"]);
    site.dispatch("Read note=1");
    site.sql("update notes set slug = 'b'").run("queue:work --once").exits(1).says(&["Note 1 is gone"]);
    configure("false");
    site.ok("queue:retry all");
    site.ok("queue:work --once").says(&["note #1"]);
}

#[test]
fn the_witness_leaves_the_command_as_laravel_writes_it() {
    let site = Site::shop();
    site.pipe("make:job --from -", recorded("seed-with-items")).exits(0);
    let name = site.set("[models.Order]\nidentity = 'created_at'").ok("completions jobs").stdout;
    let payload = site.dispatch(&format!("{name} order=6 --dry-run"));
    assert!(payload.contains(r#""claimtag":{"identity":"#), "{payload}");
    assert_eq!(command_of(&payload), command_of(&recorded("seed-with-items")));
}

mod keys {
    use super::*;

    on_stores!([sqlite, postgres, mysql]:
        only_a_counter_that_starts_over_is_refused,
        a_uuid_is_found_however_it_is_stored,
        pivots_come_in_the_order_of_laravels_query,
    );

    fn only_a_counter_that_starts_over_is_refused(site: &Site) {
        let (fresh, reused) = match site.kind {
            "sqlite" => ("integer primary key autoincrement, created_at text)", "integer primary key)"),
            "postgres" => {
                ("bigserial primary key, created_at text)", "smallint generated by default as identity (cycle))")
            }
            _ => ("serial, created_at text)", "integer primary key auto_increment) engine = memory"),
        };
        site.sql(&format!("create table notes (id {fresh}")).sql("insert into notes values (1, 'today')");
        site.sql(&format!("create table slots (id {reused}")).sql("insert into slots values (1)");
        let payload = site.show("it.model = 'Note'").dispatch("Show it=1 --dry-run");
        assert!(!payload.contains("claimtag"), "{payload}");
        site.show("it.model = 'Slot'").refuses("dispatch Show it=1", &["[models.Slot]"]);
    }

    fn a_uuid_is_found_however_it_is_stored(site: &Site) {
        const IDS: [&str; 2] = ["019f2e31-7a30-7c11-8a52-3d6f0b9e4c01", "919f2e31-7a30-7c11-8a52-3d6f0b9e4cff"];
        let bare = |id: &str| id.replace('-', "");
        let bytes = |id: &str| match site.kind {
            "postgres" => format!(r"'\x{}'", bare(id)),
            _ => format!("x'{}'", bare(id)),
        };
        type Literal<'f> = &'f dyn Fn(&str) -> String;
        let forms: [(&str, Literal); 4] = [
            ("char(32)", &|id| format!("'{}'", bare(id))),
            ("char(36)", &|id| format!("'{}'", id.to_uppercase())),
            (if site.kind == "postgres" { "uuid" } else { "char(36)" }, &|id| format!("'{id}'")),
            (if site.kind == "postgres" { "bytea" } else { "binary(16)" }, &bytes),
        ];
        site.show("one = { model = 'Invoice', with = ['payments'] }\nmany = { models = 'Invoice', default = [], with = ['payments.invoice'] }");
        for (kind, literal) in forms {
            let (a, b) = (literal(IDS[0]), literal(IDS[1]));
            site.sql(&format!("create table invoices (id {kind} primary key, number integer)"));
            site.sql(&format!("create table payments (id integer primary key, invoice_id {kind})"));
            site.sql(&format!("insert into invoices values ({a}, 1), ({b}, 2)"));
            site.sql(&format!("insert into payments values (7, {a}), (8, {b})"));

            site.dispatch(&format!("Show one={} many={},{}", IDS[0], bare(IDS[1]), IDS[0]));
            let payload = json!({"job": "Show", "data": {"one": bare(IDS[0]), "many": [IDS[1], IDS[0]]}});
            site.sql(&format!("insert into jobs (queue, payload, attempts, available_at, created_at) values ('default', '{payload}', 0, 0, 0)"));
            for _ in 0..2 {
                let args = site.work_show()["args"].take();
                assert_eq!(pluck(&args["one"]["payments"], "id"), json!([7]), "{kind}");
                assert_eq!(pluck(&args["many"], "number"), json!([2, 1]), "{kind}");
                assert_eq!(args["many"][0]["payments"][0]["invoice"]["number"], 2, "{kind}");
            }
            site.ok("dispatch Show --each one --sync").says(&[r#""number":1"#, r#""number":2"#]);
            site.sql("drop table invoices").sql("drop table payments");
        }
    }

    fn pivots_come_in_the_order_of_laravels_query(site: &Site) {
        let pairs = [(3, 3), (9, 9), (2, 2), (1, 1), (2, 1)];
        let ids = pairs.map(|(post, tag)| format!("post_id:{post}:tag_id:{tag}"));
        let laravels = pairs.map(|(post, tag)| format!("(post_id = '{post}' and tag_id = '{tag}')")).join(" or ");
        site.show("all.models = 'PostTag'");
        let notes = |document: &Value| pluck(&document["args"]["all"], "note");
        for key in ["primary key (post_id, tag_id)", "id integer, unique (post_id, tag_id)"] {
            site.sql(&format!("create table post_tag (post_id integer, tag_id integer, note text, {key})"));
            site.sql("insert into post_tag (post_id, tag_id, note) values (2, 1, 'a'), (1, 1, 'b'), (3, 3, 'c'), (2, 2, 'd')");
            let payload = json!({"job": "Show", "data": {"all": ids}});
            site.ok("migrate");
            site.sql(&format!("insert into jobs (queue, payload, attempts, available_at, created_at) values ('default', '{payload}', 0, 0, 0)"));
            let document = site.work_show();
            assert_eq!(notes(&document), json!(site.column(&format!("select note from post_tag where {laravels}"))));
            assert_eq!(document["missing"], json!({"all": [ids[1]]}));
            site.sql("drop table post_tag");
        }
        site.sql("create table post_tag (id integer primary key, post_id integer, tag_id integer, note text)");
        site.sql("insert into post_tag values (1, 1, 1, 'a'), (2, 1, 2, 'b')").set("models.PostTag.identity = false");
        assert_eq!(notes(&site.ok("dispatch Show all=2,1 --sync").document()), json!(["a", "b"]));
    }
}
