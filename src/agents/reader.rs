//! What an agent's folder implements for each of its formats.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lenient::Fields;
use super::{Emitter, Marks};
use crate::model::attribute::Name;
use crate::model::content::Policy;
use crate::model::table::Tables;
use crate::model::time::Time;

/// The lengths of [`Timeout::Brief`] and [`Timeout::Long`]. Readers apply them to gaps between lines' times too, so
/// that a finished file gives the same runs as a followed one.
pub const BRIEF_SILENCE: Duration = Duration::from_secs(5);
pub const LONG_SILENCE: Duration = Duration::from_secs(600);
pub const STREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// For logs of interactive sessions, in which a run can wait for a person.
pub const LOG_IDLE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Turns the lines of one conversation into events.
///
/// The engine calls [`Self::handle_line`] for each line, and [`Self::handle_timeout`] once the input has been silent
/// for as long as [`Self::poll_timeout`] says. A reader is saved between lines, so it keeps ids and no raw content.
pub trait Reader: Default + Serialize + DeserializeOwned + Send + 'static {
    /// The value of `--format` and of `tailspan.format`.
    const FORMAT: &'static str;
    const EXTENT: Extent;
    /// How long an unfinished run may be silent, unless `--idle-timeout` says otherwise.
    const IDLE_TIMEOUT: Duration = STREAM_IDLE_TIMEOUT;
    /// Of its saved form. Raise it for a change that a default for a new field cannot bridge.
    const VERSION: u32 = 1;

    /// It may be parsed on any thread, ahead of [`Self::handle_line`].
    type Line<'a>: Line + Fields<'a> + Send;

    /// Whether a line has a mark that only this format has. The first such line settles its file's format.
    fn detect(marks: &Marks) -> bool;

    /// For formats with child files: what a file is. Its lines are tried in order until one tells.
    fn place(_path: &Path, _line: &Self::Line<'_>) -> Option<Placement> {
        None
    }

    fn handle_line(&mut self, line: &Self::Line<'_>, context: &Context, out: &mut Emitter) -> Step;

    /// A child's file has no more lines for now.
    fn handle_end_of_child(&mut self, _child: &Name, _context: &Context, _out: &mut Emitter) {}

    /// The shortest silence that would end something, or `None` if nothing is open.
    fn poll_timeout(&self) -> Option<Timeout>;

    /// After [`Timeout::Final`], nothing may be open.
    fn handle_timeout(&mut self, timeout: Timeout, context: &Context, out: &mut Emitter);

    /// Whether lines about this child belong here, also when another conversation's files have them.
    fn has_child(&self, _id: &str) -> bool {
        false
    }

    /// Called before the reader is saved, so that a text that is still arriving is saved redacted.
    fn seal(&mut self, _policy: &Policy) {}

    /// Its tables, of which a commit then writes only the changed entries. Always the same ones, by the same names.
    fn tables(&mut self) -> Tables<'_> {
        Vec::new()
    }

    /// Rewrites what an older [`Self::VERSION`] saved, less the entries that the store keeps in rows.
    fn upgrade(_saved: &mut serde_json::Value, _from: u32) {}
}

/// What the engine needs to know of a parsed line.
pub trait Line {
    /// `None` where the line belongs to the conversation of the line before it.
    fn conversation(&self) -> Option<&str>;

    /// Whether it may be a copy from another conversation. It then names its own only as the first line of a file.
    fn may_be_copied(&self) -> bool {
        false
    }

    fn time(&self) -> Option<Time>;

    /// The agent's version, for the report of unknown kinds.
    fn version(&self) -> Option<&str> {
        None
    }

    /// Whether a process could have written this as its first line.
    fn opens_output(&self) -> bool {
        false
    }
}

/// Where the lines of one conversation can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// In a file and its rotated parts.
    OneFile,
    /// In one file after another, as when a later process resumes it.
    AnyFile,
    /// In a main file and its children's files. The same id in another folder is another conversation.
    Folder,
    /// In a main file and its children's files, in whichever folders.
    AnyFolder,
}

impl Extent {
    pub fn has_children(self) -> bool {
        matches!(self, Self::Folder | Self::AnyFolder)
    }
}

/// A file's place among the files of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// A main file's conversation id, or the id by which the reader knows a child.
    pub id: Name,
    /// For a child's file: the `id` of the main file, or the `alias` of any file of the conversation.
    pub parent: Option<Name>,
    /// A name that other files may give as their `parent`.
    pub alias: Option<Name>,
    /// With [`Extent::Folder`]: where the main file lies, if not beside this one.
    pub folder: Option<PathBuf>,
    /// What a main file shares with the forks that copy its runs. Those are read in order, and give each run once.
    pub fork_group: Option<Name>,
}

/// What became of a line. The last four leave it unread, and it is offered again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Used,
    /// Its kind is known and of no use.
    Ignored,
    /// The reader does not know this kind of line. `check` lists such kinds, so the name must hold no content.
    Unknown(Name),
    /// It nests subagents deeper than the limit.
    TooDeep,
    /// Read this child's file first. Get it from [`Context::after`].
    After(Name),
    /// It needs lines that may not be on disk yet. It comes again within 5 s, and then as [`Urgency::Overdue`].
    Wait,
    /// A child's line has no place yet. Other files are read, and it comes again with growing [`Urgency`].
    Defer,
    /// It belongs to the conversation that [has this child](Reader::has_child). Get it from [`Context::forward`].
    Forward(Name),
}

impl Step {
    pub fn used_if(used: bool) -> Self {
        if used { Self::Used } else { Self::Ignored }
    }
}

/// How much longer a line can be put off. A line that is put off beyond that is skipped, so reading always ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    #[default]
    Normal,
    /// It is 5 s old, or the input is whole: it cannot [`Step::Wait`].
    Overdue,
    /// The conversation is about to end: it cannot [`Step::Defer`] either.
    LastChance,
}

/// The files of a conversation's children, as a reader may ask about them.
pub trait Children {
    /// Whether the child's file has lines that were not yet tried for the current line.
    fn has_unread(&self, id: &str) -> bool;
    /// The present text of the small file that describes the child.
    fn sidecar(&self, id: &str) -> Option<String>;
}

impl Children for () {
    fn has_unread(&self, _: &str) -> bool {
        false
    }

    fn sidecar(&self, _: &str) -> Option<String> {
        None
    }
}

/// Where a line stands. The files of a conversation are read together, in the order of their lines' times.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub conversation: &'a str,
    pub json: &'a str,
    pub path: &'a Path,
    /// The child whose file it is in.
    pub child: Option<&'a Name>,
    /// For a child's line: the time of the line that asked for it, or else of the main file's next line.
    /// `None` if the main file is read to its end.
    pub until: Option<Time>,
    pub urgency: Urgency,
    pub children: &'a dyn Children,
    pub may_forward: bool,
}

impl<'a> Context<'a> {
    /// For a timeout, or the end of a file.
    pub fn without_line(children: &'a dyn Children) -> Self {
        let (path, urgency) = (Path::new(""), Urgency::LastChance);
        Self { conversation: "", json: "", path, child: None, until: None, urgency, children, may_forward: false }
    }

    pub fn is_overdue(&self) -> bool {
        self.urgency >= Urgency::Overdue
    }

    /// The step that has a child's file read to its end before this line. `None` once that is done.
    pub fn after(&self, child: &Name) -> Option<Step> {
        self.children.has_unread(child).then(|| Step::After(child.clone()))
    }

    /// The step that hands this line to another conversation. `None` once that has been tried.
    pub fn forward(&self, child: &Name) -> Option<Step> {
        self.may_forward.then(|| Step::Forward(child.clone()))
    }
}

/// How long a conversation's input has been silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timeout {
    /// 5 s: long enough to end a run that has answered.
    Brief,
    /// 10 minutes: long enough to take a doubtful answer as final.
    Long,
    /// The input has ended, or passed the idle timeout.
    Final,
}
