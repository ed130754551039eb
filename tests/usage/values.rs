//! Values reach a handler as they were given.

use crate::site::{Site, on_stores};
use crate::support::command_of;
use serde_json::json;

on_stores!(a_json_argument_arrives_as_it_was_given);

const AWKWARD: &str = r#"{"a":{},"b":{"0":"x"},"n":12345678901234567890123,"f":0.12345678901234567890123,"l":[]}"#;

fn a_json_argument_arrives_as_it_was_given(site: &Site) {
    site.show("it = 'json'").write(".env", format!("APP_KEY={}", crate::encryption::KEY));
    site.job("Secret", "run = 'cat'\nencrypted = true\nargs.it = 'json'");
    site.write("in.jsonl", format!("{{\"it\": {}}}", AWKWARD.replace(':', " : ")));
    site.write("in.csv", format!("it\n\"{}\"", AWKWARD.replace('"', "\"\"").replace(',', ",\n")));
    for words in ["Show it=@", "Secret it=@", "Show it=1 + Show it=@", "Show --from in.jsonl", "Show --from in.csv"] {
        site.dispatch(&words.replace('@', &format!("'{AWKWARD}'")));
    }
    site.dispatch("Show it=12345678901234567890123");
    let ran = site.ok("queue:work --drain").says(&[r#"{"it":12345678901234567890123}"#]);
    assert_eq!(ran.stdout.matches(AWKWARD).count(), 5, "{}", ran.stdout);
}

#[test]
fn json_is_whole_in_a_default_a_plain_payload_and_the_inspector() {
    let site = Site::new("sqlite");
    site.show("it = { type = 'json', default = {} }").ok("dispatch Show --sync").says(&[r#"{"it":{}}"#]);
    site.insert(&format!(r#"{{"job":"Show","data":{{"it":{}}}}}"#, AWKWARD.replace(',', ",\n")));
    site.ok("queue:work --once").says(&[AWKWARD]);
    site.dispatch(&format!("Show it='{AWKWARD}'"));
    site.ok("payload:inspect --json").says(&[&format!(r#"{{"it":{AWKWARD}}}"#)]);
}

#[test]
fn a_php_class_still_gets_arrays() {
    let site = Site::new("sqlite");
    site.show("it = 'json'");
    let command = command_of(&site.dispatch(r#"Show it='{"a":{},"b":{"0":"x"}}' --dry-run"#));
    assert!(command.as_str().unwrap().ends_with(r#"a:2:{s:1:"a";a:0:{}s:1:"b";a:1:{i:0;s:1:"x";}}}"#), "{command}");
    let payload = site.dispatch(r#"Show it='{"a":[1.50,"\u00e9\/"]}' --dry-run"#);
    assert!(!payload.contains("claimtag"), "{payload}");
}

#[test]
fn the_parts_of_a_json_argument_have_names() {
    let site = Site::new("sqlite");
    site.sql("create table seen (id, list)");
    site.job("Shell", "run = 'echo $ARG_IT_ID'\nargs.it = 'json'");
    site.job("Words", "run = ['echo', '{it.list.1.k} {it.list}']\nargs.it = 'json'");
    site.job("Sql", "sql = 'insert into seen values (:it_id, :it_list)'\nargs.it = 'json'");
    let it = r#"it='{"id": 7, "list": [0, {"k": "v"}]}'"#;
    let ran = site.ok(&format!("dispatch Shell {it} + Words {it} + Sql {it} --sync"));
    assert_eq!(ran.output(), ["7", r#"v [0,{"k":"v"}]"#]);
    assert_eq!(site.column("select id || list from seen"), [r#"7[0,{"k":"v"}]"#]);
}

#[test]
fn text_that_is_not_utf8_keeps_its_bytes() {
    let site = Site::new("sqlite");
    site.with_orders().sql("create table copies (name)");
    site.sql("update orders set customer = cast(iif(id = 1, x'5a6feb', x'610062') as text)");
    for kind in ["model", "snapshot"] {
        site.show(&format!("it.{kind} = 'Order'"));
        site.job("Copy", &format!("sql = 'insert into copies values (:it_customer)'\nargs.it.{kind} = 'Order'"));
        for (id, expected) in [(1, json!({"@base64": "Wm/r"})), (2, json!("a\0b"))] {
            let ran = site.ok(&format!("dispatch Show it={id} + Copy it={id} --sync"));
            assert_eq!(ran.document()["args"]["it"]["customer"], expected);
        }
    }
    let copies = site.column("select typeof(name) || hex(name) from copies");
    assert_eq!(copies, ["text5A6FEB", "text610062"].repeat(2));
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn postgres_is_never_given_a_stand_in_for_nul() {
    let site = Site::new("postgres");
    site.sql("create table copies (name text)").write("in.jsonl", r#"{"name":"a\u0000b"}"#);
    site.job("Copy", "sql = 'insert into copies values (:name)'\nargs.name = 'string'");
    site.run("dispatch Copy --from in.jsonl --sync").exits(1).says(&["`:name` holds NUL"]);
    assert_eq!(site.number("select count(*) from copies"), 0);
}

fn numbers() -> Site {
    let site = Site::new("sqlite");
    site.job(
        "Echo",
        "run = 'echo \"<$ARG_NAME>\"'\nargs.name = 'string'\nargs.kind = { type = 'string', default = '' }",
    );
    site.ok("migrate");
    site
}

#[test]
fn no_line_above_a_header_is_dropped_if_it_could_be_a_job() {
    let site = numbers();
    for text in
        ["007\n008\nname\n009", "Al Li\nBo Wu\nName\nCy Ng", "007,a\n\nname,kind\n008,b", "007\nname,kind\n008,b"]
    {
        site.write("in.csv", text).refuses("dispatch Echo --from in.csv", &["line 1 could be a job"]);
    }
    site.write("in.csv", "name\nAl\nname,x").refuses("dispatch Echo --from in.csv", &["line 3 has 2 cells"]);
    for (text, expected) in [
        ("name,note\nAl,x\nname,kind\nBo,y", &["<Al>", "<name>", "<Bo>"][..]),
        ("SIM export\nname\n007", &["<007>"]),
        ("Staff list\n\nname\nAl Li", &["<Al Li>"]),
        ("Name\nname,kind\nAl,x", &["<Al>"]),
        ("sep=;\nname;kind\nAl;x", &["<Al>"]),
    ] {
        assert_eq!(site.write("in.csv", text).ok("dispatch Echo --from in.csv --sync").output(), expected, "{text}");
    }
}

#[test]
fn what_psql_or_markdown_puts_around_a_table_is_no_job() {
    let site = numbers();
    for text in [
        "name\na\nb\n(2 rows)\n",
        "```csv\nname\na\nb\n```\n",
        "name|kind\na|x\n(1 row)\nname|kind\nb|y\n(1 row)\n",
        " name \n------\n a\n b\n(2 rows)\n\n",
        " name | kind \n------+------\n a    | x\n b    | \n(2 rows)\n\n",
    ] {
        assert_eq!(
            site.write("in.csv", text).ok("dispatch Echo --from in.csv --sync").output(),
            ["<a>", "<b>"],
            "{text}"
        );
    }
    site.write("in.csv", "name\na\n(3 rows)").refuses("dispatch Echo --from in.csv", &["line 3 looks like a footer"]);
}
