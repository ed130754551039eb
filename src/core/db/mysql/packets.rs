//! MySQL's packets and the values inside them.

use crate::core::db::server::Transport;
use crate::core::db::server::reader::{Reader, garbled};
use std::io;

/// A packet of this length is continued by the next.
const LONGEST: usize = 0xff_ffff;

pub const QUIT: u8 = 0x01;
pub const QUERY: u8 = 0x03;
pub const RESET_CONNECTION: u8 = 0x1f;

pub const OK: u8 = 0x00;
pub const EOF: u8 = 0xfe;
pub const ERROR: u8 = 0xff;

pub struct Packets {
    pub transport: Transport,
    sequence: u8,
    joined: Vec<u8>,
    is_joining: bool,
}

impl Packets {
    pub fn new(transport: Transport) -> Self {
        Self { transport, sequence: 0, joined: Vec::new(), is_joining: false }
    }

    /// Never empty. After a timeout it can be called again.
    pub fn read(&mut self) -> io::Result<&[u8]> {
        if !self.is_joining {
            self.joined = Vec::new();
        }
        loop {
            let [a, b, c, sequence] = Reader(self.transport.peek(4)?).array()?;
            let length = u32::from_le_bytes([a, b, c, 0]) as usize;
            self.sequence = sequence.wrapping_add(1);
            match (length, self.is_joining) {
                (0, false) => return Err(garbled()),
                (..LONGEST, false) => return Ok(&self.transport.take(4 + length)?[4..]),
                _ => self.joined.extend(&self.transport.take(4 + length)?[4..]),
            }
            self.is_joining = length == LONGEST;
            if !self.is_joining {
                return Ok(&self.joined);
            }
        }
    }

    pub fn command(&mut self, code: u8, text: &str) -> io::Result<()> {
        self.sequence = 0;
        self.reply(&[&[code], text.as_bytes()].concat())
    }

    pub fn reply(&mut self, payload: &[u8]) -> io::Result<()> {
        for start in (0..=payload.len()).step_by(LONGEST) {
            let part = &payload[start..payload.len().min(start + LONGEST)];
            let [a, b, c, _] = (part.len() as u32).to_le_bytes();
            self.transport.write(&[&[a, b, c, self.sequence], part].concat())?;
            self.sequence = self.sequence.wrapping_add(1);
        }
        Ok(())
    }
}

/// A row can start with the same byte, but only if it is huge.
pub fn is_eof(packet: &[u8]) -> bool {
    packet[0] == EOF && packet.len() < 9
}

/// A length-encoded integer; `None` stands for null.
pub fn length(reader: &mut Reader) -> io::Result<Option<usize>> {
    let width = match reader.byte()? {
        0xfb => return Ok(None),
        0xfc => 2,
        0xfd => 3,
        0xfe => 8,
        small => return Ok(Some(small.into())),
    };
    Ok(Some(reader.bytes(width)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))))
}

pub fn string<'a>(reader: &mut Reader<'a>) -> io::Result<&'a [u8]> {
    let length = length(reader)?.unwrap_or(0);
    reader.bytes(length)
}
