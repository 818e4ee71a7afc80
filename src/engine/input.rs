//! How the engine gets records.

use std::path::Path;

use crate::agents::{Batch, Frame};
use crate::framing::DecoderState;
use crate::model::span::Resource;
use crate::model::time::Time;
use crate::source::FileId;

/// Anything that has records: files, a pipe, or a test's memory. It owns each input's position.
pub trait Source {
    /// At least one frame from the input's position on, or `None` if it has none for now. The position stays.
    fn read(&mut self, input: FileId, amount: Amount) -> Option<Cursor>;

    /// Moves the input's position past what was taken from `cursor`.
    fn advance(&mut self, input: FileId, cursor: Cursor);

    /// The present text of the small file that describes a child.
    fn sidecar(&self, _child: FileId) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    FirstRecord,
    /// About this many bytes, and more if one record needs them.
    Bytes(usize),
}

/// A batch of frames, and how far it has been read.
pub struct Cursor {
    pub batch: Batch,
    /// Where the first frame starts in the batch's bytes.
    pub start: usize,
    /// How many frames have been taken.
    pub taken: usize,
    pub state: DecoderState,
    pub origin: Origin,
}

/// What is known of the input that a batch came from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub path: Box<Path>,
    /// Shared by a file and its rotated parts or forks.
    pub group: u64,
    pub resource: Resource,
    /// When the batch was read if it is `live`, else when its file was last written.
    pub arrival: Time,
    pub live: bool,
    /// Frames that start before this place in the batch's bytes are history, and raise no alert.
    pub history_until: usize,
    /// The user named it, so finished spans in it are to be sent on.
    pub forwards_otlp: bool,
}

impl Cursor {
    pub fn new(batch: Batch, start: usize, state: DecoderState, origin: Origin) -> Self {
        Self { batch, start, taken: 0, state, origin }
    }

    pub fn next(&self) -> Option<&Frame<'_>> {
        self.batch.frames().get(self.taken)
    }

    /// Where the next frame starts in the batch's bytes.
    pub fn offset(&self) -> usize {
        self.batch.frames()[..self.taken].last().map_or(self.start, |frame| frame.end)
    }

    /// Moves past the next frame, and gives its length.
    pub(super) fn take(&mut self) -> usize {
        let before = self.offset();
        if let Some(frame) = self.batch.frames().get(self.taken) {
            self.state.framer = frame.after;
            self.taken += 1;
        }
        self.offset() - before
    }
}
