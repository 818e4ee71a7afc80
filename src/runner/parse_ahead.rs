//! Parses a long file's next chunks on other threads, while the engine works through the present one.
//!
//! A chunk is cut at a line's end, on the guess that a frame ends there. Its batch is used only if reading arrives at
//! exactly its start, so a wrong guess costs time and changes no result.

use std::collections::VecDeque;
use std::fs::File;

use super::file_source::database::RowsAhead;
use super::threads::{Task, Threads, Work};
use crate::agents::{Batch, Decoder};
use crate::framing::json::Framer;
use crate::source::{Chunk, FileId, Position};

const CHUNK_BYTES: usize = 256 << 10;
/// Handing over a chunk that is smaller than this costs more than it saves.
const MIN_CHUNK_BYTES: u64 = 32 << 10;
const CHUNKS_PER_FILE: usize = 4;
const MAX_CHUNKS: usize = 8;

#[derive(Default)]
pub(super) struct ParseAhead {
    /// Oldest first.
    chunks: VecDeque<Pending>,
    /// Batches that were read, for the next task to free.
    spent: Vec<Batch>,
    threads: Threads<Parsing>,
    pub rows: RowsAhead,
}

struct Pending {
    file: FileId,
    from: (Position, Framer),
    to: (Position, Framer),
    /// Where its first frame starts in its bytes.
    start: usize,
    task: Task<Parsing>,
}

struct Parsing {
    input: Option<(Decoder, Chunk)>,
    batch: Option<Batch>,
    spent: Vec<Batch>,
}

impl Work for Parsing {
    const THREAD_NAME: &'static str = "parse";

    fn run(&mut self) {
        self.spent.clear();
        self.batch = self.input.take().map(|(decoder, chunk)| decoder.decode(chunk.bytes, chunk.start));
    }
}

impl ParseAhead {
    /// Has the next few chunks of a file under way, from `position` on.
    pub fn request(&mut self, id: FileId, file: &File, size: u64, position: Position, decoder: Decoder) {
        let mut at = (position, decoder.framer);
        for _ in 0..CHUNKS_PER_FILE {
            if let Some(pending) = self.chunks.iter().find(|pending| pending.file == id && pending.from == at) {
                at = pending.to;
                continue;
            }
            let is_worth_it = size.saturating_sub(at.0.offset) >= MIN_CHUNK_BYTES && at.1.needs_whole_line();
            if !is_worth_it || self.chunks.len() == MAX_CHUNKS {
                return;
            }
            let Ok(Some(mut chunk)) = Chunk::read(file, at.0, size, CHUNK_BYTES) else { return };
            let Some(last_newline) = memchr::memrchr(b'\n', &chunk.bytes[chunk.start..]) else { return };
            chunk.bytes.truncate(chunk.start + last_newline + 1);
            let (start, to) = (chunk.start, (at.0.after(&chunk.bytes), at.1.after(&chunk.bytes[chunk.start..])));
            let (input, spent) = (Some((Decoder { framer: at.1, ..decoder }, chunk)), std::mem::take(&mut self.spent));
            let task = self.threads.start(Parsing { input, batch: None, spent });
            self.chunks.push_back(Pending { file: id, from: at, to, start, task });
            at = to;
        }
    }

    /// The batch that starts at this place, and where in its bytes it does. The file's other chunks are dropped if
    /// there is none.
    pub fn take(&mut self, id: FileId, position: Position, framer: Framer) -> Option<(Batch, usize)> {
        let is_next = |pending: &Pending| pending.file == id && pending.from == (position, framer);
        let Some(place) = self.chunks.iter().position(is_next) else {
            self.retain(|file| file != id);
            return None;
        };
        let Pending { task, start, .. } = self.chunks.remove(place)?;
        // While another thread is at it, this one parses later chunks rather than wait.
        self.chunks.iter().take_while(|_| task.is_running()).for_each(|later| _ = later.task.try_run());
        task.finish()?.batch.filter(|batch| !batch.frames().is_empty()).map(|batch| (batch, start))
    }

    /// Leaves the freeing of a batch to the thread that is likely to have made it, where that is much quicker.
    pub fn discard(&mut self, batch: Batch) {
        let held: usize = self.spent.iter().chain([&batch]).map(|batch| batch.bytes().len()).sum();
        if !self.chunks.is_empty() && batch.bytes().len() as u64 >= MIN_CHUNK_BYTES && held <= 2 * CHUNK_BYTES {
            self.spent.push(batch);
        }
    }

    pub fn retain(&mut self, is_wanted: impl Fn(FileId) -> bool) {
        self.chunks.retain(|pending| is_wanted(pending.file));
    }
}
