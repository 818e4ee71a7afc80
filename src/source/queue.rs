//! The order in which files with something new are read.

use std::collections::{BTreeSet, VecDeque};

use super::FileId;

/// How many long files take turns at once. More would keep more runs open.
const LONG_FILES_AT_ONCE: usize = 16;

/// Families take turns, and live ones alternate with the backlog, so that no file starves another.
#[derive(Debug, Default)]
pub struct Queue {
    waiting: BTreeSet<(u64, FileId)>,
    live: VecDeque<u64>,
    backlog: VecDeque<u64>,
    backlog_is_next: bool,
}

impl Queue {
    pub fn push(&mut self, family: u64, file: FileId, live: bool) {
        if !self.has_family(family) {
            if live { &mut self.live } else { &mut self.backlog }.push_back(family);
        }
        self.waiting.insert((family, file));
    }

    /// For a file that used up its turn. Unless it must `share`, it goes on at once.
    pub fn push_unfinished(&mut self, family: u64, file: FileId, share: bool) {
        if self.backlog.front() == Some(&family) {
            self.backlog.pop_front();
        }
        self.backlog.insert(if share { self.backlog.len().min(LONG_FILES_AT_ONCE) } else { 0 }, family);
        self.waiting.insert((family, file));
    }

    pub fn withdraw(&mut self, family: u64, file: FileId) {
        self.waiting.remove(&(family, file));
    }

    /// The next family's first file by `rank`.
    pub fn pop<Rank: Ord>(&mut self, rank: impl Fn(FileId) -> Rank) -> Option<FileId> {
        loop {
            self.backlog_is_next = !self.backlog.is_empty() && (!self.backlog_is_next || self.live.is_empty());
            let family = if self.backlog_is_next { self.backlog.pop_front() } else { self.live.pop_front() }?;
            let Some(file) = self.members(family).min_by_key(|file| rank(*file)) else { continue };
            self.waiting.remove(&(family, file));
            if self.has_family(family) {
                self.backlog.push_front(family);
            }
            return Some(file);
        }
    }

    pub fn sort_backlog<Rank: Ord>(&mut self, rank: impl Fn(FileId) -> Rank) {
        let mut backlog = std::mem::take(&mut self.backlog);
        backlog.make_contiguous().sort_by_cached_key(|family| self.members(*family).map(&rank).min());
        self.backlog = backlog;
    }

    pub fn has_family(&self, family: u64) -> bool {
        self.members(family).next().is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.waiting.iter().map(|(_, file)| *file)
    }

    fn members(&self, family: u64) -> impl Iterator<Item = FileId> {
        self.waiting.range((family, FileId(0))..=(family, FileId(u32::MAX))).map(|(_, file)| *file)
    }
}
