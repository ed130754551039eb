//! A file as UTF-8 with `\n` line ends.

use crate::core::payload::MAX_BYTES;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::rc::Rc;

pub const NOT_UTF8: &str = "the text is not UTF-8, and nothing says which encoding it has: save the file as UTF-8";

pub struct Text {
    decoded: DecodeReaderBytes<File, Vec<u8>>,
    after_return: bool,
    /// Bytes read since the reader last set this to 0, which it does after each record.
    pub run: Rc<Cell<usize>>,
}

impl Text {
    pub fn new(file: File) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        Self { decoded, after_return: false, run: Rc::default() }
    }
}

impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.decoded.read(buffer)?;
            self.run.set(self.run.get() + count);
            if self.run.get() > MAX_BYTES + (1 << 20) {
                let cure = "look for a quote that is not closed";
                return Err(io::Error::other(format!("one record is over the limit of 64 MiB: {cure}")));
            }
            if count == 0 || !self.after_return && memchr::memchr(b'\r', &buffer[..count]).is_none() {
                return Ok(count);
            }
            let mut kept = 0;
            for index in 0..count {
                let byte = buffer[index];
                if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
