//! A reader that is slow to take a worker's output.

use crate::site::{Site, wait_until};
use crate::support::pause;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{PipeReader, Read};
use std::process::Child;

const LINES: usize = 30_000;

/// Each job prints about 170 KB.
fn chatty(count: usize) -> Site {
    let site = Site::new("sqlite");
    let job = format!("run = 'seq {LINES}; echo $ARG_N >> log'\ntimeout = 2\ntries = 2\n[args]\nn = 'int'");
    site.job("Chatty", &job).dispatch_many("Chatty", count);
    site
}

fn unread(site: &Site, line: &str, is_blocking: bool) -> (Child, PipeReader) {
    let (reader, writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, !is_blocking).unwrap();
    (site.command(line).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap(), reader)
}

#[test]
fn a_stalled_reader_costs_no_job_a_try_and_no_line() {
    for is_blocking in [true, false] {
        let site = chatty(40);
        let (mut worker, mut reader) = unread(&site, "queue:work -j4 --drain", is_blocking);
        site.logs(4);
        pause(4.0);
        assert!(site.log().len() < 40, "jobs went on starting while their output piled up");
        let mut output = String::new();
        reader.read_to_string(&mut output).unwrap();
        assert!(worker.wait().unwrap().success());
        assert_eq!([" DONE", " FAIL"].map(|word| output.matches(word).count()), [40, 0]);
        assert_eq!(output.lines().filter(|line| line.parse::<usize>().is_ok()).count(), 40 * LINES);
        assert_eq!(site.log().len(), 40);
    }
}

#[test]
fn output_beyond_what_memory_keeps_arrives_in_order() {
    let site = Site::new("sqlite");
    site.job("Flood", "run = 'seq 2000000; echo end >> log'\ntimeout = 20").dispatch("Flood");
    let (mut worker, mut reader) = unread(&site, "queue:work --drain", true);
    site.logs(1);
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    assert!(worker.wait().unwrap().success());
    assert!(output.lines().filter_map(|line| line.parse::<usize>().ok()).eq(1..=2_000_000));
}

#[test]
fn a_stalled_reader_does_not_keep_a_worker_from_stopping() {
    let site = chatty(40);
    let (mut worker, _reader) = unread(&site, "queue:work -j4", true);
    site.logs(1);
    kill_process(Pid::from_child(&worker), Signal::TERM).unwrap();
    wait_until("the worker has stopped", || worker.try_wait().unwrap().is_some());
    assert!(worker.wait().unwrap().success());
    assert_eq!((site.log().len() + site.waiting().len(), site.errors().len()), (40, 0));
    assert!(site.waiting().iter().all(|job| job["attempts"] == 0));
}
