//! Keeps the child files of idle conversations out of memory, so that a year of history costs little.
//!
//! Their positions stay in the store. A sweep only adds up their sizes and change times into one digest for each main
//! file. When that digest changes, the main file is queued, and reading it loads its children again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use super::{HISTORY_AGE, Runner};
use crate::model::time::Time;
use crate::source::{FileId, Found, MatchKind, Roots, TrackedFile, path_hash, version_of};

/// What a folder that has not been listed is taken to hold.
const GUESSED_FOLDER_BYTES: u64 = 256 << 10;

#[derive(Debug, Default)]
pub struct IdleFileIndex {
    /// By main file.
    folders: BTreeMap<FileId, Box<Folder>>,
    /// The main files whose children are in memory.
    loaded: BTreeSet<FileId>,
    /// Those of them whose folders are not watched yet.
    unwatched: BTreeSet<FileId>,
}

#[derive(Debug, Default)]
struct Folder {
    /// The children that only the store knows of.
    stored: Vec<FileId>,
    /// `known` is from the last finished sweep, and `seen` from the one under way.
    known: Digest,
    seen: Digest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    files: usize,
    pub bytes: u64,
    versions: u64,
    modified: Time,
}

impl IdleFileIndex {
    pub fn count(&mut self, main: FileId, child: &Metadata) {
        let digest = &mut self.folders.entry(main).or_default().seen;
        digest.files += 1;
        digest.bytes = digest.bytes.saturating_add(child.len());
        digest.versions = digest.versions.wrapping_add(version_of(child));
        digest.modified = digest.modified.max(child.modified().map(Time::from).unwrap_or_default());
    }

    /// In place of [`Self::count`], for a folder that is loaded whatever it holds.
    pub fn skip_folder(&mut self, main: FileId) {
        let guess = Digest { files: 1, bytes: GUESSED_FOLDER_BYTES, versions: 0, modified: Time::MAX };
        self.folders.entry(main).or_default().seen = guess;
    }

    pub fn has_folder(&self, file: FileId) -> bool {
        self.folders.contains_key(&file)
    }

    pub fn is_loaded(&self, main: FileId) -> bool {
        self.loaded.contains(&main)
    }

    /// Whether no child of `main` has been loaded or stored.
    pub fn is_untouched(&self, main: FileId) -> bool {
        !self.is_loaded(main) && self.folders.get(&main).is_none_or(|folder| folder.stored.is_empty())
    }

    /// Of the children, as the last sweep saw them.
    pub fn digest(&self, main: FileId) -> Digest {
        self.folders.get(&main).map(|folder| folder.known).unwrap_or_default()
    }

    /// Notes the children that a helper has loaded.
    pub fn merge(&mut self, other: Self) {
        self.loaded.extend(other.loaded);
        self.unwatched.extend(other.unwatched);
    }

    pub fn take_unwatched(&mut self, is_due: impl Fn(FileId) -> bool) -> Vec<FileId> {
        self.unwatched.extract_if(.., |main| is_due(*main)).collect()
    }

    pub fn count_files(&self) -> usize {
        let idle = self.folders.iter().filter(|(main, _)| !self.is_loaded(**main));
        idle.map(|(_, folder)| folder.known.files).sum()
    }

    /// The bytes of children that have never been read.
    pub fn unread(&self, main: FileId) -> u64 {
        let folder = self.folders.get(&main).filter(|folder| folder.stored.is_empty() && !self.is_loaded(main));
        folder.map_or(0, |folder| folder.known.bytes)
    }
}

impl<S> Runner<S> {
    /// The part of [`Runner::load_children`] that needs no store.
    pub(super) fn observe_children(&mut self, main: FileId) -> bool {
        let settings = self.settings.clone();
        let roots = &settings.roots;
        let file = self.files.get(main).filter(|file| file.match_kind != MatchKind::Outside);
        let folder = file.and_then(|file| roots.layout().own_folder(&file.path));
        let Some(folder) = folder.filter(|folder| roots.layout().main_of_folder(folder).is_some()) else {
            return false;
        };
        if !self.idle_files.loaded.insert(main) {
            return false;
        }
        self.idle_files.unwatched.insert(main);
        roots.walk_children(&folder, &mut |found| match found {
            Found::File(path, metadata, kind) => self.observe_child(path, metadata, kind.max(roots.match_kind(path))),
            Found::Unreadable(path, cause) => self.report_unreadable(path, cause),
            Found::Folder(..) => {}
        });
        true
    }

    /// A child that was not in memory at the very first start has not been marked as history yet.
    fn observe_child(&mut self, path: &Path, metadata: &Metadata, match_kind: MatchKind) {
        self.files.observe(path, metadata, match_kind);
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
}

impl Runner {
    /// Takes up the files in the store, except the children that no open conversation needs.
    pub(super) fn restore_files(&mut self) -> anyhow::Result<()> {
        let mut by_main: BTreeMap<u64, Vec<FileId>> = BTreeMap::new();
        let mistaken = self.find_mistaken_files()?;
        let last = self.store.each_file(|id, file| match main_of(&file, &self.settings.roots) {
            _ if mistaken.contains(&id) => {}
            Some(main) => by_main.entry(path_hash(&main)).or_default().push(id),
            None => self.files.restore(id, file, &self.settings.roots),
        })?;
        last.into_iter().for_each(|id| self.files.reserve_id(id));
        for id in mistaken {
            self.read_anew(id, self.store.file(id)?);
        }
        for (main, stored) in by_main {
            match self.files.at_path_hash(main) {
                Some(main) => self.idle_files.folders.entry(main).or_default().stored = stored,
                None => self.load(stored),
            }
        }
        for main in self.engine.conversations.iter().filter_map(|(_, open)| open.file).collect::<Vec<FileId>>() {
            self.load_children(main);
        }
        Ok(())
    }

    fn load(&mut self, stored: Vec<FileId>) {
        for id in stored {
            match self.store.file(id) {
                Ok(file) => self.files.restore(id, file, &self.settings.roots),
                Err(error) => tracing::warn!("cannot read the state, so a subagent's file is read again: {error:#}"),
            }
        }
    }

    /// The main file at `path`, unless its children have to be in memory.
    pub(super) fn find_main(&mut self, path: &Path) -> Option<FileId> {
        let metadata = fs::metadata(path).ok().filter(Metadata::is_file);
        let same_inode = metadata.as_ref().and_then(|metadata| self.files.at_inode(metadata));
        let (same_path, match_kind) = (self.files.at_path(path), self.settings.roots.match_kind(path));
        if same_path != same_inode || match_kind == MatchKind::Outside {
            // The main file was deleted, replaced, renamed or linked to. Telling which needs its children in memory.
            same_path.into_iter().chain(same_inode).for_each(|main| _ = self.load_children(main));
            return None;
        }
        self.files.observe(path, &metadata?, match_kind);
        self.files.at_path(path)
    }

    /// Brings the files in `main`'s own folder into memory, and in those of its children, such as teammates. Gives
    /// whether they were not there before.
    pub(super) fn load_children(&mut self, main: FileId) -> bool {
        if !self.load_folder(main) {
            return false;
        }
        let with_folders = self.engine.families.children(main).filter(|child| self.idle_files.has_folder(*child));
        with_folders.collect::<Vec<FileId>>().into_iter().for_each(|child| _ = self.load_folder(child));
        true
    }

    fn load_folder(&mut self, main: FileId) -> bool {
        let stored = self.idle_files.folders.get_mut(&main).map(|folder| std::mem::take(&mut folder.stored));
        self.load(stored.unwrap_or_default());
        self.observe_children(main)
    }

    /// To be called at the end of a sweep.
    pub(super) fn mains_with_changed_children(&mut self) -> Vec<FileId> {
        let gone = self.idle_files.folders.extract_if(.., |main, _| self.files.get(*main).is_none());
        for (_, folder) in gone.collect::<Vec<_>>() {
            self.load(folder.stored);
        }
        let mut changed = Vec::new();
        for (main, folder) in &mut self.idle_files.folders {
            let before = std::mem::replace(&mut folder.known, std::mem::take(&mut folder.seen));
            let matters =
                folder.known.files > 0 && folder.known.modified >= self.settings.since || !folder.stored.is_empty();
            if folder.known != before && matters && !self.idle_files.loaded.contains(main) {
                changed.push(*main);
            }
        }
        changed
    }

    /// Drops the children of idle conversations from memory. To be called when all files are saved.
    pub(super) fn evict_children(&mut self) {
        for main in self.idle_mains() {
            let stored = self.unload_children(main);
            if !stored.is_empty() {
                self.idle_files.folders.entry(main).or_default().stored = stored;
            }
        }
    }

    /// As [`Self::evict_children`], for a command that reads no file twice and so keeps no positions.
    pub(super) fn discard_read_children(&mut self) {
        for main in self.idle_mains() {
            self.unload_children(main);
            self.idle_files.folders.remove(&main);
        }
    }

    fn idle_mains(&self) -> Vec<FileId> {
        let is_busy = |main: &FileId, file: &TrackedFile| {
            let conversation = file.decoder.conversation.and_then(|key| self.engine.conversations.get(key));
            conversation.is_some_and(|conversation| conversation.is_open())
                || self.files.queue.has_group(file.group)
                || self.revisits.get(main).is_some_and(|due| *due != Time::MAX)
        };
        let loaded = self.idle_files.loaded.iter().copied();
        // A child's own folder is needed for as long as its family is.
        let has_work = |id: FileId| self.files.get(id).is_some_and(|file| is_busy(&id, file));
        loaded.filter(|id| !has_work(*id) && !self.engine.families.main_of(*id).is_some_and(has_work)).collect()
    }

    fn unload_children(&mut self, main: FileId) -> Vec<FileId> {
        self.idle_files.loaded.remove(&main);
        self.idle_files.unwatched.remove(&main);
        let Some(path) = self.files.get(main).filter(|main| main.missing_since.is_none()).map(|main| &main.path) else {
            return Vec::new();
        };
        let is_own = |file: &TrackedFile| {
            file.match_kind < MatchKind::Named && main_of(file, &self.settings.roots).as_deref() == Some(path)
        };
        let children = self.engine.families.children(main);
        let own: Vec<FileId> = children.filter(|id| self.files.get(*id).is_some_and(is_own)).collect();
        for id in &own {
            self.files.unload(*id);
            self.engine.families.remove(*id);
        }
        own
    }
}

fn main_of(child: &TrackedFile, roots: &Roots) -> Option<PathBuf> {
    roots.layout().main_of_child(&child.path).filter(|_| child.missing_since.is_none())
}
