//! What the commands can ask of a pipeline, for their summaries, metrics and previews.

use std::path::Path;

use super::{Conversation, Pipeline, Tally};
use crate::model::span::Span;
use crate::model::time::Time;
use crate::source::{FileId, Reach, Role, Roots, TrackedFile};
use crate::store::Store;

impl Pipeline {
    pub fn store(&self) -> &Store {
        &self.tracer.store
    }

    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    pub fn since(&self) -> Time {
        self.since
    }

    /// Whether the file has been reported as unreadable.
    pub fn is_unreadable(&self, path: &Path) -> bool {
        self.reported.contains(&crate::source::path_hash(path))
    }

    /// Each file's format, going by its first lines, or why it has none.
    pub fn survey(&mut self) -> Vec<(Box<Path>, &'static str)> {
        for id in self.files.iter().map(|(id, _)| id).collect::<Vec<FileId>>() {
            self.wake(id);
        }
        self.take_changes(Time::now());
        let files = self.files.iter().filter(|(_, file)| file.reach > Reach::Companion || file.role == Role::Subagent);
        let files: Vec<(FileId, Box<Path>, bool)> =
            files.map(|(id, file)| (id, file.path.clone(), file.modified < self.since)).collect();
        let describe = |(id, path, is_old): (FileId, Box<Path>, bool)| {
            if let Err(cause) = self.files.open(id) {
                self.tracer.tally.unreadable(&path, &cause);
            }
            let format =
                if is_old { Some("older than --since") } else { self.peek(id, |_, format| Some(format.name())) };
            (path, format.unwrap_or("no agent events"))
        };
        files.into_iter().map(describe).collect()
    }

    pub fn tally(&self) -> &Tally {
        &self.tracer.tally
    }

    pub fn count_files(&self) -> usize {
        self.files().count() + self.shelf.files()
    }

    /// The files under the roots that are there now, without shelved ones.
    pub fn files(&self) -> impl Iterator<Item = &TrackedFile> {
        self.files
            .iter()
            .map(|(_, file)| file)
            .filter(|file| file.reach != Reach::Outside && file.missing_since.is_none())
    }

    /// The bytes that wait their turn. A last line that is still being written does not count.
    pub fn unread_bytes(&self) -> u64 {
        let mains = self.files.queue.files().filter_map(|id| Some((id, self.files.get(id)?)));
        let with_subagents = |(id, main): (FileId, &TrackedFile)| {
            let subagents = self.households.key_of(main).into_iter().flat_map(|key| self.households.subagents(key));
            let awake: u64 = subagents.filter_map(|id| self.files.get(id)).map(TrackedFile::unread).sum();
            main.unread() + awake + self.shelf.unread(id)
        };
        mains.filter(|(_, file)| file.role != Role::Foreign).map(with_subagents).sum()
    }

    /// When each open subagent began, leaving out history.
    pub fn open_subagents(&self) -> impl Iterator<Item = Time> {
        let current = self.tracer.conversations.values().filter(|conversation| !conversation.history);
        current.flat_map(|conversation| conversation.tree.open_subagents())
    }

    /// The spans that are still open, as they would be if the input ended now.
    pub fn preview(&self) -> Vec<Span> {
        let spans = |conversation: &Conversation| {
            let mut spans = conversation.tree.preview();
            spans.retain(|span| !conversation.copied_runs.contains(&span.trace));
            spans
        };
        self.tracer.conversations.values().flat_map(|conversation| spans(conversation)).collect()
    }
}
