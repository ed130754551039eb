//! The least that a durable dispatch can do: open, insert one row with an fsync, close.

use anyhow::{Result, bail};
use rusqlite::Connection;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [path, payload] = args.as_slice() else {
        bail!("usage: durable-insert DATABASE PAYLOAD");
    };
    let connection = Connection::open(path)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.execute(
        "insert into jobs (queue, payload, attempts, available_at, created_at)
         values ('default', ?, 0, unixepoch(), unixepoch())",
        [payload],
    )?;
    Ok(())
}
