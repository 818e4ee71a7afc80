//! The next unread bytes of a file, checked against what was read before.

use std::fs::File;
use std::io;

use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};
use xxhash_rust::xxh3::xxh3_64;

use super::file::{FINGERPRINT_BYTES, Position, holds};
use crate::framing::json::MAX_LINE_BYTES;

const MEASURE_BYTES: usize = 256 << 10;

pub struct Chunk {
    /// Opens with the bytes before the position that its fingerprint covers.
    pub bytes: Vec<u8>,
    /// Where the unread bytes start.
    pub start: usize,
    pub reaches_end: bool,
}

impl Chunk {
    /// Reads up to `wanted` new bytes. `size` is the file's size as last seen. `None` if the file no longer holds
    /// what was read from it.
    pub fn read(file: &File, position: Position, size: u64, wanted: usize) -> io::Result<Option<Self>> {
        // One byte more than the file is thought to have shows whether it ends there.
        let remaining = usize::try_from(size.saturating_sub(position.offset)).unwrap_or(usize::MAX);
        let wanted = wanted.min(remaining.saturating_add(1)).min(MAX_LINE_BYTES + 2);
        let (start, mut bytes) = (position.overlap(), Vec::new());
        bytes.try_reserve_exact(start + wanted).map_err(|_| io::Error::from(io::ErrorKind::OutOfMemory))?;
        refill(file, &mut bytes, position.offset - start as u64, Some(size))?;
        let same_tail = start == 0 || bytes.get(..start).is_some_and(|tail| xxh3_64(tail) == position.tail);
        let same_head = position.offset <= FINGERPRINT_BYTES || holds(file, 0, FINGERPRINT_BYTES, position.head)?;
        Ok((same_tail && same_head).then(|| Self { reaches_end: bytes.len() < bytes.capacity(), bytes, start }))
    }
}

impl Position {
    fn overlap(self) -> usize {
        self.offset.min(FINGERPRINT_BYTES) as usize
    }

    /// The position after `read`, which is the opening of the chunk that was read from here.
    pub fn after(self, read: &[u8]) -> Self {
        let (base, length) = (self.offset - self.overlap() as u64, FINGERPRINT_BYTES as usize);
        if read.len() == self.overlap() {
            return self;
        }
        Self {
            offset: base + read.len() as u64,
            head: if base == 0 { xxh3_64(&read[..read.len().min(length)]) } else { self.head },
            tail: xxh3_64(&read[read.len().saturating_sub(length)..]),
        }
    }
}

/// Fills `buffer` to its capacity, or to the end of the file. A short read up to the expected `size` shows that end.
fn refill(file: &File, buffer: &mut Vec<u8>, at: u64, size: Option<u64>) -> io::Result<()> {
    buffer.clear();
    while buffer.len() < buffer.capacity() {
        let at = at + buffer.len() as u64;
        let length = retry_on_intr(|| pread(file, spare_capacity(buffer), at))?;
        if length == 0 || size == Some(at + length as u64) {
            break;
        }
    }
    Ok(())
}

/// The length of the line at `start`, as far as the file has it, without holding it. `None` past the limit.
pub fn measure_line(file: &File, start: u64) -> io::Result<Option<usize>> {
    let (mut chunk, mut length) = (Vec::with_capacity(MEASURE_BYTES), 0);
    while length <= MAX_LINE_BYTES {
        refill(file, &mut chunk, start + length as u64, None)?;
        let newline = memchr::memchr(b'\n', &chunk);
        length += newline.unwrap_or(chunk.len());
        if newline.is_some() || chunk.len() < MEASURE_BYTES {
            break;
        }
    }
    Ok(Some(length).filter(|length| *length <= MAX_LINE_BYTES))
}
