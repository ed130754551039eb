//! Checks a WAL as SQLite does after a crash. A checkpoint does not, and would copy whatever it found.
//!
//! The format is in <https://sqlite.org/fileformat2.html#walformat>.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const HEADER: usize = 32;
const FRAME_HEADER: usize = 24;

pub fn hold_for(wal: &File, frames: u64) -> io::Result<bool> {
    if frames == 0 {
        return Ok(true);
    }
    let mut header = [0; HEADER];
    wal.read_exact_at(&mut header, 0)?;
    let word = if header[3] & 1 == 1 { u32::from_be_bytes } else { u32::from_le_bytes };
    let add = |sums: [u32; 2], bytes: &[u8]| {
        bytes.as_chunks::<4>().0.as_chunks::<2>().0.iter().fold(sums, |[first, second], [a, b]| {
            let first = first.wrapping_add(word(*a)).wrapping_add(second);
            [first, second.wrapping_add(word(*b)).wrapping_add(first)]
        })
    };
    let are_at = |sums: [u32; 2], stored: &[u8]| sums.map(u32::to_be_bytes).as_flattened() == stored;

    let mut sums = add([0, 0], &header[..24]);
    let page_size = u32::from_be_bytes(header.as_chunks().0[2]) as usize;
    if !are_at(sums, &header[24..]) || !(512..=65536).contains(&page_size) {
        return Ok(false);
    }
    let mut frame = vec![0; FRAME_HEADER + page_size];
    for number in 0..frames {
        let offset = HEADER as u64 + number * frame.len() as u64;
        wal.read_exact_at(&mut frame, offset)?;
        sums = add(add(sums, &frame[..8]), &frame[FRAME_HEADER..]);
        if !are_at(sums, &frame[16..FRAME_HEADER]) {
            return Ok(false);
        }
    }
    Ok(true)
}
