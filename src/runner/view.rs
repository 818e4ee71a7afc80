//! What the commands can ask about the input, for their summaries and metrics.

use std::path::Path;

use super::Runner;
use crate::model::time::Time;
use crate::source::{FileId, MatchKind, Role, Roots, TrackedFile, path_hash};

impl Runner {
    pub fn roots(&self) -> &Roots {
        &self.settings.roots
    }

    pub fn since(&self) -> Time {
        self.settings.since
    }

    /// Whether the file has been reported as unreadable.
    pub fn is_unreadable(&self, path: &Path) -> bool {
        self.reported.contains(&path_hash(path))
    }

    /// Each file's format, going by its first lines, or why it has none.
    pub fn survey(&mut self) -> Vec<(Box<Path>, &'static str)> {
        for id in self.files.iter().map(|(id, _)| id).collect::<Vec<FileId>>() {
            self.load_children(id);
        }
        self.take_changes(Time::now());
        let is_input = |file: &TrackedFile| file.match_kind > MatchKind::Companion || file.role == Role::Child;
        let files: Vec<(FileId, Box<Path>, bool)> = (self.files.iter().filter(|(_, file)| is_input(file)))
            .map(|(id, file)| (id, file.path.clone(), file.modified < self.settings.since))
            .collect();
        let describe = |(id, path, is_old): (FileId, Box<Path>, bool)| {
            if let Err(cause) = self.files.open(id) {
                self.report_unreadable(&path, &cause);
            }
            let detected = || self.peek(id, |_, batch| batch.records().next().map(|parsed| parsed.format.name));
            (path, is_old.then_some("older than --since").or_else(detected).unwrap_or("no agent events"))
        };
        files.into_iter().map(describe).collect()
    }

    pub fn count_files(&self) -> usize {
        self.files().count() + self.idle_files.count_files()
    }

    /// The files under the roots that are there now, without the children of idle conversations.
    pub fn files(&self) -> impl Iterator<Item = &TrackedFile> {
        let files = self.files.iter().map(|(_, file)| file);
        files.filter(|file| file.match_kind != MatchKind::Outside && file.missing_since.is_none())
    }

    /// The bytes of the queued files. A last line that is still being written does not count.
    pub fn unread_bytes(&self) -> u64 {
        let with_children = |main: FileId| {
            let files = self.engine.families.children(main).chain([main]).filter_map(|id| self.files.get(id));
            files.map(TrackedFile::unread).sum::<u64>() + self.idle_files.unread(main)
        };
        self.files.queue.files().map(with_children).sum()
    }
}
