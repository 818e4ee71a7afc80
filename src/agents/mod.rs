//! One reader for each input format, from JSON records to neutral events. No I/O and no clock:
//! every vendor's quirks end here.

mod axon;
mod bookmark;
mod claude;
mod detect;
mod emit;
mod lenient;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use crate::framing::json::MAX_LINE_BYTES;
pub use bookmark::{Bookmark, Flaw, Next, Unread};
pub use claude::{Layout, Lead};
pub use emit::{Advice, Emitter};

use crate::model::attribute::Name;
use crate::model::content::Policy;
use crate::model::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    ClaudeStream,
    ClaudeTranscript,
    AxonThread,
    AxonLog,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeStream => "claude-stream",
            Self::ClaudeTranscript => "claude-transcript",
            Self::AxonThread => "axon-thread",
            Self::AxonLog => "axon-log",
        }
    }

    pub fn parse(self, json: &str) -> serde_json::Result<Record<'_>> {
        Ok(match self {
            Self::ClaudeStream | Self::ClaudeTranscript => Record::Claude(claude::Line::parse(json)?, json),
            Self::AxonThread | Self::AxonLog => Record::Axon(serde_json::from_str(json)?, json),
        })
    }

    pub fn reader(self) -> Reader {
        match self {
            Self::ClaudeStream => Reader::ClaudeStream(Box::default()),
            Self::ClaudeTranscript => Reader::ClaudeTranscript(Box::default()),
            Self::AxonThread => Reader::AxonThread(Box::default()),
            Self::AxonLog => Reader::AxonLog(Box::default()),
        }
    }

    /// A person may be away from a question that a transcript is waiting on.
    pub fn default_idle_timeout(self) -> Duration {
        Duration::from_secs(if self == Self::ClaudeTranscript { 24 * 3600 } else { 30 * 60 })
    }

    pub fn extent(self) -> Extent {
        match self {
            Self::ClaudeStream | Self::AxonThread => Extent::AnyFile,
            Self::ClaudeTranscript => Extent::Folder,
            // What `axon.stream()` yields has the id of its session's log, and only a part of its events.
            Self::AxonLog => Extent::OneFile,
        }
    }

    pub fn spans_files(self) -> bool {
        self.extent() == Extent::Folder
    }
}

/// Where the lines of one conversation can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// In a file and its rotated parts.
    OneFile,
    /// In one file after another, as when a later process resumes it.
    AnyFile,
    /// In a main file and its subagents' files, as [`Layout`] has it. A fork beside it may copy its runs.
    Folder,
}

/// One parsed line, and its text.
#[derive(Debug)]
pub enum Record<'a> {
    Claude(Box<claude::Line<'a>>, &'a str),
    Axon(Box<axon::Entry<'a>>, &'a str),
}

impl Record<'_> {
    /// `None` where the line belongs to the conversation of the line before it.
    pub fn conversation(&self) -> Option<&str> {
        match self {
            Self::Claude(line, _) => line.transcript_session.get().or(line.session_id.get()),
            Self::Axon(entry, _) => entry.conversation(),
        }
    }

    pub fn time(&self) -> Option<Time> {
        match self {
            Self::Claude(line, _) => line.time(),
            Self::Axon(entry, _) => entry.time(),
        }
    }

    pub fn json(&self) -> &str {
        let (Self::Claude(_, json) | Self::Axon(_, json)) = self;
        json
    }

    /// Whether a process could have written this as its first line.
    pub fn opens_output(&self) -> bool {
        matches!(self, Self::Claude(line, _) if matches!(line.subtype.text(), "init" | "hook_started"))
    }
}

/// What became of a line. After any step but the first three, the same line is to be offered again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Used,
    Ignored,
    /// It nests subagents deeper than the limit.
    TooDeep,
    /// Read this subagent's file first.
    ReadFirst(Name),
    /// A subagent's file is missing or unfinished, and may yet be written.
    Wait,
    /// The line belongs to a later invocation of its subagent.
    Later,
}

impl Step {
    fn used_if(used: bool) -> Self {
        if used { Self::Used } else { Self::Ignored }
    }
}

/// Where a line was found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    /// The subagent whose own file it is in.
    pub subagent: Option<&'a Name>,
    /// It has waited long enough: do not answer [`Step::Wait`].
    pub overdue: bool,
}

/// How long a conversation's input has been silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timeout {
    /// Long enough to end a run that is at rest.
    Brief,
    /// Long enough to take an answer with no stop reason as final.
    Long,
    /// The input has ended, or passed the idle timeout.
    Final,
}

/// One conversation's reader. It is saved as JSON, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reader {
    ClaudeStream(Box<claude::StreamReader>),
    ClaudeTranscript(Box<claude::TranscriptReader>),
    AxonThread(Box<axon::ThreadReader>),
    AxonLog(Box<axon::LogReader>),
}

impl Reader {
    pub fn read(&mut self, record: &Record, conversation: &str, origin: Origin, out: &mut Emitter) -> Step {
        match (self, record) {
            (Self::ClaudeStream(reader), Record::Claude(line, _)) => {
                Step::used_if(reader.read(line, conversation, out))
            }
            (Self::ClaudeTranscript(reader), Record::Claude(line, _)) => reader.read(line, origin, out),
            (Self::AxonThread(reader), Record::Axon(entry, json)) => reader.read(entry, json, conversation, out),
            (Self::AxonLog(reader), Record::Axon(entry, _)) => Step::used_if(reader.read(entry, conversation, out)),
            _ => Step::Ignored,
        }
    }

    /// The shortest silence that would end something.
    pub fn awaits(&self) -> Option<Timeout> {
        match self {
            Self::ClaudeStream(reader) => reader.awaits(),
            Self::ClaudeTranscript(reader) => reader.awaits(),
            Self::AxonThread(reader) => reader.awaits(),
            Self::AxonLog(reader) => reader.awaits(),
        }
    }

    pub fn fall_silent(&mut self, silence: Timeout, out: &mut Emitter) {
        match self {
            Self::ClaudeStream(reader) => reader.fall_silent(silence, out),
            Self::ClaudeTranscript(reader) => reader.fall_silent(silence, out),
            Self::AxonThread(reader) => reader.fall_silent(silence, out),
            Self::AxonLog(reader) => reader.fall_silent(silence, out),
        }
    }

    /// To be called before the reader is saved, so that a text that is still arriving is saved redacted.
    pub fn seal(&mut self, policy: &Policy) {
        match self {
            Self::ClaudeStream(_) | Self::ClaudeTranscript(_) => {}
            Self::AxonThread(reader) => reader.seal(policy),
            Self::AxonLog(reader) => reader.seal(policy),
        }
    }

    /// The part of a reader that chooses among subagents' own files, for the formats that have those.
    pub fn subagent_files(&mut self) -> Option<&mut claude::TranscriptReader> {
        match self {
            Self::ClaudeTranscript(reader) => Some(reader),
            _ => None,
        }
    }
}
