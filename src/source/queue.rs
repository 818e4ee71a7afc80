//! The order in which files with something new are read.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::FileId;

/// How many long files take turns at once. More would keep more runs open.
const LONG_FILES_AT_ONCE: usize = 16;

/// Groups take turns, and live ones alternate with the backlog, so that no file starves another.
#[derive(Debug, Default)]
pub struct Queue {
    waiting: BTreeSet<(u64, FileId)>,
    live: VecDeque<u64>,
    backlog: VecDeque<u64>,
    backlog_is_next: bool,
    /// A group and its waiting files, last in rank first. It holds until a file joins the group or leaves it early.
    ranked: (u64, Vec<FileId>),
}

impl Queue {
    pub fn push(&mut self, group: u64, file: FileId, live: bool) {
        if !self.has_group(group) {
            if live { &mut self.live } else { &mut self.backlog }.push_back(group);
        }
        self.forget_ranks(group);
        self.waiting.insert((group, file));
    }

    /// Queues a file that used up its turn. With `share`, other groups go first; without, it goes on at once.
    pub fn push_unfinished(&mut self, group: u64, file: FileId, share: bool) {
        if self.backlog.front() == Some(&group) {
            self.backlog.pop_front();
        }
        self.backlog.insert(if share { self.backlog.len().min(LONG_FILES_AT_ONCE) } else { 0 }, group);
        self.forget_ranks(group);
        self.waiting.insert((group, file));
    }

    pub fn withdraw(&mut self, group: u64, file: FileId) {
        self.forget_ranks(group);
        self.waiting.remove(&(group, file));
    }

    fn forget_ranks(&mut self, group: u64) {
        if self.ranked.0 == group {
            self.ranked.1.clear();
        }
    }

    /// The next group's first file by `rank`.
    pub fn pop<Rank: Ord>(&mut self, rank: impl Fn(FileId) -> Rank) -> Option<FileId> {
        loop {
            self.backlog_is_next = !self.backlog.is_empty() && (!self.backlog_is_next || self.live.is_empty());
            let group = if self.backlog_is_next { self.backlog.pop_front() } else { self.live.pop_front() }?;
            if self.ranked.0 != group || self.ranked.1.is_empty() {
                self.ranked = (group, self.members(group).collect());
                self.ranked.1.sort_by_cached_key(|file| Reverse((rank(*file), *file)));
            }
            let Some(file) = self.ranked.1.pop() else { continue };
            self.waiting.remove(&(group, file));
            if self.has_group(group) {
                self.backlog.push_front(group);
            }
            return Some(file);
        }
    }

    pub fn sort_backlog<Rank: Ord>(&mut self, rank: impl Fn(FileId) -> Rank) {
        let mut backlog = std::mem::take(&mut self.backlog);
        backlog.make_contiguous().sort_by_cached_key(|group| self.members(*group).map(&rank).min());
        self.backlog = backlog;
    }

    pub fn has_group(&self, group: u64) -> bool {
        self.members(group).next().is_some()
    }

    pub fn has(&self, group: u64, file: FileId) -> bool {
        self.waiting.contains(&(group, file))
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The files that are not live, in about the order in which they will be read.
    pub fn backlog(&self) -> impl Iterator<Item = FileId> {
        self.backlog.iter().flat_map(|group| self.members(*group))
    }

    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.waiting.iter().map(|(_, file)| *file)
    }

    fn members(&self, group: u64) -> impl Iterator<Item = FileId> {
        self.waiting.range((group, FileId(0))..=(group, FileId(u32::MAX))).map(|(_, file)| *file)
    }
}
