//! One conversation: its reader, its timeline and its tree.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::agents::{AnyReader, BRIEF_SILENCE, Format, LONG_SILENCE, Timeout};
use crate::model::attribute::Name;
use crate::model::span::Resource;
use crate::model::table::Table;
use crate::model::time::Time;
use crate::source::FileId;
use crate::trace::{Timeline, Tree};

/// A hash of a conversation's format, its id and, where that matters, its folder or file.
pub type Key = u64;

pub fn conversation_key(format: &Format, id: &str, scope: u64) -> Key {
    xxh3_64_with_seed(id.as_bytes(), xxh3_64_with_seed(format.name.as_bytes(), scope))
}

pub struct Conversation {
    pub format: &'static Format,
    pub id: Name,
    pub reader: Box<dyn AnyReader>,
    pub timeline: Timeline,
    pub tree: Tree,
    /// Open runs that another file has already given, as a fork's original has.
    pub copied_runs: Vec<u128>,
    pub last_write: Time,
    /// Its latest line is history, so what ends now raises no alert.
    pub history: bool,
    /// The main file of its latest line. `group` is that file's group, and `owner` the hash of its path.
    pub file: Option<FileId>,
    pub group: u64,
    pub owner: u64,
    /// For each of its files, by [`read_mark_key`].
    pub read_marks: Table<u64, ReadMark>,
    /// Its earlier state could not be read, so the next running total that it states covers unknown runs.
    pub totals_are_lost: bool,
    /// It has taken the place of one that may be saved, whose rows the next save must delete.
    pub replaces_saved: bool,
    /// A child's line still has no place.
    pub has_deferred_lines: bool,
    /// The agent's version as last stated, for the report of unknown kinds.
    pub version: Option<Name>,
    /// The resource attributes of its main file.
    pub resource: Resource,
}

/// How far a conversation's file was read, in terms that survive when the file is rewritten or compressed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadMark {
    file: FileId,
    first: Time,
    latest: Time,
    /// The lines read from the first with the `latest` time on.
    lines_since_latest: u32,
    /// While a new file repeats the old: how many of those lines it has repeated.
    repeated: Option<u32>,
}

impl Conversation {
    pub fn new(format: &'static Format, id: Name) -> Self {
        Self {
            format,
            reader: (format.new_reader)(),
            timeline: Timeline::default(),
            tree: Tree::new(format.name, id.clone()),
            id,
            copied_runs: Vec::new(),
            last_write: Time::default(),
            history: false,
            file: None,
            group: 0,
            owner: 0,
            read_marks: Table::default(),
            totals_are_lost: false,
            replaces_saved: false,
            has_deferred_lines: false,
            version: None,
            resource: None,
        }
    }

    /// Forgets all but which conversation it is.
    pub fn reset(&mut self) {
        *self = Self { replaces_saved: true, ..Self::new(self.format, self.id.clone()) };
    }

    pub fn is_open(&self) -> bool {
        self.poll_timeout().is_some() || self.is_waiting_for_time()
    }

    pub fn is_waiting_for_time(&self) -> bool {
        !self.timeline.is_empty()
    }

    fn poll_timeout(&self) -> Option<Timeout> {
        self.reader.poll_timeout().or(self.has_deferred_lines.then_some(Timeout::Final))
    }

    /// When silence next ends something.
    pub(super) fn deadline(&self, idle_timeout: Option<Duration>) -> Option<Time> {
        Some(self.last_write + self.length_of(self.poll_timeout()?, idle_timeout))
    }

    /// The longest timeout that has passed by `now`, if it would end something.
    pub(super) fn timeout_at(&self, now: Time, idle_timeout: Option<Duration>) -> Option<Timeout> {
        let passed = |timeout: &Timeout| self.last_write + self.length_of(*timeout, idle_timeout) <= now;
        let longest = [Timeout::Final, Timeout::Long, Timeout::Brief].into_iter().find(passed)?;
        let awaited = self.poll_timeout().or(self.is_waiting_for_time().then_some(Timeout::Final))?;
        (awaited <= longest).then_some(longest)
    }

    fn length_of(&self, timeout: Timeout, idle_timeout: Option<Duration>) -> Duration {
        let idle_timeout = idle_timeout.unwrap_or(self.format.idle_timeout);
        match timeout {
            Timeout::Brief => BRIEF_SILENCE.min(idle_timeout),
            Timeout::Long => LONG_SILENCE.min(idle_timeout),
            Timeout::Final => idle_timeout,
        }
    }

    /// Whether the line was read before, from a file that began at the same time as this one. If so, it is counted.
    pub(super) fn take_if_repeated(&mut self, child: Option<&Name>, file: FileId, time: Option<Time>) -> bool {
        let is_new_or_repeating = |mark: &ReadMark| mark.file != file && time.is_some() || mark.repeated.is_some();
        if !self.read_marks.get(&read_mark_key(child)).is_some_and(is_new_or_repeating) {
            return false;
        }
        let Some(mark) = self.read_marks.get_mut(&read_mark_key(child)) else { return false };
        if mark.file != file {
            (mark.file, mark.repeated) = (file, (time == Some(mark.first)).then_some(0));
        }
        mark.repeated = mark.repeated.and_then(|repeated| match time {
            _ if repeated == mark.lines_since_latest || time > Some(mark.latest) => None,
            _ if repeated > 0 || time == Some(mark.latest) => Some(repeated + 1),
            _ => Some(0),
        });
        mark.repeated.is_some()
    }

    pub(super) fn mark_read(&mut self, child: Option<&Name>, file: FileId, time: Option<Time>) {
        match (self.read_marks.get_mut(&read_mark_key(child)), time) {
            (Some(mark), Some(time)) if time > mark.latest => (mark.latest, mark.lines_since_latest) = (time, 1),
            (Some(mark), _) => mark.lines_since_latest = mark.lines_since_latest.saturating_add(1),
            (None, Some(time)) => {
                let mark = ReadMark { file, first: time, latest: time, lines_since_latest: 1, repeated: None };
                self.read_marks.insert(read_mark_key(child), mark);
            }
            (None, None) => {}
        }
    }
}

fn read_mark_key(child: Option<&Name>) -> u64 {
    child.map_or(0, |id| xxh3_64(id.as_bytes()))
}
