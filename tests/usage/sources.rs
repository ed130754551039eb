//! `--from` and `--each`.

use crate::site::{Daemon, Site, on_stores};
use serde_json::{Value, json};
use std::io::Write;
use std::process::Stdio;

on_stores!(each_and_from_are_all_or_nothing);

const CLEAN: &str = "iccid,plan_name,quota\n007,\"Zoë, large\",5\n008,\"two\nlines\",10\n";

fn sims() -> Site {
    let site = Site::new("sqlite");
    site.show("iccid = 'string'\nplan_name = 'string'\nquota = 'int'").ok("migrate");
    site
}

/// The arguments of the jobs that a file gives.
#[track_caller]
fn jobs_from(name: &str, bytes: impl AsRef<[u8]>) -> Value {
    let ran = sims().write(name, bytes).ok(&format!("dispatch Show --from {name} --sync"));
    ran.output().iter().filter_map(|line| Some(serde_json::from_str::<Value>(line).ok()?["args"].take())).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn files_as_people_save_them_give_the_same_jobs() {
    let first = json!({"iccid": "007", "plan_name": "Zoë, large", "quota": 5});
    let second = json!({"iccid": "008", "plan_name": "two\nlines", "quota": 10});
    let (expected, lines) = (json!([first, second]), format!("{first}\n{second}\n"));
    let tabs = "iccid\tplan_name\tquota\n007\tZoë, large\t5\n008\t\"two\nlines\"\t10";
    for text in [
        CLEAN,
        tabs,
        &format!("\u{feff}{CLEAN}"),
        &CLEAN.replace('\n', "\r\n"),
        &CLEAN.replace('\n', "\r"),
        &CLEAN.replace(",5", ",5.0").replace(",10", ",10.00"),
        &format!("SIM export, March\n\n{CLEAN},,\n\n"),
        &format!("\"SIM\" export\n{CLEAN}"),
        "sep=;\nQuota;Extra;Plan Name;ICCID\n5;x;Zoë, large;007\n;;;\n10;;\"two\nlines\";008\n",
    ] {
        assert_eq!(jobs_from("sims.csv", text), expected, "{text:?}");
    }
    assert_eq!(jobs_from("sims.txt", utf16(tabs)), expected);
    assert_eq!(jobs_from("sims.jsonl", &lines), expected);
    assert_eq!(jobs_from("sims.ndjson", utf16(&lines.replace('\n', "\r\n\r\n"))), expected);
}

#[test]
fn a_bad_line_queues_nothing() {
    let site = sims();
    let cases: [(&str, &[u8], &[&str]); 11] = [
        ("009,x,1.000", b"", &["line 5", "`1.000`"]),
        ("009,x,many", b"", &["line 5", "`quota`", "`many`"]),
        ("009,x,\"1,250\"", b"", &["line 5", "`1,250` is ambiguous"]),
        ("009,x,1,250", b"", &["line 5", "4 cells"]),
        ("009,x", b"", &["line 5", "`quota`", "no value"]),
        ("009,\"x,1", b"", &["line 5", "never closed"]),
        ("009,\"x,1\n010,y,2\n011,\"z\",3", b"", &["line 5", "follows a closing quote"]),
        ("009,\"5\" nails,1", b"", &["line 5", "follows a closing quote"]),
        ("Total,,15\n\n", b"", &["line 5", "row of totals"]),
        ("009,Zo", b"\xeb,1", &["line 5", "UTF-8"]),
        (&format!("{}009,x,y", "009,x,1\n".repeat(2500)), b"", &["line 2505"]),
    ];
    for (text, bytes, says) in cases {
        site.write("sims.csv", [CLEAN.as_bytes(), text.as_bytes(), bytes].concat());
        site.refuses("dispatch Show --from sims.csv", says);
    }
    site.write("sims.jsonl", "\n{\"iccid\":").refuses("dispatch Show --from sims.jsonl", &["line 2"]);
    site.write("sims.csv", "iccid,qouta\n1,2").refuses("dispatch Show plan_name=x --from sims.csv", &["`qouta`"]);
}

#[test]
fn a_header_too_long_to_read_whole_is_refused() {
    let text = format!("iccid,plan_name,{}quota\n1,x\n", "extra,".repeat(50_000));
    sims().write("sims.csv", text).refuses("dispatch Show quota=1 --from sims.csv", &["the header does not end"]);
}

#[test]
fn empty_input_is_an_error_unless_allowed() {
    let site = sims();
    for text in ["", "iccid,plan_name,quota\n\n"] {
        site.write("sims.csv", text).refuses("dispatch Show --from sims.csv", &["--allow-empty"]);
        site.ok("dispatch Show --from sims.csv --allow-empty").says(&["queued 0 jobs"]);
    }
}

#[test]
fn a_slow_pipe_does_not_hold_the_write_lock() {
    let site = sims();
    let mut slow = Daemon::start(site.command("dispatch Show plan_name=x quota=1 --from -").stdin(Stdio::piped()));
    let mut pipe = slow.child.stdin.take().unwrap();
    // More than a pipe holds, so the command is well into its input when this returns.
    write!(pipe, "iccid\n{}", format!("{}\n", "7".repeat(99)).repeat(5000)).unwrap();
    site.dispatch("Show iccid=1 plan_name=x quota=1");
    drop(pipe);
    slow.finish().exits(0).says(&["queued 5000 jobs"]);
}

#[test]
fn each_leaves_out_trashed_rows_and_duplicates() {
    let site = Site::tour_shop();
    site.job("Sync", "run = 'echo $ARG_ORDER_ID'\nunique = true\nargs.order.model = 'Order'");
    site.ok("dispatch TrashOrder order=7 --sync");
    site.ok("dispatch Sync --each order --where 'id = 2 or id = 7'").says(&["queued 1 job (0 duplicates)"]);
    let rehearsal = site.ok("dispatch Sync --each order --dry-run").says(&["would queue 5 jobs (1 duplicate)"]);
    assert_eq!(rehearsal.stdout.lines().count(), 5);
    site.ok("dispatch Sync --each order").says(&["queued 5 jobs (1 duplicate)"]);
    assert_eq!(site.ok("queue:work --drain").output(), ["2", "1", "3", "4", "5", "6"]);
    site.refuses("dispatch Sync --each ordr", &["`order`"]);
    site.refuses("dispatch Sync --each order --where 'actve = 1'", &["actve"]);
}

#[test]
fn each_passes_keys_as_they_are_or_names_the_one_that_it_cannot() {
    let site = Site::new("sqlite");
    site.sql("create table parts (id primary key)").sql("insert into parts values (''), ('a,b'), ('x'), ('x ')");
    site.job("One", "run = 'echo \"<$ARG_PART_ID>\"'\nargs.part.model = 'Part'").ok("migrate");
    site.job("Many", "run = 'grep -o \"\\[{.*}]\"'\nargs.parts.models = 'Part'");
    assert_eq!(site.ok("dispatch One --each part --sync").output(), ["<>", "<a,b>", "<x>", "<x >"]);
    assert_eq!(site.ok("dispatch Many --each parts --sync").output()[1], r#"[{"id":"a,b"}]"#);
    site.refuses("dispatch One --each part --where 'id = :id'", &["`:id` has no value"]);
    for (key, shown) in [("x'00ff'", "binary \"AP8=\""), ("0.1", "0.1"), ("null", "null")] {
        site.sql("delete from parts").sql(&format!("insert into parts values ({key})"));
        site.refuses("dispatch One --each part", &[shown, "no tag can hold"]);
    }
}

#[test]
fn a_spreadsheets_whole_number_is_an_id() {
    let site = Site::new("sqlite");
    site.with_orders().job("Ship", "run = 'echo $ARG_ORDER_ID'\nargs.order.model = 'Order'").ok("migrate");
    assert_eq!(site.write("in.csv", "order\n1.0\n2\n").ok("dispatch Ship --from in.csv --sync").output(), ["1", "2"]);
    site.refuses("dispatch Ship order=1.5", &["no Order `1.5`"]);
}

#[test]
fn a_misspelled_column_does_not_fall_to_its_default_in_silence() {
    let site = Site::new("sqlite");
    site.show("iccid = 'string'\nnote = { type = 'string', default = '' }");
    site.write("sims.csv", "iccid,Notes\n1,x\n");
    site.write("sims.jsonl", "{\"iccid\":1,\"Notes\":2}\n{\"Notes\":2,\"iccid\":1}");
    for file in ["sims.csv", "sims.jsonl"] {
        let warnings = site.ok(&format!("dispatch Show --from {file}")).stderr;
        assert_eq!(warnings.matches("`Notes` is ignored").count(), 1, "{warnings}");
    }
    assert_eq!(site.ok("dispatch Show note=mine --from sims.csv").stderr, "");
}

#[test]
fn a_total_above_the_last_row_is_a_job() {
    assert_eq!(jobs_from("sims.csv", format!("{CLEAN}Total,x,1\n009,x,1"))[2]["iccid"], "Total");
}

#[test]
fn the_second_header_of_joined_files_is_never_a_job() {
    assert_eq!(jobs_from("sims.csv", CLEAN.repeat(2)).as_array().unwrap().len(), 4);
    let site = sims();
    site.write("sims.csv", "iccid\n007\n".repeat(2));
    site.refuses("dispatch Show plan_name=x quota=1 --from sims.csv", &["line 3 repeats the header"]);
}

fn each_and_from_are_all_or_nothing(site: &Site) {
    site.with_orders().sql("update orders set deleted_at = 'now' where id = 5");
    site.job("Sync", "run = 'echo $ARG_ORDER_ID'\nunique = true\nargs.order.model = 'Order'").ok("migrate");
    site.pipe("dispatch Sync --from -", format!("order\n{}99\n", "2\n".repeat(2500))).exits(2).says(&["line 2502"]);
    site.pipe("dispatch Sync --from -", "order\n2\n2\n").exits(0).says(&["queued 1 job (1 duplicate)"]);
    let test = "total > 100 and customer not like '%?'";
    site.ok(&format!("dispatch Sync --each order --where \"{test}\"")).says(&["queued 2 jobs (1 duplicate)"]);
    assert_eq!(site.ok("queue:work --drain").output(), ["2", "3", "4"]);
}

#[test]
fn snapshots_of_every_size_are_each_queued_once_and_in_order() {
    let site = Site::new("sqlite");
    site.sql("create table notes (id integer primary key, body text)").sql(
        "with recursive ids(id) as (select 1 union all select id + 1 from ids where id < 1300) \
         insert into notes select id, iif(id between 3 and 14, hex(zeroblob(400000)), 'short') from ids",
    );
    site.sql("create table seen (note integer)");
    site.job("See", "sql = 'insert into seen values (:note_id)'\nargs.note.snapshot = 'Note'");
    site.ok("dispatch See --each note").says(&["queued 1300 jobs"]);
    site.ok("queue:work --drain -q");
    assert_eq!(site.number("select count(*) from seen where note = rowid"), 1300);
}
