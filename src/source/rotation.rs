//! Finds where a file's content went when it is no longer under its name.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

use super::file::{FileId, Inode, TrackedFile, family_of};
use super::{Files, Reach};
use crate::time::Time;

/// How many of a folder's unread files are compared with a lost one, newest first.
const MAX_COPIES_TRIED: usize = 64;

impl Files {
    /// Looks for the lost files, with one listing for each folder.
    pub(super) fn recover(&mut self, now: Time) {
        let mut by_folder: BTreeMap<PathBuf, Vec<FileId>> = BTreeMap::new();
        for id in std::mem::take(&mut self.lost) {
            if let Some(folder) = self.get(id).and_then(|file| file.path.parent()) {
                by_folder.entry(folder.into()).or_default().push(id);
            }
        }
        for (folder, lost) in by_folder {
            let neighbours = list(&folder);
            let by_inode: rustc_hash::FxHashMap<Inode, &Path> =
                neighbours.iter().map(|(path, metadata)| (Inode::of(metadata), &**path)).collect();
            let unread: Vec<&(PathBuf, Metadata)> =
                neighbours.iter().filter(|(_, metadata)| self.is_unread(metadata, &lost)).collect();
            let mut left = Vec::new();
            for id in lost {
                let Some(file) = self.get(id).cloned() else { continue };
                let by_rename = by_inode.get(&file.inode).copied().filter(|path| holds_content(&file, path));
                match by_rename {
                    Some(path) => self.found(id, path, file.inode),
                    None => self.find_copy(id, &file, &unread, now),
                }
                left.push(file);
            }
            for file in left.iter().filter(|file| file.reach != Reach::Outside) {
                self.adopt_relatives(file, &unread);
            }
        }
    }

    fn is_unread(&self, metadata: &Metadata, lost: &[FileId]) -> bool {
        let Some(id) = self.by_inode.get(&Inode::of(metadata)) else { return true };
        lost.binary_search(id).is_ok()
            || self.get(*id).is_none_or(|file| file.position.offset == 0 || file.missing_since.is_some())
    }

    fn found(&mut self, id: FileId, path: &Path, inode: Inode) {
        let Some(file) = self.get_mut(id) else { return };
        file.strayed |= *file.path != *path && file.reach != Reach::Outside;
        self.move_to(id, path, inode);
        if let Some((file, metadata)) = self.get_mut(id).zip(fs::metadata(path).ok()) {
            file.refresh(&metadata);
        }
    }

    /// A copy takes over the position: one made before a truncation, or a replacement that begins the same.
    fn find_copy(&mut self, id: FileId, file: &TrackedFile, unread: &[&(PathBuf, Metadata)], now: Time) {
        let long_enough =
            unread.iter().filter(|(_, metadata)| file.position.offset > 0 && metadata.len() >= file.position.offset);
        let free = |metadata: &Metadata| {
            let taker = self.by_inode.get(&Inode::of(metadata)).and_then(|taker| self.get(*taker));
            taker.is_none_or(|taker| taker.position.offset == 0 || taker.missing_since.is_some())
        };
        let (relatives, others): (Vec<_>, Vec<_>) = long_enough
            .filter(|(_, metadata)| free(metadata))
            .partition(|(path, _)| family_of(path) == file.family || **path == *file.path);
        let mut tried = relatives.into_iter().chain(others).take(MAX_COPIES_TRIED);
        match tried.find(|(path, _): &&&(PathBuf, Metadata)| holds_content(file, path)) {
            Some((path, metadata)) => {
                let blank = self.by_inode.get(&Inode::of(metadata)).copied();
                if let Some(blank) =
                    blank.filter(|blank| self.get(*blank).is_some_and(|blank| blank.position.offset == 0))
                {
                    self.remove(blank);
                }
                self.found(id, path, Inode::of(metadata));
            }
            // Deleted or moved far away. If it is still open, it is read to its end.
            None => {
                let handle = self.handles.iter().find(|(open, _)| *open == id).map(|(_, handle)| handle.clone());
                let overwritten = fs::metadata(&file.path).is_ok();
                match handle.filter(|handle| file.position.is_in(handle).unwrap_or(false)) {
                    None if overwritten => _ = self.remove(id),
                    _ => {
                        if let Some(file) = self.get_mut(id) {
                            file.missing_since.get_or_insert(now);
                            file.caught_up = false;
                        }
                        self.stirred.push(id);
                    }
                }
            }
        }
    }

    /// Takes up what now has the file's name, and the parts that were rotated away unseen in between.
    fn adopt_relatives(&mut self, file: &TrackedFile, unread: &[&(PathBuf, Metadata)]) {
        for (path, metadata) in unread {
            let has_its_name = **path == *file.path;
            let is_later_part = family_of(path) == file.family
                && metadata.modified().is_ok_and(|time| Time::from(time) >= file.modified);
            if !has_its_name && !is_later_part {
                continue;
            }
            let known = self.by_inode.get(&Inode::of(metadata)).copied();
            let id = known
                .filter(|id| self.get(*id).is_some_and(|known| known.missing_since.is_none()))
                .unwrap_or_else(|| {
                    let strayed = file.strayed || !has_its_name;
                    let mut relative = TrackedFile { strayed, ..TrackedFile::new(path, metadata, file.reach) };
                    relative.refresh(metadata);
                    self.add(relative)
                });
            // It may have been taken for a copy that is still being made.
            if let Some(relative) = self.files.get_mut(&id) {
                relative.expected = true;
            }
            self.stirred.push(id);
        }
    }
}

fn holds_content(file: &TrackedFile, path: &Path) -> bool {
    File::open(path).and_then(|handle| file.position.is_in(&handle)).unwrap_or(false)
}

/// A folder's files, newest first.
fn list(folder: &Path) -> Vec<(PathBuf, Metadata)> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<(PathBuf, Metadata)> = paths
        .filter_map(|path| Some((fs::metadata(&path).ok().filter(Metadata::is_file)?, path)))
        .map(|(metadata, path)| (path, metadata))
        .collect();
    files.sort_by_cached_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
    files
}
