//! Keeps subagents' files out of memory while their conversation is at rest, so that a year of history costs little.
//!
//! Their positions stay in the store, and a sweep only sums them up. A change in that sum gives the main file a turn,
//! and every turn begins by waking the files again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::path::Path;

use super::{HISTORY_AGE, Pipeline};
use crate::agents::Layout;
use crate::model::time::Time;
use crate::source::{FileId, Found, Reach, TrackedFile, path_hash, version_of};

#[derive(Debug, Default)]
pub struct Shelf {
    /// By main file.
    folders: BTreeMap<FileId, Folder>,
    /// The main files whose subagents' files are in memory.
    awake: BTreeSet<FileId>,
    /// Those of them whose folders nobody has been asked to watch yet.
    unwatched: BTreeSet<FileId>,
}

#[derive(Debug, Default)]
struct Folder {
    /// The files that only the store knows of.
    stored: Vec<FileId>,
    /// By the last whole sweep, and by the one under way.
    known: Sum,
    seen: Sum,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Sum {
    files: usize,
    bytes: u64,
    versions: u64,
    modified: Time,
}

impl Shelf {
    pub fn count(&mut self, main: FileId, metadata: &Metadata) {
        let sum = &mut self.folders.entry(main).or_default().seen;
        sum.files += 1;
        sum.bytes = sum.bytes.saturating_add(metadata.len());
        sum.versions = sum.versions.wrapping_add(version_of(metadata));
        sum.modified = sum.modified.max(metadata.modified().map(Time::from).unwrap_or_default());
    }

    pub fn is_awake(&self, main: FileId) -> bool {
        self.awake.contains(&main)
    }

    pub fn take_unwatched(&mut self) -> BTreeSet<FileId> {
        std::mem::take(&mut self.unwatched)
    }

    pub fn files(&self) -> usize {
        let shelved = self.folders.iter().filter(|(main, _)| !self.is_awake(**main));
        shelved.map(|(_, folder)| folder.known.files).sum()
    }

    /// The bytes of a folder that has never been read.
    pub fn unread(&self, main: FileId) -> u64 {
        let folder = self.folders.get(&main).filter(|folder| folder.stored.is_empty() && !self.is_awake(main));
        folder.map_or(0, |folder| folder.known.bytes)
    }
}

impl Pipeline {
    /// Takes up the files in the store, and leaves those there that no open conversation needs.
    pub(super) fn restore_files(&mut self) -> anyhow::Result<()> {
        let mut by_main: BTreeMap<u64, Vec<FileId>> = BTreeMap::new();
        self.tracer.store.each_file(|id, file| {
            self.files.reserve_id(id);
            match main_of(&file) {
                Some(main) => by_main.entry(path_hash(&main)).or_default().push(id),
                None => self.files.restore(id, file, &self.roots),
            }
        })?;
        for (main, stored) in by_main {
            match self.files.at_path_hash(main) {
                Some(main) => self.shelf.folders.entry(main).or_default().stored = stored,
                None => self.load(stored),
            }
        }
        for main in self.tracer.conversations.values().filter_map(|open| open.file).collect::<Vec<FileId>>() {
            self.wake(main);
        }
        Ok(())
    }

    fn load(&mut self, stored: Vec<FileId>) {
        for id in stored {
            match self.tracer.store.file(id) {
                Ok(file) => self.files.restore(id, file, &self.roots),
                Err(error) => tracing::warn!("cannot read the state, so a subagent's file is read again: {error:#}"),
            }
        }
    }

    /// The file at `path`, if the files of its subagents can be shelved under it.
    pub(super) fn find_main(&mut self, path: &Path) -> Option<FileId> {
        let metadata = fs::metadata(path).ok().filter(Metadata::is_file);
        let same_inode = metadata.as_ref().and_then(|metadata| self.files.at_inode(metadata));
        let (same_path, reach) = (self.files.at_path(path), self.roots.reach(path));
        if same_path != same_inode || reach == Reach::Outside {
            // It was deleted, replaced, renamed or linked to, and the tailer needs all its files to tell which.
            same_path.into_iter().chain(same_inode).for_each(|main| self.wake(main));
            return None;
        }
        self.files.observe(path, &metadata?, reach);
        self.files.at_path(path)
    }

    /// Brings the files of `main`'s subagents into memory.
    pub(super) fn wake(&mut self, main: FileId) {
        let stored = self.shelf.folders.get_mut(&main).map(|folder| std::mem::take(&mut folder.stored));
        self.load(stored.unwrap_or_default());
        let session = self.files.get(main).filter(|file| file.is_session());
        let Some(session) = session.filter(|file| file.reach != Reach::Outside).map(|file| file.path.clone()) else {
            return;
        };
        if !self.shelf.awake.insert(main) {
            return;
        }
        self.shelf.unwatched.insert(main);
        let roots = self.roots.clone();
        roots.walk_subagents(&session, &mut |found| match found {
            Found::File(path, metadata, reach) => self.observe_woken(path, metadata, reach.max(roots.reach(path))),
            Found::Unreadable(path, cause) => self.report_unreadable(path, cause),
            Found::Folder(_) => {}
        });
    }

    /// A file that lay on the shelf at the very first start has not been marked as history yet.
    fn observe_woken(&mut self, path: &Path, metadata: &Metadata, reach: Reach) {
        self.files.observe(path, metadata, reach);
        let is_history = |file: &TrackedFile, start: Time| {
            file.position.offset == 0 && file.modified + HISTORY_AGE <= start && file.changed <= start.0.cast_signed()
        };
        if let Some((id, start)) = self.files.at_path(path).zip(self.first_start)
            && self.files.get(id).is_some_and(|file| is_history(file, start))
            && let Some(file) = self.files.get_mut(id)
        {
            file.history_until = file.size;
        }
    }

    /// For the end of a sweep: gives the main files whose shelved files have changed.
    pub(super) fn changed_on_shelf(&mut self) -> Vec<FileId> {
        let gone = self.shelf.folders.extract_if(.., |main, _| self.files.get(*main).is_none());
        for (_, folder) in gone.collect::<Vec<_>>() {
            self.load(folder.stored);
        }
        let mut changed = Vec::new();
        for (main, folder) in &mut self.shelf.folders {
            let before = std::mem::replace(&mut folder.known, std::mem::take(&mut folder.seen));
            let matters = folder.known.files > 0 && folder.known.modified >= self.since || !folder.stored.is_empty();
            if folder.known != before && matters && !self.shelf.awake.contains(main) {
                changed.push(*main);
            }
        }
        changed
    }

    /// Shelves the files of the conversations at rest. To be called when all files are saved.
    pub(super) fn shelve(&mut self) {
        for main in self.resting() {
            self.shelf.awake.remove(&main);
            self.shelf.unwatched.remove(&main);
            let stored = self.drop_subagent_files(main);
            if !stored.is_empty() {
                self.shelf.folders.entry(main).or_default().stored = stored;
            }
        }
    }

    /// As [`Self::shelve`], where no file will be read again, and so no position is kept.
    pub(super) fn discard_read_files(&mut self) {
        for main in self.resting() {
            self.shelf.awake.remove(&main);
            self.shelf.unwatched.remove(&main);
            self.shelf.folders.remove(&main);
            self.drop_subagent_files(main);
        }
    }

    fn resting(&self) -> Vec<FileId> {
        let is_busy = |main: &FileId, file: &TrackedFile| {
            let conversation = self.households.key_of(file).and_then(|key| self.tracer.conversations.get(&key));
            conversation.is_some_and(|conversation| conversation.is_open())
                || self.files.queue.has_family(file.family)
                || self.revisits.get(main).is_some_and(|due| *due != Time::MAX)
        };
        let awake = self.shelf.awake.iter().copied();
        awake.filter(|main| self.files.get(*main).is_none_or(|file| !is_busy(main, file))).collect()
    }

    fn drop_subagent_files(&mut self, main: FileId) -> Vec<FileId> {
        let main = self.files.get(main).filter(|main| main.missing_since.is_none());
        let Some((main, key)) = main.and_then(|main| Some((&main.path, self.households.key_of(main)?))) else {
            return Vec::new();
        };
        let is_own = |file: &TrackedFile| file.reach < Reach::Named && main_of(file).as_deref() == Some(main);
        let dropped = self.households.take_subagents(key, |id| self.files.get(id).is_some_and(is_own));
        dropped.iter().for_each(|id| self.files.unload(*id));
        dropped
    }
}

/// Where the main file is that a subagent's file can be shelved under.
fn main_of(file: &TrackedFile) -> Option<std::path::PathBuf> {
    Layout::main_of_subagent(&file.path).filter(|_| file.missing_since.is_none())
}
