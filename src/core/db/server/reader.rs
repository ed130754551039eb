//! Takes a server's message apart.

use std::io;

pub struct Reader<'a>(pub &'a [u8]);

pub fn garbled() -> io::Error {
    io::Error::other("the answer is not in the protocol of the URL's scheme")
}

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, length: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(garbled)
    }

    pub fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| garbled())
    }

    pub fn byte(&mut self) -> io::Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// The bytes before the next NUL, which is passed over.
    pub fn until_nul(&mut self) -> io::Result<&'a [u8]> {
        let length = memchr::memchr(0, self.0).ok_or_else(garbled)?;
        Ok(&self.bytes(length + 1)?[..length])
    }
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
