//! How each type arrives.

use crate::support::{Scratch, on_engines, open};
use claimtag::core::db::{Access, Cell, Db};

on_engines!([postgres, pgbouncer]: postgres_types_arrive_right);
on_engines!([mysql]: mysql_types_arrive_right);
on_engines!([postgres, pgbouncer, mysql]: rows_stream_and_can_be_left_early, a_value_can_span_packets);

fn text(text: &str) -> Cell<'_> {
    Cell::Text(text.as_bytes().into())
}

fn json(json: &str) -> Cell<'_> {
    Cell::Json(json.into())
}

fn assert_cell(db: &Db, sql: &str, expected: &Cell) {
    db.row(sql, &[], |row| assert_eq!((row.name(0), &row.cell(0)), ("v", expected), "{sql}")).unwrap().unwrap();
}

fn postgres_types_arrive_right(scratch: &Scratch) {
    scratch.run("create type mood as enum ('ok', 'so so')");
    scratch.run("create domain amount as int");
    let db = open(format!("{}?options=-c%20timezone=UTC", scratch.url), Access::Read).unwrap();
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    for (value, expected) in [
        ("null::int", Cell::Null),
        ("12345678901234567890.10", text("12345678901234567890.10")),
        ("9223372036854775807", Cell::Int(i64::MAX)),
        ("true", Cell::Bool(true)),
        ("0.1::float4", Cell::Float(0.1)),
        ("0.1::float8 + 0.2", Cell::Float(0.1 + 0.2)),
        ("'NaN'::float8", text("NaN")),
        ("'2026-07-04 17:32:30'::timestamp", text("2026-07-04 17:32:30")),
        ("'2026-07-04 17:32:30+02'::timestamptz", text("2026-07-04 15:32:30+00")),
        ("'{\"a\":\n1.10}'::json", json(r#"{"a": 1.10}"#)),
        ("'[1]'::jsonb", json("[1]")),
        (&format!("'{uuid}'::uuid"), text(uuid)),
        ("'ok'::mood", text("ok")),
        ("7::amount", Cell::Int(7)),
        ("array['ok', 'so so']::mood[]", json(r#"["ok","so so"]"#)),
        ("array[7]::amount[]", json("[7]")),
        ("array[[1, null], [3, 4]]", json("[[1,null],[3,4]]")),
        (r#"array['NULL', 'a"\,{', '']"#, json(r#"["NULL","a\"\\,{",""]"#)),
        ("'[0:1]={t,f}'::bool[]", json("[true,false]")),
        ("'{}'::int[]", json("[]")),
        ("array['{\"a\":1}'::jsonb]", json(r#"[{"a": 1}]"#)),
        (r"array['\x00ff'::bytea]", json(r#"["AP8="]"#)),
        (r"'\x00ff'::bytea", Cell::Blob(vec![0, 255].into())),
        ("int4range(1, 5)", text("[1,5)")),
        ("'10.0.0.0/8'::cidr", text("10.0.0.0/8")),
    ] {
        assert_cell(&db, &format!("select {value} as v"), &expected);
    }
    let db = open(format!("{}?options=-cbytea_output=escape", scratch.url), Access::Read).unwrap();
    assert_cell(&db, r"select '\x005c41ff'::bytea as v", &Cell::Blob(b"\0\\A\xff".into()));
}

fn mysql_types_arrive_right(scratch: &Scratch) {
    for (kind, value, expected) in [
        ("int", "null", Cell::Null),
        ("decimal(30, 2)", "12345678901234567890.1", text("12345678901234567890.10")),
        ("bigint", "-9223372036854775808", Cell::Int(i64::MIN)),
        ("bigint unsigned", "18446744073709551615", json("18446744073709551615")),
        ("boolean", "true", Cell::Bool(true)),
        ("boolean", "7", Cell::Int(7)),
        ("tinyint unsigned", "1", Cell::Int(1)),
        ("bit(1)", "1", Cell::Bool(true)),
        ("bit(12)", "258", Cell::Int(258)),
        ("float", "0.1", Cell::Float(0.1)),
        ("double", "0.30000000000000004", Cell::Float(0.1 + 0.2)),
        ("datetime", "'2026-07-04 17:32:30'", text("2026-07-04 17:32:30")),
        ("time", "'-100:00:00'", text("-100:00:00")),
        ("json", "'{\"a\":\n1}'", json(r#"{"a": 1}"#)),
        ("enum('a', 'b')", "'b'", text("b")),
        ("text collate utf8mb4_bin", "'🙂'", text("🙂")),
        ("text", "''", text("")),
        ("varbinary(9)", "x'00ff'", Cell::Blob(vec![0, 255].into())),
        ("blob", "x'00ff'", Cell::Blob(vec![0, 255].into())),
    ] {
        scratch.run(&format!("create temporary table sample (v {kind})"));
        scratch.run(&format!("insert into sample values ({value})"));
        assert_cell(&scratch.db, "select * from sample", &expected);
        scratch.run("drop table sample");
    }
}

fn rows_stream_and_can_be_left_early(scratch: &Scratch) {
    let db = &scratch.db;
    let thousand: Vec<_> = (0..1000).map(|id| format!("({id})")).collect();
    scratch.run(&format!("insert into items (id) values {}", thousand.join(",")));
    let million = "select a.id, repeat('x', 200) from items a, items b";
    let resident_pages = || {
        let usage = std::fs::read_to_string("/proc/self/statm").unwrap();
        usage.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
    };
    let _alone = scratch.alone();
    let (before, mut count) = (resident_pages(), 0);
    db.query(million, &[], &mut |_| {
        count += 1;
        assert!(count % 100_000 != 1 || resident_pages() < before + 5000);
        Ok(true)
    })
    .unwrap();
    assert_eq!(count, 1_000_000);

    db.begin(Access::Write).unwrap();
    db.query("select * from items", &[], &mut |_| Ok(false)).unwrap();
    let error = db.query("select * from items", &[], &mut |_| anyhow::bail!("enough")).unwrap_err();
    assert_eq!(error.to_string(), "enough");
    assert_eq!(db.number("select count(*) from items", &[]).unwrap(), Some(1000));
    db.commit().unwrap();
}

fn a_value_can_span_packets(scratch: &Scratch) {
    // With its length in front, the first fills one of MySQL's packets exactly.
    for length in [0xff_ffff - 4, 0xff_ffff] {
        let found = scratch.db.row("select repeat('x', ?1)", &[length.into()], |row| row.text(0).len());
        assert_eq!(found.unwrap(), Some(length as usize));
    }
}
