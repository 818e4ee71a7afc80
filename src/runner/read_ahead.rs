//! Parses the input's next chunks on other threads, while the engine works through the present one.
//!
//! A chunk is cut at a line's end, on the guess that a frame ends there. Its batch is used only if reading arrives at
//! exactly its start, so a wrong guess costs time and changes no result.

use std::collections::VecDeque;
use std::fs::File;
use std::num::NonZero;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;

use crate::agents::{Batch, Decoder};
use crate::framing::json::Framer;
use crate::source::{Chunk, FileId, Position};

const CHUNK_BYTES: usize = 256 << 10;
/// Handing over a chunk that is smaller than this costs more than it saves.
const MIN_CHUNK_BYTES: u64 = 8 << 10;
const MAX_BYTES_AHEAD: usize = 2 << 20;
/// With more, the engine's own thread is the limit.
const MAX_THREADS: usize = 3;

#[derive(Default)]
pub(super) struct ReadAhead {
    /// Oldest first.
    jobs: VecDeque<Job>,
    bytes: usize,
    /// Batches that were read, for the next job to free.
    spent: Vec<Batch>,
    /// The threads end when this is dropped.
    threads: Option<Sender<Weak<Mutex<Work>>>>,
    count: Option<usize>,
}

struct Job {
    file: FileId,
    from: (Position, Framer),
    to: (Position, Framer),
    /// Where its first frame starts in its bytes, and how many those are.
    start: usize,
    bytes: usize,
    work: Arc<Mutex<Work>>,
}

/// Whoever holds the lock decodes it.
struct Work {
    input: Option<(Decoder, Chunk)>,
    batch: Option<Batch>,
    spent: Vec<Batch>,
}

impl Work {
    fn decode(&mut self) {
        self.spent.clear();
        if let Some((decoder, chunk)) = self.input.take() {
            self.batch = Some(decoder.decode(chunk.bytes, chunk.start));
        }
    }
}

impl ReadAhead {
    /// Whether there is a second core, and room for more.
    pub fn has_room(&mut self) -> bool {
        self.count_threads() > 0 && self.bytes < MAX_BYTES_AHEAD
    }

    fn count_threads(&mut self) -> usize {
        *self
            .count
            .get_or_insert_with(|| (thread::available_parallelism().map_or(1, NonZero::get) - 1).min(MAX_THREADS))
    }

    pub fn is_worth_it(unread_bytes: u64) -> bool {
        unread_bytes >= MIN_CHUNK_BYTES
    }

    pub fn has(&self, file: FileId) -> bool {
        self.jobs.iter().any(|job| job.file == file)
    }

    /// Has up to `chunks` chunks of a file under way, from `position` on.
    pub fn request(&mut self, id: FileId, file: &File, size: u64, position: Position, decoder: Decoder, chunks: usize) {
        let mut at = (position, decoder.framer);
        for _ in 0..chunks {
            if let Some(job) = self.jobs.iter().find(|job| job.file == id && job.from == at) {
                at = job.to;
                continue;
            }
            if !Self::is_worth_it(size.saturating_sub(at.0.offset)) || !at.1.needs_whole_line() || !self.has_room() {
                return;
            }
            let Ok(Some(mut chunk)) = Chunk::read(file, at.0, size, CHUNK_BYTES) else { return };
            let Some(last_newline) = memchr::memrchr(b'\n', &chunk.bytes[chunk.start..]) else { return };
            chunk.bytes.truncate(chunk.start + last_newline + 1);
            let to = (at.0.after(&chunk.bytes), at.1.after(&chunk.bytes[chunk.start..]));
            let (start, bytes) = (chunk.start, chunk.bytes.len());
            let (input, spent) = (Some((Decoder { framer: at.1, ..decoder }, chunk)), std::mem::take(&mut self.spent));
            let work = Arc::new(Mutex::new(Work { input, batch: None, spent }));
            self.hand_over(&work);
            self.jobs.push_back(Job { file: id, from: at, to, start, bytes, work });
            (self.bytes, at) = (self.bytes + bytes, to);
        }
    }

    fn hand_over(&mut self, work: &Arc<Mutex<Work>>) {
        let count = self.count_threads();
        let threads = self.threads.get_or_insert_with(|| {
            let (sender, receiver) = channel();
            let receiver = Arc::new(Mutex::new(receiver));
            for receiver in std::iter::repeat_n(receiver, count) {
                // Work that no thread takes is done by the engine's.
                _ = thread::Builder::new().name("parse".into()).spawn(move || decode_all(&receiver));
            }
            sender
        });
        _ = threads.send(Arc::downgrade(work));
    }

    /// The batch that starts at this place, and where in its bytes it does. The file's other jobs are dropped if
    /// there is none.
    pub fn take(&mut self, id: FileId, position: Position, framer: Framer) -> Option<(Batch, usize)> {
        let Some(place) = self.jobs.iter().position(|job| job.file == id && job.from == (position, framer)) else {
            self.retain(|file| file != id);
            return None;
        };
        let job = self.jobs.remove(place)?;
        self.bytes -= job.bytes;
        // While another thread is at it, this one decodes later chunks rather than wait.
        let later = self.jobs.iter().take_while(|_| job.work.try_lock().is_err());
        later.filter_map(|later| later.work.try_lock().ok()).for_each(|mut later| later.decode());
        let mut work = job.work.lock().unwrap_or_else(PoisonError::into_inner);
        work.decode();
        work.batch.take().filter(|batch| !batch.frames().is_empty()).map(|batch| (batch, job.start))
    }

    /// Leaves the freeing of a batch to the thread that is likely to have made it, where that is much quicker.
    pub fn discard(&mut self, batch: Batch) {
        let held: usize = self.spent.iter().chain([&batch]).map(|batch| batch.bytes().len()).sum();
        if !self.jobs.is_empty() && Self::is_worth_it(batch.bytes().len() as u64) && held <= 2 * CHUNK_BYTES {
            self.spent.push(batch);
        }
    }

    pub fn retain(&mut self, is_wanted: impl Fn(FileId) -> bool) {
        self.jobs.retain(|job| is_wanted(job.file));
        self.bytes = self.jobs.iter().map(|job| job.bytes).sum();
    }

    /// For when all is read, so that an idle daemon has no threads or buffers for this.
    pub fn stop(&mut self) {
        *self = Self { count: self.count, ..Self::default() };
    }
}

fn decode_all(receiver: &Mutex<Receiver<Weak<Mutex<Work>>>>) {
    while let Some(work) = receiver.lock().ok().and_then(|receiver| receiver.recv().ok()) {
        if let Some(work) = work.upgrade()
            && let Ok(mut work) = work.try_lock()
        {
            work.decode();
        }
    }
}
