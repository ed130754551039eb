//! A worker's memory stays within six times a payload's size, however many values that holds.
#![cfg(target_os = "linux")]

use crate::site::Site;
use serde_json::json;

const BYTES: usize = 6 << 20;

/// Runs a payload, and checks the worker's peak against that for an empty one. Returns what the handler got.
fn run_within_bounds(payload: &str) -> String {
    let site = Site::new("sqlite");
    site.job("Job", "class = 'Job'\nrun = 'cat > got; grep VmHWM /proc/$PPID/status'").ok("migrate");
    let peak = |payload: &str| {
        let insert =
            "insert into jobs (queue, payload, attempts, available_at, created_at) values ('default', ?, 0, 0, 0)";
        site.sqlite().execute(insert, [payload]).unwrap();
        site.ok("queue:work --once").output()[0].split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    };
    let (idle, busy) = (peak(r#"{"job":"Job"}"#), peak(payload));
    println!("the peak is {:.2} times the payload", (busy - idle) as f64 / payload.len() as f64);
    assert!(busy - idle <= 6 * payload.len(), "{} bytes took {} of memory", payload.len(), busy - idle);
    site.read("got")
}

fn zeros(count: usize) -> String {
    format!("[{}0]", "0,".repeat(count - 1))
}

fn php_zeros(count: usize) -> String {
    format!("a:{count}:{{{}}}", (0..count).map(|index| format!("i:{index};i:0;")).collect::<String>())
}

fn php_payload(properties: &[(&str, &str)]) -> String {
    let written: String =
        properties.iter().map(|(name, value)| format!("s:{}:\"{name}\";{value}", name.len())).collect();
    let command = format!("O:3:\"Job\":{}:{{{written}}}", properties.len());
    json!({"job": r"Illuminate\Queue\CallQueuedHandler@call", "data": {"command": command}}).to_string()
}

#[test]
fn a_long_list_in_plain_json() {
    let list = zeros(BYTES / 2);
    assert!(run_within_bounds(&format!(r#"{{"job":"Job","data":{{"it":{list}}}}}"#)).contains(&list));
}

#[test]
fn an_object_of_many_keys_in_plain_json() {
    let object = format!("{{{}\"\":0}}", (0..BYTES / 10).map(|key| format!("\"{key}\":0,")).collect::<String>());
    assert!(run_within_bounds(&format!(r#"{{"job":"Job","data":{{"it":{object}}}}}"#)).contains(&object));
}

#[test]
fn a_long_array_in_a_php_command() {
    let count = BYTES / 13;
    let (array, list) = (php_zeros(count), zeros(count));
    assert!(run_within_bounds(&php_payload(&[("it", &array)])).contains(&list));
    let collection = format!("O:4:\"Coll\":1:{{s:5:\"items\";a:1:{{s:1:\"k\";{array}}}}}");
    assert!(run_within_bounds(&php_payload(&[("it", &collection)])).contains(&format!(r#""items":{{"k":{list}}}"#)));
}

#[test]
fn a_reference_counts_the_values_of_a_long_array() {
    let site = Site::new("sqlite");
    let payload = php_payload(&[("it", &php_zeros(10_000)), ("one", "O:1:\"A\":0:{}"), ("same", "r:10003;")]);
    assert_eq!(site.pipe("payload:inspect - --json", payload).exits(0).json()["args"]["same"], json!({"@class": "A"}));
}
