//! Feeds the pipeline from a pipe, whose bytes come once and cannot be read again.

use std::path::Path;

use super::Pipeline;
use super::tracer::Source;
use crate::agents::{Bookmark, Origin, Unread};
use crate::model::time::Time;
use crate::source::path_hash;

#[derive(Debug)]
pub struct PipeInput {
    name: Box<Path>,
    /// When the file behind it was last written, where it is a file that was redirected.
    written: Option<Time>,
    buffer: Vec<u8>,
    /// An unfinished record is not looked at again before the buffer is this long or has a new line.
    retry_at: usize,
    bytes_seen: u64,
    pub bookmark: Bookmark,
}

impl PipeInput {
    pub fn new(name: &Path, written: Option<Time>) -> Self {
        Self {
            name: name.into(),
            written,
            buffer: Vec::new(),
            retry_at: 0,
            bytes_seen: 0,
            bookmark: Bookmark::default(),
        }
    }
}

impl Pipeline {
    /// Takes the next bytes of a pipe; `None` at its end.
    pub fn feed(&mut self, input: &mut PipeInput, chunk: Option<&[u8]>, now: Time) {
        let bytes = chunk.unwrap_or_default();
        if let Some(unread) = Unread::by_opening(bytes).filter(|_| input.bytes_seen == 0) {
            input.bookmark.unread = unread;
        }
        input.bytes_seen += bytes.len() as u64;
        if input.bookmark.unread >= Unread::Binary {
            return;
        }
        input.buffer.extend_from_slice(bytes);
        let ends_a_line = bytes.ends_with(b"\n")
            || input.bookmark.needs_whole_line() && bytes.contains(&b'\n') && input.retry_at < 1 << 20;
        if chunk.is_some() && !ends_a_line && input.buffer.len() < input.retry_at {
            return;
        }
        let source = Source {
            path: &input.name,
            file: None,
            family: path_hash(&input.name),
            origin: Origin { subagent: None, overdue: true },
            arrival: input.written.unwrap_or(now),
            live: input.written.is_none(),
            history: false,
            named: true,
        };
        let mut taken = 0;
        loop {
            match self.tracer.take(&mut input.bookmark, &input.buffer[taken..], chunk.is_none(), source) {
                Ok(Some(length)) => taken += length,
                Err(crate::agents::Step::ReadFirst(id)) => {
                    input.bookmark.conversation.into_iter().for_each(|key| self.exhaust(key, &id))
                }
                Ok(None) | Err(_) => break,
            }
        }
        self.tracer.tally.bytes += taken as u64;
        input.buffer.drain(..taken);
        input.buffer.shrink_to(2 * input.buffer.len().max(1 << 16));
        input.retry_at = (2 * input.buffer.len()).min(crate::agents::MAX_LINE_BYTES + 1);
        if source.live || chunk.is_none() {
            self.tracer.caught_up(source.family);
        }
    }
}
