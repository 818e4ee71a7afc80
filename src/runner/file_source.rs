//! Gives the engine the records of tracked files.

pub(super) mod compressed;
pub(super) mod database;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::time::Duration;

use super::parse_ahead::ParseAhead;
use super::placement::{apply_placement, needs_placement};
use super::{Runner, Settings};
use crate::agents::{self, Batch, Decoder, Format};
use crate::engine::{Amount, Archive, Cursor, Engine, Io, Origin, Source};
use crate::framing::json::MAX_LINE_BYTES;
use crate::framing::{DecoderState, SkipReason};
use crate::model::time::Time;
use crate::source::{
    Chunk, FileId, Files, InnerPosition, MatchKind, Position, Role, TrackedFile, is_compressed, measure_line,
};

/// How long a whole record waits for its newline.
const NEWLINE_WAIT: Duration = Duration::from_secs(2);
/// A line that is read this soon after it was written takes the time of its arrival.
const LIVE_LAG: Duration = Duration::from_secs(5);
const RETRY_UNREADABLE: Duration = Duration::from_secs(2);
const FIRST_RECORD_BYTES: usize = 4 << 10;
/// Up to this much is read at once, however little is asked for.
const SMALL_FILE_BYTES: usize = 32 << 10;
/// Past this, a line's end is found before the line is loaded, so that an oversized one never is.
const LONG_LINE_BYTES: usize = 256 << 10;

/// The engine's [`Source`] for one call. [`Runner::with_files`] makes it, and acts on what it has noted.
pub(super) struct FileSource<'a> {
    files: &'a mut Files,
    settings: &'a Settings,
    parse_ahead: Option<&'a mut ParseAhead>,
    input_is_whole: bool,
    first_start: Option<Time>,
    now: Time,
    /// When to read again even if no file changes.
    revisit: Option<Time>,
    /// The files to read again at `revisit`: their last line lacks its newline, or reading failed.
    unfinished: BTreeSet<FileId>,
    /// The files that gave a batch in this call, so that their `size` is fresh.
    freshly_read: BTreeSet<FileId>,
    errors: Vec<(FileId, io::Error)>,
    /// A rotation can split a line over files. By the file in which such a line ends: the earlier parts that hold its
    /// start, each with its number of bytes.
    carried: BTreeMap<FileId, Vec<(FileId, usize)>>,
    unpackers: &'a mut compressed::Unpackers,
    /// By compressed file or database, whose batches are not the file's own bytes: the `position` to save, and for each
    /// record its end in the batch and the `inner` position to save once it is taken.
    inner_positions: BTreeMap<FileId, (Position, Vec<(usize, InnerPosition)>)>,
}

/// What lies at a position.
pub(super) enum Decoded {
    /// Frames, and where they start in the batch's bytes.
    Frames(Batch, usize),
    /// No whole frame is left. `is_torn` says that the file ends in an unfinished one.
    End { is_torn: bool },
    /// The file no longer holds what was read from it.
    Changed,
}

/// A file as it was last seen, and where to read it.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub file: &'a File,
    pub size: u64,
    pub position: Position,
    /// The start of the first line, which a rotation left in earlier files.
    pub carried: &'a [u8],
}

fn decoder_for(file: &TrackedFile, forced: Option<&'static Format>) -> Decoder {
    let format = file.decoder.format.as_deref().and_then(agents::format);
    Decoder { framer: file.decoder.framer, format, forced, ..Decoder::default() }
}

/// Reads on until there is a whole frame.
pub(super) fn decode(place: Place, amount: Amount, decoder: Decoder) -> io::Result<Decoded> {
    let Place { file, size, position, carried } = place;
    let mut wanted = if let Amount::Bytes(bytes) = amount { bytes } else { FIRST_RECORD_BYTES };
    let decoder = Decoder { first_record_only: amount == Amount::FirstRecord, ..decoder };
    loop {
        let Some(Chunk { bytes, start, reaches_end }) = Chunk::read(file, position, size, wanted)? else {
            return Ok(Decoded::Changed);
        };
        let (length, bytes) =
            (bytes.len() - start, if carried.is_empty() { bytes } else { [carried, &bytes].concat() });
        let batch = Decoder { at_end: decoder.at_end && reaches_end, ..decoder }.decode(bytes, start);
        let unread = &batch.bytes()[start..];
        if !batch.frames().is_empty() {
            return Ok(Decoded::Frames(batch, start));
        } else if reaches_end || position.offset + length as u64 > size.max(position.offset) {
            return Ok(Decoded::End { is_torn: length > 0 });
        }
        wanted = 4 * length;
        if length >= LONG_LINE_BYTES && decoder.framer.needs_whole_line() && !unread.contains(&b'\n') {
            let Some(length) = measure_line(file, position.offset)? else {
                let read = batch.bytes()[..start + carried.len()].to_vec();
                return Ok(Decoded::Frames(Batch::oversized(read, decoder.framer), start));
            };
            wanted = wanted.max(length + 1);
        }
    }
}

impl FileSource<'_> {
    fn try_read(&mut self, id: FileId, amount: Amount) -> io::Result<Option<Cursor>> {
        // This saves a system call for each file. A write since the last batch is found by a notification or a poll.
        let is_read = |file: &TrackedFile| file.position.offset == file.size;
        if self.freshly_read.remove(&id) && self.files.get(id).is_some_and(is_read) {
            self.files.mark_caught_up(id, false);
            return Ok(None);
        }
        let Some(handle) = self.files.open(id)? else { return Ok(None) };
        let Some(mut file) = self.files.get(id).cloned() else { return Ok(None) };
        let mut decoder = decoder_for(&file, self.settings.forced_format);
        if let Some(log) = database::row_log(&self.settings.roots, &file, &handle) {
            return self.read_rows(id, &handle, file, log, amount, decoder);
        } else if file.role == Role::Foreign && file.position.is_in(&handle)? {
            return Ok(None);
        } else if is_compressed(&file.path) {
            return self.read_compressed(id, &handle, file, amount, decoder);
        }
        let mut carried = Vec::new();
        if file.position.offset == 0 {
            if file.membership.is_none() && self.skip_if_foreign(id, &handle, file.size)? {
                return Ok(None);
            }
            carried = self.carry_over(id, &mut file.decoder)?;
            decoder.inherited = self.format_of_earlier_parts(id);
        }
        let amount =
            if file.unread() <= SMALL_FILE_BYTES as u64 { Amount::Bytes(SMALL_FILE_BYTES + 1) } else { amount };
        let place = Place { file: &handle, size: file.size, position: file.position, carried: &carried };
        let stands_alone = carried.is_empty() && decoder.inherited.is_none();
        let parsed = self.parse_ahead.as_mut().and_then(|ahead| ahead.take(id, file.position, decoder.framer));
        let mut decoded = match parsed.filter(|_| stands_alone) {
            Some((batch, start)) => Decoded::Frames(batch, start),
            None => decode(place, amount, decoder)?,
        };
        // A last line with no newline is taken once the writer seems to have stopped and the line is valid JSON. If
        // nothing more can come, here or in a later part, it is taken even if broken, so that it is reported.
        let is_over = self.input_is_whole || file.missing_since.is_some_and(|since| since + NEWLINE_WAIT <= self.now);
        let is_quiet = self.is_quiet(&file);
        if (is_quiet || is_over) && matches!(decoded, Decoded::End { is_torn: true }) {
            let without_newline = decode(place, amount, Decoder { at_end: true, ..decoder })?;
            let is_valid_json = matches!(&without_newline, Decoded::Frames(batch, _) if batch.opens_with_json());
            if is_valid_json || is_over && !self.files.has_unread_later_part(id) {
                decoded = without_newline;
            }
        }
        match decoded {
            Decoded::Frames(batch, start) => {
                let is_first = file.position.offset == 0 && file.role != Role::Child;
                if is_first && !self.files.may_begin(id, &handle)
                    || self.skip_if_unwanted(id, &batch)
                    || self.place_if_unplaced(id, &file, &batch)
                {
                    return Ok(None);
                }
                if let Some(last) =
                    batch.frames().last().filter(|_| carried.is_empty() && amount != Amount::FirstRecord)
                    && let Some(format) = batch.records().next().map(|first| first.format)
                    && let Some(ahead) = &mut self.parse_ahead
                {
                    let next = file.position.after(&batch.bytes()[..last.end]);
                    let decoder = Decoder { framer: last.after, format: Some(format), ..decoder };
                    ahead.request(id, &handle, file.size, next, decoder);
                }
                self.freshly_read.insert(id);
                return Ok(Some(Cursor::new(batch, start, file.decoder.clone(), self.origin(file, start))));
            }
            Decoded::Changed => self.files.report_changed(id),
            Decoded::End { is_torn } => {
                self.files.mark_caught_up(id, is_torn);
                if is_torn {
                    self.revisit_at(id, if is_quiet { Time::MAX } else { self.now + NEWLINE_WAIT });
                }
            }
        }
        Ok(None)
    }

    /// For a file that is read from its start after a rotation. Puts it in the conversation of the earlier parts, and
    /// gives the bytes of the line that they left unfinished.
    fn carry_over(&mut self, id: FileId, state: &mut DecoderState) -> io::Result<Vec<u8>> {
        let (mut bytes, mut parts) = (Vec::new(), Vec::new());
        for part in self.files.earlier_parts(id) {
            let Some(file) = self.files.get(part) else { continue };
            state.conversation = file.decoder.conversation.or(state.conversation);
            let (position, size, rest) = (file.position, file.size, file.unread());
            if rest > 0
                && bytes.len() as u64 + rest <= MAX_LINE_BYTES as u64
                && let Some(handle) = self.files.open(part)?
                && let Some(chunk) = Chunk::read(&handle, position, size, MAX_LINE_BYTES)?
            {
                bytes.extend_from_slice(&chunk.bytes[chunk.start..]);
                parts.push((part, chunk.bytes.len() - chunk.start));
            }
        }
        self.carried.insert(id, parts);
        Ok(bytes)
    }

    /// The other files of a group with children are forks, not parts.
    fn format_of_earlier_parts(&self, id: FileId) -> Option<&'static Format> {
        let parts = self.files.earlier_parts(id);
        let name = parts.iter().rev().find_map(|part| self.files.get(*part)?.decoder.format.as_deref())?;
        agents::format(name).filter(|format| !format.extent.has_children())
    }

    /// Moves the earlier parts' positions past the first `taken` bytes of the batch. Gives how many bytes of the batch
    /// came from those parts.
    fn advance_earlier_parts(&mut self, id: FileId, mut taken: usize) -> usize {
        let parts = self.carried.remove(&id).unwrap_or_default();
        for (part, length) in &parts {
            let handle = self.files.open(*part).ok().flatten();
            if let Some((handle, file)) = handle.zip(self.files.get_mut(*part)) {
                let offset = file.position.offset + taken.min(*length) as u64;
                file.position = Position::at(&handle, offset).unwrap_or(Position { offset, ..file.position });
            }
            taken = taken.saturating_sub(*length);
        }
        parts.iter().map(|(_, length)| length).sum()
    }

    /// Passes over a file of an agent that `--agent` leaves out.
    fn skip_if_unwanted(&mut self, id: FileId, batch: &Batch) -> bool {
        let is_wanted = |format: &Format| {
            self.settings.agents.iter().flat_map(|agent| agent.formats).any(|own| own.name == format.name)
        };
        let is_unwanted =
            !self.settings.agents.is_empty() && batch.records().next().is_some_and(|first| !is_wanted(first.format));
        if let Some(file) = is_unwanted.then(|| self.files.get_mut(id)).flatten() {
            (file.decoder.skip_reason, file.passed_over) = (SkipReason::OtherAgent, true);
        }
        is_unwanted
    }

    /// Whether the writer seems to have stopped, so that a last line will not get its newline.
    fn is_quiet(&self, file: &TrackedFile) -> bool {
        let changed = Time(file.changed.try_into().unwrap_or_default());
        file.modified.min(changed) + NEWLINE_WAIT <= self.now || file.is_rotated()
    }

    /// Passes over a file whose first bytes show that it is no JSON text.
    fn skip_if_foreign(&mut self, id: FileId, handle: &File, size: u64) -> io::Result<bool> {
        let Some(opening) = Chunk::read(handle, Position::default(), size, 1024)? else { return Ok(false) };
        let Some(reason) = SkipReason::by_opening(&opening.bytes) else { return Ok(false) };
        if let Some(file) = self.files.get_mut(id) {
            // The position's fingerprint will show if the file is replaced by one worth reading.
            (file.decoder.skip_reason, file.role) = (reason, Role::Foreign);
            file.position = Position::default().after(&opening.bytes);
        }
        Ok(true)
    }

    /// For a file not yet known as a main or a child file. If this batch shows which it is, the batch is dropped, and
    /// the file is read once it has joined its family.
    fn place_if_unplaced(&mut self, id: FileId, file: &TrackedFile, batch: &Batch) -> bool {
        let is_placed = needs_placement(file) && apply_placement(self.files, id, batch);
        if is_placed {
            self.files.mark_changed(id);
        }
        is_placed
    }

    fn origin(&self, file: TrackedFile, start: usize) -> Origin {
        let live = file.caught_up && self.now.since(file.modified) < LIVE_LAG;
        // `history_until` is an offset in the file, and the engine needs one in the batch.
        let history = usize::try_from(file.history_until.saturating_sub(file.position.offset)).unwrap_or(usize::MAX);
        Origin {
            group: file.group,
            resource: self.settings.labels.of(&file.path),
            arrival: if live { self.now } else { file.modified.min(self.now) },
            live,
            history_until: start.saturating_add(history),
            forwards_otlp: file.match_kind == MatchKind::Named && self.input_is_whole,
            path: file.path,
        }
    }

    fn revisit_at(&mut self, id: FileId, at: Time) {
        self.revisit = Some(self.revisit.map_or(at, |earlier| earlier.min(at)));
        self.unfinished.insert(id);
    }
}

impl Source for FileSource<'_> {
    fn read(&mut self, id: FileId, amount: Amount) -> Option<Cursor> {
        self.try_read(id, amount).unwrap_or_else(|cause| {
            self.errors.push((id, cause));
            self.revisit_at(id, self.now + RETRY_UNREADABLE);
            None
        })
    }

    fn advance(&mut self, id: FileId, cursor: Cursor) {
        if let Some((position, ends)) = self.inner_positions.remove(&id) {
            let inner = ends.into_iter().rfind(|(end, _)| *end <= cursor.offset());
            if let Some(((_, inner), file)) = inner.zip(self.files.get_mut(id)) {
                (file.position, file.inner) = (position, Some(inner.into()));
                (file.decoder, file.passed_over) = (cursor.state, false);
            }
            return;
        }
        let carried = self.advance_earlier_parts(id, cursor.offset());
        if let Some(file) = Some(id).filter(|_| cursor.taken > 0).and_then(|id| self.files.get_mut(id)) {
            file.position = file.position.after(cursor.batch.bytes().get(carried..cursor.offset()).unwrap_or_default());
            (file.decoder, file.passed_over) = (cursor.state, false);
        }
        if let Some(ahead) = &mut self.parse_ahead {
            ahead.discard(cursor.batch);
        }
    }

    fn sidecar(&self, child: FileId) -> Option<String> {
        fs::read_to_string(self.settings.roots.layout().sidecar(&self.files.get(child)?.path)?).ok()
    }
}

impl<S: Archive> Runner<S> {
    /// Lends the files to the engine, on behalf of the main file `main`.
    pub(super) fn with_files<T>(
        &mut self,
        main: Option<FileId>,
        now: Time,
        act: impl FnOnce(&mut Engine, Io) -> T,
    ) -> T {
        let mut source = FileSource {
            files: &mut self.files,
            settings: &self.settings,
            parse_ahead: self.parse_ahead.as_mut(),
            carried: BTreeMap::new(),
            unpackers: &mut self.unpackers,
            inner_positions: BTreeMap::new(),
            first_start: self.first_start,
            input_is_whole: self.engine.input_is_whole,
            now,
            revisit: None,
            unfinished: BTreeSet::new(),
            freshly_read: BTreeSet::new(),
            errors: Vec::new(),
        };
        let result = act(&mut self.engine, Io { source: &mut source, archive: &self.store, now });
        let FileSource { revisit, unfinished, errors, .. } = source;
        for (id, cause) in errors {
            if let Some(path) = self.files.get(id).map(|file| file.path.clone()) {
                self.report_unreadable(&path, &cause);
            }
        }
        if let Some((main, at)) = main.zip(revisit).filter(|_| !self.engine.input_is_whole) {
            self.revisit(main, at);
            for id in unfinished {
                self.join_family(id);
            }
        }
        result
    }
}
