//! `payload:inspect`.

mod tree;

use super::{Console, Exit};
use crate::core::broker::Search;
use crate::core::db::Access;
use crate::core::dispatch::wait;
use crate::core::manage::{Inspection, Inspector};
use crate::core::model::Models;
use crate::core::payload::{MAX_BYTES, check_size};
use crate::core::project::{Catalog, Project};
use crate::core::rules::{Job, State};
use crate::core::store::Store;
use anyhow::{Context, Result, bail};
use clap::Args;
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{Read, Write};
use std::path::Path;
use std::rc::Rc;

/// Show what is in a job's payload, and what its tags would redeem now
#[derive(Args)]
#[command(after_help = "Examples:\n  claimtag payload:inspect --redeem\n  claimtag payload:inspect - < payload.json")]
pub struct Inspect {
    /// A waiting or failed job's uuid, a job's id, a file, or - for stdin [default: the next job]
    #[arg(value_name = "UUID|ID|FILE|-")]
    source: Option<String>,
    /// The queue connection
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// Also show the rows
    #[arg(long)]
    redeem: bool,
    /// Print the stored bytes and nothing else
    #[arg(long, conflicts_with = "redeem")]
    raw: bool,
}

impl Inspect {
    pub fn run(self, project: Project, out: &mut Console) -> Result<Exit> {
        let project = Rc::new(project);
        let payload = read(&project, self.source.as_deref(), self.connection.as_deref())?;
        if self.raw {
            match out.is_terminal {
                true => writeln!(out, "{}", super::console::clean(&String::from_utf8_lossy(&payload)))?,
                false => out.write_all(&payload)?,
            }
            return Ok(Exit::Success);
        }
        let inspection = inspect(&project, &payload, self.redeem)?;
        if out.json { out.write_json(&inspection) } else { tree::write(&inspection, out) }.map(|()| Exit::Success)
    }
}

pub fn inspect(project: &Rc<Project>, payload: &[u8], shows_rows: bool) -> Result<Inspection> {
    let has_database = !project.main_database()?.location.is_absent_file();
    let models = has_database.then(|| Models::new(project.clone(), Access::Read));
    Inspector { catalog: &mut Catalog::new(project), keys: Some(&project.keys()), models: models.as_ref(), shows_rows }
        .inspect(payload)
}

/// The payload that a uuid, an id, a file's name or `-` stands for, or else the next job's.
pub fn read(project: &Project, source: Option<&str>, connection: Option<&str>) -> Result<Vec<u8>> {
    let Some(source) = source else { return next_job(&Store::open(project, connection, Access::Read)?) };
    let id = source.parse::<i64>().ok();
    if source == "-" {
        return from_text(std::io::stdin().lock());
    } else if Path::new(source).exists() || id.is_none() && source.contains(['/', '.']) {
        let file = std::fs::File::open(source).map_err(Into::into);
        return file.and_then(from_text).with_context(|| format!("cannot read {source}"));
    }
    let store = Store::open(project, connection, Access::Read)?;
    let found = match id {
        Some(_) => store.broker.find(Search { id, ..Search::default() }, |_| true)?.map(|job| job.payload.into()),
        None if let Some(failed) = store.ledger.failed.find(source)? => Some(failed.payload),
        None => wait::find(&store, source)?.map(|job| job.payload.into()),
    };
    found.with_context(|| format!("`{source}` is not a file, nor a waiting or failed job: `claimtag queue:list` and `queue:failed` show the jobs"))
}

fn from_text(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    text.take(MAX_BYTES as u64 + 3).read_to_end(&mut bytes)?;
    check_size(bytes.trim_ascii_end().len().max(bytes.len().saturating_sub(2)))?;
    if bytes.trim_ascii().is_empty() {
        bail!("the input is empty: give a job's payload, or its command alone");
    }
    Ok(bytes.trim_ascii().to_vec())
}

/// The first that is ready, else the first of any.
fn next_job(store: &Store) -> Result<Vec<u8>> {
    let (now, mut next) = (store.broker.now(), None::<Job>);
    store.broker.each(Search::default(), |job| {
        let is_ready = store.state_of(&job, now) == State::Ready;
        if is_ready || next.is_none() {
            next = Some(job);
        }
        Ok(!is_ready)
    })?;
    next.map(|job| job.payload.into()).context("the queue is empty: name a failed job's uuid, a file, or - for stdin")
}
