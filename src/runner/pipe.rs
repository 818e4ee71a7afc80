//! Feeds the engine from a pipe, whose bytes come once and cannot be read again.

use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;

use super::{Flow, Runner};
use crate::agents::{self, Decoder, Format, Timeout};
use crate::engine::{Amount, Cursor, Io, Origin, Progress, Source};
use crate::framing::json::MAX_LINE_BYTES;
use crate::framing::{DecoderState, SkipReason};
use crate::model::time::Time;
use crate::source::{FileId, path_hash};

/// How soon after its last bytes a pipe counts as paused, and how often a paused one is looked at.
const PAUSE_AFTER: Duration = Duration::from_millis(2);
const TICK: Duration = Duration::from_millis(100);
/// No tracked file has this id.
const PIPE: FileId = FileId(0);

pub struct PipeInput {
    /// `None` once the pipe has ended.
    chunks: Option<Receiver<io::Result<Vec<u8>>>>,
    origin: Origin,
    forced_format: Option<&'static Format>,
    buffer: Vec<u8>,
    /// An unfinished record is not looked at again before the buffer is this long or has a new line.
    retry_at: usize,
    has_begun: bool,
    flow: Flow,
    pub decoder: DecoderState,
}

impl PipeInput {
    /// `written` is when the file behind the pipe was last written, if it is a redirected file.
    pub fn new(name: &Path, written: Option<Time>, chunks: Receiver<io::Result<Vec<u8>>>) -> Self {
        let origin = Origin {
            path: name.into(),
            group: path_hash(name),
            resource: None,
            arrival: written.unwrap_or_default(),
            live: written.is_none(),
            history_until: 0,
            forwards_otlp: true,
        };
        Self {
            chunks: Some(chunks),
            origin,
            forced_format: None,
            buffer: Vec::new(),
            retry_at: 0,
            has_begun: false,
            flow: Flow::Paused,
            decoder: DecoderState::default(),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.chunks.is_some()
    }

    /// Reads the rest and drops it, so that the writer is never blocked.
    pub fn drain(self) {
        self.chunks.into_iter().flatten().for_each(drop);
    }

    /// Adds bytes to the buffer, and gives whether that may now hold a whole record.
    fn push(&mut self, bytes: &[u8]) -> bool {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.decoder.skip_reason = SkipReason::by_opening(bytes).unwrap_or_default();
        }
        if self.decoder.skip_reason >= SkipReason::Binary {
            return false;
        }
        self.buffer.extend_from_slice(bytes);
        let has_new_line = self.decoder.framer.needs_whole_line() && self.retry_at < 1 << 20 && bytes.contains(&b'\n');
        bytes.ends_with(b"\n") || has_new_line || self.buffer.len() >= self.retry_at
    }
}

impl Source for PipeInput {
    fn read(&mut self, _: FileId, _: Amount) -> Option<Cursor> {
        let decoder = Decoder {
            framer: self.decoder.framer,
            format: self.decoder.format.as_deref().and_then(agents::format),
            forced: self.forced_format,
            at_end: !self.is_open(),
            ..Decoder::default()
        };
        let batch = decoder.decode(std::mem::take(&mut self.buffer), 0);
        if batch.frames().is_empty() {
            self.buffer = batch.into_owner();
            self.retry_at = (2 * self.buffer.len()).min(MAX_LINE_BYTES + 1);
            return None;
        }
        Some(Cursor::new(batch, 0, self.decoder.clone(), self.origin.clone()))
    }

    fn advance(&mut self, _: FileId, cursor: Cursor) {
        self.buffer = cursor.batch.bytes()[cursor.offset()..].into();
        self.decoder = cursor.state;
    }
}

impl Runner {
    /// The next [`Self::run`] reads this pipe to its end.
    pub fn set_pipe(&mut self, pipe: PipeInput) {
        self.pipe = Some(PipeInput { forced_format: self.settings.forced_format, ..pipe });
    }

    pub fn take_pipe(&mut self) -> Option<PipeInput> {
        self.pipe.take()
    }

    /// Waits a moment for the pipe's next bytes, and reads them.
    pub(super) fn read_pipe(&mut self) -> anyhow::Result<Flow> {
        let Some(pipe) = &mut self.pipe else { return Ok(Flow::Paused) };
        let wait = if pipe.flow == Flow::Busy { PAUSE_AFTER } else { TICK };
        let received = pipe.chunks.as_ref().map(|chunks| chunks.recv_timeout(wait));
        let now = Time::now();
        pipe.flow = Flow::Paused;
        match received {
            Some(Ok(chunk)) => {
                pipe.flow = Flow::Busy;
                if !pipe.push(&chunk.with_context(|| format!("cannot read {}", pipe.origin.path.display()))?) {
                    return Ok(Flow::Busy);
                }
            }
            Some(Err(RecvTimeoutError::Timeout)) => {
                for key in self.engine.maybe_stalled(now).into_iter().filter(|_| pipe.origin.live) {
                    self.engine.judge_silence(key);
                }
                // The writer is alive for as long as the pipe is open, so no run in it is ever given up.
                for key in self.engine.due(now) {
                    let timeout =
                        self.engine.conversations.timeout_at(key, now).map(|passed| passed.min(Timeout::Long));
                    timeout.inspect(|timeout| _ = self.expire(key, *timeout, now));
                }
                return Ok(Flow::Paused);
            }
            Some(Err(RecvTimeoutError::Disconnected)) | None => pipe.chunks = None,
        }
        if pipe.origin.live {
            pipe.origin.arrival = now;
        }
        let mut progress = Progress::Unfinished;
        while progress == Progress::Unfinished {
            let conversation = pipe.decoder.conversation;
            progress = self.engine.read(Io { source: pipe, archive: &self.store, now }, PIPE, conversation);
        }
        if pipe.origin.live || !pipe.is_open() {
            self.engine.caught_up(&self.store, pipe.origin.group);
        }
        Ok(pipe.flow)
    }
}
