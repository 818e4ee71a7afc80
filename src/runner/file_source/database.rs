//! Gives the engine the rows of an agent's database as records. The file's `position` covers only the bytes that
//! never change, and `inner` has the last row that was read.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{FileSource, NEWLINE_WAIT};
use crate::agents::{Batch, Content, Decoder, Frame};
use crate::engine::{Amount, Cursor, Origin};
use crate::model::time::Time;
use crate::runner::HISTORY_AGE;
use crate::runner::threads::{Task, Threads, Work};
use crate::source::database::{self, RowLog, RowPosition, Rows};
use crate::source::{FileId, InnerPosition, MatchKind, Position, Role, Roots, TrackedFile};

/// A commit shows a moment after its write, so a database that was written this recently is read again.
const COMMIT_TIME: Duration = Duration::from_secs(2);

/// The table to read, if the file is an agent's database.
pub fn row_log(roots: &Roots, file: &TrackedFile, handle: &File) -> Option<&'static RowLog> {
    let may_be_one = file.position.offset == 0 || matches!(file.role, Role::Database | Role::Foreign);
    let log = roots.layout().row_log(&file.path, file.match_kind == MatchKind::Named);
    log.filter(|_| may_be_one && database::is_database(handle))
}

/// The first record, to tell the format by.
pub fn first_row(log: &RowLog, file: &TrackedFile, handle: &File, decoder: Decoder) -> Option<Batch> {
    Some(decoder.decode(log.read(&file.path, handle, None, Time::default(), 1).ok()?.bytes, 0))
}

/// The next batch of a backlog of rows, which another thread fetches while the engine works through the present one.
#[derive(Default)]
pub struct RowsAhead {
    /// With the file, the row after which it starts, and the time from which rows are wanted.
    task: Option<((FileId, RowPosition, Time), Task<Fetch>)>,
    threads: Threads<Fetch>,
}

struct Fetch {
    log: &'static RowLog,
    path: Box<Path>,
    file: Arc<File>,
    after: RowPosition,
    since: Time,
    /// `None` after an error too, which shows when the rows are read again.
    rows: Option<Rows>,
}

impl Work for Fetch {
    const THREAD_NAME: &'static str = "fetch";

    fn run(&mut self) {
        self.rows = self.log.read(&self.path, &self.file, Some(self.after), self.since, database::BATCH_BYTES).ok();
    }
}

impl RowsAhead {
    fn request(&mut self, id: FileId, fetch: Fetch) {
        self.task = Some(((id, fetch.after, fetch.since), self.threads.start(fetch)));
    }

    /// The end of the table may have moved since, so only rows are given, and never their lack.
    fn take(&mut self, id: FileId, after: Option<RowPosition>, since: Time) -> Option<Rows> {
        let (asked, task) = self.task.take()?;
        (asked == (id, after?, since)).then(|| task.finish())??.rows.filter(|rows| !rows.ends.is_empty())
    }
}

impl FileSource<'_> {
    pub(super) fn read_rows(
        &mut self,
        id: FileId,
        handle: &Arc<File>,
        file: TrackedFile,
        log: &'static RowLog,
        amount: Amount,
        decoder: Decoder,
    ) -> io::Result<Option<Cursor>> {
        if file.role != Role::Database
            && let Some(file) = self.files.get_mut(id)
        {
            file.role = Role::Database;
        }
        let after = if let Some(InnerPosition::Row(row)) = file.inner.as_deref() { Some(*row) } else { None };
        let wanted = if amount == Amount::FirstRecord { 1 } else { database::BATCH_BYTES };
        // A row that follows those that were read has just been written, whatever time it states.
        let since = if file.caught_up { Time::default() } else { self.settings.since };
        let fetched = self.parse_ahead.as_mut().and_then(|ahead| ahead.rows.take(id, after, since));
        let rows = match fetched.map_or_else(|| log.read(&file.path, handle, after, since, wanted), Ok) {
            // A database that has just been made has no tables yet.
            Err(_) if !self.input_is_whole && !self.is_quiet(&file) => {
                return Ok(self.retry(id, self.now + NEWLINE_WAIT / 4));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !self.input_is_whole => {
                return Ok(self.retry(id, self.now));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                log.read(&file.path, handle, after, since, wanted)?
            }
            rows => rows?,
        };
        if let Some(ahead) = self.parse_ahead.as_mut().filter(|_| rows.is_full())
            && let Some((_, after)) = rows.ends.last()
        {
            let (path, file) = (file.path.clone(), handle.clone());
            ahead.rows.request(id, Fetch { log, path, file, after: *after, since, rows: None });
        }
        let batch = Decoder { at_end: true, ..decoder }.decode(rows.bytes, 0);
        if batch.frames().is_empty() {
            self.files.mark_caught_up(id, false);
            return Ok((self.now.since(file.modified) < COMMIT_TIME).then(|| self.retry(id, self.now)).flatten());
        } else if self.skip_if_unwanted(id, &batch) {
            return Ok(None);
        }
        let ends = rows.ends.into_iter().map(|(end, row)| (end, InnerPosition::Row(row)));
        self.inner_positions.insert(id, (Position::at(handle, database::MAGIC.len() as u64)?, ends.collect()));
        // All conversations share the file, so only a record's own time tells whether it is history.
        let made = handle.metadata().and_then(|metadata| metadata.created()).map(Time::from);
        let first_start = self.first_start.filter(|start| !made.is_ok_and(|made| made > *start));
        let is_history = |frame: &&Frame| match &frame.content {
            Content::Record(parsed) => {
                parsed.time.zip(first_start).is_some_and(|(time, start)| time + HISTORY_AGE <= start)
            }
            _ => false,
        };
        let history_until =
            batch.frames().iter().rfind(is_history).filter(|_| !file.caught_up).map_or(0, |frame| frame.end);
        Ok(Some(Cursor::new(batch, 0, file.decoder.clone(), Origin { history_until, ..self.origin(file, 0) })))
    }

    fn retry(&mut self, id: FileId, at: Time) -> Option<Cursor> {
        self.revisit_at(id, at);
        None
    }
}
