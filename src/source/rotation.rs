//! Finds where a file's content went when it is no longer under its name.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::file::{FileId, Inode, TrackedFile, rotation_group_of};
use super::{Files, MatchKind};
use crate::model::time::Time;

/// How many of a folder's unread files are compared with a lost one, newest first.
const MAX_COPIES_TRIED: usize = 64;
/// How many positions are kept of one group's files that are gone, in case their content turns up again.
const MAX_GONE: usize = 8;
/// A rotation that is under way can move files again while they are looked for.
const MAX_ROUNDS: usize = 3;

impl Files {
    /// Looks for the lost files, with one listing for each folder.
    pub(super) fn recover(&mut self, now: Time) {
        for _ in 0..MAX_ROUNDS {
            let mut by_folder: BTreeMap<PathBuf, Vec<FileId>> = BTreeMap::new();
            for id in std::mem::take(&mut self.lost) {
                if let Some(folder) = self.get(id).and_then(|file| file.path.parent()) {
                    by_folder.entry(folder.into()).or_default().push(id);
                }
            }
            for (folder, lost) in by_folder {
                self.recover_in(&folder, &lost, now);
            }
        }
    }

    fn recover_in(&mut self, folder: &Path, lost: &[FileId], now: Time) {
        let is_gone = |id: &FileId| self.get(*id).is_none_or(|file| !file.path.exists());
        let notified = self.notified.as_ref().filter(|_| lost.iter().all(is_gone));
        let neighbours = match notified {
            Some(paths) => newest_first(paths.iter().filter(|path| path.parent() == Some(folder)).cloned()),
            None => newest_first(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())),
        };
        let is_deletion = notified.is_some() && neighbours.is_empty();
        let by_inode: FxHashMap<Inode, &Path> =
            neighbours.iter().map(|(path, metadata)| (Inode::of(metadata), &**path)).collect();
        let unread: Vec<&(PathBuf, Metadata)> =
            neighbours.iter().filter(|(_, metadata)| self.is_free(Inode::of(metadata))).collect();
        let mut left = Vec::new();
        for &id in lost {
            let Some(file) = self.get(id).cloned() else { continue };
            let renamed = by_inode.get(&file.inode).copied();
            let found = renamed.into_iter().chain(possible_copies(&file, &unread)).find_map(|path| {
                let handle = File::open(path).ok()?;
                let metadata = handle.metadata().ok()?;
                let inode = Inode::of(&metadata);
                let is_own = self.by_inode.get(&inode) == Some(&id);
                let may_take = is_own || file.position.offset > 0 && self.is_free(inode);
                (may_take && file.position.is_in(&handle).ok()?).then_some((path, metadata))
            });
            match found {
                Some((path, metadata)) => self.resume_in(id, path, &metadata),
                None => self.mark_missing(id, &file, now),
            }
            left.push(file);
        }
        for file in left.iter().filter(|file| file.match_kind != MatchKind::Outside) {
            self.track_replacement(file);
            if !is_deletion {
                self.observe_parts(file);
            }
            let held: Vec<FileId> = self.group(file.group).filter(|id| self.copies.contains_key(id)).collect();
            self.changed.extend(held);
        }
    }

    /// Whether nothing has been read from the file that is there now.
    fn is_free(&self, inode: Inode) -> bool {
        let tracked = self.by_inode.get(&inode).and_then(|tracked| self.get(*tracked));
        tracked.is_none_or(|tracked| tracked.position.offset == 0 || tracked.missing_since.is_some())
    }

    /// Carries a position over to the file at `path`, which holds what was read: the same file renamed, a copy
    /// made before a truncation, or a replacement that begins the same.
    pub(super) fn resume_in(&mut self, id: FileId, path: &Path, metadata: &Metadata) {
        let inode = Inode::of(metadata);
        let other = self.by_inode.get(&inode).copied().filter(|other| *other != id);
        let blank = other.filter(|other| self.get(*other).is_some_and(|other| other.position.offset == 0));
        let match_kind = blank.and_then(|blank| self.remove(blank)).map(|blank| blank.match_kind).unwrap_or_default();
        let Some(file) = self.get_mut(id) else { return };
        file.match_kind = file.match_kind.max(match_kind);
        file.rotated_out |= *file.path != *path && file.match_kind != MatchKind::Outside;
        file.refresh(metadata);
        self.move_to(id, path, inode);
    }

    /// It was deleted, overwritten or moved far away. If it is still open, it is read to its end.
    fn mark_missing(&mut self, id: FileId, file: &TrackedFile, now: Time) {
        if file.missing_since.is_some() {
            return;
        }
        let is_open = self.handle(id).is_some_and(|handle| file.position.is_in(handle).unwrap_or(false));
        if !is_open && file.position.offset == 0 && file.path.parent().is_some_and(Path::exists) {
            self.remove(id);
            return;
        }
        if !is_open {
            self.close(id);
        }
        if let Some(file) = self.get_mut(id) {
            (file.missing_since, file.caught_up) = (Some(now), false);
        }
        self.changed.push(id);
        let mut gone: Vec<(Time, FileId)> =
            self.group(file.group).filter_map(|id| Some((self.get(id)?.missing_since?, id))).collect();
        gone.sort_unstable();
        for (_, oldest) in gone.into_iter().rev().skip(MAX_GONE) {
            self.remove(oldest);
        }
    }

    /// Starts to track the new file at a lost file's path, if there is one.
    fn track_replacement(&mut self, lost: &TrackedFile) {
        let Some(metadata) = fs::metadata(&lost.path).ok().filter(Metadata::is_file) else { return };
        let known = self.by_inode.get(&Inode::of(&metadata)).and_then(|known| self.get(*known));
        if known.is_none_or(|known| known.missing_since.is_some() && known.path == lost.path) {
            let mut file = TrackedFile {
                rotated_out: lost.rotated_out,
                ..TrackedFile::new(&lost.path, &metadata, lost.match_kind)
            };
            file.refresh(&metadata);
            let id = self.add(file);
            self.changed.push(id);
        }
    }
}

/// The files that may be a copy of `file`: those of its group first, and then those with a similar name.
fn possible_copies<'a>(file: &TrackedFile, unread: &[&'a (PathBuf, Metadata)]) -> impl Iterator<Item = &'a Path> {
    let offset = file.position.offset;
    let long_enough = unread.iter().filter(|(_, metadata)| offset > 0 && metadata.len() >= offset);
    let (relatives, mut others): (Vec<&Path>, Vec<&Path>) = long_enough
        .map(|(path, _)| &**path)
        .partition(|path| rotation_group_of(path) == file.group || **path == *file.path);
    let name = file.path.file_name().unwrap_or_default().as_encoded_bytes();
    others.retain(|path| {
        path.extension() == file.path.extension()
            || path.file_name().is_some_and(|other| other.as_encoded_bytes().starts_with(name))
    });
    relatives.into_iter().chain(others).take(MAX_COPIES_TRIED)
}

fn newest_first(paths: impl Iterator<Item = PathBuf>) -> Vec<(PathBuf, Metadata)> {
    let mut files: Vec<(PathBuf, Metadata)> = paths
        .filter_map(|path| Some((fs::metadata(&path).ok().filter(Metadata::is_file)?, path)))
        .map(|(metadata, path)| (path, metadata))
        .collect();
    files.sort_by_cached_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
    files
}
