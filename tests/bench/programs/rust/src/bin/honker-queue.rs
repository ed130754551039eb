//! Fills, drains or waits on a honker queue, with an empty handler.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use honker::{Database, EnqueueOpts, OpenOptions, Queue, QueueOpts};

const WORKER: &str = "bench";

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["fill", path, count, payload] => fill(path, count.parse()?, payload),
        ["drain", path, group] => drain(path, group.parse()?),
        ["wait", path, watcher] => wait(path, watcher),
        _ => bail!("usage: honker-queue fill DATABASE COUNT PAYLOAD | drain DATABASE GROUP | wait DATABASE WATCHER"),
    }
}

fn default_queue(database: &Database) -> Queue {
    database.queue("default", QueueOpts::default())
}

fn fill(path: &str, count: usize, payload: &str) -> Result<()> {
    let payload: serde_json::Value = serde_json::from_str(payload)?;
    let database = Database::open(path)?;
    let queue = default_queue(&database);
    let transaction = database.transaction()?;
    for _ in 0..count {
        queue.enqueue_tx(&transaction, &payload, EnqueueOpts::default())?;
    }
    Ok(transaction.commit()?)
}

/// Prints how many jobs were acknowledged, and in how many seconds.
fn drain(path: &str, group: i64) -> Result<()> {
    let queue = default_queue(&Database::open(path)?);
    let start = Instant::now();
    let mut done = 0;
    loop {
        let ids: Vec<i64> = queue.claim_batch(WORKER, group)?.iter().map(|job| job.id).collect();
        if ids.is_empty() {
            break;
        }
        done += queue.ack_batch(&ids, WORKER)?;
    }
    println!("{done} {}", start.elapsed().as_secs_f64());
    Ok(())
}

/// Prints the moment at which each job reaches its handler.
fn wait(path: &str, watcher: &str) -> Result<()> {
    let database = Database::open_with_options(path, OpenOptions::default().watcher_backend(watcher)?)?;
    let waker = default_queue(&database).claim_waker();
    while let Some(job) = waker.next(WORKER)? {
        println!("started {}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos());
        job.ack()?;
    }
    Ok(())
}
