//! The one path from files and pipes to finished spans. The commands differ only in what they feed it and in
//! where they send what it gives.

mod conversation;
mod follow;
mod household;
mod pipe;
mod save;
mod scan;
mod shelf;
mod silence;
mod tally;
mod tracer;
mod turn;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

pub use conversation::{Conversation, Key};
pub use follow::Follower;
use household::Households;
pub use pipe::PipeInput;
use shelf::Shelf;
pub use tally::{LineCounts, Tally};
pub use tracer::Harvest;
use tracer::Tracer;

use crate::agents::Format;
use crate::model::content::Policy;
use crate::model::time::Time;
use crate::source::{FileId, Files, Roots};
use crate::store::Store;

/// What is found at the very first start is history if it has been untouched for this long.
const HISTORY_AGE: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub struct Options {
    pub policy: Policy,
    pub format: Option<Format>,
    /// Files last written before this are passed over, until they are written again.
    pub since: Time,
    pub idle_timeout: Option<Duration>,
}

/// Call [`Self::scan`], then [`Self::read_next`] until it has no more, taking the [`Self::harvest`] in between.
/// A command that follows files lets a [`Follower`] keep it up to date; one that does not calls [`Self::finish`].
pub struct Pipeline {
    roots: Rc<Roots>,
    files: Files,
    shelf: Shelf,
    tracer: Tracer,
    households: Households,
    since: Time,
    /// When the state directory was first used, for a daemon.
    first_start: Option<Time>,
    idle_timeout: Option<Duration>,
    /// No more input will come, so nothing is waited for.
    ending: bool,
    /// Files to be read again even if they do not change.
    revisits: BTreeMap<FileId, Time>,
    /// Since when a file's next line has waited for a subagent's file.
    waiting: BTreeMap<FileId, Time>,
    /// The paths that were reported as unreadable, so that each is named once.
    reported: BTreeSet<u64>,
}

impl Pipeline {
    /// Carries on from whatever `store` holds.
    pub fn new(roots: Roots, options: Options, store: Store) -> anyhow::Result<Self> {
        let conversations = store.open_conversations()?;
        let mut tracer = Tracer::new(options.policy, options.format, store);
        tracer.conversations = conversations;
        let mut pipeline = Self {
            roots: roots.into(),
            files: Files::default(),
            shelf: Shelf::default(),
            first_start: None,
            tracer,
            households: Households::default(),
            since: options.since,
            idle_timeout: options.idle_timeout,
            ending: false,
            revisits: BTreeMap::new(),
            waiting: BTreeMap::new(),
            reported: BTreeSet::new(),
        };
        pipeline.restore_files()?;
        Ok(pipeline)
    }

    /// For a daemon: rotated parts that were written since its `first_start` are owed, wherever they are.
    pub fn follow_since(&mut self, first_start: Time) {
        (self.first_start, self.files.parts_since) = (Some(first_start), Some(first_start));
    }

    /// Marks what the first scan of a new state directory found.
    pub fn mark_history(&mut self, now: Time) {
        let old = self.files.iter().filter(|(_, file)| file.modified + HISTORY_AGE <= now).map(|(id, _)| id);
        for id in old.collect::<Vec<FileId>>() {
            if let Some(file) = self.files.get_mut(id) {
                file.history_until = file.size;
            }
        }
    }

    /// From now on the input is taken to be whole: a last line needs no newline, and no file is waited for.
    pub fn expect_no_more(&mut self) {
        self.ending = true;
        for file in std::mem::take(&mut self.revisits).into_keys() {
            self.files.enqueue(file);
        }
    }

    pub fn has_unread(&self) -> bool {
        !self.files.queue.is_empty()
    }

    pub fn harvest(&mut self) -> Harvest {
        std::mem::take(&mut self.tracer.harvest)
    }

    /// Reads all there is, ends all that is open, and hands what comes of it to `deliver` as it goes.
    pub fn finish(&mut self, mut deliver: impl FnMut(Harvest, &Tally) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.expect_no_more();
        while self.read_next(Time::now()) || self.end_next(Time::now()) {
            deliver(self.harvest(), &self.tracer.tally)?;
            self.shed()?;
        }
        Ok(())
    }
}
