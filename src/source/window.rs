//! The unread bytes of a file, checked at every read against what was read before.

use std::fs::File;
use std::io;

use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};
use xxhash_rust::xxh3::xxh3_64;

use super::file::{Position, WITNESS_BYTES, holds};
use crate::agents::MAX_LINE_BYTES;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Fill {
    Read,
    /// The next line is over the limit. It was measured, not kept.
    LineTooLong,
    /// The file no longer holds what was read: it was truncated or rewritten.
    Changed,
}

#[derive(Debug)]
pub struct Window {
    /// Opens with up to [`WITNESS_BYTES`] that were already read.
    buffer: Vec<u8>,
    /// Where in the file `buffer` starts.
    base: u64,
    /// Where in `buffer` the unread bytes start.
    cursor: usize,
    verified: Position,
    chunk: usize,
    at_end: bool,
}

impl Window {
    pub fn new(position: Position) -> Self {
        Self {
            buffer: Vec::new(),
            base: position.offset,
            cursor: 0,
            verified: position,
            chunk: CHUNK_BYTES,
            at_end: false,
        }
    }

    /// For a look at a line or two.
    pub fn small(position: Position) -> Self {
        Self { chunk: 8 << 10, ..Self::new(position) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.cursor..]
    }

    /// Whether [`Self::bytes`] reaches the end of the file.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    pub fn consume(&mut self, length: usize) {
        self.cursor += length;
    }

    pub fn offset(&self) -> u64 {
        self.base + self.cursor as u64
    }

    pub fn position(&self) -> Position {
        let (offset, witness) = (self.offset(), WITNESS_BYTES as usize);
        if offset == self.verified.offset {
            return self.verified;
        }
        let read = &self.buffer[..self.cursor];
        let head = if self.base == 0 { xxh3_64(&read[..read.len().min(witness)]) } else { self.verified.head };
        Position { offset, head, tail: xxh3_64(&read[read.len().saturating_sub(witness)..]) }
    }

    /// Reads on. `size` is the file's size as last seen, and `by_lines` says that only a whole line is of use.
    pub fn fill(&mut self, file: &File, size: u64, by_lines: bool) -> io::Result<Fill> {
        let (position, had) = (self.position(), self.bytes().len());
        let mut wanted = self.chunk.max(2 * had).min(MAX_LINE_BYTES + 2);
        if by_lines && had >= CHUNK_BYTES && memchr::memchr(b'\n', self.bytes()).is_none() {
            let Some(length) = measure_line(file, position.offset, had)? else { return Ok(Fill::LineTooLong) };
            wanted = length + 1;
        }
        // One byte more than the file is thought to have shows whether it ends there.
        let remaining = usize::try_from(size.saturating_sub(position.offset)).unwrap_or(usize::MAX);
        if remaining >= had {
            wanted = wanted.min(remaining.saturating_add(1));
        }
        let overlap = position.offset.min(WITNESS_BYTES);
        let is_first = self.buffer.is_empty();
        (self.base, self.cursor, self.verified) = (position.offset - overlap, overlap as usize, position);
        let length = self.cursor + wanted;
        if self.buffer.capacity() != length {
            self.buffer = Vec::new();
            self.buffer.try_reserve_exact(length).map_err(|_| io::Error::from(io::ErrorKind::OutOfMemory))?;
        }
        refill(file, &mut self.buffer, self.base).inspect_err(|_| *self = Self::new(position))?;
        self.at_end = self.buffer.len() < self.buffer.capacity();
        let same_tail =
            overlap == 0 || self.buffer.get(..self.cursor).is_some_and(|tail| xxh3_64(tail) == position.tail);
        if !same_tail || is_first && self.base > 0 && !holds(file, 0, WITNESS_BYTES, position.head)? {
            *self = Self::new(position);
            return Ok(Fill::Changed);
        }
        Ok(Fill::Read)
    }
}

/// Fills `buffer` to its capacity, or to the end of the file.
fn refill(file: &File, buffer: &mut Vec<u8>, at: u64) -> io::Result<()> {
    buffer.clear();
    while buffer.len() < buffer.capacity() {
        let at = at + buffer.len() as u64;
        if retry_on_intr(|| pread(file, spare_capacity(buffer), at))? == 0 {
            break;
        }
    }
    Ok(())
}

/// The length of the line at `start`, as far as the file has it, or `None` past the limit.
fn measure_line(file: &File, start: u64, mut length: usize) -> io::Result<Option<usize>> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    while length <= MAX_LINE_BYTES {
        refill(file, &mut chunk, start + length as u64)?;
        let newline = memchr::memchr(b'\n', &chunk);
        length += newline.unwrap_or(chunk.len());
        if newline.is_some() || chunk.len() < CHUNK_BYTES {
            break;
        }
    }
    Ok(Some(length).filter(|length| *length <= MAX_LINE_BYTES))
}
