//! One turn of reading: a main file, and the subagents' files that its reader asks for on the way.

use std::io;
use std::time::Duration;

use super::tracer::Source;
use super::{Key, Pipeline};
use crate::agents::{Flaw, Origin, Step, Timeout, Unread};
use crate::model::attribute::Name;
use crate::model::time::Time;
use crate::source::{FileId, Fill, Reach, Role, Window, path_hash};
use crate::trace::Stamp;

/// How much is read before other files get a turn.
const TURN_BYTES: u64 = 1 << 20;
/// How long a line waits for a subagent's file.
const SUBAGENT_WAIT: Duration = Duration::from_secs(5);
/// How long a whole record waits for its newline.
const NEWLINE_WAIT: Duration = Duration::from_secs(2);
/// A line that is read this soon after it was written takes the time of its arrival.
const LIVE_LAG: Duration = Duration::from_secs(5);
const RETRY_UNREADABLE: Duration = Duration::from_secs(2);
const RETRY_WAITING: Duration = Duration::from_millis(500);

pub(super) struct Turn {
    now: Time,
    /// The turn is over when the tally reaches this.
    until_bytes: u64,
    /// The file to come back to.
    main: Option<FileId>,
    /// The conversation whose reader knows of its subagents' files.
    introduced: Option<Key>,
    /// A line is waiting for a subagent's file, so the lines that wait for this line must go on waiting.
    waiting: bool,
}

struct Cursor {
    file: FileId,
    subagent: Option<Name>,
    window: Window,
}

enum Pause {
    /// The file has no more to give for now.
    Exhausted,
    OutOfTime,
    ReadFirst(Name),
}

impl Pipeline {
    pub(super) fn turn(&self, main: Option<FileId>, now: Time) -> Turn {
        Turn { now, until_bytes: self.tracer.tally.bytes + TURN_BYTES, main, introduced: None, waiting: false }
    }

    /// Gives the next queued file a turn. `false` if there is none.
    pub fn read_next(&mut self, now: Time) -> bool {
        let Some(id) = self.files.dequeue() else { return false };
        if self.files.get(id).is_some_and(|file| file.is_session()) && !self.shelf.is_awake(id) {
            self.wake(id);
            self.take_changes(now);
            // Waking its subagents' files has queued it again.
            self.files.withdraw(id);
        }
        let mut turn = self.turn(Some(id), now);
        let read_all = self.drive(id, None, &mut turn)
            && turn.introduced.is_none_or(|key| self.read_subagents(key, None, &mut turn));
        // A rotation that this turn ran into must be queued before the family is taken to be read.
        self.take_changes(now);
        let Some(file) = self.files.get(id) else { return true };
        let (family, key) = (file.family, file.bookmark.conversation);
        if !read_all {
            self.files.queue.push_unfinished(family, id, !self.ending);
        } else if !self.files.queue.has_family(family) {
            self.tracer.caught_up(family);
        }
        if let Some(key) = key.filter(|_| read_all) {
            self.after_reading(key, id, now);
        }
        true
    }

    /// Reads whatever subagents' files the reader wants once the main file is read. `false` if the turn ran out.
    pub(super) fn read_subagents(&mut self, key: Key, silence: Option<Timeout>, turn: &mut Turn) -> bool {
        let silence = silence.filter(|_| !turn.waiting);
        self.meet(key, turn);
        let now = turn.now;
        while let Some(Some(id)) = self
            .tracer
            .with_reader(key, Stamp::default(), |reader, _, out| reader.subagent_files()?.next_file(now, silence, out))
        {
            match self.households.subagent(key, &id) {
                Some(file) if !self.drive(file, Some(id.clone()), turn) => return false,
                Some(_) => {}
                None => self.exhaust(key, &id),
            }
        }
        true
    }

    fn meet(&mut self, key: Key, turn: &mut Turn) {
        if turn.introduced.replace(key) != Some(key) {
            self.introduce(key, turn.now);
        }
    }

    pub(super) fn exhaust(&mut self, key: Key, id: &str) {
        self.tracer.with_reader(key, Stamp::default(), |reader, _, out| {
            reader.subagent_files().map(|reader| reader.exhaust(id, out))
        });
    }

    /// Reads a file as far as it goes, and other files where a line needs them first. `false` if the turn ran out.
    fn drive(&mut self, file: FileId, subagent: Option<Name>, turn: &mut Turn) -> bool {
        let mut stack = Vec::new();
        let mut next = Some((file, subagent));
        loop {
            if let Some((file, subagent)) = next.take() {
                let position = self.files.get(file).map(|file| file.position).unwrap_or_default();
                stack.push(Cursor { file, subagent, window: Window::new(position) });
            }
            let Some(cursor) = stack.last_mut() else { return true };
            let pause = self.read_on(cursor, turn).unwrap_or_else(|cause| self.give_up(cursor.file, &cause, turn));
            let exhausted = match pause {
                Pause::OutOfTime => return false,
                Pause::Exhausted => stack.pop().and_then(|cursor| cursor.subagent),
                Pause::ReadFirst(id) => {
                    let file = turn.introduced.and_then(|key| self.households.subagent(key, &id));
                    next = file
                        .filter(|file| stack.iter().all(|cursor| cursor.file != *file))
                        .map(|file| (file, Some(id.clone())));
                    Some(id).filter(|_| next.is_none())
                }
            };
            if let Some((key, id)) = turn.introduced.zip(exhausted) {
                self.exhaust(key, &id);
            }
        }
    }

    fn give_up(&mut self, id: FileId, cause: &io::Error, turn: &Turn) -> Pause {
        if let Some(path) = self.files.get(id).map(|file| file.path.clone()) {
            self.report_unreadable(&path, cause);
        }
        self.revisit(turn, turn.now + RETRY_UNREADABLE);
        Pause::Exhausted
    }

    fn revisit(&mut self, turn: &Turn, at: Time) {
        if let Some(main) = turn.main.filter(|_| !self.ending) {
            self.revisits.entry(main).and_modify(|due| *due = at.min(*due)).or_insert(at);
        }
    }

    fn read_on(&mut self, cursor: &mut Cursor, turn: &mut Turn) -> io::Result<Pause> {
        let Some(handle) = self.files.open(cursor.file)? else { return Ok(Pause::Exhausted) };
        let Some(mut file) = self.files.get(cursor.file).cloned() else { return Ok(Pause::Exhausted) };
        if file.role == Role::Foreign && file.position.is_in(&handle)? {
            return Ok(Pause::Exhausted);
        }
        let live = file.caught_up && turn.now.since(file.modified) < LIVE_LAG;
        let mut source = Source {
            path: &file.path,
            file: Some(cursor.file),
            family: file.family,
            origin: Origin { subagent: cursor.subagent.as_ref(), overdue: self.ending },
            arrival: if live { turn.now } else { file.modified.min(turn.now) },
            live,
            history: false,
            named: file.reach == Reach::Named && self.ending,
        };
        let (window, bookmark) = (&mut cursor.window, &mut file.bookmark);
        let mut at_end = false;
        let pause = loop {
            if let Some(key) = bookmark.conversation.filter(|key| turn.introduced != Some(*key))
                && let Some(format) = bookmark.format.filter(|format| format.spans_files() && cursor.subagent.is_none())
            {
                self.tracer.recall(key, format, Name::default);
                self.households.set_main(key, cursor.file);
                self.meet(key, turn);
            }
            if self.tracer.tally.bytes >= turn.until_bytes {
                break Ok(Pause::OutOfTime);
            }
            source.history = window.offset() < file.history_until;
            match self.tracer.take(bookmark, window.bytes(), at_end, source) {
                Ok(Some(length)) => {
                    window.consume(length);
                    self.tracer.tally.bytes += length as u64;
                    source.origin.overdue = self.ending;
                    self.waiting.remove(&cursor.file);
                }
                Ok(None) if !window.at_end() => match window.fill(&handle, file.size, bookmark.needs_whole_line()) {
                    Ok(Fill::Read) => {
                        if window.offset() == 0
                            && file.role == Role::Main
                            && !self.files.may_begin(cursor.file, &handle)
                        {
                            return Ok(Pause::Exhausted);
                        }
                        if let Some(unread) = Unread::by_opening(window.bytes()).filter(|_| window.offset() == 0) {
                            (bookmark.unread, file.role) = (unread, Role::Foreign);
                            // What was read of it shows when the file is replaced by something else.
                            window.consume(window.bytes().len());
                            break Ok(Pause::Exhausted);
                        }
                    }
                    Ok(Fill::LineTooLong) => {
                        self.tracer.tally.flaw(bookmark, source.path, Flaw::Oversized);
                        bookmark.skip_line();
                    }
                    Ok(Fill::Changed) => {
                        self.files.report_changed(cursor.file);
                        break Ok(Pause::Exhausted);
                    }
                    Err(cause) => break Err(cause),
                },
                Ok(None) if at_end || window.bytes().is_empty() => {
                    file.caught_up = true;
                    break Ok(Pause::Exhausted);
                }
                Ok(None) => {
                    let is_over =
                        self.ending || file.missing_since.is_some_and(|since| since + NEWLINE_WAIT <= turn.now);
                    let is_quiet = file.modified + NEWLINE_WAIT <= turn.now
                        || path_hash(source.path) != file.family && file.began.is_none();
                    at_end = is_over || is_quiet && bookmark.ends_in_record(window.bytes());
                    if !at_end {
                        file.caught_up = true;
                        self.revisit(turn, if is_quiet { Time::MAX } else { turn.now + NEWLINE_WAIT });
                        break Ok(Pause::Exhausted);
                    }
                }
                Err(Step::ReadFirst(id)) => break Ok(Pause::ReadFirst(id)),
                Err(Step::Wait) if self.has_waited(cursor.file, turn) => source.origin.overdue = true,
                Err(_) => break Ok(Pause::Exhausted),
            }
        };
        (file.position, file.passed_over) = (window.position(), false);
        if let Some(saved) = self.files.get_mut(cursor.file) {
            *saved = file;
        }
        pause
    }

    /// The wait counts from the last write to any of the conversation's files when it began.
    fn has_waited(&mut self, file: FileId, turn: &mut Turn) -> bool {
        let Some(main) = turn.main.filter(|_| !self.ending) else { return true };
        let subagents = turn.introduced.into_iter().flat_map(|key| self.households.subagents(key));
        let latest_write = subagents.chain([main]).filter_map(|id| Some(self.files.get(id)?.modified)).max();
        let deadline =
            *self.waiting.entry(file).or_insert(latest_write.unwrap_or_default().min(turn.now)) + SUBAGENT_WAIT;
        turn.waiting |= turn.now < deadline;
        if turn.waiting {
            self.revisit(turn, turn.now + RETRY_WAITING);
        }
        !turn.waiting
    }
}
