//! Reading the results of the statements that went out together.

use super::errors::ServerError;
use super::packets::{self, ERROR, OK, is_eof};
use super::{cells, session::Mysql};
use crate::core::db::server::reader::{Reader, garbled};
use crate::core::db::server::{Rows, link};
use std::io::{self, ErrorKind};
use std::time::Instant;

const MORE_RESULTS: u16 = 1 << 3;

/// How many rows the last statement matched, or the index of the result that is an error.
pub type Outcome = Result<u64, (usize, ServerError)>;

impl Mysql {
    /// Passes over `skipped` results, and gives the rows of the next to `rows`. A procedure may yield more.
    pub(super) fn read_results(&mut self, skipped: usize, rows: &mut Rows) -> io::Result<Outcome> {
        let (mut index, mut count) = (0, 0);
        loop {
            let result =
                if index == skipped { self.read_result(rows) } else { self.read_result(&mut Rows::unwanted()) };
            match result? {
                Err(error) => return Ok(Err((index, error))),
                Ok(matched) if index == skipped => count = matched,
                Ok(_) => {}
            }
            if self.flags & MORE_RESULTS == 0 {
                return Ok(Ok(count));
            }
            index += 1;
        }
    }

    fn read_result(&mut self, rows: &mut Rows) -> io::Result<Result<u64, ServerError>> {
        let width = match self.read_packet()? {
            packet @ [ERROR, ..] => return ServerError::parse(packet).map(Err),
            [OK, rest @ ..] => {
                let mut reader = Reader(rest);
                let (matched, _insert_id) = (packets::length(&mut reader)?, packets::length(&mut reader)?);
                self.flags = u16::from_le_bytes(reader.array()?);
                return Ok(Ok(matched.unwrap_or(0) as u64));
            }
            packet => packets::length(&mut Reader(packet))?.ok_or_else(garbled)?,
        };
        let has_extended_metadata = self.has_extended_metadata;
        for _ in 0..width {
            let definition = self.read_packet()?;
            if rows.are_wanted() {
                rows.fields.push(cells::field(definition, has_extended_metadata)?);
            }
        }
        let _end_of_definitions = self.read_packet()?;
        let mut count = 0;
        loop {
            match self.read_packet()? {
                packet @ [ERROR, ..] => return ServerError::parse(packet).map(Err),
                packet if is_eof(packet) => {
                    let [_, _, _warnings, low, high] = Reader(packet).array()?;
                    self.flags = u16::from_le_bytes([low, high]);
                    return Ok(Ok(count));
                }
                packet => rows.deliver(packet, packets::length)?,
            }
            count += 1;
        }
    }

    /// Kills the statement when its time comes, and goes on to read its end.
    fn read_packet(&mut self) -> io::Result<&[u8]> {
        if let Some(kill_at) = self.kill_at {
            self.packets.transport.deadline = Some(kill_at);
            self.packets.transport.deadline = match self.packets.transport.peek(1) {
                // The server has just shown that it lives, and may need any time to undo the statement.
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    self.kill_at = None;
                    (self.stopper)().map(|()| None).map_err(io::Error::other)?
                }
                peeked => peeked.map(|_| Some(kill_at.max(Instant::now()) + link::GRACE))?,
            };
        }
        self.packets.read()
    }
}
