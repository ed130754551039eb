//! A quick run of two of the fuzz targets' checks, over the same mutations every time. `CLAIMTAG_FUZZ_SEED` picks others.

#[path = "../fuzz/checks/php.rs"]
mod php;
#[path = "../fuzz/checks/source.rs"]
mod source;

use crate::support::cases;
use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};

fn mutate(input: &mut Vec<u8>, samples: &[Vec<u8>], words: &[&[u8]], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = (start + random.usize(..9)).min(input.len());
    let (range, insertion) = match random.u8(..6) {
        0 => (start..end, Vec::new()),
        1 => (start..start, input[start..end].repeat(random.usize(1..4))),
        2 => (start..end.min(start + 1), vec![random.u8(..)]),
        3 => (start..end.min(start + 1), vec![random.digit(10) as u8]),
        4 => (start..end, random.choice(words).unwrap().to_vec()),
        _ => {
            let other = random.choice(samples).unwrap();
            (start..input.len(), other[random.usize(..other.len())..].to_vec())
        }
    };
    input.splice(range, insertion);
}

/// `check` says whether it accepted an input, and a run in which few or none are accepted has tested little.
fn fuzz(runs: usize, samples: &[Vec<u8>], words: &[&[u8]], check: impl Fn(&[u8]) -> bool) {
    let seed = std::env::var("CLAIMTAG_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut accepted) = (Rng::with_seed(seed), 0);
    for _ in 0..runs {
        let mut input = random.choice(samples).unwrap().clone();
        (0..random.u8(1..4)).for_each(|_| mutate(&mut input, samples, words, &mut random));
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&input)));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed}, on `{}`", input.escape_ascii())));
    }
    assert!((runs / 50..runs).contains(&accepted), "{accepted} of {runs} were accepted");
}

const PHP_WORDS: [&[u8]; 12] = [
    b"N;",
    b"r:1;",
    b"R:2;",
    b"a:0:{}",
    b"i:-1;",
    b"d:NAN;",
    b"s:1:\"\xff\";",
    b"E:3:\"A:B\";",
    b"C:1:\"A\":4:{r:1;}",
    b"9223372036854775808",
    b"}",
    b"\0",
];

#[test]
fn the_php_reader_survives_mutation() {
    fuzz(30_000, &Vec::from_iter(cases().iter().filter_map(|case| case.command())), &PHP_WORDS, php::check);
}

#[test]
fn a_large_array_reads_the_same_packed_or_not() {
    let samples = [
        r#"a:3:{i:0;d:0.5;i:1;b:1;i:2;a:2:{s:1:"k";N;i:7;s:3:"é"";}}"#,
        r#"a:2:{i:1;a:0:{}i:0;d:-INF;}"#,
        r#"a:2:{i:0;O:1:"A":0:{}i:1;r:4;}"#,
    ];
    let padding = format!("s:70000:\"{}\";", "x".repeat(70_000));
    fuzz(2_000, &samples.map(Vec::from), &PHP_WORDS, |input| {
        php::check(&[b"O:1:\"J\":1:{s:1:\"v\";a:2:{i:0;", input, b"i:1;", padding.as_bytes(), b"}}"].concat())
    });
}

#[test]
fn the_from_reader_survives_mutation() {
    let table = "Name,Total,rate,paid,data,order ids\r\n\"A \"\"B\"\"\",1,1.25,true,\"{\"\"a\"\":[1,{}]}\",\"1,2\"\r\nC,,,,,\r\n";
    let samples = [
        table.into(),
        format!("\u{feff}Sales in March\n\n{table}{table}").replace(',', ";").into(),
        format!("\u{feff}{}", table.replace(",", "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        " name | total \n------+-------\n a    |     1\n(1 row)\n".into(),
        r#"{"name":"a","total":1,"rate":1e3,"paid":true,"data":{"0":[null,"\u00e9\\",1e999]},"orders":[1,"2"]}"#.into(),
        "{\"name\":2,\"totl\":3}\n{\"name\":\"b\",\"data\":[12345678901234567890123,{}]}\n".into(),
    ];
    let words: [&[u8]; 12] = [
        b"\"",
        b"\n",
        b"\r",
        b",",
        b";",
        b"\0",
        b"\xef\xbb\xbf",
        b"\\ud800",
        b"[]",
        b"\nname\n",
        b"\nTotal,",
        b"\n(2 rows)\n",
    ];
    let shop = source::Shop::open();
    fuzz(2_000, &samples, &words, |input| shop.check(input));
}
