//! One conversation: its reader, its timeline and its tree.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::agents::{Format, Reader, Timeout};
use crate::model::attribute::Name;
use crate::model::event::Event;
use crate::model::time::Time;
use crate::source::FileId;
use crate::trace::{Output, Stamp, Timeline, Tree};

const BRIEF_SILENCE: Duration = Duration::from_secs(5);
const LONG_SILENCE: Duration = Duration::from_secs(600);

/// A hash of a conversation's format, its id and, where that matters, its folder.
pub type Key = u64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Conversation {
    pub format: Format,
    pub id: Name,
    pub reader: Reader,
    timeline: Timeline,
    pub tree: Tree,
    /// Open runs that another file has already given, as a fork's original has.
    pub copied_runs: Vec<u128>,
    pub last_write: Time,
    /// Its latest line is history, so what ends now raises no alert.
    pub history: bool,
    /// Where its latest line came from, not counting subagents' own files.
    pub file: Option<FileId>,
    pub family: u64,
    /// The hash of that file's path, which claims its runs.
    pub owner: u64,
    #[serde(skip)]
    pub unsaved: bool,
}

impl Conversation {
    pub fn new(format: Format, id: Name) -> Self {
        Self {
            format,
            reader: format.reader(),
            timeline: Timeline::default(),
            tree: Tree::new(format.name(), id.clone()),
            id,
            copied_runs: Vec::new(),
            last_write: Time::default(),
            history: false,
            file: None,
            family: 0,
            owner: 0,
            unsaved: true,
        }
    }

    pub fn is_open(&self) -> bool {
        self.reader.awaits().is_some() || self.is_waiting_for_time()
    }

    pub fn is_waiting_for_time(&self) -> bool {
        !self.timeline.is_empty()
    }

    pub fn admit(&mut self, stamp: Stamp, events: &mut Vec<Event>, out: &mut Output) {
        self.unsaved = true;
        self.timeline.admit(stamp, events, |moment, event| self.tree.apply(moment, event, out));
    }

    /// For when its input has been read to the present end.
    pub fn caught_up(&mut self, out: &mut Output) {
        self.unsaved = true;
        self.timeline.caught_up(|moment, event| self.tree.apply(moment, event, out));
    }

    /// When silence next ends something.
    pub fn deadline(&self, idle_timeout: Option<Duration>) -> Option<Time> {
        Some(self.last_write + self.length_of(self.reader.awaits()?, idle_timeout))
    }

    /// The longest silence that has passed by `now`.
    pub fn silence(&self, now: Time, idle_timeout: Option<Duration>) -> Option<Timeout> {
        let passed = |silence: &Timeout| self.last_write + self.length_of(*silence, idle_timeout) <= now;
        [Timeout::Final, Timeout::Long, Timeout::Brief].into_iter().find(passed)
    }

    fn length_of(&self, silence: Timeout, idle_timeout: Option<Duration>) -> Duration {
        let idle_timeout = idle_timeout.unwrap_or(self.format.default_idle_timeout());
        match silence {
            Timeout::Brief => BRIEF_SILENCE.min(idle_timeout),
            Timeout::Long => LONG_SILENCE.min(idle_timeout),
            Timeout::Final => idle_timeout,
        }
    }
}
