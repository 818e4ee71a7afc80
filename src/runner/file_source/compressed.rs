//! Gives the engine the records of a compressed file. Its `position` covers only its opening until all is read, and
//! `inner` says how far its text has been.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::{FIRST_RECORD_BYTES, FileSource, NEWLINE_WAIT};
use crate::agents::{Batch, Decoder};
use crate::engine::{Amount, Cursor, Origin};
use crate::framing::json::MAX_LINE_BYTES;
use crate::source::{FileId, InnerPosition, Position, TrackedFile, Unpacker};

/// Each holds a window of some megabytes.
const MAX_UNPACKERS: usize = 24;

/// The decoders of the files that are partly read, the most recently used last.
pub type Unpackers = Vec<(FileId, Unpacker)>;

/// At least one frame from `offset` on, unless the text ends there.
pub fn unpack(unpacker: &mut Unpacker, offset: u64, amount: Amount, decoder: Decoder) -> io::Result<Option<Batch>> {
    let mut wanted = if let Amount::Bytes(bytes) = amount { bytes } else { FIRST_RECORD_BYTES };
    loop {
        let bytes = unpacker.read(offset, wanted)?;
        let is_last = bytes.len() < wanted || wanted > MAX_LINE_BYTES + 1;
        let at_end = bytes.len() < wanted && unpacker.error().is_none();
        let batch = Decoder { at_end, first_record_only: amount == Amount::FirstRecord, ..decoder }.decode(bytes, 0);
        if !batch.frames().is_empty() || is_last {
            return Ok(Some(batch).filter(|batch| !batch.frames().is_empty()));
        }
        wanted = (4 * wanted).min(MAX_LINE_BYTES + 2);
    }
}

impl FileSource<'_> {
    pub(super) fn read_compressed(
        &mut self,
        id: FileId,
        handle: &Arc<File>,
        file: TrackedFile,
        amount: Amount,
        decoder: Decoder,
    ) -> io::Result<Option<Cursor>> {
        let kept = self.unpackers.iter().position(|(own, _)| *own == id).map(|place| self.unpackers.remove(place).1);
        if !file.position.is_in(handle)? {
            self.files.report_changed(id);
            return Ok(None);
        } else if file.unread() == 0 {
            return Ok(None);
        }
        let offset = if let Some(InnerPosition::Text(offset)) = file.inner.as_deref() { *offset } else { 0 };
        let mut unpacker =
            kept.filter(|kept| !kept.has_passed(offset)).unwrap_or_else(|| Unpacker::new(handle.clone()));
        let Some(batch) = unpack(&mut unpacker, offset, amount, decoder)? else {
            return self.end_compressed(id, handle, &file, unpacker.error()).map(|()| None);
        };
        if self.skip_if_unwanted(id, &batch) || self.place_if_unplaced(id, &file, &batch) {
            return Ok(None);
        }
        self.unpackers.drain(..self.unpackers.len().saturating_sub(MAX_UNPACKERS - 1));
        self.unpackers.push((id, unpacker));
        let ends = batch.frames().iter().map(|frame| (frame.end, InnerPosition::Text(offset + frame.end as u64)));
        self.inner_positions.insert(id, (Position::at(handle, (file.size / 2).min(1024))?, ends.collect()));
        let history_until = if file.history_until > 0 { usize::MAX } else { 0 };
        Ok(Some(Cursor::new(batch, 0, file.decoder.clone(), Origin { history_until, ..self.origin(file, 0) })))
    }

    /// A file that ends early may still be being written. If not, it is read again only once it has grown.
    fn end_compressed(
        &mut self,
        id: FileId,
        handle: &File,
        file: &TrackedFile,
        error: Option<io::Error>,
    ) -> io::Result<()> {
        if error.is_some() && !self.input_is_whole && !self.is_quiet(file) {
            self.revisit_at(id, self.now + NEWLINE_WAIT);
            return Ok(());
        }
        if let Some(tracked) = self.files.get_mut(id) {
            tracked.position = Position::at(handle, file.size)?;
        }
        self.errors.extend(error.map(|error| (id, error)));
        Ok(())
    }
}
